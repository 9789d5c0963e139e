#pragma once

#include <gradstep/gradstep.h>

#include <cmath>

namespace gradstep::test {

/// The optimizer behind tests/data/format-2/storage.safetensors. It uses only calls that the
/// release which wrote that file has, and it must not change.
struct Format2Storage {
  static constexpr size_t kCount = 4200;

  BaseMatrixT<bfloat16> brain;
  BaseMatrixT<float16> half;
  /// Their rows are not whole blocks, and the second's are too short for any.
  BaseMatrix uneven, thin;
  Optimizer optimizer;

  explicit Format2Storage(Device device = {}, StateStorage storage = StateStorage::k8Bit)
      : brain(1, 6, device),
        half(1, 6, device),
        uneven(28, 150, device),
        thin(kCount / 3, 3, device),
        optimizer(Adam{}, {.stateStorage = storage}) {
    optimizer.addWithoutGrad("brain", brain);
    optimizer.addWithoutGrad("half", half);
    optimizer.addWithoutGrad("uneven", uneven);
    optimizer.addWithoutGrad("thin", thin);
  }

  /// For a type whose numbers are `place` apart above 1. The first three are ties, of which
  /// rounding to even takes the second away from zero.
  static std::vector<float> weights(float place) {
    return {1 + place / 2, 1 + 3 * place / 2, -1 - place / 2, 1 + place / 4, 0.1F, 0};
  }

  /// Numbers that 8 bits hold exactly.
  static float moment(size_t i) {
    return std::ldexp(static_cast<float>(8 + i % 7), -static_cast<int>(i % 5 + i / 500));
  }

  void fill() {
    const auto set = [this](const char* name, auto& value, std::vector<float> numbers) {
      const CpuMatrix row(numbers.data(), 1, numbers.size());
      value.copyFrom(row);
      optimizer.writeState(name, "master", row);
    };
    set("brain", brain, weights(0x1p-7F));
    set("half", half, weights(0x1p-10F));
    const CpuMatrix moments(1, kCount);
    for (size_t i = 0; i < kCount; ++i) moments.getData()[i] = moment(i);
    for (const char* state : {"m", "v"}) {
      optimizer.writeState("uneven", state, moments.reshaped(28, 150));
      optimizer.writeState("thin", state, moments.reshaped(kCount / 3, 3));
    }
  }
};

}  // namespace gradstep::test
