#pragma once

#include <cstdint>

#include "gradstep/utils/cuda/Runtime.cuh"

namespace gradstep::detail::cuda {

/// The widest access that a thread can make. It takes several to a warp to keep memory busy.
inline constexpr size_t kPackBytes = 16;

/// Consecutive elements that move in one instruction.
template <class T, size_t kLanes = kPackBytes / sizeof(T)>
struct alignas(sizeof(T) * kLanes) Pack {
  static constexpr size_t kSize = kLanes;
  T lane[kLanes];
};

/// Unless told which memory a pointer is in, the compiler takes more instructions to follow it.
template <class T>
__device__ T* inDeviceMemory(T* address) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

/// `address` must be aligned for it.
template <size_t kLanes, class T>
__device__ Pack<T, kLanes>& packAt(T* address) {
  return *reinterpret_cast<Pack<T, kLanes>*>(inDeviceMemory(address));
}

GRADSTEP_HD inline bool isAligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

}  // namespace gradstep::detail::cuda
