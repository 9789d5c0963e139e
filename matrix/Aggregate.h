#pragma once

#include <limits>
#include <type_traits>

#include "gradstep/matrix/detail/Functors.h"
#include "gradstep/utils/detail/Math.h"

// The ways in which applyRow, applyCol and fold can combine terms.
namespace gradstep::aggregate {

struct Sum {
  static constexpr bool kRunsOnGpu = true;

  template <class T>
  GRADSTEP_HD static T identity() {
    return 0;
  }
  template <class T>
  GRADSTEP_HD T operator()(T a, T b) const {
    return a + b;
  }
};

/// The largest term, or NaN if any is NaN.
struct Max {
  static constexpr bool kRunsOnGpu = true;

  template <class T>
  GRADSTEP_HD static T identity() {
    return detail::kBottom<T>;
  }
  template <class T>
  GRADSTEP_HD T operator()(T a, T b) const {
    return detail::nanIfNan(detail::atLeast(a, b), b);
  }
};

/// The smallest term, or NaN if any is NaN.
struct Min {
  static constexpr bool kRunsOnGpu = true;

  template <class T>
  GRADSTEP_HD static T identity() {
    return detail::kTop<T>;
  }
  template <class T>
  GRADSTEP_HD T operator()(T a, T b) const {
    return detail::nanIfNan(detail::atMost(a, b), b);
  }
};

/// Your own way, as in By{1.0, std::multiplies{}}. `combine` must not care how its terms are
/// ordered or grouped. Each thread and vector lane begins from `start`, so a start that changes
/// when it is combined with itself is refused.
template <class Start, class Combine>
struct By {
  static constexpr bool kRunsOnGpu = detail::RunsOnGpu<Combine>;
  Start start;
  Combine combine;

  template <class T>
  GRADSTEP_HD Start identity() const {
    return start;
  }
  GRADSTEP_CALLS_USER_CODE
  template <class T>
  GRADSTEP_HD auto operator()(T a, T b) const {
    return combine(a, b);
  }
};

template <class Start, class Combine>
By(Start, Combine) -> By<Start, Combine>;

}  // namespace gradstep::aggregate
