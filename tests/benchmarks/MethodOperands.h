#pragma once

#include "Contest.h"
#include "gradstep/utils/detail/Random.h"

namespace gradstep::bench {

/// What a benchmark of one of the matrix's methods works on. Factors lie near 1, so that repeated
/// calls reach neither infinity nor the subnormal numbers.
struct MethodOperands {
  MethodOperands(size_t height, size_t width, Device device)
      : a(noise(height, width, device, 1, -1, 1)),
        b(noise(height, width, device, 2, -6, 6)),
        c(noise(height, width, device, 3, 0.2, 0.8)),
        state(height, width, device),
        row(noise(1, width, device, 4, 0.9, 1.1)),
        column(noise(height, 1, device, 5, 0.9, 1.1)),
        indices(height, 1) {
    for (size_t i = 0; i < height; ++i)
      indices.setElement(i, 0, static_cast<int64_t>(detail::randomBits(6, i) % height));
    largest = indices.clone().to(device);
  }

  BaseMatrix transposed() const { return a.reshaped(a.getWidth(), a.getHeight()); }

  BaseMatrix a;  ///< written
  BaseMatrix b;  ///< of either sign
  BaseMatrix c;  ///< in (0, 1)
  BaseMatrix state;
  BaseMatrix row;
  BaseMatrix column;
  CpuMatrixT<int64_t> indices;
  BaseMatrixT<int64_t> largest;
  double number = 0;
};

}  // namespace gradstep::bench
