#pragma once

#include <gradstep/gradstep.h>

#include <cmath>
#include <map>
#include <string>
#include <vector>

// The runs behind tests/data/format-1/. They use only calls that the release which wrote those
// files has, and they must not change.
namespace gradstep::test {

struct Format1Run {
  std::string name;
  Algorithm settings;
  bool hasTable = false;
  Rounding rounding = Rounding::kMasterCopy;
};

inline std::vector<Format1Run> format1Runs() {
  return {{"sgd", Sgd{0.1, 0.8, 0.05, true}},
          {"sgd-plain", Sgd{0.1}, true},
          {"sparse_momentum", SparseMomentum{0.1, 0.7, 0.05}, true},
          {"adagrad", Adagrad{0.1, 0.01, 0, 0.05}, true},
          {"decayed_adagrad", DecayedAdagrad{0.1, 0.8, 0.01, 0, 0.05}, true},
          {"proximal_adagrad", ProximalAdagrad{0.1, 0.02, 0.03}, true},
          {"adadelta", Adadelta{0.9, 0.8, 0.01, 0.6, 0.05}},
          {"rmsprop", Rmsprop{0.1, 0.8, 0.01, 0, 0.05}, true},
          {"rmsprop-momentum", Rmsprop{0.1, 0.8, 0.01, 0.6, 0.05}},
          {"adam", Adam{0.1, 0.8, 0.9, 0.01, 0.05}, true},
          {"adamw", AdamW{0.1, 0.8, 0.9, 0.01, 0.05}, true},
          {"adamw-stochastic", AdamW{0.1, 0.8, 0.9, 0.01, 0.05}, true, Rounding::kStochastic},
          {"adamax", Adamax{0.1, 0.8, 0.9}},
          {"lars", Lars{0.9, 0.8, 0.1, 0.05, 0.01}},
          {"lamb", Lamb{0.1, 0.8, 0.9, 0.01, 0.05}},
          {"lamb-stochastic", Lamb{0.1, 0.8, 0.9, 0.01, 0.05}, false, Rounding::kStochastic},
          {"lion", Lion{0.1, 0.8137, 0.9291, 0.05}},
          {"wngrad", Wngrad{0.5, 0.01}, true}};
}

/// Tensors of every type and kind. Two arrive late: one after two steps, one just before the save.
class Format1Model {
 public:
  static constexpr int kSavedAt = 4;
  static constexpr int kLastStep = 7;

  Format1Model(const Format1Run& run, const Algorithm& settings, uint64_t seed, Device device)
      : optimizer(settings, {run.rounding, seed}), hasTable_(run.hasTable), device_(device) {
    add<float>("weight", 2, 3, {});
    add<double>("double", 1, 3, {.rateScale = 0.5});
    add<bfloat16>("bias", 1, 4, {.weightDecay = 0.0, .trustRatio = false, .shape = {4}});
    if (run.rounding == Rounding::kMasterCopy) add<float16>("half", 2, 1, {});
    if (!hasTable_) return;
    optimizer.addSparse("table", numbers<float>(5, 2, 50), {.weightDecay = 0.0});
    optimizer.addSparse("narrow table", numbers<bfloat16>(5, 2, 51), {.weightDecay = 0.0});
  }

  void addLate() { add<float>("late", 1, 2, {}); }
  void addUnstepped() { add<float>("unstepped", 1, 2, {}); }

  StepReport step(int number) {
    for (const auto& fill : fills_) fill(number);
    if (hasTable_) {
      CpuMatrixT<int64_t> rows(1, 3);
      rows.assign(number % 5);
      rows.getData()[1] = 0;
      optimizer.setSparseGrad("table", rows, numbers<float>(3, 2, number));
      optimizer.setSparseGrad("narrow table", rows, numbers<bfloat16>(3, 2, number + 1));
    }
    return optimizer.step({.maxGradNorm = 2});
  }

  Optimizer optimizer;
  std::map<std::string, detail::AnyMatrix> gradients;

 private:
  /// Sixteenths between -2 and 2, which every type holds exactly.
  template <class T>
  BaseMatrixT<T> numbers(size_t height, size_t width, int seed) const {
    const CpuMatrix matrix(height, width);
    for (int i = 0; i < static_cast<int>(height * width); ++i) {
      matrix.getData()[i] = static_cast<float>((seed * 37 + i * i * 11 + i * seed) % 63 - 31) / 16;
    }
    return matrix.cast<T>().to(device_);
  }

  template <class T>
  void add(const char* name, size_t height, size_t width, const ParameterOptions& options) {
    const int seed = 10 * static_cast<int>(fills_.size());
    BaseMatrixT<T> grad(height, width, device_);
    optimizer.add(name, numbers<T>(height, width, seed + 9), grad, options);
    gradients.emplace(name, grad);
    fills_.emplace_back(
        [=, this](int number) mutable { grad.copyFrom(numbers<T>(height, width, seed + number)); });
  }

  bool hasTable_;
  Device device_;
  std::vector<std::function<void(int)>> fills_;
};

}  // namespace gradstep::test
