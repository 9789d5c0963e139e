#pragma once

#include "gradstep/optimizers/rules/MomentumTail.h"

namespace gradstep {
namespace detail {

template <class T>
struct AdadeltaRule {
  RunningMean<T> average;
  T epsilon;
  MomentumTail<T> tail;

  GRADSTEP_HD T operator()(T& w, T g, T& m, T& accum, T& accumUpdate) const {
    accum = average.ofSquare(accum, g);
    const T r = std::sqrt(divideOrZero(accumUpdate + epsilon, accum + epsilon));
    accumUpdate = average.ofSquare(accumUpdate, g * r);
    return tail(w, g, m, r);
  }
};

}  // namespace detail

template <>
struct Definition<Adadelta> : DefinitionBase {
  static constexpr std::string_view kName = "adadelta";
  static constexpr const auto& kSettings = detail::kRunningMeanSettings<Adadelta>;
  // `accum` needs more than 8 bits: their noise biases 1 / accum, and the bias compounds because
  // each step's size feeds the next one's.
  static constexpr State kStates[]{
      detail::kMomentumState,
      {.name = "accum", .nonNegative = true, .fine = true},
      {.name = "accumUpdate", .nonNegative = true, .torchName = "acc_delta"}};

  template <class T>
  GRADSTEP_HD static detail::AdadeltaRule<T> rule(const Adadelta& s, const StepContext& c) {
    return {RunningMean<T>(s.rou), T(s.epsilon), {c.rate, s.momentum, c.decay}};
  }
};

}  // namespace gradstep
