#pragma once

#include "gradstep/optimizers/rules/Adam.h"

namespace gradstep {
namespace detail {

template <class T>
struct AdamWRule {
  T shrink;  // rate * decay: one minus this would lose most of its digits in float
  AdamRule<T> adam;

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v) const { w -= shrink * w + adam.step(g, m, v); }
};

}  // namespace detail

template <>
struct Definition<AdamW> : DefinitionBase {
  static constexpr std::string_view kName = "adamw";
  static constexpr const auto& kSettings = detail::kAdamSettings<AdamW>;
  static constexpr State kStates[]{{"m"}, {.name = "v", .nonNegative = true}};
  static constexpr SparseRows kSparse = SparseRows::kLazy;

  template <class T>
  GRADSTEP_HD static detail::AdamWRule<T> rule(const AdamW& s, const StepContext& c) {
    return {T(c.rate * c.decay), detail::correctedAdamRule<T>(s, c, c.rate)};
  }
};

}  // namespace gradstep
