#pragma once

#include <functional>
#include <span>

#include "gradstep/matrix/BaseMatrix.h"

namespace gradstep {

/// Processes that each hold one part of every tensor and of its gradient, as under FSDP. Each adds
/// the same tensors in the same order, and gives gradients to the same ones. Their steps together
/// are then one step on the whole tensors.
///
/// All processes call the two functions together, from step(), with rows on the tensors' device.
/// On a GPU they must work in the order of the step's stream.
struct Team {
  size_t rank = 0;
  size_t size = 1;
  /// Whether the parts are runs of a tensor's first axis, in the order of the ranks. Each has
  /// ceil(length / size) rows, until none are left. With parts of any other kind, state is kept in
  /// at least 16 bits, and algorithms that go by rows and columns are refused.
  bool byRows = true;
  /// Replaces a row of doubles by its sum over the processes. A step calls it at most five times.
  std::function<void(const AnyMatrix& row)> addUp{};
  /// An all-to-all, for algorithms such as Muon. `sent` holds sentCounts[r] elements for each rank
  /// r in turn, and `received` gets receivedCounts[r] from each.
  std::function<void(const AnyMatrix& sent, std::span<const size_t> sentCounts,
                     const AnyMatrix& received, std::span<const size_t> receivedCounts)>
      exchange{};
};

}  // namespace gradstep
