#pragma once

#include <gradstep/gradstep.h>

namespace gradstep::test {

/// A small model that uses every part of the checkpoint format. tests/data/format-*.safetensors
/// are its checkpoints after train(), so it must not change.
struct SampleModel {
  BaseMatrix weight;
  BaseMatrixT<bfloat16> bias;
  BaseMatrixT<double> table;
  Optimizer optimizer{SparseMomentum{.learningRate = 0.5, .momentum = 0.5}};

  explicit SampleModel(Device device = {})
      : weight(2, 3, device), bias(1, 3, device), table(4, 2, device) {
    BaseMatrix weightGrad(2, 3, device);
    BaseMatrixT<bfloat16> biasGrad(1, 3, device);
    weightGrad.assign(8);
    biasGrad.assign(16.0F);
    optimizer.add("fc.weight", weight, weightGrad);
    optimizer.add("fc.bias", bias, biasGrad, {.rateScale = 2, .weightDecay = 0.0, .shape = {3}});
    optimizer.addSparse("table", table);
  }

  void train() {
    optimizer.setSchedule(Schedule::custom(3, [](int64_t s) { return 1.0 / (1 << s); }));
    optimizer.setLossScaler({.initialScale = 8, .growthInterval = 3});
    CpuMatrixT<int32_t> row(1, 1);
    row.assign(2);
    BaseMatrixT<double> gradRow(1, 2, table.device());
    gradRow.assign(8);
    optimizer.setSparseGrad("table", row, gradRow);
    optimizer.step();
    optimizer.step();
  }
};

}  // namespace gradstep::test
