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

  GRADSTEP_HD void advance(T g, T& m, T& v) const {
    m = first(m, g);
    v = second.ofSquare(v, g);
  }

  /// Returns the amount to subtract from the weight.
  GRADSTEP_HD T stepFor(T m, T v) const {
    return stepSize * divideOrZero(m, std::sqrt(v) + epsilon);
  }

  GRADSTEP_HD T step(T g, T& m, T& v) const {
    advance(g, m, v);
    return stepFor(m, v);
  }

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v) const { w -= step(g, m, v); }
};

/// Adam's step, with the largest v so far in place of v while `amsgrad` is on.
template <class T>
struct AmsgradRule {
  AdamRule<T> adam;
  T remembers;  // 1 if amsgrad is on, and otherwise 0

  GRADSTEP_HD T step(T g, T& m, T& v, T& vMax) const {
    adam.advance(g, m, v);
    // Testing vMax == 0 does not change the result. It lets the compiler drop the maximum in loops
    // where vMax is not stored and so is the constant 0.
    vMax = remembers == 0 || vMax == 0 ? v : larger(v, vMax);
    return adam.stepFor(m, vMax);
  }
};

/// The bias corrections are folded into the step size, which saves two divisions per element.
template <class T>
GRADSTEP_HD AdamRule<T> adamRule(double beta1, double beta2, double epsilon, double rate,
                                 double correction1, double rootOfCorrection2) {
  return {RunningMean<T>(beta1), RunningMean<T>(beta2), T(rate * rootOfCorrection2 / correction1),
          T(epsilon)};
}

/// Like adamRule, but with epsilon added after v's bias is corrected, as PyTorch does.
template <class T, class Settings>
GRADSTEP_HD AdamRule<T> correctedAdamRule(const Settings& s, const StepContext& c, double rate) {
  const double root = std::sqrt(c.correction(s.beta2));
  return adamRule<T>(s.beta1, s.beta2, s.epsilon * root, rate, c.correction(s.beta1), root);
}

/// The settings of Adam and AdamW.
template <class S>
inline constexpr Setting<S> kAdamSettings[]{
    {"learningRate", &S::learningRate, kNonNegative, Role::kRate},
    {"beta1", &S::beta1, kFraction},
    {"beta2", &S::beta2, kFraction},
    {"epsilon", &S::epsilon, kNonNegative},
    {"weightDecay", &S::weightDecay, kNonNegative, Role::kDecay},
    {"amsgrad", &S::amsgrad},
    {"maximize", &S::maximize, kFinite, Role::kMaximize}};

inline constexpr State kFirstMoment{.name = "m", .torchName = "exp_avg"};
inline constexpr State kSecondMoment{.name = "v", .nonNegative = true, .torchName = "exp_avg_sq"};

/// Under AMSGrad, v and vMax need more than 8 bits: a maximum keeps every upward rounding error,
/// which would shrink the steps.
inline constexpr State kAdamStates[]{
    kFirstMoment,
    {.name = "v", .nonNegative = true, .fineBeside = "vMax", .torchName = "exp_avg_sq"},
    {.name = "vMax",
     .nonNegative = true,
     .onlyWith = "amsgrad",
     .fine = true,
     .torchName = "max_exp_avg_sq"}};

template <class T>
struct DecayedAdamRule {
  T decay;
  AmsgradRule<T> adam;

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v, T& vMax) const {
    w -= adam.step(g + decay * w, m, v, vMax);
  }
};

/// A weight decay that is either added to the gradient, as in Adam, or decoupled, as in AdamW.
template <class T>
struct EitherDecay {
  T coupled;
  T shrink;

  GRADSTEP_HD EitherDecay(bool decoupled, const StepContext& c)
      : coupled(T(decoupled ? 0 : c.decay)), shrink(T(decoupled ? c.rate * c.decay : 0)) {}
};

}  // namespace detail

template <>
struct Definition<Adam> : DefinitionBase {
  static constexpr std::string_view kName = "adam";
  static constexpr const auto& kSettings = detail::kAdamSettings<Adam>;
  static constexpr const auto& kStates = detail::kAdamStates;
  static constexpr SparseRows kSparse = SparseRows::kLazy;

  template <class T>
  GRADSTEP_HD static detail::DecayedAdamRule<T> rule(const Adam& s, const StepContext& c) {
    return {T(c.decay), {detail::correctedAdamRule<T>(s, c, c.rate), T(s.amsgrad ? 1 : 0)}};
  }
};

}  // namespace gradstep
