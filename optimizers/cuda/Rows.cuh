#pragma once

#include <algorithm>

#include "gradstep/matrix/cuda/BlockSum.cuh"
#include "gradstep/optimizers/step/Step.h"
#include "gradstep/utils/cuda/Runtime.cuh"

// How kernels walk sparse gradients: a row of blocks per table, a warp per row.
namespace gradstep::detail::cuda {

inline constexpr size_t kSparseChunks = 256;
inline constexpr size_t kRowsPerBlock = kBlockSize / kWarpSize;

/// As many tables' gradients as fit in a kernel's arguments.
struct TableGrads {
  static constexpr size_t kMost = 32;
  size_t count;
  SparseGrad tables[kMost];

  /// Enough blocks for a warp per row, up to what fills a GPU.
  Grid grid() const {
    size_t longest = 0;
    for (size_t i = 0; i < count; ++i) longest = std::max(longest, tables[i].count);
    return {std::min<size_t>(ceilDiv(longest, kRowsPerBlock), 4096), count};
  }
};

template <class Body>
void forEachTableGrads(std::span<const SparseGrad> sparse, const Body& body) {
  forEachTile({0, sparse.size()}, TableGrads::kMost, [&](Range tile) {
    TableGrads grads{tile.size(), {}};
    std::copy_n(&sparse[tile.begin], tile.size(), grads.tables);
    body(grads);
  });
}

/// Calls body(row, group) on every lane of one warp, for each distinct row in this block's share.
template <class Body>
__device__ void forWarpRows(const SparseGrad& sparse, const TensorEntry& table, const Body& body) {
  for (size_t entry = threadInGrid() / kWarpSize; entry < sparse.count;
       entry += gridDim.x * kRowsPerBlock) {
    const Range group = sparse.groupOf(entry);
    const size_t row = sparse.rowOf(entry);
    if (group.size() > 0 && row < table.value().height) body(row, group);
  }
}

/// One column of the sum of a group's gradient rows, added in the caller's order.
template <class T>
__device__ T mergedGradient(const SparseGrad& sparse, Range group, size_t col) {
  if (sparse.grad.data == nullptr) return 0;
  T sum = -T{0};  // adding to it changes nothing, not even the sign of a 0
  if (sparse.grad.type == kTypeOf<T>) {
    // Without branches, the loads of a long group overlap.
    const T* const column = static_cast<const T*>(sparse.grad.data) + col;
#pragma unroll 4
    for (size_t entry = group.begin; entry < group.end; ++entry) {
      sum += column[static_cast<size_t>(sparse.order[entry]) * sparse.grad.stride];
    }
    return sum;
  }
#pragma unroll 1
  for (size_t entry = group.begin; entry < group.end; ++entry) {
    sum += sparse.grad.load<T>(sparse.sourceOf(entry) + col);
  }
  return sum;
}

/// Lane 0 gets the sum of a reducer's terms over that row. All lanes must call it.
template <class T, class Reducer>
__device__ T sumOfRow(const SparseGrad& sparse, Range group, size_t width, const Reducer& reducer) {
  double sum = 0;
  for (size_t col = threadIdx.x % kWarpSize; col < width; col += kWarpSize)
    sum += reducer.term(mergedGradient<T>(sparse, group, col));
  return T(combineInWarp(Addition{}, sum));
}

}  // namespace gradstep::detail::cuda
