#pragma once

#include "gradstep/matrix/detail/SumSquares.h"
#include "gradstep/utils/cuda/Runtime.cuh"

// Sums over a warp or a block. The order is fixed, so results repeat; atomics would not give that.
namespace gradstep::detail::cuda {

inline constexpr unsigned kWholeWarp = 0xffffffffU;

/// Lane 0 gets the result.
template <class Reducer, class T>
__device__ T combineInWarp(const Reducer& reducer, T x) {
  for (unsigned distance = kWarpSize / 2; distance > 0; distance /= 2) {
    x = reducer.combine(x, __shfl_down_sync(kWholeWarp, x, distance));
  }
  return x;
}

struct Addition {
  __device__ static double combine(double a, double b) { return a + b; }
};

/// Thread 0 gets the sum. Every thread of the block must call it.
__device__ inline double sumInBlock(double x) {
  __shared__ double ofWarp[kBlockSize / kWarpSize];
  x = combineInWarp(Addition{}, x);
  __syncthreads();  // thread 0 may still be reading an earlier call's sums
  if (threadIdx.x % kWarpSize == 0) ofWarp[threadIdx.x / kWarpSize] = x;
  __syncthreads();
  if (threadIdx.x != 0) return 0;
  double sum = 0;
  for (const double part : ofWarp) sum += part;
  return sum;
}

__device__ inline SumSquares sumInBlock(const SumSquares& x) {
  SumSquares sum{0, sumInBlock(x.middle), 0};
  // Only doubles of extreme size reach the other two sums.
  if (__syncthreads_or(x.small != 0 || x.big != 0) != 0) {
    sum.small = sumInBlock(x.small);
    sum.big = sumInBlock(x.big);
  }
  return sum;
}

}  // namespace gradstep::detail::cuda
