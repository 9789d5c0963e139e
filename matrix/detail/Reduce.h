#pragma once

#include "gradstep/matrix/detail/Backend.h"

// The checks behind BaseMatrixT's reductions and product.
namespace gradstep::detail {

double total(Total kind, const AnyMatrix& matrix);
double dotProduct(const AnyMatrix& a, const AnyMatrix& b);
double reduceWhole(Fold fold, const AnyMatrix& matrix);
void reduceSlices(std::string_view function, Fold fold, Slices slices, const AnyMatrix& out,
                  const AnyMatrix& b);
void checkProduct(const AnyMatrix& c, const AnyMatrix& a, const AnyMatrix& b,
                  const MulOptions& options);

/// The p-norm of each slice of checked operands. `out` must hold x's elements exactly.
void reduceNorm(double p, const Axis& axis, const View& x, const View& out);

}  // namespace gradstep::detail
