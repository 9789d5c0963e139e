#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep {
namespace detail {

template <class T>
struct ProximalAdagradRule {
  T rate;
  T threshold;  // rate * l1
  T shrink;     // 1 / (1 + rate * l2)

  GRADSTEP_HD void operator()(T& w, T g, T& moment) const {
    moment += g * g;
    const T unshrunk = w - rate * divideOrZero(g, std::sqrt(moment));
    w = softThreshold(unshrunk, threshold) * shrink;
  }
};

}  // namespace detail

template <>
struct Definition<ProximalAdagrad> : DefinitionBase {
  static constexpr std::string_view kName = "proximal_adagrad";
  static constexpr Setting<ProximalAdagrad> kSettings[]{
      {"learningRate", &ProximalAdagrad::learningRate, kNonNegative, Role::kRate},
      {"l1", &ProximalAdagrad::l1, kNonNegative},
      {"l2", &ProximalAdagrad::l2, kNonNegative}};
  static constexpr State kStates[]{{.name = "moment", .nonNegative = true, .fine = true}};
  static constexpr SparseRows kSparse = SparseRows::kLazy;

  template <class T>
  GRADSTEP_HD static detail::ProximalAdagradRule<T> rule(const ProximalAdagrad& s,
                                                         const StepContext& c) {
    return {T(c.rate), T(c.rate * s.l1), T(1 / (1 + c.rate * s.l2))};
  }
};

}  // namespace gradstep
