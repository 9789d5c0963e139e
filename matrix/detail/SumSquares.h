#pragma once

#include "gradstep/utils/detail/Math.h"

namespace gradstep::detail {

/// A sum of squares that neither overflows nor underflows, after Blue (1978): very large and very
/// small doubles are scaled into sums of their own. Two of these add field by field, so threads,
/// GPU blocks and MPI ranks all merge them alike. Value-initialise one to start at 0.
struct SumSquares {
  double small;
  double middle;
  double big;

  static constexpr double kLargestMiddle = 0x1p480;
  static constexpr double kUp = 0x1p600;
  static constexpr double kDown = 0x1p-600;

  GRADSTEP_HD void add(float x) {
#ifdef __CUDA_ARCH__
    middle = fma(double{x}, double{x}, middle);  // the square is exact, so this only saves time
#else
    middle += double{x} * double{x};
#endif
  }

  GRADSTEP_HD void add(double x) {
    if (std::fabs(x) > kLargestMiddle) {
      big += (x * kDown) * (x * kDown);
    } else if (std::fabs(x) < 1 / kLargestMiddle) {
      small += (x * kUp) * (x * kUp);
    } else {
      middle += x * x;
    }
  }

  GRADSTEP_HD void add(const SumSquares& other) {
    small += other.small;
    middle += other.middle;
    big += other.big;
  }

  GRADSTEP_HD double norm() const {
    if (big > 0) return std::sqrt(big + middle * kDown * kDown) * kUp;
    if (middle < kDown) return std::sqrt(small + middle * kUp * kUp) * kDown;
    return std::sqrt(middle);
  }
};

/// Whether a sum of `count` products, taken in T, neither overflowed nor lost a noticeable part to
/// underflow.
template <class T>
bool isSound(double sum, size_t count) {
  constexpr double kLowestEach = kSmallestNormal<T> / std::numeric_limits<T>::epsilon();
  constexpr double kHighest = SumSquares::kLargestMiddle * SumSquares::kLargestMiddle;
  return std::fabs(sum) >= kLowestEach * static_cast<double>(count) && std::fabs(sum) <= kHighest;
}

}  // namespace gradstep::detail
