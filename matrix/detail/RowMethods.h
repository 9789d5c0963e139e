#pragma once

#include "gradstep/matrix/detail/AnyMatrix.h"

// The methods of BaseMatrixT that run a row op, for any element type that they take.
namespace gradstep::detail {

void softmax(const AnyMatrix& out, const AnyMatrix& b);
void logSoftmax(const AnyMatrix& out, const AnyMatrix& b);
void rowArgMax(const AnyMatrix& indices, const AnyMatrix& b);
void selectRows(const AnyMatrix& out, const AnyMatrix& table, const AnyMatrix& indices);
void addToRows(const AnyMatrix& table, const AnyMatrix& rows, const AnyMatrix& indices);

}  // namespace gradstep::detail
