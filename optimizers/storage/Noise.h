#pragma once

#include <cstddef>

#include "gradstep/utils/detail/Random.h"

namespace gradstep::detail {

/// Stochastic rounding's noise: 16 bits for each element of each array that a step writes. They
/// depend on the seed, the tensor's name and step count, and the element's index in the whole
/// tensor, so neither threads nor shards change them. A number is rounded up if the 16 bits that it
/// drops exceed them.
class Noise {
 public:
  GRADSTEP_HD Noise(uint64_t seed, uint64_t tensorKey, int64_t step)
      : key_(randomBits(randomBits(seed, tensorKey), static_cast<uint64_t>(step))) {}

  /// Of a rule's operand. The gradient is never stored, so it has none.
  GRADSTEP_HD static unsigned streamOf(size_t operand) {
    return operand == 0 ? 0 : unsigned(operand) - 1;
  }

  /// One hash serves all streams of elements 2 * pair and 2 * pair + 1.
  GRADSTEP_HD uint32_t hashOf(uint32_t pair) const { return randomBits32(key_, pair); }

  /// The even element's noise in the low half, and the odd one's in the high. Each stream
  /// multiplies the hash by an odd number of its own, which permutes the words and so keeps them
  /// uniform.
  GRADSTEP_HD static uint32_t ofPair(uint32_t hash, unsigned stream) {
    return hash * (1 + 0x9e3779b8U * stream);
  }

  GRADSTEP_HD uint32_t of(size_t element, unsigned stream) const {
    const uint32_t both = ofPair(hashOf(static_cast<uint32_t>(element / 2)), stream);
    return element % 2 != 0 ? both >> 16 : both & 0xffffU;
  }

 private:
  uint64_t key_;
};

/// In place of noise, this rounds to the nearest number.
inline constexpr uint16_t kHalfway = 0x7fff;

}  // namespace gradstep::detail
