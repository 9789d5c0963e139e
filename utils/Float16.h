#pragma once

/// @file
/// The 16-bit floating-point storage types.

#include <cstdint>

#include "gradstep/utils/detail/Math.h"

namespace gradstep {
namespace detail {

struct Bfloat16Format {
  GRADSTEP_HD GRADSTEP_INLINE static float widen(uint16_t bits) {
    return bitCast<float>(uint32_t{bits} << 16);
  }

  /// Adds `nudge` to the low 16 bits of x, and then truncates them. A uniformly random nudge gives
  /// unbiased stochastic rounding.
  GRADSTEP_HD GRADSTEP_INLINE static uint16_t narrow(float x, uint32_t nudge) {
    // A carry out of a NaN's payload would turn it into a number.
    const uint32_t bits = isNan(x) ? 0x7fc00000U : bitCast<uint32_t>(x);
    return static_cast<uint16_t>((bits + nudge) >> 16);
  }

  GRADSTEP_HD GRADSTEP_INLINE static uint16_t narrow(float x) {
    return narrow(x, 0x7fffU + ((bitCast<uint32_t>(x) >> 16) & 1U));
  }
};

struct Float16Format {
  static constexpr uint32_t kRebias = (127U - 15U) << 23;

  GRADSTEP_HD GRADSTEP_INLINE static float widen(uint16_t bits) {
#ifdef __CUDA_ARCH__
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
#else
    const uint32_t magnitude = bits & 0x7fffU;
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00U ? 2 * kRebias : kRebias);
    const auto subnormal = bitCast<uint32_t>(static_cast<float>(bits & 0x3ff) * 0x1p-24F);
    return bitCast<float>((magnitude < 0x400U ? subnormal : normal) | ((bits & 0x8000U) << 16));
#endif
  }

  GRADSTEP_HD GRADSTEP_INLINE static uint16_t narrow(float x) {
#ifdef __CUDA_ARCH__
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
#else
    const float size = atMost(std::fabs(x), 0x1p16F);  // 2^16 encodes as infinity
    const auto wide = bitCast<uint32_t>(size);
    const uint32_t normal = (wide - kRebias + 0xfffU + ((wide >> 13) & 1U)) >> 13;
    // Floats next to 0.5 lie 2^-24 apart, as float16's subnormals do, so the addition rounds.
    const uint32_t subnormal = bitCast<uint32_t>(size + 0.5F) - bitCast<uint32_t>(0.5F);
    const uint32_t magnitude = size < 0x1p-14F ? subnormal : normal;
    const uint32_t signBit = (bitCast<uint32_t>(x) >> 16) & 0x8000U;
    return static_cast<uint16_t>((isNan(x) ? 0x7e00U : magnitude) | signBit);
#endif
  }
};

/// A 16-bit float for storage. It converts to and from float, in which all arithmetic is done.
template <class Format>
struct NarrowFloat {
  uint16_t bits;

  NarrowFloat() = default;
  /// Rounds to nearest, ties to even.
  GRADSTEP_HD NarrowFloat(float x) : bits(Format::narrow(x)) {}
  GRADSTEP_HD operator float() const { return Format::widen(bits); }
};

}  // namespace detail

/// A bfloat16 number, laid out like CUDA's `__nv_bfloat16`. It converts implicitly to and from
/// float, rounding to nearest even, and all arithmetic is done in float.
using bfloat16 = detail::NarrowFloat<detail::Bfloat16Format>;
/// An IEEE half-precision number, laid out like CUDA's `__half`. It converts implicitly to and from
/// float, rounding to nearest even, and all arithmetic is done in float.
using float16 = detail::NarrowFloat<detail::Float16Format>;

}  // namespace gradstep
