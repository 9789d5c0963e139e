#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep {
namespace detail {

template <class T>
struct LionRule {
  RunningMean<T> heading;
  RunningMean<T> memory;
  T rate;
  T decay;

  GRADSTEP_HD void operator()(T& w, T g, T& m) const {
    w -= rate * (sign(heading(m, g)) + decay * w);
    m = memory(m, g);
  }
};

}  // namespace detail

template <>
struct Definition<Lion> : DefinitionBase {
  static constexpr std::string_view kName = "lion";
  static constexpr Setting<Lion> kSettings[]{
      {"learningRate", &Lion::learningRate, kNonNegative, Role::kRate},
      {"beta1", &Lion::beta1, kFraction},
      {"beta2", &Lion::beta2, kFraction},
      {"weightDecay", &Lion::weightDecay, kNonNegative, Role::kDecay}};
  static constexpr State kStates[]{{.name = "m", .torchName = "exp_avg"}};

  template <class T>
  GRADSTEP_HD static detail::LionRule<T> rule(const Lion& s, const StepContext& c) {
    return {RunningMean<T>(s.beta1), RunningMean<T>(s.beta2), T(c.rate), T(c.decay)};
  }
};

}  // namespace gradstep
