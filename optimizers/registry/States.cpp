// Optimizer's calls that look at state, and change it.

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/optimizers/registry/StoredState.h"

namespace gradstep {

using namespace detail;

namespace {

std::vector<std::string> stateNamesOf(const Parameter& parameter) {
  std::vector<std::string> names;
  names.reserve(parameter.states.size() + 1);
  for (const KeptState& state : parameter.states) names.emplace_back(state.declared.name);
  if (parameter.replaced) names.emplace_back(kTraining.name);
  return names;
}

/// Of the numbers that it stands for.
Extent extentOf(std::string_view function, const Parameter& parameter, const KeptState& state) {
  if (state.declared.name == kLastStep)
    fail(function, {"lastStep holds whole numbers: use state<int64_t>(...)"});
  return state.declared.per == Per::kElement
             ? parameter.stateExtent()
             : Extent{state.matrix.getHeight(), state.matrix.getWidth()};
}

}  // namespace

const KeptState& Parameter::stateNamed(std::string_view function,
                                       std::string_view stateName) const {
  for (const KeptState& state : states) {
    if (state.declared.name == stateName) return state;
  }
  if (replaced && stateName == kTraining.name) return replaced->training;
  fail(function, {inQuotes(name), " has no state ", inQuotes(stateName), "; it keeps ",
                  listOf(stateNamesOf(*this))});
}

const KeptState& Parameter::currentState(std::string_view function,
                                         std::string_view stateName) const {
  if (stateName == kMaster && master != Master::kTaken) syncMaster();
  return stateNamed(function, stateName);
}

AnyMatrix Optimizer::anyState(std::string_view name, std::string_view stateName,
                              ElementType type) const {
  constexpr std::string_view kName = "Optimizer::state";
  const KeptState& state = registry().parameter(kName, name).currentState(kName, stateName);
  const View& view = viewOf(state.matrix);
  if (holdsBlocks(view)) {
    fail(kName, {inQuotes(stateName), " of ", inQuotes(name),
                 " is in 8-bit blocks: use readState and writeState"});
  }
  if (view.type != type) {
    fail(kName, {inQuotes(stateName), " of ", inQuotes(name), " is ", nameOf(view.type), ", not ",
                 nameOf(type), ": name its type, as in state<double>(...), or use readState"});
  }
  return state.matrix;
}

AnyMatrix Optimizer::readAnyState(std::string_view name, std::string_view stateName,
                                  ElementType type) const {
  constexpr std::string_view kName = "Optimizer::readState";
  const Parameter& parameter = registry().parameter(kName, name);
  const KeptState& state = parameter.currentState(kName, stateName);
  const Extent extent = extentOf(kName, parameter, state);
  registry().tables.wait();
  return converted(kName, state.declared, state.matrix, extent, type, state.matrix.device());
}

void Optimizer::writeAnyState(std::string_view name, std::string_view stateName,
                              const AnyMatrix& numbers) {
  constexpr std::string_view kName = "Optimizer::writeState";
  const Parameter& parameter = registry().parameter(kName, name);
  const KeptState& state = parameter.currentState(kName, stateName);
  const Extent extent = extentOf(kName, parameter, state);
  if (numbers.getHeight() != extent.height || numbers.getWidth() != extent.width) {
    fail(kName, {inQuotes(stateName), " of ", inQuotes(name), " is ", extent.height, " x ",
                 extent.width, ", but numbers is ", shapeOf(viewOf(numbers))});
  }
  const AnyMatrix onHost =
      converted(kName, state.declared, numbers, extent, viewOf(numbers).type, Device::cpu());
  for (size_t i = 0; state.declared.nonNegative && i < onHost.getElementCnt(); ++i) {
    if (const auto x = viewOf(onHost).load<double>(i); x < 0) {
      fail(kName, {inQuotes(stateName), " of ", inQuotes(name), " cannot be negative, but element ",
                   i, " is ", x});
    }
  }
  const View& stored = viewOf(state.matrix);
  const AnyMatrix packed =
      converted(kName, state.declared, onHost, extent, stored.type, Device::cpu());
  registry().tables.wait();
  copyElements(stored, viewOf(packed));
}

std::vector<std::string> Optimizer::stateNames(std::string_view name) const {
  return stateNamesOf(registry().parameter("Optimizer::stateNames", name));
}

size_t Optimizer::stateBytes() const {
  size_t bytes = 0;
  for (const Parameter& parameter : registry().parameters) {
    for (const KeptState& state : parameter.states) bytes += viewOf(state.matrix).bytes();
    if (parameter.replaced) bytes += 2 * viewOf(parameter.replaced->shown).bytes();
  }
  return bytes;
}

}  // namespace gradstep
