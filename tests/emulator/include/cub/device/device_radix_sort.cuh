#pragma once

// A stand-in for CUB's stable sort.

#include <cuda_runtime.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace cub {

struct DeviceRadixSort {
  template <class Key, class Value>
  static cudaError_t SortPairs(void* scratch, size_t& scratchBytes, const Key* keys,
                               Key* sortedKeys, const Value* values, Value* sortedValues,
                               size_t count, int firstBit, int endBit, cudaStream_t stream) {
    const size_t needed = count * sizeof(size_t);
    if (scratch == nullptr) scratchBytes = needed;
    if (scratch == nullptr) return cudaSuccess;
    if (scratchBytes < needed || firstBit >= endBit) return cudaErrorInvalidValue;
    const gradstep::test::ExcusedAllocations excused;
    return emulator::enqueue(stream, [=] {
      const auto digits = [&](size_t i) {
        return keys[i] << (64 - endBit) >> (64 - endBit + firstBit);
      };
      auto* const order = static_cast<size_t*>(scratch);
      std::iota(order, order + count, 0);
      std::stable_sort(order, order + count,
                       [&](size_t a, size_t b) { return digits(a) < digits(b); });
      for (size_t i = 0; i < count; ++i) {
        sortedKeys[i] = keys[order[i]];
        sortedValues[i] = values[order[i]];
      }
    });
  }
};

}  // namespace cub
