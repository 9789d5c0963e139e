#pragma once

#include "gradstep/optimizers/rules/Adam.h"

namespace gradstep {
namespace detail {

template <class T>
struct NadamRule {
  EitherDecay<T> decay;
  AdamRule<T> adam;
  T ofMomentum;
  T ofGradient;

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v) const {
    g += decay.coupled * w;
    adam.advance(g, m, v);
    w -= decay.shrink * w + adam.stepFor(ofMomentum * m + ofGradient * g, v);
  }
};

/// The momentum coefficient at `step`, which rises from beta1 / 2 toward beta1.
GRADSTEP_HD inline double nadamMomentum(const Nadam& s, int64_t step) {
  constexpr double kLogOfBase = -0.04082199452025513;  // log(0.96)
  return s.beta1 *
         (1 - expOfNegative(kLogOfBase * s.momentumDecay * static_cast<double>(step)) / 2);
}

}  // namespace detail

template <>
struct Definition<Nadam> : DefinitionBase {
  static constexpr std::string_view kName = "nadam";
  static constexpr Setting<Nadam> kSettings[]{
      {"learningRate", &Nadam::learningRate, kNonNegative, Role::kRate},
      {"beta1", &Nadam::beta1, kFraction},
      {"beta2", &Nadam::beta2, kFraction},
      {"epsilon", &Nadam::epsilon, kNonNegative},
      {"weightDecay", &Nadam::weightDecay, kNonNegative, Role::kDecay},
      {"momentumDecay", &Nadam::momentumDecay, kNonNegative},
      {"decoupledWeightDecay", &Nadam::decoupledWeightDecay},
      {"maximize", &Nadam::maximize, kFinite, Role::kMaximize}};
  static constexpr State kStates[]{
      detail::kFirstMoment,
      detail::kSecondMoment,
      {.name = "muProduct", .per = Per::kTensor, .nonNegative = true, .start = 1, .wide = true}};

  GRADSTEP_HD static double factor(const Nadam& s, const StepContext& c,
                                   const TensorNorms& /*none*/, double& muProduct) {
    return muProduct *= detail::nadamMomentum(s, c.step);
  }

  template <class T>
  GRADSTEP_HD static detail::NadamRule<T> rule(const Nadam& s, const StepContext& c) {
    const double now = detail::nadamMomentum(s, c.step);
    const double next = detail::nadamMomentum(s, c.step + 1);
    const double root = std::sqrt(c.correction(s.beta2));
    return {{s.decoupledWeightDecay, c},
            detail::adamRule<T>(s.beta1, s.beta2, s.epsilon * root, c.rate, 1, root),
            T(next / (1 - c.factor * next)),
            T((1 - now) / (1 - c.factor))};
  }
};

}  // namespace gradstep
