#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep {
namespace detail {

template <class T>
struct AdamRule {
  RunningMean<T> first;
  RunningMean<T> second;
  T stepSize;
  T epsilon;

  /// Advances both moments and returns what to take off the value.
  GRADSTEP_HD T step(T g, T& m, T& v) const {
    m = first(m, g);
    v = second(v, g * g);
    return stepSize * divideOrZero(m, std::sqrt(v) + epsilon);
  }

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v) const { w -= step(g, m, v); }
};

/// The bias corrections are folded into the step size, which saves two divisions per element.
template <class T>
GRADSTEP_HD AdamRule<T> adamRule(double beta1, double beta2, double epsilon, double rate,
                                 double correction1, double rootOfCorrection2) {
  return {RunningMean<T>(beta1), RunningMean<T>(beta2), T(rate * rootOfCorrection2 / correction1),
          T(epsilon)};
}

/// The same with epsilon added after v's bias is corrected, as PyTorch does.
template <class T, class Settings>
GRADSTEP_HD AdamRule<T> correctedAdamRule(const Settings& s, const StepContext& c, double rate) {
  const double root = std::sqrt(c.correction(s.beta2));
  return adamRule<T>(s.beta1, s.beta2, s.epsilon * root, rate, c.correction(s.beta1), root);
}

/// The settings of Adam, AdamW and LAMB.
template <class S>
inline constexpr Setting<S> kAdamSettings[]{
    {"learningRate", &S::learningRate, kNonNegative, Role::kRate},
    {"beta1", &S::beta1, kFraction},
    {"beta2", &S::beta2, kFraction},
    {"epsilon", &S::epsilon, kNonNegative},
    {"weightDecay", &S::weightDecay, kNonNegative, Role::kDecay}};

template <class T>
struct DecayedAdamRule {
  T decay;
  AdamRule<T> adam;

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v) const { adam(w, g + decay * w, m, v); }
};

}  // namespace detail

template <>
struct Definition<Adam> : DefinitionBase {
  static constexpr std::string_view kName = "adam";
  static constexpr const auto& kSettings = detail::kAdamSettings<Adam>;
  static constexpr State kStates[]{{"m"}, {.name = "v", .nonNegative = true}};
  static constexpr SparseRows kSparse = SparseRows::kLazy;

  template <class T>
  GRADSTEP_HD static detail::DecayedAdamRule<T> rule(const Adam& s, const StepContext& c) {
    return {T(c.decay), detail::correctedAdamRule<T>(s, c, c.rate)};
  }
};

}  // namespace gradstep
