#pragma once

#include "gradstep/optimizers/cpu/CurrentRule.h"
#include "gradstep/optimizers/cpu/Tiles.h"

namespace gradstep::detail::cpu {

/// Some chunks of one tensor.
struct Chunks {
  const TensorEntry& tensor;
  Range range;
  /// Null for a dense tensor.
  const SparseGrad* sparse;
};

/// One thread's work in one pass, on the tensors whose arithmetic is in T.
template <class T>
class ChunkWorker {
 public:
  ChunkWorker(const Step& step, Pass pass)
      : step_(step), pass_(pass), rule_(step, pass), tiles_(step) {}

  void run(const Chunks& chunks);

 private:
  // Dense.cpp
  void map(const TensorEntry& tensor, Range elements);
  void runRule(const TensorEntry& tensor, Range elements);
  void average(const TensorEntry& tensor, Range elements);
  void sumNorms(const TensorEntry& tensor, size_t chunk, NormSet norms);
  void sumTerms(const TensorEntry& tensor, size_t chunk);
  /// Gives a run its line operands, and its gradient the part of the scale that the loop does not.
  void complete(const TensorEntry& tensor, Range tile, Run<T>& run);

  // Lines.cpp
  void runOnLines(const Chunks& chunks);
  void sumLines(const Chunks& chunks);
  void advanceLines(const Chunks& chunks);
  void sumRows(const Chunks& chunks);
  void runOnCrossing(const Chunks& chunks);
  void spreadLines(const TensorEntry& tensor, Range tile, Run<T>& run);

  // Sparse.cpp
  void sumRowGradients(const Chunks& chunks);
  void updateRows(const Chunks& chunks);

  const Step& step_;
  Pass pass_;
  CurrentRule<T> rule_;
  Tiles<T> tiles_;
};

}  // namespace gradstep::detail::cpu
