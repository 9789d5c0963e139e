#pragma once

#include <numeric>

#include "gradstep/matrix/cpu/Fold.h"
#include "gradstep/matrix/detail/Reducers.h"

// Running a row op, as matrix/detail/RowOps.h describes it.
namespace gradstep::detail::cpu {

/// A search takes its columns from this table, which vectorises better than a 64-bit counter.
inline constexpr size_t kStretch = 256;
inline constexpr auto kCounting = [] {
  std::array<int, kStretch> numbers{};
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}();

/// Rows that one thread takes through all the passes of an op, so that only the first pass waits
/// for memory. Short rows come several at a time, which lets the CPU overlap their work.
struct RowBlock {
  static constexpr size_t kMostRows = 32;
  Range rows;
  size_t width;

  template <class T>
  struct PerRow {
    size_t first;
    T values[kMostRows];

    GRADSTEP_INLINE T operator[](size_t row) const { return values[row - first]; }
  };

  template <class Body>
  GRADSTEP_INLINE void forEachRow(const Body& body) const {
    for (size_t row = rows.begin; row < rows.end; ++row) body(row);
  }

  template <class Body>
  GRADSTEP_INLINE void forEachColumn(const Body& body) const {
    const size_t count = width;
#pragma omp simd
    for (size_t col = 0; col < count; ++col) body(col);
  }

  template <class ValueOf>
  GRADSTEP_INLINE auto perRow(const ValueOf& valueOf) const {
    PerRow<decltype(valueOf(0))> result;
    result.first = rows.begin;
    for (size_t i = 0; i < rows.size(); ++i) result.values[i] = valueOf(rows.begin + i);
    return result;
  }

  template <class Reducer, class TermAt>
  GRADSTEP_INLINE auto fold(const Reducer& reducer, const TermAt& termAt) const {
    return perRow([&](size_t row) __attribute__((always_inline)) {
      return foldTerms(reducer, width, [&](size_t col) { return termAt(row, col); });
    });
  }

  /// It takes the least passing column of a whole stretch, since a branch for each column would be
  /// mispredicted once in every row.
  template <class ValueAt, class T>
  GRADSTEP_INLINE auto find(const ValueAt& valueAt, const PerRow<T>& wanted) const {
    return perRow([&](size_t row) __attribute__((always_inline)) {
      const T target = wanted[row];
      for (size_t start = 0; start < width; start += kStretch) {
        const auto columnIfFound = [&](size_t i) {
          const T value = valueAt(row, start + i);
          return kCounting[i] +
                 ((int{value == target} | int{isNan(value)}) != 0 ? 0 : int{kStretch});
        };
        const auto first = size_t(foldTerms(reducers::Keeping<int, aggregate::Min>{},
                                            atMost(width - start, kStretch), columnIfFound));
        if (first < kStretch) return start + first;
      }
      return width;
    });
  }

  template <class Body>
  GRADSTEP_INLINE void once(const Body& body) const {
    forEachRow(body);
  }

  /// The CPU's own prefetcher takes over in a long row.
  template <class T>
  GRADSTEP_INLINE void prefetch(const T* row) const {
    const auto* const bytes = reinterpret_cast<const std::byte*>(row);
    const size_t length = atMost<size_t>(width * sizeof(T), 512);
    for (size_t i = 0; i < length; i += 64) prefetchLine(bytes + i);
    prefetchLine(bytes + length - 1);
  }
};

/// `bytes` is how many the op touches in all. Blocks depend on the shape alone, since a loop over
/// their rows may round differently in its tail.
template <class Op>
void applyToRows(const Op& shared, Extent extent, size_t bytes) {
  // A few rows, such as the groups of addToRows, must still reach every thread.
  const size_t rowsPerBlock =
      std::clamp<size_t>(std::min(512 / extent.width, extent.height / 256), 1, RowBlock::kMostRows);
  const size_t blocks = ceilDiv(extent.height, rowsPerBlock);
  parallel(atMost(threadsFor(bytes), blocks), Subnormals::kKeep, [&](Worker worker) {
    vectorised([&]() __attribute__((always_inline)) {
      const Op op = shared;
      const Range share = worker.share(blocks);
      for (size_t block = share.begin; block < share.end; ++block) {
        const size_t first = block * rowsPerBlock;
        op(RowBlock{{first, atMost(first + rowsPerBlock, extent.height)}, extent.width});
      }
    });
  });
}

}  // namespace gradstep::detail::cpu
