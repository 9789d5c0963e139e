#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep {

template <>
struct Definition<Prodigy> : DefinitionBase {
  static constexpr std::string_view kName = "prodigy";
  static constexpr Setting<Prodigy> kSettings[]{
      {"learningRate", &Prodigy::learningRate, kNonNegative, Role::kRate},
      {"beta1", &Prodigy::beta1, kFraction},
      {"beta2", &Prodigy::beta2, kFraction},
      {"beta3", &Prodigy::beta3, kFraction, Role::kOfModel},
      {"epsilon", &Prodigy::epsilon, kNonNegative},
      {"weightDecay", &Prodigy::weightDecay, kNonNegative, Role::kDecay},
      {"d0", &Prodigy::d0, kPositive, Role::kOfModel},
      {"dCoef", &Prodigy::dCoef, kPositive, Role::kOfModel},
      {"useBiasCorrection", &Prodigy::useBiasCorrection},
      {"safeguardWarmup", &Prodigy::safeguardWarmup}};
  static constexpr State kStates[]{
      {.name = "m", .torchName = "exp_avg"},
      {.name = "v", .nonNegative = true, .torchName = "exp_avg_sq"},
      // 8-bit rounding noise would inflate the sum of |s|, and so keep d too small.
      {.name = "s", .fine = true},
      // w0 is NaN until the element's first step, which copies the weight into it.
      {.name = "w0",
       .start = std::numeric_limits<double>::quiet_NaN(),
       .wide = true,
       .torchName = "p0"},
      {.name = "d", .per = Per::kModel, .nonNegative = true, .startFrom = "d0"},
      {.name = "numerator", .per = Per::kModel, .torchName = "d_numerator"}};
  static constexpr size_t kSums = 2;

  GRADSTEP_HD static double beta3Of(const Prodigy& p) {
    return p.beta3 > 0 ? p.beta3 : std::sqrt(p.beta2);
  }

  GRADSTEP_HD static double rateOf(const Prodigy& p, const StepContext& c) {
    return p.useBiasCorrection ? c.rate * std::sqrt(c.correction(p.beta2)) / c.correction(p.beta1)
                               : c.rate;
  }

  /// At a rate of 0, a tensor's state stays unchanged and does not contribute to d.
  template <class T>
  GRADSTEP_HD static RunningMean<T> unlessResting(const StepContext& c, double keep, double take) {
    return c.rate > 0 ? RunningMean<T>(keep, take) : RunningMean<T>(1, 0);
  }

  /// Updates s, and returns the element's terms of the numerator's increment and of the
  /// denominator.
  template <class T>
  GRADSTEP_HD static auto terms(const Prodigy& p, const StepContext& c) {
    const double d = c.model[0];
    const double weight = d / p.d0 * d;
    return
        [sum = unlessResting<T>(c, beta3Of(p), p.safeguardWarmup ? weight : weight * rateOf(p, c)),
         ofProgress = T(weight * rateOf(p, c)),
         counts = T(c.rate > 0 ? 1 : 0)](T w, T g, Unused /*m*/, Unused /*v*/, T& s, T& w0) {
          w0 = std::isnan(w0) ? w : w0;
          s = sum(s, g);
          return Terms{ofProgress * g * (w0 - w), counts * std::fabs(s)};
        };
  }

  /// Updates d, and returns the old d, which this step still uses. While the denominator is 0 it
  /// returns 0, so that no weight moves.
  GRADSTEP_HD static double modelFactor(const Prodigy& p, const Sums& sums, double& d,
                                        double& numerator) {
    if (sums[1] == 0) return 0;
    const double old = d;
    numerator = beta3Of(p) * numerator + sums[0];
    d = larger(d, p.dCoef * numerator / sums[1]);
    return old;
  }

  template <class T>
  GRADSTEP_HD static auto rule(const Prodigy& p, const StepContext& c) {
    const double d = c.factor;
    return [first = unlessResting<T>(c, p.beta1, (1 - p.beta1) * d),
            second = unlessResting<T>(c, p.beta2, (1 - p.beta2) * d * d),
            epsilon = T(c.model[0] * p.epsilon), rate = T(d * rateOf(p, c)),
            shrink = T(d * rateOf(p, c) * c.decay)](T& w, T g, T& m, T& v, Unused /*s*/,
                                                    Unused /*w0*/) {
      m = first(m, g);
      v = second.ofSquare(v, g);
      w -= shrink * w + rate * divideOrZero(m, std::sqrt(v) + epsilon);
    };
  }
};

}  // namespace gradstep
