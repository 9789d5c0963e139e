#pragma once

#include "gradstep/optimizers/rules/Adadelta.h"

namespace gradstep {
namespace detail {

/// Paddle's AdaDelta rule without momentum.
template <class T>
struct TorchAdadeltaRule {
  AdadeltaRule<T> adadelta;

  GRADSTEP_HD void operator()(T& w, T g, T& accum, T& accumUpdate) const {
    T m = 0;
    adadelta(w, g, m, accum, accumUpdate);
  }
};

}  // namespace detail

template <>
struct Definition<TorchAdadelta> : DefinitionBase {
  static constexpr std::string_view kName = "torch_adadelta";
  static constexpr Setting<TorchAdadelta> kSettings[]{
      {"learningRate", &TorchAdadelta::learningRate, kNonNegative, Role::kRate},
      {"rho", &TorchAdadelta::rho, kUnitInterval},
      {"epsilon", &TorchAdadelta::epsilon, kNonNegative},
      {"weightDecay", &TorchAdadelta::weightDecay, kNonNegative, Role::kDecay},
      {"maximize", &TorchAdadelta::maximize, kFinite, Role::kMaximize}};
  static constexpr State kStates[]{
      {.name = "accum", .nonNegative = true, .fine = true, .torchName = "square_avg"},
      Definition<Adadelta>::kStates[2]};

  template <class T>
  GRADSTEP_HD static detail::WithDecayInGradient<T, detail::TorchAdadeltaRule<T>> rule(
      const TorchAdadelta& s, const StepContext& c) {
    return {T(c.decay), {{RunningMean<T>(s.rho), T(s.epsilon), {c.rate, 0}}}};
  }
};

}  // namespace gradstep
