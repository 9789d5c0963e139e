#pragma once

#include <algorithm>
#include <bit>

#include "gradstep/matrix/detail/Operands.h"
#include "gradstep/matrix/detail/Reducers.h"
#include "gradstep/utils/cuda/Runtime.cuh"

// Running a row op, as matrix/detail/RowOps.h describes it, in one launch.
namespace gradstep::detail::cuda {

/// One of the consecutive threads of a block that share a row. A fold has barriers, so the threads
/// beyond the last row also run the op, with a width of 0.
struct RowThread {
  size_t row;
  size_t width;
  unsigned place;  ///< among the row's threads
  unsigned threads;

  template <class T>
  struct PerRow {
    T value;

    __device__ T operator[](size_t /*row*/) const { return value; }
  };

  template <class Body>
  __device__ void forEachRow(const Body& body) const {
    if (width > 0) body(row);
  }

  template <class Body>
  __device__ void forEachColumn(const Body& body) const {
    for (size_t col = place; col < width; col += threads) body(col);
  }

  template <class ValueOf>
  __device__ auto perRow(const ValueOf& valueOf) const {
    return PerRow<decltype(valueOf(row))>{valueOf(row)};
  }

  template <class Reducer, class TermAt>
  __device__ auto fold(const Reducer& reducer, const TermAt& termAt) const {
    using Total = typename Reducer::Total;
    __shared__ Total totals[kBlockSize];
    Total total = reducer.identity();
    forEachColumn([&](size_t col) { total = reducer.combine(total, termAt(row, col)); });
    __syncthreads();  // others may still be reading an earlier fold's result
    totals[threadIdx.x] = total;
    for (unsigned half = threads / 2; half > 0; half /= 2) {
      __syncthreads();
      if (place < half)
        totals[threadIdx.x] = reducer.combine(totals[threadIdx.x], totals[threadIdx.x + half]);
    }
    __syncthreads();
    return PerRow<Total>{totals[threadIdx.x - place]};
  }

  template <class ValueAt, class T>
  __device__ auto find(const ValueAt& valueAt, PerRow<T> wanted) const {
    return fold(reducers::Keeping<size_t, aggregate::Min>{}, [&](size_t r, size_t col) {
      const T value = valueAt(r, col);
      return value == wanted[r] || isNan(value) ? col : width;
    });
  }

  template <class Body>
  __device__ void once(const Body& body) const {
    if (place == 0) forEachRow(body);
  }

  __device__ void prefetch(const void* /*row*/) const {}
};

template <class Op>
__global__ void __launch_bounds__(kBlockSize)
    rowWiseKernel(const Op op, const Extent extent, unsigned threadsPerRow) {
  const size_t row = threadInGrid() / threadsPerRow;
  op(RowThread{row, row < extent.height ? extent.width : 0, threadIdx.x % threadsPerRow,
               threadsPerRow});
}

/// A row gets up to a warp for its first columns, and then a thread for every four.
template <class Op>
void applyToRows(const Op& op, Extent extent, Device device) {
  const size_t wanted = std::max(std::min<size_t>(extent.width, kWarpSize), extent.width / 4);
  const auto threads = static_cast<unsigned>(std::bit_ceil(std::min<size_t>(wanted, kBlockSize)));
  launch(device, gridFor(extent.height * threads), rowWiseKernel<Op>, op, extent, threads);
}

}  // namespace gradstep::detail::cuda
