#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep {
namespace detail {

template <class T>
struct TorchRmspropRule {
  RunningMean<T> squares;
  RunningMean<T> gradients;  // 0 unless centred
  T epsilon;
  T momentum;
  T rate;
  T decay;

  GRADSTEP_HD void operator()(T& w, T g, T& meanSquare, T& mean, T& m) const {
    g += decay * w;
    meanSquare = squares.ofSquare(meanSquare, g);
    mean = gradients(mean, g);
    const T variance = atLeast(meanSquare - mean * mean, T{0});  // rounding can take it below 0
    m = momentum * m + divideOrZero(g, std::sqrt(variance) + epsilon);
    w -= rate * m;
  }
};

}  // namespace detail

template <>
struct Definition<TorchRmsprop> : DefinitionBase {
  static constexpr std::string_view kName = "torch_rmsprop";
  static constexpr Setting<TorchRmsprop> kSettings[]{
      {"learningRate", &TorchRmsprop::learningRate, kNonNegative, Role::kRate},
      {"alpha", &TorchRmsprop::alpha, kUnitInterval},
      {"epsilon", &TorchRmsprop::epsilon, kNonNegative},
      {"weightDecay", &TorchRmsprop::weightDecay, kNonNegative, Role::kDecay},
      {"momentum", &TorchRmsprop::momentum, kUnitInterval},
      {"centered", &TorchRmsprop::centered},
      {"maximize", &TorchRmsprop::maximize, kFinite, Role::kMaximize}};
  // The means stay float, since the variance is a difference that would cancel in bfloat16.
  static constexpr State kStates[]{
      {.name = "meanSquare", .nonNegative = true, .wide = true, .torchName = "square_avg"},
      {.name = "mean", .onlyWith = "centered", .wide = true, .torchName = "grad_avg"},
      {.name = "m", .onlyWith = "momentum", .torchName = "momentum_buffer"}};

  template <class T>
  GRADSTEP_HD static detail::TorchRmspropRule<T> rule(const TorchRmsprop& s, const StepContext& c) {
    return {RunningMean<T>(s.alpha),
            s.centered ? RunningMean<T>(s.alpha) : RunningMean<T>(0, 0),
            T(s.epsilon),
            T(s.momentum),
            T(c.rate),
            T(c.decay)};
  }
};

}  // namespace gradstep
