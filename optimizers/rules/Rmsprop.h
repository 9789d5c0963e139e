#pragma once

#include "gradstep/optimizers/rules/MomentumTail.h"

namespace gradstep {
namespace detail {

template <class T>
struct RmspropRule {
  RunningMean<T> squares;
  RunningMean<T> gradients;
  T epsilon;
  MomentumTail<T> tail;

  GRADSTEP_HD RmspropRule(double keep, double rou, double eps, bool firstTime,
                          const MomentumTail<T>& ending)
      : squares(keep, firstTime ? 1 : 1 - rou),
        gradients(keep, 1 - rou),
        epsilon(T(eps)),
        tail(ending) {}

  GRADSTEP_HD T operator()(T& w, T g, T& m, T& meanSquare, T& mean) const {
    meanSquare = squares.ofSquare(meanSquare, g);
    mean = gradients(mean, g);
    const T variance = atLeast(meanSquare - mean * mean, T{0});  // rounding can take it below 0
    return tail(w, g, m, inverseRoot(variance + epsilon));
  }
};

}  // namespace detail

template <>
struct Definition<Rmsprop> : DefinitionBase {
  static constexpr std::string_view kName = "rmsprop";
  static constexpr const auto& kSettings = detail::kRunningMeanSettings<Rmsprop>;
  // The state stays float, since the variance is a difference that would cancel in bfloat16.
  static constexpr State kStates[]{
      {.name = "m",
       .onlyWith = "momentum",
       .denseOnly = true,
       .wide = true,
       .torchName = "momentum_buffer"},
      {.name = "meanSquare", .nonNegative = true, .wide = true, .torchName = "square_avg"},
      {.name = "mean", .wide = true, .torchName = "grad_avg"}};
  static constexpr SparseRows kSparse = SparseRows::kTracked;

  template <class T>
  GRADSTEP_HD static detail::WithDecayInGradient<T, detail::RmspropRule<T>> rule(
      const Rmsprop& s, const StepContext& c) {
    return {
        T(c.decay),
        {detail::accumulatedRou(s.rou, c), s.rou, s.epsilon, c.firstTime, {c.rate, s.momentum}}};
  }
};

}  // namespace gradstep
