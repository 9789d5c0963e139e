#pragma once

#include "support/Support.h"

namespace gradstep::test {

/// Tensors of awkward shapes and layouts, added to an optimizer.
struct TestModel {
  struct Tensor {
    std::string name;
    ParameterOptions options;
    Layout layout;
    AnyMatrix value;
    AnyMatrix grad;
  };

  /// `longest` is the size of the largest tensor. The values are exact in 16 bits.
  TestModel(Optimizer& optimizer, Place place, size_t longest = 9001);

  /// Exact in 16 bits, as are the means of up to four of them, and the same for the same seed.
  Values gradientOf(size_t tensor, uint64_t seed) const;
  void setGradients(uint64_t seed) const;
  /// Steps with the gradients of seeds `first` to `last`.
  void run(Optimizer& optimizer, uint64_t first, uint64_t last,
           const StepOptions& options = {}) const;
  Values values() const;
  Values gradients() const;

  std::vector<Tensor> tensors;
};

/// The bytes of the optimizer's checkpoint, which cover all that it holds.
std::string snapshotOf(const Optimizer& optimizer);

}  // namespace gradstep::test
