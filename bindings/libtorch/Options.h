#pragma once

#include <torch/optim.h>

#include "gradstep/bindings/libtorch/Slot.h"

// A group's options as an algorithm.
namespace gradstep {

/// Any of gradstep's algorithms, or yours, as the options of a parameter group.
class TorchOptions : public torch::optim::OptimizerOptions {
 public:
  TorchOptions(const Algorithm& chosen) : algorithm(chosen) {}

  Algorithm algorithm;

  double get_lr() const override { return algorithm.learningRate(); }
  void set_lr(double lr) override { algorithm = detail::withLearningRate("set_lr", algorithm, lr); }
  std::unique_ptr<OptimizerOptions> clone() const override {
    return std::make_unique<TorchOptions>(*this);
  }
  void serialize(torch::serialize::OutputArchive& archive) const override {
    for (const detail::Field& field : algorithm.declaration().fields)
      archive.write(std::string(field.name), c10::IValue(field.get(algorithm.data())));
  }
  void serialize(torch::serialize::InputArchive& archive) override {
    for (const detail::Field& field : algorithm.declaration().fields) {
      if (c10::IValue value; archive.try_read(std::string(field.name), value))
        detail::setByName("TorchOptimizer::load", algorithm, field.name, value.toDouble());
    }
  }
};

namespace detail::libtorch {

inline Algorithm algorithmOf(const torch::optim::OptimizerOptions& options) {
  using namespace torch::optim;
  const auto adam = []<class Settings>(Settings, const auto& o) {
    return Settings{o.lr(),  std::get<0>(o.betas()), std::get<1>(o.betas()),
                    o.eps(), o.weight_decay(),       o.amsgrad()};
  };
  if (const auto* o = dynamic_cast<const TorchOptions*>(&options)) return o->algorithm;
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
