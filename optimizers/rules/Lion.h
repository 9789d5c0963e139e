#pragma once

#include "gradstep/optimizers/rules/Caution.h"

namespace gradstep {
namespace detail {

template <class T>
struct LionRule {
  RunningMean<T> heading;
  RunningMean<T> memory;
  T rate;
  Caution<T> caution;

  GRADSTEP_HD bool fork() const { return caution.isOn; }

  GRADSTEP_HD void operator()(T& w, T g, T& m) const {
    w -= rate * caution(w, g, sign(heading(m, g)));
    m = memory(m, g);
  }
};

}  // namespace detail

template <>
struct Definition<Lion> : detail::CautiousDefinition {
  static constexpr std::string_view kName = "lion";
  static constexpr Setting<Lion> kOwn[]{
      {"learningRate", &Lion::learningRate, kNonNegative, Role::kRate},
      {"beta1", &Lion::beta1, kFraction},
      {"beta2", &Lion::beta2, kFraction},
      {"weightDecay", &Lion::weightDecay, kNonNegative, Role::kDecay}};
  static constexpr auto kSettings = joined(kOwn, kCautions<Lion>);
  static constexpr State kStates[]{{.name = "m", .torchName = "exp_avg"}};

  template <class T>
  GRADSTEP_HD static auto terms(const Lion& s, const StepContext& /*c*/) {
    return [heading = RunningMean<T>(s.beta1)](Unused /*w*/, T g, T m) {
      return Terms{detail::agree(heading(m, g), g) ? T{1} : T{0}};
    };
  }

  template <class T>
  GRADSTEP_HD static detail::LionRule<T> rule(const Lion& s, const StepContext& c) {
    return {RunningMean<T>(s.beta1),
            RunningMean<T>(s.beta2),
            T(c.rate),
            {c.decay, s.cautiousDecay, c.factor}};
  }
};

}  // namespace gradstep
