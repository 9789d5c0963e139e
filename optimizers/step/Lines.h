#pragma once

#include "gradstep/matrix/detail/Reducers.h"
#include "gradstep/optimizers/step/Entries.h"

// State per row and per column, for both devices. The mean of the squared gradient along a line
// advances the line's state, and the rule is then handed its row's and its column's.
namespace gradstep::detail {

/// The places in TensorEntry::lines. The last two are scratch memory: the sum of each matrix's
/// state per row, and the sums of the segments of long lines.
enum LineArray : size_t { kRowStates, kColumnStates, kRowSums, kSegmentSums };

/// All rows, or all columns, of a tensor. A long line is summed in segments, so that many threads
/// can share it and float loses few digits.
template <class T>
struct Lines {
  static constexpr size_t kRowSegment = 1024;
  static constexpr size_t kColumnSegment = 128;

  Axis axis;
  size_t segmentLength;
  /// Null if the tensor has no such state.
  T* states;
  /// Of all lines' first segments, then of their second, and so on.
  T* sums;
  /// If they cross a Team's parts, their length over all parts. Otherwise 0.
  size_t crossingLength = 0;

  GRADSTEP_HD static Lines rowsOf(const TensorEntry& tensor) {
    const auto [count, height, width] = tensor.shape;
    return {{count * height, width, 1},
            kRowSegment,
            static_cast<T*>(tensor.lines[kRowStates]),
            static_cast<T*>(tensor.lines[kSegmentSums]),
            tensor.cut.crossing == Cut::Crossing::kRows ? tensor.cut.width : 0};
  }

  GRADSTEP_HD static Lines columnsOf(const TensorEntry& tensor) {
    const auto [count, height, width] = tensor.shape;
    const Lines rows = rowsOf(tensor);
    return {{count, height, width},
            kColumnSegment,
            static_cast<T*>(tensor.lines[kColumnStates]),
            rows.sums + rows.sumCount(),
            tensor.cut.crossing == Cut::Crossing::kColumns ? tensor.cut.height : 0};
  }

  /// The tensor must have such lines.
  GRADSTEP_HD static Lines crossingOf(const TensorEntry& tensor) {
    return tensor.cut.crossing == Cut::Crossing::kRows ? rowsOf(tensor) : columnsOf(tensor);
  }

  GRADSTEP_HD size_t count() const { return states == nullptr ? 0 : axis.slices(); }
  GRADSTEP_HD size_t segments() const { return ceilDiv(axis.length, segmentLength); }
  /// Its places along a line.
  GRADSTEP_HD Range segment(size_t index) const {
    return {index * segmentLength, atMost((index + 1) * segmentLength, axis.length)};
  }
  /// Whether one segment is a whole line, whose state can be advanced as soon as it is summed.
  GRADSTEP_HD bool areShort() const { return segments() <= 1 && crossingLength == 0; }
  GRADSTEP_HD size_t sumCount() const { return areShort() ? 0 : segments() * count(); }
  /// How many wait for Pass::kAdvanceLines.
  GRADSTEP_HD size_t longCount() const { return areShort() || crossingLength != 0 ? 0 : count(); }

  /// For MeanSquare.
  GRADSTEP_HD T weight() const { return 1 / std::sqrt(T(atLeast(axis.length, crossingLength))); }

  GRADSTEP_HD T meanSquareOf(size_t line) const {
    double total = 0;
    for (size_t i = line; i < sumCount(); i += count()) total += sums[i];
    return T(total);
  }
};

/// The length of TensorEntry::lines[kSegmentSums].
inline size_t segmentSumsOf(TensorEntry tensor) {
  const size_t ofRows = Lines<float>::rowsOf(tensor).sumCount();
  tensor.lines[kRowStates] = nullptr;  // so that the columns' sums come first
  return ofRows + Lines<float>::columnsOf(tensor).sumCount();
}

/// A reducer for the mean square of the gradient as the rule sees it. Each element is weighted
/// before it is squared, so the sum overflows only if the mean does.
template <class T>
struct MeanSquare {
  using Total = T;
  WideScale<T> scale;
  T weight;

  GRADSTEP_HD static T identity() { return 0; }
  GRADSTEP_HD static T combine(T a, T b) { return a + b; }
  GRADSTEP_HD T term(T g) const {
    const T x = scale(g) * weight;
    return x * x;
  }
};

/// What a rule's ofRow() is given beside the state of a row of that matrix.
template <class T>
GRADSTEP_HD T meanOfRows(const TensorEntry& tensor, size_t matrix) {
  const T* const sums = static_cast<const T*>(tensor.lines[kRowSums]);
  return sums == nullptr ? 0
                         : sums[matrix] / T(tensor.hasCrossingLines() ? tensor.cut.height
                                                                      : tensor.shape.height);
}

// Lines that cross a Team's parts. Their sums are added up over the processes in one row of
// doubles: one for each line, and then one for the matrix's state per row.

GRADSTEP_HD inline size_t crossingSumsOf(const TensorEntry& tensor) {
  if (!tensor.hasCrossingLines()) return 0;
  return (tensor.cut.crossing == Cut::Crossing::kRows ? 1 : tensor.shape.width) + 1;
}

/// Pass::kSumCrossing: this process's term of one of those sums.
template <class T>
GRADSTEP_HD double crossingTerm(const TensorEntry& tensor, size_t index) {
  const auto lines = Lines<T>::crossingOf(tensor);
  if (index < lines.count()) return lines.meanSquareOf(index);
  const T* const ofRows = static_cast<const T*>(tensor.lines[kRowSums]);
  return ofRows != nullptr && tensor.shape.height > 0 ? *ofRows : 0;
}

/// Pass::kAdvanceCrossing on one of those sums, with advance(state, mean square).
template <class T, class Advance>
GRADSTEP_HD void takeCrossingSum(const TensorEntry& tensor, size_t index, double sum,
                                 const Advance& advance) {
  const auto lines = Lines<T>::crossingOf(tensor);
  if (index < lines.count()) return advance(lines.states[index], T(sum));
  if (tensor.lines[kRowSums] != nullptr) *static_cast<T*>(tensor.lines[kRowSums]) = T(sum);
}

}  // namespace gradstep::detail
