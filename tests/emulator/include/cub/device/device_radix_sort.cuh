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
    // CUB takes whatever error the runtime last recorded for its own.
    if (const cudaError_t earlier = cudaGetLastError(); earlier != cudaSuccess) return earlier;
    // One block sorts a short list in place. A longer one needs a second copy of keys and values.
    const size_t needed = count <= 4864 ? 1 : count * (sizeof(Key) + sizeof(Value));
    if (scratch == nullptr) scratchBytes = needed;
    if (scratch == nullptr) return cudaSuccess;
    if (scratchBytes < needed || firstBit >= endBit) return cudaErrorInvalidValue;
    const gradstep::test::ExcusedAllocations excused;
    return emulator::enqueue(stream, [=] {
      const auto digits = [&](size_t i) {
        return keys[i] << (64 - endBit) >> (64 - endBit + firstBit);
      };
      std::memset(scratch, 0, needed);
      std::vector<size_t> order(count);
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(),
                       [&](size_t a, size_t b) { return digits(a) < digits(b); });
      for (size_t i = 0; i < count; ++i) {
        sortedKeys[i] = keys[order[i]];
        sortedValues[i] = values[order[i]];
      }
    });
  }
};

}  // namespace cub
