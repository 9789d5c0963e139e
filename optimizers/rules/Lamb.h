#pragma once

#include "gradstep/optimizers/rules/Adam.h"

namespace gradstep {
namespace detail {

template <class T>
struct LambRule {
  AdamRule<T> unitAdam;
  T decay;
  WideScale<T> localRate;

  /// The update before the trust ratio. An earlier pass calls it on copies of m and v to take its
  /// norm.
  GRADSTEP_HD T direction(T w, T g, T& m, T& v) const { return unitAdam.step(g, m, v) + decay * w; }

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v) const {
    w -= localRate(direction(w, g, m, v));
  }
};

}  // namespace detail

template <>
struct Definition<Lamb> : DefinitionBase {
  static constexpr std::string_view kName = "lamb";
  static constexpr Setting<Lamb> kSettings[]{
      {"learningRate", &Lamb::learningRate, kNonNegative, Role::kRate},
      {"beta1", &Lamb::beta1, kFraction},
      {"beta2", &Lamb::beta2, kFraction},
      {"epsilon", &Lamb::epsilon, kNonNegative},
      {"weightDecay", &Lamb::weightDecay, kNonNegative, Role::kDecay}};
  static constexpr State kStates[]{detail::kFirstMoment, detail::kSecondMoment};
  static constexpr NormSet kNorms = kValueNorm | kDirectionNorm;

  GRADSTEP_HD static double factor(const Lamb& /*s*/, const StepContext& c,
                                   const TensorNorms& norm) {
    if (!c.trustRatio || norm.value == 0 || norm.direction == 0) return c.rate;
    return c.rate * norm.value / norm.direction;
  }

  template <class T>
  GRADSTEP_HD static detail::LambRule<T> rule(const Lamb& s, const StepContext& c) {
    return {detail::correctedAdamRule<T>(s, c, 1), T(c.decay), WideScale<T>::of(c.factor)};
  }
};

}  // namespace gradstep
