#pragma once

#include "gradstep/optimizers/rules/Adam.h"
#include "gradstep/optimizers/rules/Caution.h"

namespace gradstep {
namespace detail {

template <class T>
struct AdamWRule {
  // Holds rate * decay. The factor 1 - rate * decay would lose most of the decay's digits in float.
  Caution<T> caution;
  AmsgradRule<T> adam;

  GRADSTEP_HD bool fork() const { return caution.isOn; }

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v, T& vMax) const {
    w -= caution(w, g, adam.step(g, m, v, vMax));
  }
};

}  // namespace detail

template <>
struct Definition<AdamW> : detail::CautiousDefinition {
  static constexpr std::string_view kName = "adamw";
  static constexpr auto kSettings = joined(detail::kAdamSettings<AdamW>, kCautions<AdamW>);
  static constexpr const auto& kStates = detail::kAdamStates;
  static constexpr SparseRows kSparse = SparseRows::kLazy;

  /// Counts the elements whose step, which has the sign of the new m, agrees with their gradient.
  template <class T>
  GRADSTEP_HD static auto terms(const AdamW& s, const StepContext& /*c*/) {
    return
        [first = RunningMean<T>(s.beta1)](Unused /*w*/, T g, T m, Unused /*v*/, Unused /*vMax*/) {
          return Terms{detail::agree(first(m, g), g) ? T{1} : T{0}};
        };
  }

  template <class T>
  GRADSTEP_HD static detail::AdamWRule<T> rule(const AdamW& s, const StepContext& c) {
    return {{c.rate * c.decay, s.cautiousDecay, c.factor},
            {detail::correctedAdamRule<T>(s, c, c.rate), T(s.amsgrad ? 1 : 0)}};
  }
};

}  // namespace gradstep
