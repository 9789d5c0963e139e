#pragma once

#include "gradstep/optimizers/step/Entries.h"
#include "gradstep/utils/detail/FunctionRef.h"

namespace gradstep::detail {

/// Matrices that are cut alike, in a workspace. Each is to be transformed by one process, whole.
struct CutMatrices {
  Cut cut;
  size_t count;
  /// This process's part of each, one after another.
  View parts;
  /// Those that fall to this process, and as much room again.
  View wholes;
  View staging;

  Range ownedBy(size_t rank) const { return evenPart(count, cut.parts, rank); }
};

/// The other processes, as a step sees them. All make these calls together.
class Peers {
 public:
  virtual ~Peers() = default;

  /// Replaces a row of doubles by its sum over the processes.
  virtual void addUp(const View& row) = 0;
  /// Makes `wholes` from all processes' `parts`, runs `work`, and hands the parts back. `work` may
  /// call this again, for other matrices.
  virtual void whileWhole(const CutMatrices& /*matrices*/, FunctionRef<void()> /*work*/) {}
};

}  // namespace gradstep::detail
