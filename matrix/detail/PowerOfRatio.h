#pragma once

#include "gradstep/utils/detail/Math.h"

namespace gradstep::detail {

/// ratio^power, for a ratio in [0, 1] and a positive power. The result is kept just above 0,
/// since the vector forms of log and exp are slow at 0.
GRADSTEP_HD GRADSTEP_INLINE double powerOfRatio(double ratio, double power) {
  return std::exp(atLeast(power * std::log(ratio + kSmallestNormal<double>), -80.0));
}

/// The same in float, by inline polynomials. Calling a vector maths library would take twice as
/// long, since each call spills the loop's registers. The polynomials are minimax fits, grouped to
/// keep their dependency chains short.
GRADSTEP_HD GRADSTEP_INLINE float powerOfRatio(float ratio, float power) {
  // ratio = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  constexpr uint32_t kRootOfHalf = 0x3f3504f3;
  const uint32_t bits = bitCast<uint32_t>(ratio + kSmallestNormal<float>) - kRootOfHalf;
  const int32_t exponent = static_cast<int32_t>(bits) >> 23;
  const float f = bitCast<float>((bits & 0x7fffff) + kRootOfHalf) - 1;
  const float f2 = f * f;
  // log2(1 + f) / f. The logarithm is within 5e-8.
  const float slope =
      (1.44269478F - 0.721357167F * f) + f2 * (0.480939448F - 0.360087216F * f) +
      f2 * f2 * ((0.286707461F - 0.250069052F * f) + f2 * (0.236890361F - 0.145744443F * f));
  const float log = atLeast(power * (static_cast<float>(exponent) + f * slope), -80.0F);

  // Adding this leaves the nearest whole number in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const float whole = log + kRounder;
  const float t = log - (whole - kRounder);
  const float t2 = t * t;
  // 2^t, within 1e-7 of itself.
  const float rest = (1 + 0.693147004F * t) + t2 * ((0.240222424F + 0.0555073358F * t) +
                                                    t2 * (0.00967151299F + 0.00132647273F * t));
  return bitCast<float>(bitCast<uint32_t>(rest) + (bitCast<uint32_t>(whole) << 23));
}

}  // namespace gradstep::detail
