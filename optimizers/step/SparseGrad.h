#pragma once

#include "gradstep/optimizers/step/Entries.h"

namespace gradstep::detail {

/// One step's gradient for a sparse tensor. Entries are sorted by row, and equal rows keep their
/// order, so that their sum is always the same.
struct SparseGrad {
  size_t tensor = 0;
  size_t count = 0;
  const int64_t* rows = nullptr;   ///< null: entry i is row i
  const int64_t* order = nullptr;  ///< each entry's row of `grad`
  View grad{};                     ///< without data when rows are only caught up

  GRADSTEP_HD size_t rowOf(size_t entry) const {
    return rows == nullptr ? entry : static_cast<size_t>(rows[entry]);
  }

  /// The entries that `entry` stands for: all of its row if it is the first, and otherwise none.
  GRADSTEP_HD Range groupOf(size_t entry) const {
    if (entry > 0 && rowOf(entry - 1) == rowOf(entry)) return {};
    size_t end = entry + 1;
    // Strides that grow, since a padding index may be repeated many thousands of times.
    for (size_t stride = 1; stride > 0;) {
      const bool same = end + stride <= count && rowOf(end + stride - 1) == rowOf(entry);
      end += same ? stride : 0;
      stride = same ? 2 * stride : stride / 2;
    }
    return {entry, end};
  }

  /// The first element of an entry's row in `grad`.
  GRADSTEP_HD size_t sourceOf(size_t entry) const {
    return static_cast<size_t>(order[entry]) * grad.width;
  }
};

}  // namespace gradstep::detail
