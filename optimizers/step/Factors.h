#pragma once

#include "gradstep/optimizers/step/Step.h"

// The scalar passes, for both devices.
namespace gradstep::detail {

/// All that the algorithm does not declare, or all if there are none, are NaN.
template <class S>
GRADSTEP_HD Sums declaredSums(const Sums* taken) {
  constexpr size_t kCount = Definition<S>::kSums;
  Sums sums{};
  for (size_t k = 0; k < kMostSums; ++k)
    sums.of[k] = taken != nullptr && k + 1 <= kCount ? (*taken)[k] : kNan<double>;
  return sums;
}

/// Pass::kFactor on one tensor: turns its norms into its factor, and advances its state per tensor.
template <class S, size_t... kScalar>
GRADSTEP_HD void setFactor(const Step& step, size_t index,
                           std::index_sequence<kScalar...> /*all*/) {
  const TensorEntry& tensor = step.tensors[index];
  const PassList passes = step.passesOf(tensor);
  if (!step.updates(tensor) || !passes.has(Pass::kFactor)) return;
  const auto norm = [&](NormSet which) {
    return (Definition<S>::kNorms & which) != 0 ? step.ofTensors(which)[index].norm()
                                                : kNan<double>;
  };
  [[maybe_unused]] const auto stored = [&](size_t k) {
    const bool isDouble = (kDoubleScalars<S> >> k & 1U) != 0 || tensor.isDouble();
    return rowView(tensor.scalars[k], 1, isDouble ? ElementType::kDouble : ElementType::kFloat,
                   step.device);
  };
  const auto count = static_cast<double>(tensor.wholeCount());
  const bool hasSums =
      kHasSums<S> && passes.has(Pass::kSumTerms) && step.passes.has(Pass::kSumTerms);
  const TensorNorms norms{step.records[tensor.slot].gradScale(norm(kGradientNorm)),
                          norm(kValueNorm),
                          norm(kDirectionNorm),
                          std::sqrt(count),
                          count,
                          declaredSums<S>(hasSums ? step.tensorTerms + index : nullptr)};
  [[maybe_unused]] double scalars[kMostStates]{stored(kScalar).template load<double>(0)...};
  const StepContext context = step.contextOf(tensor);
  step.records[tensor.slot].factor =
      Definition<S>::factor(settingsIn(context, step.groups[tensor.group].settings.as<S>()),
                            context, norms, scalars[kScalar]...);
  (stored(kScalar).store(0, scalars[kScalar]), ...);
}

template <class S>
GRADSTEP_HD void setFactor(const Step& step, size_t index) {
  setFactor<S>(step, index, std::make_index_sequence<kScalarsOf<S>>{});
}

/// Pass::kModelFactor, on the family of the tensor `first`. Each of some threads adds up its share
/// of the tensors. One then runs modelFactor() on the total, and all hand out the result.
struct ModelShare {
  const Step& step;
  size_t first;
  size_t thread = 0;
  size_t threads = 1;

  struct Total {
    Sums sums;
    double tensors;
  };

  template <class Body>
  GRADSTEP_HD void forEachUpdated(const Body& body) const {
    for (size_t i = first + thread; i < step.tensorCount; i += threads) {
      const TensorEntry& tensor = step.tensors[i];
      if (tensor.family == step.tensors[first].family && step.updates(tensor)) body(i);
    }
  }

  GRADSTEP_HD Total addUp() const {
    Total total{};
    forEachUpdated([&](size_t i) {
      total.sums.add(step.tensorTerms[i]);
      ++total.tensors;
    });
    return total;
  }

  template <class S, size_t... kState>
  GRADSTEP_HD double factorFor(const Total& total, std::index_sequence<kState...> /*all*/) const {
    if (total.tensors == 0) return 0;
    const TensorEntry& tensor = step.tensors[first];
    const GroupEntry& group = step.groups[tensor.group];
    const StepContext ofGroup{.rate = group.rate, .decay = group.settings.weightDecay};
    return Definition<S>::modelFactor(settingsIn(ofGroup, group.settings.as<S>()),
                                      declaredSums<S>(&total.sums), *tensor.model[kState]...);
  }

  template <class S>
  GRADSTEP_HD double factorFor(const Total& total) const {
    return factorFor<S>(total, std::make_index_sequence<kModelStatesOf<S>>{});
  }

  GRADSTEP_HD void handOut(double factor) const {
    forEachUpdated([&](size_t i) { step.records[step.tensors[i].slot].factor = factor; });
  }
};

}  // namespace gradstep::detail
