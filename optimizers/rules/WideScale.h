#pragma once

#include "gradstep/utils/detail/Math.h"

namespace gradstep::detail {

/// A factor that is a ratio of norms, in two parts, since it may lie outside T's range though its
/// products do not. It is never infinite, so it takes 0 to 0.
template <class T>
struct WideScale {
  T coarse = 1;
  T fine = 1;

  GRADSTEP_HD static WideScale of(double scale) {
    const double size = std::fabs(scale);
    const double coarsePart = size < 0x1p-64 ? 0x1p-64 : size > 0x1p64 ? 0x1p64 : 1;
    return {T(coarsePart), T(std::copysign(atMost<double>(size / coarsePart, kLargest<T>), scale))};
  }

  template <class U>
  GRADSTEP_HD WideScale<U> as() const {
    return {U(coarse), U(fine)};
  }

  GRADSTEP_HD T operator()(T x) const { return x * coarse * fine; }
};

}  // namespace gradstep::detail
