#pragma once

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/utils/detail/Domain.h"

namespace gradstep {

/// Those of one iteration.
struct Coefficients {
  double a;
  double b;
  double c;

  friend bool operator==(const Coefficients&, const Coefficients&) = default;
};

inline constexpr size_t kMostCoefficients = 12;
/// The values that `iterations` may take.
inline constexpr detail::Domain kIterations{0, 100, "from 0 to 100"};

/// The defaults are Muon's. They take every singular value above about 0.002 of the matrix's norm
/// to between 0.7 and 1.2. With a = 1.875, b = -1.25 and c = 0.375 they converge to 1, but slowly.
struct OrthogonalizeOptions {
  int32_t iterations = 5;
  double a = 3.4445;
  double b = -4.775;
  double c = 2.0315;
  /// The matrix is first divided by its Frobenius norm, or by this if that is smaller.
  double epsilon = 1e-7;
  /// Lets a GPU round the factors of float products to TF32.
  bool tensorCores = true;
  /// In place of a, b and c, each iteration has those of Polar Express (Amsel et al., 2025). Five
  /// take every singular value above 0.001 of the norm to between 0.85 and 1.13.
  bool polarExpress = false;
  /// Or it has its own from this list, which ends before the first three zeros. The last repeat.
  Coefficients coefficients[kMostCoefficients]{};

  /// Why these do not go together; empty if they do.
  std::string_view conflict() const;
};

/// Newton and Schulz's iteration, X = aX + (bA + cA^2)X with A = XX', which keeps the singular
/// vectors and takes the singular values toward 1. `out` may be x itself.
///
/// Without `workspace` each call allocates. With one, it is replaced when it is too small, and may
/// serve any number of matrices in turn.
template <Real T>
void orthogonalize(BaseMatrixT<T> out, const BaseMatrixT<T>& x,
                   const OrthogonalizeOptions& options = {},
                   std::type_identity_t<BaseMatrixT<T>>* workspace = nullptr);

/// How many elements of scratch memory orthogonalizeEach needs for each matrix.
size_t orthogonalizeScratch(size_t height, size_t width);

/// The same in place, and then times `scale`, for `count` matrices that lie one under another
/// without gaps. It allocates nothing, so an algorithm's transform() may call it.
template <Real T>
void orthogonalizeEach(BaseMatrixT<T> stack, size_t count, BaseMatrixT<T> scratch,
                       const OrthogonalizeOptions& options = {}, double scale = 1);

}  // namespace gradstep
