#pragma once

#include <optional>

#include "gradstep/optimizers/Definition.h"

// For a caller who allocates the state: which arrays it takes, and what their elements stand for.
namespace gradstep {

/// One state that a tensor will have.
struct StatePlan {
  /// Its name, what it has one number for, and so on.
  const State* declared;
  ElementType type;
  /// Of its elements in this process.
  size_t count;
  /// In 8 bits, each row of the tensor has this many int16 scales. Otherwise it is 0.
  size_t scalesPerRow;
  /// The number that it starts at. Arrays of zeros stand for 0 in every storage.
  double start;
  /// eval() adds this multiple of it to the weights.
  double evalWeight;
  /// Whether each process of a Team has all of it, and not just the part for its own rows.
  bool replicated;
  /// Whether the algorithm declares it. The rest is the library's, such as "master".
  bool ofAlgorithm;
  /// For state per row: how many elements make a row.
  size_t rowLength;
};

/// Numbers in any of the storages.
struct StoredNumbers {
  AnyMatrix array;
  /// The int16 scales of uint8 codes, or the int16 remainders of 16-bit values.
  std::optional<AnyMatrix> side{};
  /// Of codes: whether they were made for a state that is never negative.
  bool nonNegative = false;
};

/// Sets `to` to the nearest numbers that it can hold. The arrays have one shape, on any devices.
void convertNumbers(const StoredNumbers& to, const StoredNumbers& from);

}  // namespace gradstep
