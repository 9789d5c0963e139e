#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep {
namespace detail {

/// The values hold the paper's y. The state `lead` holds z - y in place of z, because that starts
/// at 0 whatever the values are, and keeps more digits.
template <class T>
struct ScheduleFreeAdamWRule {
  RunningMean<T> squares;
  T unbias;
  T epsilon;
  T decay;
  T pull;  // the paper's c
  T rateOfValue;
  T rateOfLead;

  GRADSTEP_HD void operator()(T& w, T g, T& lead, T& v) const {
    v = squares.ofSquare(v, g);
    const T direction = unbias * divideOrZero(g, std::sqrt(v) + epsilon) + decay * w;
    const T pulled = pull * lead;
    w += pulled - rateOfValue * direction;
    lead -= pulled + rateOfLead * direction;
  }
};

}  // namespace detail

template <>
struct Definition<ScheduleFreeAdamW> : DefinitionBase {
  static constexpr std::string_view kName = "schedule_free_adamw";
  static constexpr Setting<ScheduleFreeAdamW> kSettings[]{
      {"learningRate", &ScheduleFreeAdamW::learningRate, kNonNegative, Role::kRate},
      {"beta1", &ScheduleFreeAdamW::beta1, Domain{1e-6, detail::kBelowOne, "in [1e-6, 1)"}},
      {"beta2", &ScheduleFreeAdamW::beta2, kFraction},
      {"epsilon", &ScheduleFreeAdamW::epsilon, kNonNegative},
      {"weightDecay", &ScheduleFreeAdamW::weightDecay, kNonNegative, Role::kDecay}};
  // `lead` stays float: it shrinks by about 1 / t per step, less than bfloat16's rounding noise.
  static constexpr State kStates[]{
      {.name = "lead", .wide = true},
      {.name = "v", .nonNegative = true, .torchName = "exp_avg_sq"},
      {.name = "largestRate", .per = Per::kTensor, .nonNegative = true, .wide = true},
      {.name = "weightSum", .per = Per::kTensor, .nonNegative = true, .wide = true}};
  static constexpr std::string_view kEvalState = "lead";

  static double evalWeight(const ScheduleFreeAdamW& s) { return 1 - 1 / s.beta1; }

  /// Returns this step's weight in the average, which is the paper's c.
  GRADSTEP_HD static double factor(const ScheduleFreeAdamW& /*s*/, const StepContext& c,
                                   const TensorNorms& /*none*/, double& largestRate,
                                   double& weightSum) {
    largestRate = detail::larger(largestRate, c.rate);
    weightSum += largestRate * largestRate;
    return divideOrZero(largestRate * largestRate, weightSum);
  }

  template <class T>
  GRADSTEP_HD static detail::ScheduleFreeAdamWRule<T> rule(const ScheduleFreeAdamW& s,
                                                           const StepContext& c) {
    const double root = std::sqrt(c.correction(s.beta2));
    const double ofLead = s.beta1 * (1 - c.factor);
    return {
        RunningMean<T>(s.beta2),  T(root),           T(s.epsilon * root), T(c.decay), T(c.factor),
        T(c.rate * (1 - ofLead)), T(c.rate * ofLead)};
  }
};

}  // namespace gradstep
