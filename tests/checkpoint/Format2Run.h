#pragma once

#include <gradstep/gradstep.h>

#include <cmath>

namespace gradstep::test {

/// The run behind tests/data/format-2/. It uses only calls that the release which wrote those files
/// has, and it must not change.
struct Format2Run {
  static constexpr size_t kCount = 4096;

  BaseMatrix table, free, amsgrad;
  BaseMatrixT<bfloat16> narrowFree;
  Optimizer optimizer{SparseMomentum{0.1, 0.9}, {.stateStorage = StateStorage::k8Bit}};

  explicit Format2Run(Device device = {})
      : table(2, 1, device),
        free(1, 1, device),
        amsgrad(1, kCount, device),
        narrowFree(1, 1, device) {
    optimizer.addGroup("free", ScheduleFreeAdamW{0.1});
    optimizer.addGroup("amsgrad", Adam{.amsgrad = true});
    optimizer.addSparse("table", table);
    optimizer.addWithoutGrad("free", free, {.group = "free"});
    optimizer.addWithoutGrad("narrow free", narrowFree, {.group = "free"});
    optimizer.addWithoutGrad("amsgrad", amsgrad, {.group = "amsgrad"});
  }

  /// Numbers that 8 bits hold exactly.
  static CpuMatrix moments() {
    CpuMatrix numbers(1, kCount);
    for (size_t i = 0; i < kCount; ++i)
      numbers.getData()[i] = std::ldexp(static_cast<float>(8 + i % 7), -static_cast<int>(i % 5));
    return numbers;
  }

  /// A gradient of 1: once for the table's first row, and 20 times for the schedule-free weights.
  void train() {
    BaseMatrix one(1, 1, table.device());
    one.assign(1);
    optimizer.setSparseGrad("table", CpuMatrixT<int64_t>(1, 1), one);
    for (int step = 0; step < 50; ++step) {
      for (const char* name : {"free", "narrow free"})
        step < 20 ? optimizer.setGrad(name, one.clone()) : optimizer.dropGrad(name);
      optimizer.step();
    }
    for (const char* state : {"v", "vMax"}) optimizer.writeState("amsgrad", state, moments());
  }
};

}  // namespace gradstep::test
