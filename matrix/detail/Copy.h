#pragma once

#include "gradstep/matrix/detail/AnyMatrix.h"
#include "gradstep/utils/detail/FunctionRef.h"
#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail {

/// The bytes to move between two views of one shape and type.
Transfer transferOf(const View& to, const View& from);

/// copyFrom(): checks, then copies between any devices and floating-point types.
void copyMatrix(const AnyMatrix& to, const AnyMatrix& from);

/// The same for views known to have one shape and not to overlap.
void copyElements(const View& to, const View& from);

/// transpose(): checks, then copies.
void transposeMatrix(const AnyMatrix& to, const AnyMatrix& from);

/// Calls body(part of matrix, part of packed) on the at most three rectangles that make up a range.
void forEachRectangle(const View& matrix, Range range, const View& packed,
                      FunctionRef<void(const View&, const View&)> body);

/// Copies elements `range` of `matrix`, counted in row order, to or from `packed`, which is
/// contiguous and has room for them.
void packRange(const View& packed, const View& matrix, Range range);
void unpackRange(const View& matrix, Range range, const View& packed);

}  // namespace gradstep::detail
