#pragma once

// Include it as <gradstep/ShardedOptimizer.h>, and link gradstep::mpi.

#include <mpi.h>

#include "gradstep/optimizers/Optimizer.h"

namespace gradstep {

/// An Optimizer whose state is shared out over the ranks of a communicator. Every rank adds the
/// same dense tensors in the same order. A step averages the ranks' gradients, and leaves all with
/// the same values.
///
/// The constructor, broadcastValues(), step(), eval(), train(), save(), load(), saveWeights() and
/// loadWeights() are collective: if one fails on any rank, or the ranks disagree, it throws on all.
/// state() gives this rank's share, as one row.
class ShardedOptimizer : public Optimizer {
 public:
  ShardedOptimizer(MPI_Comm communicator, const Algorithm& algorithm,
                   const OptimizerOptions& options = {});
  ShardedOptimizer(MPI_Comm communicator, std::string_view algorithm, double learningRate,
                   const OptimizerOptions& options = {});

  /// Gives every rank the values and buffers of rank 0. A tensor's first step is refused unless
  /// they are alike.
  void broadcastValues();
};

}  // namespace gradstep
