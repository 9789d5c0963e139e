#pragma once

#include "gradstep/matrix/cuda/Pack.cuh"
#include "gradstep/matrix/detail/View.h"

// Finding a chunk's elements in operands that may have gaps between their rows.
namespace gradstep::detail::cuda {

/// An element of a chunk: its number, and how many ends of rows lie before it.
struct Spot {
  size_t index;
  uint32_t rows;
  bool inChunk;
};

/// The rows that a chunk lies in. All operands with gaps have the value's shape.
class ChunkRows {
 public:
  /// The chunk has `count` elements, from the value's element `first` on.
  __device__ ChunkRows(size_t width, size_t first, uint32_t count)
      : first_(first / width),
        width_(static_cast<uint32_t>(atMost<size_t>(width, count))),
        column_(width_ -
                static_cast<uint32_t>(atMost<size_t>((first_ + 1) * width - first, count))) {}

  __device__ size_t first() const { return first_; }
  __device__ uint32_t endsBefore(uint32_t index) const { return (column_ + index) / width_; }

 private:
  size_t first_;
  // A row longer than the chunk is cut down to it from the front, so that 32 bits will do.
  uint32_t width_;
  uint32_t column_;
};

/// One operand, from the chunk's first element on.
template <bool kGaps>
class Cursor {
 public:
  __device__ Cursor(const View& view, size_t first, size_t row)
      : gap_(!kGaps || view.contiguous() ? 0 : view.stride - view.width),
        start_(view.data == nullptr
                   ? nullptr
                   : static_cast<char*>(view.data) + (first + row * gap_) * sizeOf(view.type)) {}

  __device__ bool exists() const { return start_ != nullptr; }

  template <class Stored, size_t kLanes = 1>
  __device__ Pack<Stored, kLanes>& at(Spot spot) const {
    return packAt<kLanes>(reinterpret_cast<Stored*>(start_) + spot.index + spot.rows * gap_);
  }

 private:
  size_t gap_;
  char* start_;
};

}  // namespace gradstep::detail::cuda
