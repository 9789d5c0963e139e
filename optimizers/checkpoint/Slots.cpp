#include "gradstep/optimizers/checkpoint/Slots.h"

#include <algorithm>

#include "gradstep/optimizers/checkpoint/Safetensors.h"

namespace gradstep::detail {
namespace {

Slot wholeSlot(std::string key, Shape shape, const View& view) {
  return {std::move(key), std::move(shape), view.size(), view, {0, view.size()}};
}

Slot stateSlot(const Parameter& parameter, const State& state, const std::string& prefix) {
  // No state's name has a slash, so no two of these keys are the same.
  std::string key = concat({prefix, state.name, "/", parameter.name});
  const View& view = viewOf(state.matrix);
  if (state.per != State::Per::kElement) return wholeSlot(std::move(key), {view.size()}, view);
  return {std::move(key), parameter.shape(), parameter.value.getElementCnt(),
          view,           parameter.range,   parameter.meanGrad.has_value()};
}

}  // namespace

std::string freePrefix(const std::vector<Parameter>& parameters) {
  for (size_t attempt = 0;; ++attempt) {
    std::string prefix = attempt == 0 ? "gradstep/" : concat({"gradstep", attempt, "/"});
    const auto taken = [&](const Parameter& p) { return p.name.starts_with(prefix); };
    if (std::none_of(parameters.begin(), parameters.end(), taken)) return prefix;
  }
}

std::string scheduleKey(const std::string& prefix) { return prefix + "schedule"; }

Slot valueSlot(const Parameter& parameter, const std::string& prefix) {
  const bool reserved = parameter.name == kMetadataKey;
  return wholeSlot(reserved ? prefix + parameter.name : parameter.name, parameter.shape(),
                   viewOf(parameter.value));
}

Slot scheduleSlot(std::span<const double> table, const std::string& prefix) {
  return wholeSlot(scheduleKey(prefix), {table.size()},
                   rowView(const_cast<double*>(table.data()), table.size(), ElementType::kDouble));
}

std::vector<Slot> slotsOf(const std::vector<Parameter>& parameters, const std::string& prefix) {
  std::vector<Slot> slots;
  for (const Parameter& parameter : parameters) {
    slots.push_back(valueSlot(parameter, prefix));
    for (const State& state : parameter.states)
      slots.push_back(stateSlot(parameter, state, prefix));
  }
  return slots;
}

}  // namespace gradstep::detail
