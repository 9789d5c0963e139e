#pragma once

#include "gradstep/optimizers/rules/MomentumTail.h"

namespace gradstep {
namespace detail {

template <class T>
struct BufferedAdagradRule {
  T epsilon;
  MomentumTail<T> tail;

  GRADSTEP_HD T operator()(T& w, T g, T& m, T buffered, T& accum) const {
    accum += g * g;
    return tail(w, g, m, inverseRoot(buffered + accum + epsilon));
  }
};

/// Optimizer's form of the rule, which has no second accumulator.
template <class T>
struct AdagradRule {
  BufferedAdagradRule<T> rule;

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& accum) const { rule(w, g, m, 0, accum); }
};

}  // namespace detail

template <>
struct Definition<Adagrad> : DefinitionBase {
  static constexpr std::string_view kName = "adagrad";
  static constexpr Setting<Adagrad> kSettings[]{
      {"learningRate", &Adagrad::learningRate, kNonNegative, Role::kRate},
      {"epsilon", &Adagrad::epsilon, kNonNegative},
      {"momentum", &Adagrad::momentum, kUnitInterval},
      {"weightDecay", &Adagrad::weightDecay, kNonNegative, Role::kDecay}};
  static constexpr State kStates[]{detail::kMomentumState,
                                   {.name = "accum", .nonNegative = true, .fine = true}};
  static constexpr SparseRows kSparse = SparseRows::kLazy;

  template <class T>
  GRADSTEP_HD static detail::WithDecayInGradient<T, detail::AdagradRule<T>> rule(
      const Adagrad& s, const StepContext& c) {
    return {T(c.decay), {{T(s.epsilon), {c.rate, s.momentum}}}};
  }
};

}  // namespace gradstep
