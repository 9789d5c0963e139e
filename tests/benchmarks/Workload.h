#pragma once

#include "Contest.h"
#include "gradstep/utils/detail/Random.h"

namespace gradstep::bench {

/// A model under an Optimizer, with values and gradients of the sizes met in training.
struct Workload {
  /// With `narrow`, they are bfloat16.
  Workload(const Algorithm& settings, const std::vector<size_t>& sizes, Device device,
           std::optional<Rounding> narrow = {}, StateStorage storage = {})
      : optimizer(settings, {narrow.value_or(Rounding::kMasterCopy), 0, storage}) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      const BaseMatrix value = noise(1, sizes[i], device, 2 * i, -0.04, 0.04);
      const BaseMatrix grad = noise(1, sizes[i], device, 2 * i + 1, -1, 1);
      narrow ? add(value.cast<bfloat16>(), grad.cast<bfloat16>()) : add(value, grad);
    }
  }

  Workload(const Algorithm& settings, const std::vector<detail::Extent>& shapes, Device device)
      : optimizer(settings) {
    for (const auto& [height, width] : shapes) {
      const uint64_t seed = 2 * values.size();
      add(noise(height, width, device, seed, -0.04, 0.04),
          noise(height, width, device, seed + 1, -1, 1));
    }
  }

  template <class Matrix>
  void add(const Matrix& value, const Matrix& grad) {
    optimizer.add(std::to_string(values.size()), value, grad);
    values.push_back(value);
    grads.push_back(grad);
  }

  Optimizer optimizer;
  std::vector<detail::AnyMatrix> values;
  std::vector<detail::AnyMatrix> grads;
};

/// A table, and the rows of several steps, which are used in turn.
struct SparseWorkload {
  static constexpr size_t kRowsPerStep = 16384;

  SparseWorkload(size_t height, Device device,
                 const Algorithm& algorithm = Adagrad{.learningRate = 1e-2, .epsilon = 0})
      : table(noise(height, 64, device, 1, -0.04, 0.04)),
        gradRows(noise(kRowsPerStep, 64, device, 2, -1, 1)),
        optimizer(algorithm) {
    CpuMatrixT<int64_t> all(32, kRowsPerStep);
    for (size_t i = 0; i < all.getElementCnt(); ++i) {
      all.getData()[i] = static_cast<int64_t>(detail::randomBits(3, i) % height);
    }
    rows = all.to(device);
    optimizer.addSparse("table", table);
  }

  BaseMatrixT<int64_t> rowsOf(size_t step) const {
    return rows.subRowMatrix(step % rows.getHeight(), step % rows.getHeight() + 1);
  }

  void step() {
    optimizer.setSparseGrad("table", rowsOf(steps++), gradRows);
    optimizer.step();
  }

  BaseMatrix table;
  BaseMatrix gradRows;
  BaseMatrixT<int64_t> rows;
  Optimizer optimizer;
  size_t steps = 0;
};

/// The sizes of GPT-2 small's 148 tensors: 124M parameters.
inline std::vector<size_t> gpt2Small() {
  constexpr size_t kWidth = 768;
  std::vector<size_t> sizes{50257 * kWidth, 1024 * kWidth, kWidth, kWidth};
  for (int layer = 0; layer < 12; ++layer) {
    for (const size_t rows :
         Shape{1, 1, 3 * kWidth, 3, kWidth, 1, 1, 1, 4 * kWidth, 4, 4 * kWidth, 1}) {
      sizes.push_back(rows * kWidth);
    }
  }
  return sizes;
}

/// The four hidden matrices of each of its layers, as PyTorch's Linear holds them.
inline std::vector<detail::Extent> gpt2Matrices(size_t layers) {
  std::vector<detail::Extent> shapes;
  for (size_t i = 0; i < layers; ++i)
    shapes.insert(shapes.end(), {{2304, 768}, {768, 768}, {3072, 768}, {768, 3072}});
  return shapes;
}

}  // namespace gradstep::bench
