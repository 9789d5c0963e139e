#pragma once

#include "gradstep/utils/detail/Math.h"

// e^x for x <= 0, which is all that sigmoid, tanh and softmax need, and cannot overflow. It has no
// branch and no call. The C library's vector form spills a loop's registers, and turns scalar for
// a logit that is masked with minus infinity.
namespace gradstep::detail {

/// e^x = scale * (1 + rest), where the scale is a power of 2 and the rest lies within 0.42 of 0.
template <class T>
struct Exponential {
  T scale;
  T rest;

  GRADSTEP_HD GRADSTEP_INLINE explicit Exponential(T x) {
    // x = n ln 2 + r. Adding kRounder leaves n in the low bits. The first part of ln 2 has so few
    // digits that its product with n is exact.
    const T bounded = atLeast(x, kLowest);
    const T rounded = bounded * T(1.4426950408889634) + kRounder;
    const T n = rounded - kRounder;
    const T r = (bounded - n * T(0.693359375)) + n * T(2.1219444005469058e-4);
    rest = r + r * r * series<2>(r);
    // 2^n may be subnormal, so it is made 2^64 times too large and then multiplied down.
    const T raised =
        bitCast<T>((bitCast<Bits>(rounded) << kFractionBits) + bitCast<Bits>(T(0x1p64)));
    scale = (x < kLowest ? T{0} : raised) * T(0x1p-64);
  }

  GRADSTEP_HD GRADSTEP_INLINE T value() const { return scale * rest + scale; }
  /// e^x - 1, with all its digits where x is near 0.
  GRADSTEP_HD GRADSTEP_INLINE T minusOne() const { return scale * rest + (scale - 1); }

 private:
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  using Bits = BitsOf<T>;
  static constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  static constexpr T kRounder = T(1.5) * T(Bits{1} << kFractionBits);
  static constexpr T kLowest = kIsFloat ? -104 : -746;  // below it e^x rounds to 0
  static constexpr int kLastPower = kIsFloat ? 7 : 13;

  /// The Taylor series of e^r from the power kPower on, divided by r^kPower.
  template <int kPower, int64_t kFactorial = 2>
  GRADSTEP_HD GRADSTEP_INLINE static T series([[maybe_unused]] T r) {
    constexpr T kCoefficient = T(1) / T(kFactorial);
    if constexpr (kPower == kLastPower) {
      return kCoefficient;
    } else {
      return kCoefficient + r * series<kPower + 1, kFactorial*(kPower + 1)>(r);
    }
  }
};

}  // namespace gradstep::detail
