#pragma once

#include "gradstep/optimizers/rules/Adam.h"

namespace gradstep {
namespace detail {

template <class T>
struct RadamRule {
  EitherDecay<T> decay;
  AdamRule<T> adam;
  T rectified;  // 0 or 1

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v) const {
    adam.advance(g + decay.coupled * w, m, v);
    const T adapted = adam.stepFor(m, v);
    w -= decay.shrink * w + (rectified != 0 ? adapted : adam.stepSize * m);
  }
};

}  // namespace detail

template <>
struct Definition<Radam> : DefinitionBase {
  static constexpr std::string_view kName = "radam";
  static constexpr Setting<Radam> kSettings[]{
      {"learningRate", &Radam::learningRate, kNonNegative, Role::kRate},
      {"beta1", &Radam::beta1, kFraction},
      {"beta2", &Radam::beta2, kFraction},
      {"epsilon", &Radam::epsilon, kNonNegative},
      {"weightDecay", &Radam::weightDecay, kNonNegative, Role::kDecay},
      {"decoupledWeightDecay", &Radam::decoupledWeightDecay},
      {"maximize", &Radam::maximize, kFinite, Role::kMaximize}};
  static constexpr State kStates[]{detail::kFirstMoment, detail::kSecondMoment};

  template <class T>
  GRADSTEP_HD static detail::RadamRule<T> rule(const Radam& s, const StepContext& c) {
    // `most` and `now` are v's effective sample size, in the limit and at this step. Until `now`
    // exceeds 5, the step does not use v.
    const double correction = c.correction(s.beta2);
    const double most = 2 / (1 - s.beta2) - 1;
    const double now =
        most - 2 * static_cast<double>(c.step) * detail::wholePower(s.beta2, c.step) / correction;
    const bool rectified = now > 5;
    const double scale =
        rectified
            ? std::sqrt(correction * (now - 4) * (now - 2) * most / ((most - 4) * (most - 2) * now))
            : 1;
    return {{s.decoupledWeightDecay, c},
            detail::adamRule<T>(s.beta1, s.beta2, s.epsilon, c.rate, c.correction(s.beta1), scale),
            T(rectified ? 1 : 0)};
  }
};

}  // namespace gradstep
