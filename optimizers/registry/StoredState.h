#pragma once

#include "gradstep/matrix/detail/AnyMatrix.h"
#include "gradstep/matrix/detail/Operands.h"
#include "gradstep/optimizers/Definition.h"
#include "gradstep/optimizers/step/Blocks.h"

// State outside a step: making it, and taking it from one storage to another. That is rare, so it
// is done on the host, and it rounds to nearest. Wherever a type is named, kInt32 stands for
// blocks.
namespace gradstep::detail {

/// The elements of a matrix of that type that hold those numbers.
inline Range storedRange(ElementType type, Range numbers) {
  return type == ElementType::kInt32 ? wordsOfBlocks(numbers) : numbers;
}

/// Stores that range of the numbers in `from` as the first in `to`. Both are on the CPU, and `to`
/// has no gaps.
void recode(const View& to, const View& from, Range numbers, bool isSigned);

/// A new matrix for the numbers in `from`, which have that extent.
AnyMatrix converted(std::string_view function, const State& state, const AnyMatrix& from,
                    Extent extent, ElementType type, Device device);

/// The matrix itself, if it is there already.
AnyMatrix copyOn(std::string_view function, Device device, const AnyMatrix& matrix);

AnyMatrix freshState(std::string_view function, const State& state, double start, Extent extent,
                     ElementType type, Device device);
/// It must not hold blocks.
void fillState(const AnyMatrix& state, double x);

}  // namespace gradstep::detail
