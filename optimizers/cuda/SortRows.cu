#include "gradstep/optimizers/cuda/SortRows.cuh"

#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "gradstep/utils/cuda/Runtime.cuh"

namespace gradstep::detail::cuda {
namespace {

/// Unsigned keys let the sort look at no more bits than the height has.
uint64_t* keysOf(const RowPairs& pairs) { return reinterpret_cast<uint64_t*>(pairs.rows.data()); }

__global__ void __launch_bounds__(kBlockSize)
    listRowsKernel(const View indices, const uint64_t height, const size_t first, uint64_t* rows,
                   int64_t* order) {
  const size_t i = threadInGrid();
  if (i >= indices.size()) return;
  rows[first + i] =
      atMost(static_cast<uint64_t>(indexAt(indices, i)), height);  // a negative one too
  order[first + i] = static_cast<int64_t>(first + i);
}

/// With null scratch memory it only sets `bytes` to how much it needs.
void radixSort(size_t count, size_t height, const RowPairs& list, const RowPairs& sorted,
               void* scratch, size_t& bytes) {
  const DeviceScope scope(list.rows.device());
  cudaGetLastError();  // CUB would report an error that the caller has already handled as its own
  const auto bits = static_cast<int>(std::bit_width(height | 1U));
  check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keysOf(list), keysOf(sorted),
                                        list.order.data(), sorted.order.data(), count, 0, bits,
                                        currentStream()),
        "sort the rows");
}

}  // namespace

void listRows(const View& indices, size_t height, size_t first, RowPairs& list) {
  launch(indices.device, gridFor(indices.size()), listRowsKernel, indices, height, first,
         keysOf(list), list.order.data());
}

size_t sortScratchBytes(Device device, size_t count, size_t height) {
  size_t bytes = 0;
  radixSort(count, height, RowPairs(device), RowPairs(device), nullptr, bytes);
  return atLeast<size_t>(bytes, 1);
}

void sortRows(size_t count, size_t height, const RowPairs& list, RowPairs& sorted,
              std::byte* scratch) {
  size_t bytes = sortScratchBytes(list.rows.device(), count, height);
  radixSort(count, height, list, sorted, scratch, bytes);
}

}  // namespace gradstep::detail::cuda
