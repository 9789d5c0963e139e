#pragma once

#include <optional>

#include "gradstep/optimizers/Definition.h"

/// @file
/// Types for callers who allocate the optimizer's state themselves.

namespace gradstep {

/// One state array that a tensor will need, as listed by Optimizer::planState().
struct StatePlan {
  /// The state's declaration, with its name and whether it is per element, row and so on.
  const State* declared;
  /// The array's element type, which is ElementType::kUint8 for 8-bit state.
  ElementType type;
  /// The number of elements that this process holds.
  size_t count;
  /// For 8-bit state, the number of int16_t scales for each row of the tensor. Otherwise 0.
  size_t scalesPerRow;
  /// The state's initial value. In every storage format, all-zero arrays decode to 0.
  double start;
  /// Optimizer::eval() adds this multiple of the state to the weights.
  double evalWeight;
  /// Whether each process of a Team holds the whole state, and not just the part for its own rows.
  bool replicated;
  /// Whether the algorithm declares this state. If not, the library adds it, as it does "master".
  bool ofAlgorithm;
  /// For per-row state, the number of the tensor's elements in each row.
  size_t rowLength;
};

/// An array in any storage format: plain floating point, 8-bit codes with their scales, or 16-bit
/// values with the remainders that make them master weights.
struct StoredNumbers {
  /// The floating-point numbers, or the uint8_t codes.
  AnyMatrix array;
  /// The int16_t scales of 8-bit codes, or the int16_t remainders of 16-bit values. It must be
  /// contiguous and on the device of `array`. Plain numbers have none.
  std::optional<AnyMatrix> side{};
  /// Whether 8-bit codes are unsigned, as they are for a state with State::nonNegative.
  bool nonNegative = false;
};

/// Converts `from` to the storage format of `to`, rounding to nearest. The two arrays have the same
/// shape, must not overlap, and may be on different devices.
void convertNumbers(const StoredNumbers& to, const StoredNumbers& from);

}  // namespace gradstep
