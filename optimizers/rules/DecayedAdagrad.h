#pragma once

#include "gradstep/optimizers/rules/MomentumTail.h"

namespace gradstep {
namespace detail {

template <class T>
struct DecayedAdagradRule {
  RunningMean<T> squares;
  T epsilon;
  MomentumTail<T> tail;

  GRADSTEP_HD DecayedAdagradRule(double keep, double rou, double eps, bool firstTime,
                                 const MomentumTail<T>& ending)
      : squares(keep, firstTime ? 1 : 1 - rou), epsilon(T(eps)), tail(ending) {}

  GRADSTEP_HD T operator()(T& w, T g, T& m, T& accum) const {
    accum = squares.ofSquare(accum, g);
    return tail(w, g, m, inverseRoot(accum + epsilon));
  }
};

}  // namespace detail

template <>
struct Definition<DecayedAdagrad> : DefinitionBase {
  static constexpr std::string_view kName = "decayed_adagrad";
  static constexpr const auto& kSettings = detail::kRunningMeanSettings<DecayedAdagrad>;
  static constexpr State kStates[]{detail::kMomentumState, {.name = "accum", .nonNegative = true}};
  static constexpr SparseRows kSparse = SparseRows::kTracked;

  template <class T>
  GRADSTEP_HD static detail::WithDecayInGradient<T, detail::DecayedAdagradRule<T>> rule(
      const DecayedAdagrad& s, const StepContext& c) {
    return {
        T(c.decay),
        {detail::accumulatedRou(s.rou, c), s.rou, s.epsilon, c.firstTime, {c.rate, s.momentum}}};
  }
};

}  // namespace gradstep
