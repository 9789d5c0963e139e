#pragma once

#include <gradstep/gradstep.h>

#include <cstdio>

/// The model y = x * weight + bias, and 64 samples of y = 2 x0 - 3 x1 + 0.5 for it to learn.
class Line {
 public:
  gradstep::CpuMatrix weightGrad{2, 1}, biasGrad{1, 1};

  Line() {
    const float truth[] = {2, -3};
    x_.randomizeNormal(/*mean=*/0, /*stddev=*/1, /*seed=*/1);
    y_.mul(x_, gradstep::CpuMatrix(truth, 2, 1));
    y_.addScalar(0.5);
  }

  /// Sets the two gradients, for a loss of half the mean squared error.
  void backward(const gradstep::BaseMatrix& weight, const gradstep::BaseMatrix& bias) {
    error_.mul(x_, weight);
    error_.addRowVector(bias);
    error_.add(y_, -1);
    error_.mulScalar(1.0 / 64);
    weightGrad.mul(x_, error_, {.transposeA = true});
    biasGrad.colSums(error_);
  }

  static void print(const gradstep::BaseMatrix& weight, const gradstep::BaseMatrix& bias) {
    std::printf("y = %.2f x0 %+.2f x1 %+.2f\n", weight.getElement(0, 0), weight.getElement(1, 0),
                bias.getElement(0, 0));
  }

 private:
  gradstep::CpuMatrix x_{64, 2}, y_{64, 1}, error_{64, 1};
};
