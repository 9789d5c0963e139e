#pragma once

/// @file
/// Approximate orthogonalization by Newton-Schulz iteration, as Muon uses it.

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/utils/detail/Domain.h"

namespace gradstep {

/// The coefficients of one Newton-Schulz iteration, X = aX + (bA + cA^2)X, where A = X X^T.
struct Coefficients {
  double a;  ///< The coefficient of X.
  double b;  ///< The coefficient of AX.
  double c;  ///< The coefficient of A^2 X.

  /// Compares all three coefficients.
  friend bool operator==(const Coefficients&, const Coefficients&) = default;
};

/// The capacity of OrthogonalizeOptions::coefficients.
inline constexpr size_t kMostCoefficients = 12;
/// The valid range of OrthogonalizeOptions::iterations.
inline constexpr detail::Domain kIterations{0, 100, "from 0 to 100"};

/// Options for orthogonalize(). The defaults are Muon's, and map every singular value above about
/// 0.002 of the matrix's Frobenius norm to between 0.7 and 1.2. With a = 1.875, b = -1.25 and c =
/// 0.375 the singular values converge to 1, but slowly.
///
/// Choose the coefficients in only one way: by `a`, `b` and `c`, by `polarExpress`, or by
/// `coefficients`.
struct OrthogonalizeOptions {
  /// The number of iterations, from 0 to 100.
  int32_t iterations = 5;
  /// Coefficients::a for every iteration.
  double a = 3.4445;
  /// Coefficients::b for every iteration.
  double b = -4.775;
  /// Coefficients::c for every iteration.
  double c = 2.0315;
  /// The matrix is first divided by max(its Frobenius norm, epsilon).
  double epsilon = 1e-7;
  /// Lets a GPU round the inputs of float matrix products to TF32.
  bool tensorCores = true;
  /// Uses the per-iteration coefficients of Polar Express (Amsel et al., 2025). Five iterations
  /// then map every singular value above 0.001 of the norm to between 0.85 and 1.13.
  bool polarExpress = false;
  /// Your own coefficients for each iteration. The list ends at the first all-zero entry, and may
  /// not be longer than `iterations`. If it is shorter, its last entry is repeated.
  Coefficients coefficients[kMostCoefficients]{};

  /// Returns a message if these options contradict each other, and otherwise an empty string.
  std::string_view conflict() const;
};

/// Sets `out` to x with its singular vectors kept and its singular values moved toward 1. It
/// normalises x, and then repeats X = aX + (bA + cA^2)X, where A = X X^T. `out` may be x itself.
///
/// Without `workspace`, each call allocates scratch memory. With it, the call uses that matrix and
/// replaces it if it is too small, so one workspace can serve many matrices in turn.
template <Real T>
void orthogonalize(BaseMatrixT<T> out, const BaseMatrixT<T>& x,
                   const OrthogonalizeOptions& options = {},
                   std::type_identity_t<BaseMatrixT<T>>* workspace = nullptr);

/// Returns how many elements of scratch memory orthogonalizeEach() needs per matrix of this shape.
size_t orthogonalizeScratch(size_t height, size_t width);

/// Orthogonalizes `count` matrices in place, and multiplies them by `scale`. `stack` is contiguous,
/// and holds the matrices one below another. `scratch` is contiguous and 8-byte aligned, with at
/// least count * orthogonalizeScratch() elements. The call allocates nothing, so an algorithm's
/// `transform` may make it.
template <Real T>
void orthogonalizeEach(BaseMatrixT<T> stack, size_t count, BaseMatrixT<T> scratch,
                       const OrthogonalizeOptions& options = {}, double scale = 1);

}  // namespace gradstep
