#pragma once

/// @file
/// Data-parallel training over MPI. Include it as `<gradstep/ShardedOptimizer.h>`, and link the
/// CMake target `gradstep::mpi`.

#include <mpi.h>

#include "gradstep/optimizers/Optimizer.h"

namespace gradstep {

/// An Optimizer whose state is sharded over the ranks of an MPI communicator. Every rank adds the
/// same dense tensors in the same order. A step averages the ranks' gradients, and leaves all ranks
/// with the same values.
///
/// The constructor, broadcastValues(), step(), eval(), train(), save(), load(), saveWeights() and
/// loadWeights() are collective: if the ranks disagree, or one has a bad argument or file, they
/// throw on all ranks. state() returns this rank's shard, as one row. Sparse tables, beginStep()
/// and resize() throw.
class ShardedOptimizer : public Optimizer {
 public:
  /// Makes an optimizer with one group, "default", from any settings struct.
  ShardedOptimizer(MPI_Comm communicator, const Algorithm& algorithm,
                   const OptimizerOptions& options = {});
  /// Makes an optimizer from one of algorithmNames(), with the other settings at their defaults.
  ShardedOptimizer(MPI_Comm communicator, std::string_view algorithm, double learningRate,
                   const OptimizerOptions& options = {});

  /// Copies rank 0's values and buffers to every rank. A tensor's first step throws unless its
  /// values are the same on all ranks.
  void broadcastValues();
};

}  // namespace gradstep
