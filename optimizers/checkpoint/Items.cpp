#include "gradstep/optimizers/checkpoint/Items.h"

#include "gradstep/optimizers/checkpoint/Safetensors.h"
#include "gradstep/optimizers/model/Parameters.h"

namespace gradstep::detail {

std::string freePrefix(const Parameters& parameters) {
  for (size_t attempt = 0;; ++attempt) {
    std::string prefix = attempt == 0 ? "gradstep/" : concat({"gradstep", attempt, "/"});
    size_t clashes = 0;
    for (const Parameter& each : parameters) clashes += each.name().starts_with(prefix) ? 1 : 0;
    for (const auto& each : parameters.buffers().entries())
      clashes += each.first.starts_with(prefix) ? 1 : 0;
    if (clashes == 0) return prefix;
  }
}

std::string valueKey(std::string_view name, std::string_view prefix) {
  return concat({name == kMetadataKey ? prefix : "", name});
}

// A state's name has neither a slash nor a dot, so no two of these keys are the same.
std::string stateKey(std::string_view name, std::string_view state, std::string_view prefix) {
  return concat({prefix, state, "/", name});
}

std::string scalesKey(std::string_view name, std::string_view state, std::string_view prefix) {
  return stateKey(name, concat({state, kScalesSuffix}), prefix);
}

std::string scheduleKey(std::string_view group, std::string_view prefix) {
  return concat({prefix, "schedule", group.empty() ? "" : ".", group});
}

Item matrixItem(std::string key, const View& view, const FileLayout& layout) {
  return {std::move(key), layout.inFile(), view.size(), Part::whole(view), layout.transposition()};
}

Part digitsOf(const Parameter& parameter) {
  const View& value = viewOf(parameter.value());
  if (!parameter.states().has(kMaster)) return Part::whole(value);
  return {parameter.states().withRemainders(value, 0), parameter.range(), parameter.isShared()};
}

Part partOf(const Parameter& parameter, const EvalWeights& weights) {
  return {{{.type = arithmeticType(parameter.type())}},
          parameter.range(),
          parameter.isShared(),
          &weights,
          &parameter};
}

Item stateItem(const Parameter& parameter, const KeptState& state, std::string_view prefix) {
  const State& declared = *state.declared;
  const States& states = parameter.states();
  const size_t count = states.outline().countOf(declared);
  const bool shared = parameter.isShared() && !isOneNumber(declared);
  Item item{stateKey(parameter.name(), declared.name, prefix),
            {count},
            count,
            {states.operandOf(state), states.rangeOf(state), shared}};
  item.sound = finitenessOf(declared.start);
  if (declared.per != Per::kElement) return item;
  item.shape = parameter.layout().inFile();
  item.transposition = parameter.layout().transposition();
  if (!declared.wide) item.signedState = !declared.nonNegative;
  return item;
}

Item codesItem(const Parameter& parameter, const KeptState& state, std::string_view prefix) {
  return {
      stateKey(parameter.name(), state.name(), prefix),
      parameter.layout().inMemory(),
      parameter.value().getElementCnt(),
      {{viewOf(state.matrix), parameter.range().begin}, parameter.range(), parameter.isShared()}};
}

Item scalesItem(const Parameter& parameter, const KeptState& state, std::string_view prefix) {
  const BlockGrid blocks = parameter.states().outline().blocks();
  const Range held = blocks.blocksOf(parameter.range());
  const size_t height = parameter.value().getHeight();
  return {.key = scalesKey(parameter.name(), state.name(), prefix),
          .shape = {height, blocks.perRow()},
          .count = height * blocks.perRow(),
          .part = {{viewOf(state.scales), held.begin}, held, parameter.isShared()},
          .holdsScales = true,
          .sound = finitenessOf(state.declared->start)};
}

Item scheduleItem(std::string key, std::span<const double> table) {
  const View view = rowView(const_cast<double*>(table.data()), table.size(), ElementType::kDouble);
  return {std::move(key), {table.size()}, table.size(), Part::whole(view)};
}

}  // namespace gradstep::detail
