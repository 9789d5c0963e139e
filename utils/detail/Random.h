#pragma once

#include <cstdint>

#include "gradstep/utils/HostDevice.h"

// Random bits as a pure function of a key and a counter, so that neither the thread count nor the
// device changes them.
namespace gradstep::detail {

/// Output number `counter` of the SplitMix64 generator started at `key`.
GRADSTEP_HD GRADSTEP_INLINE uint64_t randomBits(uint64_t key, uint64_t counter) {
  uint64_t x = key + (counter + 1) * 0x9e3779b97f4a7c15U;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

/// A cheaper stream for vector loops, which lack 64-bit products. `key` must be well mixed.
GRADSTEP_HD GRADSTEP_INLINE uint32_t randomBits32(uint64_t key, uint32_t counter) {
  uint32_t x = counter * 0x9e3779b9U + static_cast<uint32_t>(key);
  x = (x ^ (x >> 16) ^ static_cast<uint32_t>(key >> 32)) * 0x85ebca6bU;
  return x ^ (x >> 15);
}

/// Uniform in [0, 1).
GRADSTEP_HD GRADSTEP_INLINE double randomUnit(uint64_t key, uint64_t counter) {
  return static_cast<double>(randomBits(key, counter) >> 11) * 0x1p-53;
}

}  // namespace gradstep::detail
