#include "gradstep/matrix/cuda/Transpose.cuh"

#include "gradstep/utils/cuda/Runtime.cuh"

namespace gradstep::detail::cuda {
namespace {

constexpr size_t kTile = kWarpSize;
constexpr size_t kRowsAtOnce = kBlockSize / kTile;
constexpr size_t kRowsPerThread = kTile / kRowsAtOnce;

// Both kernels give a block one tile. It turns in shared memory, so that a warp both reads and
// writes consecutive elements. A spare column spreads a column's elements over all the banks.

/// Calls body(y) for this thread's rows of the tile.
template <class Body>
__device__ void forEachTileRow(const Body& body) {
#pragma unroll
  for (size_t k = 0; k < kRowsPerThread; ++k) body(k * kRowsAtOnce + threadIdx.x / kTile);
}

template <class Word>
__global__ void __launch_bounds__(kBlockSize) transposeKernel(const View to, const View from) {
  __shared__ Word tile[kTile][kTile + 1];
  const size_t across = ceilDiv(from.width, kTile);
  const size_t top = blockIdx.x / across * kTile;
  const size_t left = blockIdx.x % across * kTile;
  const size_t x = threadIdx.x % kTile;
  forEachTileRow([&](size_t y) {
    if (top + y < from.height && left + x < from.width)
      tile[y][x] = static_cast<const Word*>(from.data)[(top + y) * from.stride + left + x];
  });
  __syncthreads();
  forEachTileRow([&](size_t y) {
    if (left + y < to.height && top + x < to.width)
      static_cast<Word*>(to.data)[(left + y) * to.stride + top + x] = tile[x][y];
  });
}

/// A row of blocks per matrix.
template <class T>
__global__ void __launch_bounds__(kBlockSize) mirrorKernel(const Mirroring job) {
  __shared__ T tile[kTile][kTile + 1];
  const size_t side = job.c.first.width;
  const auto tiles = static_cast<unsigned>(ceilDiv(side, kTile));
  const size_t top = blockIdx.x / tiles * kTile;
  const size_t left = blockIdx.x % tiles * kTile;
  if (left > top) return;
  T* const c = job.c.matrix<T>(blockIdx.y);
  const T* const addend = job.addend.matrix<T>(blockIdx.y);
  const size_t x = threadIdx.x % kTile;

  forEachTileRow([&](size_t y) {
    const size_t i = (top + y) * side + left + x;
    if (top + y < side && left + x <= top + y)
      tile[y][x] = job.sum(c[i], addend[i], left + x == top + y);
  });
  __syncthreads();
  forEachTileRow([&](size_t y) {
    if (top + y < side && left + x <= top + y) c[(top + y) * side + left + x] = tile[y][x];
    if (top + x < side && left + y < top + x) c[(left + y) * side + top + x] = tile[x][y];
  });
}

}  // namespace

void transpose(const View& to, const View& from) {
  visitWord(to.type, [&](auto word) {
    launch(to.device, {ceilDiv(to.height, kTile) * ceilDiv(to.width, kTile)},
           transposeKernel<decltype(word)>, to, from);
  });
}

void mirror(const Mirroring& job) {
  const size_t tiles = ceilDiv(job.c.first.width, kTile);
  launch(job.c.first.device, {tiles * tiles, job.count},
         job.c.first.type == ElementType::kDouble ? mirrorKernel<double> : mirrorKernel<float>,
         job);
}

}  // namespace gradstep::detail::cuda
