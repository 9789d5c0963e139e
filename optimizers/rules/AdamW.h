#pragma once

#include "gradstep/optimizers/rules/Adam.h"

namespace gradstep {
namespace detail {

template <class T>
struct AdamWRule {
  T shrink;  // rate * decay: one minus this would lose most of its digits in float
  AmsgradRule<T> adam;

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v, T& vMax) const {
    w -= shrink * w + adam.step(g, m, v, vMax);
  }
};

}  // namespace detail

template <>
struct Definition<AdamW> : DefinitionBase {
  static constexpr std::string_view kName = "adamw";
  static constexpr const auto& kSettings = detail::kAdamSettings<AdamW>;
  static constexpr const auto& kStates = detail::kAdamStates;
  static constexpr SparseRows kSparse = SparseRows::kLazy;

  template <class T>
  GRADSTEP_HD static detail::AdamWRule<T> rule(const AdamW& s, const StepContext& c) {
    return {T(c.rate * c.decay),
            {detail::correctedAdamRule<T>(s, c, c.rate), T(s.amsgrad ? 1 : 0)}};
  }
};

}  // namespace gradstep
