#include "gradstep/optimizers/checkpoint/Items.h"

#include <algorithm>

#include "gradstep/optimizers/checkpoint/Safetensors.h"

namespace gradstep::detail {
namespace {

Item wholeItem(std::string key, Shape shape, const View& view) {
  return {std::move(key), std::move(shape), view.size(), view, {0, view.size()}};
}

}  // namespace

std::string freePrefix(const std::list<Parameter>& parameters) {
  for (size_t attempt = 0;; ++attempt) {
    std::string prefix = attempt == 0 ? "gradstep/" : concat({"gradstep", attempt, "/"});
    const auto taken = [&](const Parameter& p) { return p.name.starts_with(prefix); };
    if (std::none_of(parameters.begin(), parameters.end(), taken)) return prefix;
  }
}

// A state's name has neither a slash nor a dot, so no two of these keys are the same.
std::string stateKey(const Parameter& parameter, const State& state, const std::string& prefix) {
  return concat({prefix, state.name, "/", parameter.name});
}

std::string scheduleKey(std::string_view group, const std::string& prefix) {
  return concat({prefix, "schedule", group.empty() ? "" : ".", group});
}

Item valueItem(const Parameter& parameter, const std::string& prefix) {
  const bool reserved = parameter.name == kMetadataKey;
  return wholeItem(reserved ? prefix + parameter.name : parameter.name, parameter.shape(),
                   viewOf(parameter.value));
}

Item stateItem(const Parameter& parameter, const KeptState& state, const std::string& prefix) {
  std::string key = stateKey(parameter, state.declared, prefix);
  const View& view = viewOf(state.matrix);
  const size_t count = parameter.countOf(state.declared);
  const bool perElement = state.declared.per == Per::kElement;
  return {std::move(key),
          perElement ? parameter.shape() : Shape{count},
          count,
          view,
          perElement ? parameter.range : Range{0, view.size()},
          parameter.meanGrad && state.declared.per != Per::kTensor};
}

Item scheduleItem(std::string key, std::span<const double> table) {
  return wholeItem(std::move(key), {table.size()},
                   rowView(const_cast<double*>(table.data()), table.size(), ElementType::kDouble));
}

}  // namespace gradstep::detail
