#pragma once

#include "gradstep/optimizers/model/Parameter.h"

namespace gradstep::detail {

struct Model;

/// As copyNumbers(), for weights and a contiguous `to`, but without leaving the device.
void copyWeights(const View& to, const Operand& from, Range elements);

/// Whether the values mean little without the state: they hold a schedule-free algorithm's y, or a
/// table's rows that have idle steps to make up. It waits for a GPU.
bool valuesAreProvisional(const Tables& tables, const Parameter& parameter);

/// The weights that a parameter stands for: its moving average, a schedule-free algorithm's x, or a
/// table with every row up to date. They are computed on the device, a piece at a time and with all
/// their digits, and nothing of the run changes.
class EvalWeights {
 public:
  /// Allocates for pieces of at most `pieceSize` elements.
  EvalWeights(std::string_view function, const Model& model, size_t pieceSize);

  /// The result is a row of the arithmetic type, which lasts until the next call.
  View of(const Parameter& parameter, Range piece) const;

 private:
  /// The buffer's first rows. Copies of a table's state per element follow.
  enum Row : size_t { kWeights, kLastSteps, kRowState, kStates };

  View row(size_t index, size_t count, ElementType type) const;
  /// `elements` are whole rows of the table, or part of one row.
  void catchUp(const Parameter& table, Range elements, const View& weights) const;

  const Tables& tables_;
  size_t rowBytes_ = 0;
  Buffer<std::byte> buffer_;
};

}  // namespace gradstep::detail
