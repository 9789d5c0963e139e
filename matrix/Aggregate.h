#pragma once

/// @file
/// The combiners for reductions with your own functor.

#include <limits>
#include <type_traits>

#include "gradstep/matrix/detail/Functors.h"
#include "gradstep/utils/detail/Math.h"

/// Combiners, which tell BaseMatrixT::applyRow(), BaseMatrixT::applyCol() and BaseMatrixT::fold()
/// how to reduce many terms to one number.
namespace gradstep::aggregate {

/// Adds the terms up.
struct Sum {
  /// GPU kernels may call this combiner.
  static constexpr bool kRunsOnGpu = true;

  /// Returns 0, the sum of no terms.
  template <class T>
  GRADSTEP_HD static T identity() {
    return 0;
  }
  /// Returns a + b.
  template <class T>
  GRADSTEP_HD T operator()(T a, T b) const {
    return a + b;
  }
};

/// Takes the largest term, or NaN if any term is NaN.
struct Max {
  /// GPU kernels may call this combiner.
  static constexpr bool kRunsOnGpu = true;

  /// Returns the maximum of no terms: minus infinity, or the lowest value of an integer type.
  template <class T>
  GRADSTEP_HD static T identity() {
    return detail::kBottom<T>;
  }
  /// Returns the larger of a and b, or NaN if either is NaN.
  template <class T>
  GRADSTEP_HD T operator()(T a, T b) const {
    return detail::nanIfNan(detail::atLeast(a, b), b);
  }
};

/// Takes the smallest term, or NaN if any term is NaN.
struct Min {
  /// GPU kernels may call this combiner.
  static constexpr bool kRunsOnGpu = true;

  /// Returns the minimum of no terms: infinity, or the highest value of an integer type.
  template <class T>
  GRADSTEP_HD static T identity() {
    return detail::kTop<T>;
  }
  /// Returns the smaller of a and b, or NaN if either is NaN.
  template <class T>
  GRADSTEP_HD T operator()(T a, T b) const {
    return detail::nanIfNan(detail::atMost(a, b), b);
  }
};

/// A combiner made from your own function, as in `By{1.0, std::multiplies{}}`.
template <class Start, class Combine>
struct By {
  /// GPU kernels may call this combiner if they may call `Combine`.
  static constexpr bool kRunsOnGpu = detail::RunsOnGpu<Combine>;
  /// The initial value. Every thread and vector lane starts from it, so the reduction throws unless
  /// `combine(start, start)` equals `start`.
  Start start;
  /// The function of two terms. It must be associative and commutative.
  Combine combine;

  /// Returns `start`.
  template <class T>
  GRADSTEP_HD Start identity() const {
    return start;
  }
  /// Returns `combine(a, b)`.
  GRADSTEP_CALLS_USER_CODE
  template <class T>
  GRADSTEP_HD auto operator()(T a, T b) const {
    return combine(a, b);
  }
};

/// Deduces the template arguments of `By{start, combine}`.
template <class Start, class Combine>
By(Start, Combine) -> By<Start, Combine>;

}  // namespace gradstep::aggregate
