#pragma once

#include <torch/optim.h>

#include "gradstep/bindings/libtorch/Tensors.h"

/// @file
/// A gradstep algorithm as the options of a libtorch parameter group.

namespace gradstep {

/// Holds any algorithm, built-in or yours, as the options of a libtorch parameter group.
///
/// It derives from LBFGSOptions because libtorch's `add_param_group` is not virtual, and drops
/// options of any type but its own six. The algorithm is stored in the string `line_search_fn`, the
/// only field of those types that can hold arbitrary bytes.
class TorchOptions : public torch::optim::LBFGSOptions {
 public:
  /// Takes any settings struct, such as `Muon{.learningRate = 0.02}`.
  TorchOptions(const Algorithm& chosen) { hold({chosen}); }

  /// Returns a copy of the algorithm and its settings.
  Algorithm algorithm() const { return held().algorithm; }
  /// Replaces the algorithm and its settings.
  void algorithm(const Algorithm& chosen) { hold({chosen, matrices()}); }

  /// Returns how many matrices each of the group's parameters holds, if that has been set.
  std::optional<size_t> matrices() const { return held().matrices; }
  /// Sets ParameterOptions::matrices for each of the group's parameters.
  TorchOptions& matrices(std::optional<size_t> count) {
    hold({algorithm(), count});
    return *this;
  }

  /// Returns the learning rate, for libtorch's schedulers.
  double get_lr() const override { return algorithm().learningRate(); }
  /// Sets the learning rate, for libtorch's schedulers.
  void set_lr(double rate) override {
    Algorithm held = algorithm();
    held.setLearningRate(rate);
    algorithm(held);
  }
  /// Returns a copy of these options.
  std::unique_ptr<OptimizerOptions> clone() const override {
    return std::make_unique<TorchOptions>(*this);
  }
  /// Writes each setting under its name.
  void serialize(torch::serialize::OutputArchive& archive) const override {
    const Algorithm held = algorithm();
    for (const std::string_view name : held.settingNames())
      archive.write(std::string(name), c10::IValue(held.get(name)));
    if (const std::optional count = matrices())
      archive.write(kMatrices, c10::IValue(static_cast<int64_t>(*count)));
  }
  /// Reads the current algorithm's settings by name. One that the archive lacks keeps its value.
  void serialize(torch::serialize::InputArchive& archive) override {
    Algorithm held = algorithm();
    for (const std::string_view name : held.settingNames()) {
      if (c10::IValue value; archive.try_read(std::string(name), value))
        held.set(name, value.toDouble());
    }
    algorithm(held);
    if (c10::IValue count; archive.try_read(kMatrices, count))
      matrices(static_cast<size_t>(count.toInt()));
  }

 private:
  /// The archive key of matrices(). No setting's name can clash with it.
  static constexpr const char* kMatrices = "option:matrices";

  struct Held {
    Algorithm algorithm{};
    std::optional<size_t> matrices{};
  };
  static_assert(std::is_trivially_copyable_v<Held>);

  Held held() const {
    const std::string bytes = line_search_fn().value_or("");
    Held all;
    if (bytes.size() != sizeof(all))
      detail::fail(detail::libtorch::kName, {"gradstep has no algorithm for LBFGSOptions"});
    std::memcpy(static_cast<void*>(&all), bytes.data(), sizeof(all));
    return all;
  }
  void hold(const Held& all) {
    line_search_fn(std::string(reinterpret_cast<const char*>(&all), sizeof(all)));
  }

  // LBFGS's own options are made private, since gradstep ignores them.
  using LBFGSOptions::history_size, LBFGSOptions::line_search_fn, LBFGSOptions::lr,
      LBFGSOptions::max_eval, LBFGSOptions::max_iter, LBFGSOptions::tolerance_change,
      LBFGSOptions::tolerance_grad;
};

namespace detail::libtorch {

inline Algorithm algorithmOf(const torch::optim::OptimizerOptions& options) {
  using namespace torch::optim;
  const auto adam = []<class Settings>(Settings, const auto& o) {
    return Settings{o.lr(),  std::get<0>(o.betas()), std::get<1>(o.betas()),
                    o.eps(), o.weight_decay(),       o.amsgrad()};
  };
  if (const auto* o = dynamic_cast<const TorchOptions*>(&options)) return o->algorithm();
  if (const auto* o = dynamic_cast<const AdamWOptions*>(&options))
    return adam(gradstep::AdamW{}, *o);
  if (const auto* o = dynamic_cast<const AdamOptions*>(&options)) return adam(gradstep::Adam{}, *o);
  if (const auto* o = dynamic_cast<const SGDOptions*>(&options))
    return Sgd{o->lr(), o->momentum(), o->weight_decay(), o->nesterov(), o->dampening()};
  if (const auto* o = dynamic_cast<const AdagradOptions*>(&options))
    return TorchAdagrad{o->lr(), o->lr_decay(), o->weight_decay(), o->initial_accumulator_value(),
                        o->eps()};
  if (const auto* o = dynamic_cast<const RMSpropOptions*>(&options))
    return TorchRmsprop{o->lr(),           o->alpha(),    o->eps(),
                        o->weight_decay(), o->momentum(), o->centered()};
  fail(kName, {"gradstep has no algorithm for ", c10::demangle(typeid(options).name())});
}

}  // namespace detail::libtorch
}  // namespace gradstep
