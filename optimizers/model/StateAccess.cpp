#include "gradstep/optimizers/model/StateAccess.h"

#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/storage/Numbers.h"

namespace gradstep::detail {
namespace {

/// The numbers that a state stands for, once the device has finished with them.
Operand numbersOf(std::string_view function, const Parameter& parameter, const KeptState& state) {
  if (state.declared == &kLastStep)
    fail(function, {"lastStep holds whole numbers: use state<int64_t>(...)"});
  memoryOf(state.matrix.device()).wait(state.matrix.device());
  return state.declared == &kMaster ? parameter.inTraining() : parameter.states().operandOf(state);
}

AnyMatrix shapedAs(std::string_view function, const KeptState& state, ElementType type,
                   Device device) {
  return allocateMatrix(function, state.matrix.getHeight(), state.matrix.getWidth(), type, device);
}

}  // namespace

AnyMatrix stateOfType(std::string_view function, const Parameter& parameter, std::string_view name,
                      ElementType type) {
  const AnyMatrix& matrix = parameter.states().matrixNamed(function, name);
  const ElementType held = matrix.elementType();
  if (held == type) return matrix;
  const bool isCoded = held == ElementType::kUint8 || name == kMaster.name;
  fail(function, {inQuotes(name), " of ", inQuotes(parameter.name()), " is ", nameOf(held),
                  ", not ", nameOf(type),
                  isCoded ? ": use readState and writeState for the numbers that it stands for"
                          : ": name the type that it has in state<T>(...), or use readState"});
}

Shape shapeOfState(std::string_view function, const Parameter& parameter, std::string_view name) {
  const AnyMatrix& matrix = parameter.states().matrixNamed(function, name);
  if (name.ends_with(kScalesSuffix)) return {matrix.getHeight(), matrix.getWidth()};
  const State& state = *parameter.states().named(function, name).declared;
  if (state.per == Per::kElement && !parameter.isShared()) return parameter.layout().inMemory();
  return isOneNumber(state) ? Shape{} : Shape{matrix.getElementCnt()};
}

AnyMatrix readState(std::string_view function, const Parameter& parameter, std::string_view name,
                    ElementType type) {
  const KeptState& state = parameter.states().named(function, name);
  if (!isFloating(type)) fail(function, {"numbers cannot be read as ", nameOf(type)});
  const Range range = parameter.states().rangeOf(state);
  AnyMatrix copy = shapedAs(function, state, type, state.matrix.device());
  copyNumbers({viewOf(copy)}, 0, numbersOf(function, parameter, state), range);
  return copy;
}

void writeState(std::string_view function, const Parameter& parameter, std::string_view name,
                const AnyMatrix& numbers) {
  const KeptState& state = parameter.states().named(function, name);
  const Operand to = numbersOf(function, parameter, state);
  const std::string what = concat({inQuotes(name), " of ", inQuotes(parameter.name())});
  if (state.declared == &kMaster && parameter.isShared()) {
    fail(function, {"one rank's share of ", what,
                    " would leave the ranks with different values; write the values on every rank, "
                    "or call loadWeights"});
  }
  checkFloating(function, reads("numbers", numbers));
  if (numbers.getHeight() != state.matrix.getHeight() ||
      numbers.getWidth() != state.matrix.getWidth()) {
    fail(function, {what, " is ", shapeOf(viewOf(state.matrix)), ", but numbers is ",
                    shapeOf(viewOf(numbers))});
  }
  const AnyMatrix onHost = shapedAs(function, state, numbers.elementType(), Device::cpu());
  copyElements(viewOf(onHost), viewOf(numbers));
  for (size_t i = 0; state.declared->nonNegative && i < onHost.getElementCnt(); ++i) {
    if (const auto x = viewOf(onHost).load<double>(i); x < 0)
      fail(function, {what, " cannot be negative, but element ", i, " is ", x});
  }
  copyNumbers(to, parameter.states().rangeOf(state).begin, {viewOf(onHost)},
              {0, onHost.getElementCnt()});
}

}  // namespace gradstep::detail
