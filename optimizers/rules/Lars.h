#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep {
namespace detail {

template <class T>
struct LarsRule {
  WideScale<T> localRate;
  T momentum;
  T decay;

  GRADSTEP_HD void operator()(T& w, T g, T& velocity) const {
    velocity = momentum * velocity + localRate(g + decay * w);
    w -= velocity;
  }
};

}  // namespace detail

template <>
struct Definition<Lars> : DefinitionBase {
  static constexpr std::string_view kName = "lars";
  static constexpr Setting<Lars> kSettings[]{
      {"learningRate", &Lars::learningRate, kNonNegative, Role::kRate},
      {"momentum", &Lars::momentum, kUnitInterval},
      {"larsCoeff", &Lars::larsCoeff, kNonNegative},
      {"weightDecay", &Lars::weightDecay, kNonNegative, Role::kDecay},
      {"epsilon", &Lars::epsilon, kNonNegative}};
  static constexpr State kStates[]{{.name = "velocity", .onlyWith = "momentum"}};
  static constexpr NormSet kNorms = kValueNorm | kGradientNorm;

  GRADSTEP_HD static double factor(const Lars& s, const StepContext& c, const TensorNorms& norm) {
    if (!c.trustRatio || norm.value == 0 || norm.gradient == 0) return c.rate;
    return c.rate * s.larsCoeff * norm.value / (norm.gradient + c.decay * norm.value + s.epsilon);
  }

  template <class T>
  GRADSTEP_HD static detail::LarsRule<T> rule(const Lars& s, const StepContext& c) {
    return {WideScale<T>::of(c.factor), T(s.momentum), T(c.decay)};
  }
};

}  // namespace gradstep
