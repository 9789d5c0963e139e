#pragma once

#include <torch/optim.h>

#include "gradstep/bindings/libtorch/Tensors.h"

/// @file
/// A parameter's entry in a gradstep::TorchOptimizer's `state()`.

namespace gradstep {

/// The part of a parameter's state that libtorch's own state classes have no field for. Every entry
/// that a TorchOptimizer makes in `state()` also derives from this struct, so a dynamic_cast
/// reaches it.
struct TorchState {
  /// The extra tensors by key, such as "remainder", "exp_avg_codes" and "exp_avg_scales". For an
  /// algorithm that libtorch lacks, such as Muon, all of the state is here.
  std::map<std::string, at::Tensor> tensors;
  /// The parameter's step count, for entries whose libtorch class has no `step()`.
  int64_t steps = 0;
  /// The name of the algorithm that made this state. The state is reset if the parameter moves to
  /// an algorithm that needs other state.
  std::string_view algorithm;
  /// Whether the state depends on per-model state, as Prodigy's does, and so is reset under any
  /// other algorithm.
  bool needsModel = false;
};

namespace detail::libtorch {

using ParamState = torch::optim::OptimizerParamState;
using StateMap =
    std::remove_reference_t<decltype(std::declval<torch::optim::Optimizer&>().state())>;

/// Calls visit(name, tensor) on each tensor field of the libtorch state class. Returns the address
/// of the step count, or null if there is none.
template <class Visit>
int64_t* visitFields(ParamState& state, const Visit& visit) {
  using namespace torch::optim;
  const auto adam = [&](auto& s) {
    visit("exp_avg", s.exp_avg());
    visit("exp_avg_sq", s.exp_avg_sq());
    visit("max_exp_avg_sq", s.max_exp_avg_sq());
    return &s.step();
  };
  if (auto* s = dynamic_cast<AdamWParamState*>(&state)) return adam(*s);
  if (auto* s = dynamic_cast<AdamParamState*>(&state)) return adam(*s);
  if (auto* s = dynamic_cast<AdagradParamState*>(&state)) return visit("sum", s->sum()), &s->step();
  if (auto* s = dynamic_cast<RMSpropParamState*>(&state)) {
    visit("square_avg", s->square_avg());
    visit("momentum_buffer", s->momentum_buffer());
    visit("grad_avg", s->grad_avg());
    return &s->step();
  }
  if (auto* s = dynamic_cast<SGDParamState*>(&state))
    visit("momentum_buffer", s->momentum_buffer());
  auto* const ours = dynamic_cast<TorchState*>(&state);
  return ours != nullptr ? &ours->steps : nullptr;
}

/// Like visitFields, but includes TorchState::tensors, and skips undefined tensors.
template <class Visit>
int64_t* visitTensors(ParamState& state, const Visit& visit) {
  const auto ifDefined = [&](std::string_view name, const at::Tensor& tensor) {
    if (tensor.defined()) visit(name, tensor);
  };
  if (const auto* ours = dynamic_cast<const TorchState*>(&state)) {
    for (const auto& [name, tensor] : ours->tensors) ifDefined(name, tensor);
  }
  return visitFields(state, ifDefined);
}

/// One parameter's state as tensors by key, whatever its class. The tensors are shared, not copied.
struct Entries {
  int64_t steps = 0;
  std::map<std::string, at::Tensor> tensors{};
  /// The name of the algorithm that made the state, or empty if that is unknown.
  std::string_view algorithm{};
  bool needsModel = false;

  static Entries of(const ParamState& state) {
    Entries entries;
    const int64_t* const steps = visitTensors(const_cast<ParamState&>(state),
                                              [&](std::string_view name, const at::Tensor& tensor) {
                                                entries.tensors.emplace(name, tensor);
                                              });
    // Without a count, all that matters is whether the first step has been taken.
    entries.steps = steps != nullptr ? *steps : int64_t{!entries.tensors.empty()};
    if (const auto* ours = dynamic_cast<const TorchState*>(&state)) {
      entries.algorithm = ours->algorithm;
      entries.needsModel = ours->needsModel;
    }
    return entries;
  }

  static Entries of(const StateMap& states, const at::Tensor& parameter) {
    const auto found = states.find(parameter.unsafeGetTensorImpl());
    return found != states.end() && found->second ? of(*found->second) : Entries{};
  }

  /// Reads one parameter's state, in the format that libtorch's own state classes write.
  static Entries readFrom(torch::serialize::InputArchive& archive) {
    Entries entries{-1};
    for (const std::string& key : archive.keys()) {
      c10::IValue value;
      archive.read(key, value);
      if (value.isTensor()) entries.tensors[key] = value.toTensor();
      if (key == "step") entries.steps = value.toInt();
    }
    if (entries.steps < 0) entries.steps = int64_t{!entries.tensors.empty()};
    return entries;
  }

  void writeTo(torch::serialize::OutputArchive& archive) const {
    archive.write("step", c10::IValue(steps));
    for (const auto& [key, tensor] : tensors) archive.write(key, c10::IValue(tensor));
  }

  /// Removes the tensor under `key` and returns it, or returns an undefined tensor.
  at::Tensor take(const std::string& key) {
    auto node = tensors.extract(key);
    return node ? node.mapped() : at::Tensor();
  }

  /// Stores these entries in `state`. Returns false if its class cannot hold them all.
  bool fill(ParamState& state) const {
    Entries rest = *this;
    int64_t* const count =
        visitFields(state, [&](const char* name, at::Tensor& field) { field = rest.take(name); });
    if (count != nullptr) *count = steps;
    auto* const ours = dynamic_cast<TorchState*>(&state);
    if (ours != nullptr) *ours = {rest.tensors, steps, algorithm, needsModel};
    return ours != nullptr || (count != nullptr && rest.tensors.empty());
  }
};

template <class Base>
struct StateOn final : Base, TorchState {
  std::unique_ptr<ParamState> clone() const override { return std::make_unique<StateOn>(*this); }
  void serialize(torch::serialize::InputArchive& archive) override {
    Entries::readFrom(archive).fill(*this);
  }
  void serialize(torch::serialize::OutputArchive& archive) const override {
    Entries::of(*this).writeTo(archive);
  }
};

/// Stores the entries in `place`, using libtorch's state class for their algorithm if there is one.
/// The existing object is reused if it can hold them.
inline void put(std::unique_ptr<ParamState>& place, const Entries& entries) {
  const std::string_view algorithm = entries.algorithm;
  using namespace torch::optim;
  const auto putAs = [&]<class Base>(std::type_identity<Base>) {
    if (dynamic_cast<Base*>(place.get()) != nullptr && entries.fill(*place)) return;
    place = std::make_unique<StateOn<Base>>();
    entries.fill(*place);
  };
  if (algorithm == "sgd") return putAs(std::type_identity<SGDParamState>{});
  if (algorithm == "adam") return putAs(std::type_identity<AdamParamState>{});
  if (algorithm == "adamw") return putAs(std::type_identity<AdamWParamState>{});
  if (algorithm == "torch_adagrad") return putAs(std::type_identity<AdagradParamState>{});
  if (algorithm == "torch_rmsprop") return putAs(std::type_identity<RMSpropParamState>{});
  putAs(std::type_identity<ParamState>{});
}

}  // namespace detail::libtorch
}  // namespace gradstep
