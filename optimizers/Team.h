#pragma once

/// @file
/// The collectives for stepping weights that are sharded over processes.

#include <functional>
#include <span>

#include "gradstep/matrix/BaseMatrix.h"

namespace gradstep {

/// A set of processes that each hold one shard of every tensor and of its gradient, as under FSDP.
/// Every process adds the same tensors in the same order, and gives gradients to the same ones.
/// Their steps together then equal one step on the whole tensors.
///
/// A step calls `addUp` and `exchange` on all processes together, with one-row matrices on the
/// tensors' device. On a GPU, both must be ordered with the step's stream.
struct Team {
  /// This process's index, from 0 to size - 1.
  size_t rank = 0;
  /// The number of processes.
  size_t size = 1;
  /// Whether tensors are split along their first axis in rank order, with ceil(length / size) rows
  /// for each rank until none are left. With any other split, state is kept in at least 16 bits,
  /// and algorithms that work on rows or columns are rejected.
  bool byRows = true;
  /// An in-place all-reduce, which replaces a row of doubles by its sum over the processes. A step
  /// calls it at most six times.
  std::function<void(const AnyMatrix& row)> addUp{};
  /// An all-to-all, needed only by whole-matrix algorithms such as Muon. `sent` holds sentCounts[r]
  /// elements for each rank r in turn, and `received` gets receivedCounts[r] from each.
  std::function<void(const AnyMatrix& sent, std::span<const size_t> sentCounts,
                     const AnyMatrix& received, std::span<const size_t> receivedCounts)>
      exchange{};
};

}  // namespace gradstep
