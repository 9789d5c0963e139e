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
  const State& declared = state.declared;
  const View& view = viewOf(state.matrix);
  const size_t count = parameter.countOf(declared);
  const bool perElement = declared.per == Per::kElement;
  Item item{stateKey(parameter, declared, prefix),
            perElement ? parameter.shape() : Shape{count},
            count,
            view,
            perElement ? parameter.range : Range{0, view.size()},
            parameter.meanGrad && declared.per != Per::kTensor};
  if (perElement && !declared.wide && view.type != ElementType::kDouble)
    item.recoding = {item.shape, count, item.held, !declared.nonNegative};
  if (holdsBlocks(view)) {
    item.shape = shapeOfBlocks(count);
    item.count = wordsOfBlocks({0, count}).size();
    item.held = item.held.size() > 0 ? wordsOfBlocks(item.held) : Range{};
  }
  return item;
}

Item scheduleItem(std::string key, std::span<const double> table) {
  return wholeItem(std::move(key), {table.size()},
                   rowView(const_cast<double*>(table.data()), table.size(), ElementType::kDouble));
}

}  // namespace gradstep::detail
