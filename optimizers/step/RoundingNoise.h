#pragma once

#include "gradstep/optimizers/step/Entries.h"
#include "gradstep/utils/detail/Random.h"

namespace gradstep::detail {

/// Stochastic rounding's noise: a function of the seed, the step and the element alone.
class RoundingNoise {
 public:
  GRADSTEP_HD RoundingNoise(const Clock& clock, const TensorEntry& tensor)
      : key_(randomBits(randomBits(clock.seed, tensor.noiseKey),
                        static_cast<uint64_t>(clock.steps))) {}

  /// Sixteen bits each for elements 2 * pair and 2 * pair + 1. Operand 0 is the value, and the
  /// states follow. Each takes the one hash times an odd number of its own: that product permutes
  /// the 32-bit words, so its bits are as uniform as the hash's.
  GRADSTEP_HD uint32_t ofPair(uint32_t pair, unsigned operand) const {
    return randomBits32(key_, pair) * (1 + 0x9e3779b8U * operand);
  }

  GRADSTEP_HD uint16_t round(float x, size_t element, unsigned operand) const {
    const uint32_t bits = ofPair(static_cast<uint32_t>(element / 2), operand);
    return Bfloat16Format::narrow(x, element % 2 == 0 ? bits & 0xffffU : bits >> 16);
  }

 private:
  uint64_t key_;
};

}  // namespace gradstep::detail
