#include "gradstep/optimizers/checkpoint/Items.h"

#include <algorithm>

#include "gradstep/optimizers/checkpoint/Safetensors.h"
#include "gradstep/optimizers/registry/Registry.h"

namespace gradstep::detail {

std::string freePrefix(const Registry& registry) {
  for (size_t attempt = 0;; ++attempt) {
    std::string prefix = attempt == 0 ? "gradstep/" : concat({"gradstep", attempt, "/"});
    const auto isFree = [&prefix](const auto& byName) {
      return std::none_of(byName.begin(), byName.end(),
                          [&prefix](const auto& each) { return each.first.starts_with(prefix); });
    };
    if (isFree(registry.parameterByName) && isFree(registry.buffers.entries())) return prefix;
  }
}

std::string valueKey(std::string_view name, std::string_view prefix) {
  return concat({name == kMetadataKey ? prefix : "", name});
}

// A state's name has neither a slash nor a dot, so no two of these keys are the same.
std::string stateKey(std::string_view name, std::string_view state, std::string_view prefix) {
  return concat({prefix, state, "/", name});
}

std::string scheduleKey(std::string_view group, std::string_view prefix) {
  return concat({prefix, "schedule", group.empty() ? "" : ".", group});
}

Item matrixItem(std::string key, const View& view, const Form& form) {
  return {std::move(key), form.inFile(), view.size(), Part::whole(view), form.transposition()};
}

Part partOf(const Parameter& parameter, const KeptState& state) {
  const View& view = viewOf(state.matrix);
  const Per per = state.declared.per;
  return {view, per == Per::kElement ? parameter.range : Range{0, view.size()},
          parameter.meanGrad && per != Per::kTensor};
}

Part partOf(const Parameter& parameter, const EvalWeights& weights) {
  return {{.type = arithmeticType(parameter.type())},
          parameter.range,
          parameter.meanGrad.has_value(),
          &weights,
          &parameter};
}

Item stateItem(const Parameter& parameter, const KeptState& state, std::string_view prefix) {
  const State& declared = state.declared;
  const size_t count = parameter.countOf(declared);
  Item item{
      stateKey(parameter.name, declared.name, prefix), {count}, count, partOf(parameter, state)};
  item.sound = finitenessOf(declared.start);
  if (declared.per != Per::kElement) return item;
  item.shape = parameter.form().inFile();
  item.transposition = parameter.form().transposition();
  if (!declared.wide) item.signedState = !declared.nonNegative;
  return item;
}

Item scheduleItem(std::string key, std::span<const double> table) {
  const View view = rowView(const_cast<double*>(table.data()), table.size(), ElementType::kDouble);
  return {std::move(key), {table.size()}, table.size(), Part::whole(view)};
}

}  // namespace gradstep::detail
