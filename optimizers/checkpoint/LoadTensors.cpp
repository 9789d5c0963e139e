// The part of Optimizer::load that matches the file's tensors to parameters and buffers.

#include <algorithm>

#include "gradstep/optimizers/checkpoint/Restoration.h"

namespace gradstep::detail {

bool Restoration::hasValue(const std::string& name) const {
  return manifest_.parameters.contains(name) || manifest_.buffers.contains(name);
}

const Manifest::Parameter* Restoration::runOf(const Parameter& parameter) const {
  const auto found = manifest_.parameters.find(parameter.name());
  if (found == manifest_.parameters.end()) return nullptr;
  const Manifest::Parameter& stored = found->second;
  const auto group = manifest_.groups.find(stored.options.group);
  const bool goesOn =
      group != manifest_.groups.end() && group->second.algorithm == parameter.algorithm().name();
  return goesOn ? &stored : nullptr;
}

void Restoration::fitParameter(const Parameter& parameter) {
  const std::string& context = file_.context();
  const std::string who = inQuotes(parameter.name());
  const Manifest::Parameter* const run = runOf(parameter);
  const bool inFile = hasValue(parameter.name());
  const std::string& group = parameter.group().name;
  if (!inFile) {
    tolerate({"tensor ", who, " is missing"});
    model_.averaging.checkTraining(kLoad);  // it would be left with the weights of eval()
    report_.missing.push_back(parameter.name());
  } else if (const auto found = manifest_.parameters.find(parameter.name());
             found == manifest_.parameters.end()) {
    tolerate({who, " is a buffer in the file"});
  } else if (const std::string& theirs = found->second.options.group;
             theirs != group || run == nullptr) {
    tolerate({who, " is in the group ", inQuotes(theirs), " in the file, but in ", inQuotes(group),
              " here"});
  }
  if (inFile && run == nullptr) report_.restarted.push_back(parameter.name());
  if (run != nullptr && run->sparse != parameter.isSparse())
    refuse({who, " is ", run->sparse ? "sparse" : "dense", " in the file, but not here"});
  if (run != nullptr && run->options.order != parameter.options().order)
    refuse({"the state of ", who, " is for another order; loadWeights reads its values"});
  const size_t matrices = parameter.options().matrices.value_or(1);
  if (run != nullptr && !options_.keepSettings && run->options.matrices.value_or(1) != matrices)
    tolerate({who, " has matrices = ", run->options.matrices.value_or(1), " in the file, but ",
              matrices, " here"});

  const Algorithm& algorithm = groups_[parameter.group().index].next;
  checkSettings(context, algorithm, parameter.type());
  parameter.checkOptions(
      context, algorithm,
      run != nullptr && !options_.keepSettings ? run->options : parameter.options());
  if (averageDecay_) parameter.checkAveraging(context);

  Parameter next = parameter;
  next.keepStates(context, algorithm, [&](const State& state) {
    if (&state == &kAverage || &state == &kTraining) return &state == &kAverage && averageDecay_;
    if (isOfClip(state)) return clip_.has_value();
    const KeptState* const kept = parameter.states().find(state);
    return isSaved(parameter, state) || (kept != nullptr && (!inFile || kept->lent));
  });
  if (inFile) planRun(next);
  const auto alike = [](const KeptState& a, const KeptState& b) {
    return a.declared == b.declared && a.codec == b.codec;
  };
  const std::span was = parameter.states().all();
  const std::span now = next.states().all();
  if (!std::equal(was.begin(), was.end(), now.begin(), now.end(), alike))
    changes_.push_back(std::move(next));
}

bool Restoration::isSaved(const Parameter& parameter, const State& state) const {
  return runOf(parameter) != nullptr &&
         file_.find(stateKey(parameter.name(), state.name, manifest_.prefix)) != nullptr;
}

void Restoration::planRun(const Parameter& parameter) {
  const std::string& name = parameter.name();
  Item value =
      matrixItem(valueKey(name, manifest_.prefix), viewOf(parameter.value()), parameter.layout());
  value.part = digitsOf(parameter);
  planValue(name, std::move(value), runOf(parameter) != nullptr);
  for (const KeptState& state : parameter.states().all()) {
    if (state.declared != &kMaster) planState(parameter, state);
  }
  for (const State* state : {&kAverage, &kClipNorm, &kClipSteps}) {
    if (parameter.states().has(*state) || !isSaved(parameter, *state)) continue;
    report_.unused.push_back(stateKey(name, state->name, manifest_.prefix));
    ++explained_;
  }
}

void Restoration::planState(const Parameter& parameter, const KeptState& state) {
  const State& declared = *state.declared;
  const Item item = stateItem(parameter, state, manifest_.prefix);
  if (isSaved(parameter, declared)) {
    const std::string scales = scalesKey(parameter.name(), declared.name, manifest_.prefix);
    reader_.plan(originOf(item, file_.find(scales)), item);
  } else if (runOf(parameter) != nullptr && declared.onlyWith.empty() && &declared != &kAverage &&
             !isOfClip(declared)) {
    refuse(
        {"the state ", inQuotes(declared.name), " of ", inQuotes(parameter.name()), " is missing"});
  } else {
    const Algorithm& algorithm = groups_[parameter.group().index].next;
    restarts_.push_back({item.part.numbers, item.part.held, startOf(algorithm, declared)});
  }
}

void Restoration::fitBuffer(const std::string& name, const NamedMatrices::Entry& buffer) {
  if (!hasValue(name)) {
    tolerate({"tensor ", inQuotes(name), " is missing"});
    return report_.missing.push_back(name);
  }
  if (!manifest_.buffers.contains(name)) tolerate({inQuotes(name), " is a parameter in the file"});
  planValue(name,
            matrixItem(valueKey(name, manifest_.prefix), viewOf(buffer.matrix), buffer.layout()),
            /*withState=*/false);
}

void Restoration::planValue(const std::string& name, Item item, bool withState) {
  const auto keyOf = [&](std::string_view state) {
    return stateKey(name, state, manifest_.prefix);
  };
  Origin origin = originOf(item);
  if (const Origin digits = origin.refinedBy(keyOf(kValueDigits)); digits.side != nullptr) {
    reader_.check({&file_, digits.side});
    ++explained_;
  }
  // A run goes on from the values that were in training. But provisional ones are no good without
  // their state, and a file with a moving average has none of those.
  std::string_view finer = kMaster.name;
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
  const bool converts = origin.tensor->type() != item.part.numbers.view.type;
  if (converts) report_.converted.push_back(name);
  if (converts || item.part.numbers.codec == Codec::kSplit) origin = origin.refinedBy(keyOf(finer));
  if (origin.side != nullptr && finer == kMaster.name) ++explained_;
  reader_.plan(origin, item);
}

Origin Restoration::originOf(const Item& item, const StoredTensor* scales) {
  Origin origin{&file_, &file_.tensor(item.key)};
  const Shape& shape = origin.tensor->shape;
  const std::optional<ElementType> type = origin.tensor->type();
  const ElementType ours = item.part.numbers.view.type;
  if (type == ElementType::kUint8) origin.side = scales;
  const auto fits = [&] {
    if (!type) return false;
    if (item.signedState && !isFloating(*type)) return origin.holdsCodes(item.count);
    const bool converts = isFloating(*type) && (item.signedState || isFloating(ours));
    // A scalar may have been saved as 1 x 1.
    return (type == ours || converts) && (item.count == 1 ? holds(shape, 1) : shape == item.shape);
  };
  if (!fits()) origin.refuse(item);
  if (type != ours && !item.signedState && options_.strict)
    origin.refuse(item, "; {.strict = false} converts it");
  explained_ += origin.side != nullptr ? 2 : 1;
  return origin;
}

}  // namespace gradstep::detail
