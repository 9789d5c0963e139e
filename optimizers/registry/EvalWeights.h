#pragma once

#include "gradstep/optimizers/registry/Parameter.h"

namespace gradstep::detail {

struct Registry;

/// Whether the values mean little without the state: they hold a schedule-free algorithm's y, or a
/// table's rows that have idle steps to make up. It waits for a GPU.
bool valuesAreProvisional(const Registry& registry, const Parameter& parameter);

/// The weights that a parameter stands for: its moving average, a schedule-free algorithm's x, or a
/// table with every row up to date. They are computed on the device, a piece at a time and with all
/// their digits, and nothing of the run changes.
class EvalWeights {
 public:
  /// Allocates for pieces of at most `pieceSize` elements.
  EvalWeights(std::string_view function, const Registry& registry, size_t pieceSize);

  /// `piece` is counted from the parameter's range.begin. The result is a row of the arithmetic
  /// type, which lasts until the next call.
  View of(const Parameter& parameter, Range piece) const;

 private:
  /// The buffer's first rows. Copies of a table's state per element follow.
  enum Row : size_t { kWeights, kLastSteps, kRowState, kFirstState };

  View row(size_t index, size_t count, ElementType type) const;
  void applyAverage(const Parameter& parameter, Range piece, const View& weights) const;
  /// `elements` are whole rows of the table, or part of one row.
  void catchUp(const Parameter& table, Range elements, const View& weights) const;

  const Registry& registry_;
  size_t rowBytes_ = 0;
  Buffer<std::byte> buffer_;
};

}  // namespace gradstep::detail
