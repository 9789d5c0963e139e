#pragma once

#include <cstddef>

#include "gradstep/utils/detail/Random.h"

// Stochastic rounding's noise: 16 bits for each element of each operand, which depend on the seed,
// the step and the element alone. Operand 0 is the value, and the states follow.
namespace gradstep::detail {

/// The noise of Storage::kStochastic. A checkpoint goes on as it would have, so it cannot change.
class RoundingNoise {
 public:
  GRADSTEP_HD RoundingNoise(uint64_t seed, uint64_t tensorKey, int64_t step)
      : key_(randomBits(randomBits(seed, tensorKey), static_cast<uint64_t>(step))) {}

  /// The one hash behind all operands of elements 2 * pair and 2 * pair + 1.
  GRADSTEP_HD uint32_t hashOf(uint32_t pair) const { return randomBits32(key_, pair); }

  /// Sixteen bits for each of the two. Each operand takes the hash times an odd number of its own:
  /// that product permutes the 32-bit words, so its bits are as uniform as the hash's.
  GRADSTEP_HD static uint32_t ofPair(uint32_t hash, unsigned operand) {
    return hash * (1 + 0x9e3779b8U * operand);
  }

  GRADSTEP_HD static uint32_t ofElement(uint32_t hash, unsigned operand, bool odd) {
    return odd ? ofPair(hash, operand) >> 16 : ofPair(hash, operand) & 0xffffU;
  }

  GRADSTEP_HD uint32_t of(size_t element, unsigned operand) const {
    return ofElement(hashOf(static_cast<uint32_t>(element / 2)), operand, element % 2 != 0);
  }

 private:
  uint64_t key_;
};

/// The noise of a tensor with compact state, where each operand is narrowed by a loop of its own.
///
/// Elements are taken in laps. An element's noise is a hash of its lap, XORed with a hash of its
/// place in the lap. Any three such numbers are independent, yet a loop needs only one hash for a
/// lap, and a table that serves the whole tensor.
class LapNoise {
 public:
  static constexpr size_t kLap = 1024;

  GRADSTEP_HD explicit LapNoise(RoundingNoise source) : source_(source) {}

  GRADSTEP_HD uint32_t ofLapAt(size_t element, unsigned operand) const {
    const uint32_t hash = source_.hashOf(static_cast<uint32_t>(element / kLap));
    return RoundingNoise::ofElement(hash, operand, true);
  }

  /// Places take their hashes from the top down, and laps from 0 up.
  GRADSTEP_HD uint32_t ofPlace(uint32_t place) const {
    return RoundingNoise::ofElement(source_.hashOf(~(place / 2)), 0, place % 2 != 0);
  }

  GRADSTEP_HD uint32_t of(size_t element, unsigned operand) const {
    return ofPlace(element % kLap) ^ ofLapAt(element, operand);
  }

 private:
  RoundingNoise source_;
};

/// The "noise" that rounds to the nearest number.
inline constexpr uint32_t kHalfway = 0x8000;

}  // namespace gradstep::detail
