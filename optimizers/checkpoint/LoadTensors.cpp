// The part of Optimizer::load that matches the file's tensors to parameters and buffers.

#include <algorithm>

#include "gradstep/optimizers/checkpoint/Restoration.h"

namespace gradstep::detail {

bool Restoration::hasValue(const std::string& name) const {
  return manifest_.parameters.contains(name) || manifest_.buffers.contains(name);
}

const Manifest::Parameter* Restoration::runOf(const Parameter& parameter) const {
  const auto found = manifest_.parameters.find(parameter.name);
  if (found == manifest_.parameters.end()) return nullptr;
  const Manifest::Parameter& stored = found->second;
  const auto group = manifest_.groups.find(stored.options.group);
  const bool goesOn = group != manifest_.groups.end() &&
                      group->second.algorithm == registry_.algorithmOf(parameter).name();
  return goesOn ? &stored : nullptr;
}

void Restoration::fitParameter(Parameter& parameter) {
  const std::string& context = file_.context();
  const std::string who = inQuotes(parameter.name);
  const Manifest::Parameter* const run = runOf(parameter);
  const bool inFile = hasValue(parameter.name);
  const std::string& group = registry_.groups[parameter.group].name;
  if (!inFile) {
    tolerate({"tensor ", who, " is missing"});
    registry_.checkTraining(kLoad);  // it would be left with the weights of eval()
    report_.missing.push_back(parameter.name);
  } else if (const auto found = manifest_.parameters.find(parameter.name);
             found == manifest_.parameters.end()) {
    tolerate({who, " is a buffer in the file"});
  } else if (const std::string& theirs = found->second.options.group;
             theirs != group || run == nullptr) {
    tolerate({who, " is in the group ", inQuotes(theirs), " in the file, but in ", inQuotes(group),
              " here"});
  }
  if (inFile && run == nullptr) report_.restarted.push_back(parameter.name);
  if (run != nullptr && run->sparse != (parameter.table != nullptr))
    refuse({who, " is ", run->sparse ? "sparse" : "dense", " in the file, but not here"});
  if (run != nullptr && run->options.order != parameter.options.order)
    refuse({"the state of ", who, " is for another order; loadWeights reads its values"});

  const Algorithm& algorithm = groups_[parameter.group].next;
  checkSettings(context, algorithm, parameter.type());
  parameter.checkOptions(
      context, algorithm,
      run != nullptr && !options_.keepSettings ? run->options : parameter.options);
  if (averageDecay_) parameter.checkAveraging(context, algorithm);

  // It keeps the matrices that the file will fill, and gets fresh ones for other state.
  const auto isSaved = [&](const State& state) {
    return run != nullptr &&
           file_.find(stateKey(parameter.name, state.name, manifest_.prefix)) != nullptr;
  };
  Parameter next = parameter;
  std::erase_if(next.states, [&](const KeptState& state) {
    const bool setAnyway = state.declared.name == kMaster ||
                           (state.declared.name == kAverage.name && !manifest_.averageDecay);
    return inFile && !setAnyway && !isSaved(state.declared);
  });
  std::vector<KeptState> states = next.statesFor(context, algorithm, [&](const State& state) {
    if (state.name == kAverage.name) return averageDecay_.has_value();
    return isSaved(state) || next.findState(state.name) != nullptr;
  });

  if (inFile) planRun(parameter, states, isSaved);
  const auto alike = [](const KeptState& a, const KeptState& b) {
    return a.declared.name == b.declared.name && viewOf(a.matrix).data == viewOf(b.matrix).data;
  };
  if (!std::equal(states.begin(), states.end(), parameter.states.begin(), parameter.states.end(),
                  alike))
    newStates_.emplace_back(&parameter, std::move(states));
}

void Restoration::planRun(const Parameter& parameter, std::span<const KeptState> states,
                          FunctionRef<bool(const State&)> isSaved) {
  const std::string& name = parameter.name;
  const Item value =
      matrixItem(valueKey(name, manifest_.prefix), viewOf(parameter.value), parameter.form());
  const bool sameType = file_.tensor(value.key).type() == parameter.type();
  std::optional<Part> master;
  for (const KeptState& state : states) {
    if (state.declared.name == kMaster && !(sameType && isSaved(state.declared)))
      master = partOf(parameter, state);
  }
  planValue(name, value, master, runOf(parameter) != nullptr);

  for (const KeptState& state : states) {
    const State& declared = state.declared;
    if (declared.name == kMaster && master) continue;
    if (isSaved(declared)) {
      const Item item = stateItem(parameter, state, manifest_.prefix);
      reader_.plan(originOf(item), item);
    } else if (runOf(parameter) != nullptr && declared.onlyWith.empty() &&
               declared.name != kAverage.name) {
      refuse({"the state ", inQuotes(declared.name), " of ", inQuotes(name), " is missing"});
    }
  }
  if (!averageDecay_ && isSaved(kAverage)) {
    report_.unused.push_back(stateKey(name, kAverage.name, manifest_.prefix));
    ++explained_;
  }
}

void Restoration::fitBuffer(const std::string& name, const NamedMatrices::Entry& buffer) {
  if (!hasValue(name)) {
    tolerate({"tensor ", inQuotes(name), " is missing"});
    return report_.missing.push_back(name);
  }
  if (!manifest_.buffers.contains(name)) tolerate({inQuotes(name), " is a parameter in the file"});
  planValue(name,
            matrixItem(valueKey(name, manifest_.prefix), viewOf(buffer.matrix), buffer.form()),
            std::nullopt, /*withState=*/false);
}

void Restoration::planValue(const std::string& name, Item item, const std::optional<Part>& master,
                            bool withState) {
  const auto keyOf = [&](std::string_view state) {
    return stateKey(name, state, manifest_.prefix);
  };
  Origin origin = originOf(item);
  if (const Origin digits = origin.refinedBy(keyOf(kValueDigits)); digits.finer != nullptr) {
    reader_.check({&file_, digits.finer});
    ++explained_;
  }
  // A run goes on from the values that were in training. But provisional ones are no good without
  // their state, and a file with a moving average has none of those.
  std::string_view finer = kMaster;
  item.key = keyOf(kTraining.name);
  if (file_.find(item.key) != nullptr) {
    Origin other = originOf(item);
    if (withState || manifest_.averageDecay) {
      std::swap(origin, other);
    } else {
      finer = kValueDigits;
    }
    reader_.check(other);
  }
  const bool converts = origin.tensor->type() != item.part.view.type;
  if (converts) report_.converted.push_back(name);
  if (converts || master) origin = origin.refinedBy(keyOf(finer));
  reader_.plan(origin, item);
  if (master) reader_.planMaster(*master);
}

Origin Restoration::originOf(const Item& item) {
  const Origin origin{&file_, &file_.tensor(item.key)};
  const Shape& shape = origin.tensor->shape;
  const std::optional<ElementType> type = origin.tensor->type();
  const ElementType ours = item.part.view.type;
  const auto fits = [&] {
    if (!type) return false;
    if (item.signedState && type == kBlocksType) return shape == shapeOfBlocks(item.count);
    const bool converts =
        isFloating(*type) && (item.signedState || (isFloating(ours) && !options_.strict));
    // A scalar may have been saved as 1 x 1.
    return (type == ours || converts) && (item.count == 1 ? holds(shape, 1) : shape == item.shape);
  };
  if (!fits()) origin.refuse(item);
  ++explained_;
  return origin;
}

}  // namespace gradstep::detail
