#pragma once

#include "gradstep/utils/Float16.h"

// How a float is kept in 16 bits without losing small updates, for both devices.
namespace gradstep::detail {

/// Keeps a NaN's payload from carrying into its sign when up to 0xffff is added.
GRADSTEP_HD GRADSTEP_INLINE uint32_t bitsToRound(float x) {
  return atMost(static_cast<uint32_t>(atMost(bitCast<int32_t>(x), 0x7fff0000)), 0xffff0000U);
}

/// The bits of the bfloat16 above or below x, with the odds that make it right on average.
GRADSTEP_HD GRADSTEP_INLINE uint32_t roundStochastically(float x, uint32_t noise) {
  return (bitsToRound(x) + (0xffffU - noise)) >> 16;
}

/// A float as a 16-bit value and a signed 16-bit remainder, in units of 2^-16 of the value's last
/// place. The value is the nearest one, with ties away from zero. Whatever is written to the value
/// counts, since no remainder can move it by more than half a place.
///
/// A `word` is the value's format with 16 more bits of mantissa. For bfloat16 that is float itself.
/// For float16 it holds every float from 2^-14 to 65520, and smaller ones to within 2^-38.
template <class Value>
struct Split {
  static constexpr uint32_t kInfinity = std::is_same_v<Value, bfloat16> ? 0x7f80 : 0x7c00;

  GRADSTEP_HD GRADSTEP_INLINE static uint32_t wordOf(float x) {
    if constexpr (std::is_same_v<Value, bfloat16>) return bitsToRound(x);
    const float size = atMost(std::fabs(x), 0x1p16F);  // 2^16 encodes as infinity
    // Adding the least normal number lines a subnormal's digits up, and rounds them.
    const uint32_t magnitude = size < kLeastNormal
                                   ? bitCast<uint32_t>(size + kLeastNormal) - kRebias - (1U << 23)
                                   : bitCast<uint32_t>(size) - kRebias;
    return (isNan(x) ? 0x7e000000U : magnitude << 3) | (bitCast<uint32_t>(x) & 0x80000000U);
  }

  GRADSTEP_HD GRADSTEP_INLINE static float floatOf(uint32_t word) {
    if constexpr (std::is_same_v<Value, bfloat16>) return bitCast<float>(word);
    const uint32_t magnitude = (word & 0x7fffffffU) >> 3;
    const uint32_t normal = magnitude + (magnitude >= 0x0f800000U ? 2 * kRebias : kRebias);
    const float subnormal = bitCast<float>(normal + (1U << 23)) - kLeastNormal;
    return bitCast<float>((magnitude < 1U << 23 ? bitCast<uint32_t>(subnormal) : normal) |
                          (word & 0x80000000U));
  }

  /// The word's low half is the remainder.
  GRADSTEP_HD GRADSTEP_INLINE static uint32_t valueOf(uint32_t word) {
    return (word + 0x8000U) >> 16;
  }

  GRADSTEP_HD GRADSTEP_INLINE static uint32_t wordFrom(uint32_t value, int32_t remainder) {
    const uint32_t word = (value << 16) + static_cast<uint32_t>(remainder);
    // After an edit, the old remainder may lead below zero or past infinity.
    return (word & 0x7fffffffU) < kInfinity << 16 ? word : value << 16;
  }

  GRADSTEP_HD GRADSTEP_INLINE static float join(uint32_t value, int32_t remainder) {
    return floatOf(wordFrom(value, remainder));
  }

 private:
  static constexpr uint32_t kRebias = Float16Format::kRebias;
  static constexpr float kLeastNormal = 0x1p-14F;
};

}  // namespace gradstep::detail
