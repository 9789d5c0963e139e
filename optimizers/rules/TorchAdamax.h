#pragma once

#include "gradstep/optimizers/rules/Adamax.h"
#include "gradstep/optimizers/rules/MomentumTail.h"

namespace gradstep {

template <>
struct Definition<TorchAdamax> : DefinitionBase {
  static constexpr std::string_view kName = "torch_adamax";
  static constexpr Setting<TorchAdamax> kSettings[]{
      {"learningRate", &TorchAdamax::learningRate, kNonNegative, Role::kRate},
      {"beta1", &TorchAdamax::beta1, kFraction},
      {"beta2", &TorchAdamax::beta2, kFraction},
      {"epsilon", &TorchAdamax::epsilon, kNonNegative},
      {"weightDecay", &TorchAdamax::weightDecay, kNonNegative, Role::kDecay},
      {"maximize", &TorchAdamax::maximize, kFinite, Role::kMaximize}};
  static constexpr const auto& kStates = Definition<Adamax>::kStates;

  template <class T>
  GRADSTEP_HD static detail::WithDecayInGradient<T, detail::AdamaxRule<T>> rule(
      const TorchAdamax& s, const StepContext& c) {
    auto adamax = Definition<Adamax>::rule<T>({s.learningRate, s.beta1, s.beta2}, c);
    adamax.epsilon = T(s.epsilon);
    return {T(c.decay), adamax};
  }
};

}  // namespace gradstep
