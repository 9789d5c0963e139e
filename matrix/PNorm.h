#pragma once

/// @file
/// The p-norm along one axis of a tensor, and its gradient.

#include <vector>

#include "gradstep/matrix/BaseMatrix.h"

namespace gradstep {

/// The sizes of a tensor's axes, outermost first.
using Shape = std::vector<size_t>;

/// Options for pNorm(), pNormGrad() and pNormShape().
struct PNormOptions {
  /// The order p, which may be any number but NaN. 0 counts the non-zero elements. Infinity gives
  /// the largest magnitude, and minus infinity the smallest.
  double porder = 2;
  /// The axis to reduce. A negative axis counts from the end.
  int axis = -1;
  /// For finite porder > 0, a slice whose norm is at most epsilon gets a gradient of 0.
  double epsilon = 1e-12;
  /// Whether pNormShape() keeps the reduced axis, with length 1.
  bool keepdim = false;
  /// The shape of the row-major tensor that x's elements form. Empty means {height, width}.
  Shape dims{};
};

namespace detail {

/// Formats a shape, as in "[2, 3]".
std::string textOf(const Shape& shape);
/// Whether a tensor of this shape has exactly `count` elements.
bool holds(const Shape& shape, size_t count);

Shape pNormShapeOf(const AnyMatrix& x, const PNormOptions& options);
void runPNorm(const AnyMatrix& out, const AnyMatrix& x, const PNormOptions& options);
void runPNormGrad(const AnyMatrix& dx, const AnyMatrix& x, const AnyMatrix& out,
                  const AnyMatrix& dout, const PNormOptions& options);

}  // namespace detail

/// Returns the shape of pNorm()'s result.
template <Floating T>
Shape pNormShape(const BaseMatrixT<T>& x, const PNormOptions& options = {}) {
  return detail::pNormShapeOf(x, options);
}

/// Sets out = (sum of |x|^p)^(1/p) along one axis. `out` is any matrix with one element per slice.
template <Floating T>
void pNorm(BaseMatrixT<T> out, const BaseMatrixT<T>& x, const PNormOptions& options = {}) {
  detail::runPNorm(out, x, options);
}

/// The backward pass of pNorm(): sets dx = dout * sign(x) * (|x| / out)^(p - 1). `out` is pNorm()'s
/// result, and `dout` the gradient with respect to it.
template <Floating T>
void pNormGrad(BaseMatrixT<T> dx, const BaseMatrixT<T>& x, const BaseMatrixT<T>& out,
               const BaseMatrixT<T>& dout, const PNormOptions& options = {}) {
  detail::runPNormGrad(dx, x, out, dout, options);
}

}  // namespace gradstep
