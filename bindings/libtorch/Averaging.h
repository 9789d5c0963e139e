#pragma once

#include "gradstep/bindings/libtorch/Engine.h"

// eval() and train() for algorithms whose averaged weights are the values plus a multiple of one
// state, here called the lead.
namespace gradstep::detail::libtorch {

/// Between eval() and train(), the state key of the multiple of the lead that was added.
inline constexpr const char* kEvalWeight = "eval_weight";

/// Returns the averaged weights: the full-precision values plus kEvalWeight times the lead.
inline at::Tensor ledValues(const at::Tensor& values, Entries entries, const std::string& lead) {
  at::Tensor wide = values;
  if (const at::Tensor remainder = entries.take(Layout::kRemainder);
      remainder.defined() && values.itemsize() == 2) {
    wide = at::empty(values.sizes(), values.options().dtype(at::kFloat));
    convert({wide}, {values, remainder});
  }
  const auto weight = entries.take(kEvalWeight).item<double>();
  return (wide + weight * entries.take(lead).to(values.device())).to(values.scalar_type());
}

/// Does eval() if `wanted`, and otherwise train(). With `mayBeLoaded`, a tensor in which any
/// element has changed is treated as wholly overwritten, as it is when the model has been loaded.
inline void setEvaluating(bool wanted, const Groups& groups, StateMap& states,
                          bool mayBeLoaded = false) {
  const at::NoGradGuard notRecording;
  for (const auto& [parameter, group] : groups.parameters) {
    const Algorithm& algorithm = groups.algorithms[group];
    const Declaration& declaration = algorithm.declaration();
    const auto state =
        std::find_if(declaration.states.begin(), declaration.states.end(),
                     [&](const State& each) { return each.name == declaration.evalState; });
    if (state == declaration.states.end()) continue;
    const std::string lead = keyOf(*state);
    Entries entries = Entries::of(states, parameter);
    if (!entries.tensors.contains(lead) || entries.tensors.contains(Engine::kTraining) == wanted)
      continue;
    if (wanted) {
      entries.tensors[Engine::kTraining] = parameter.detach().clone();
      entries.tensors[kEvalWeight] =
          at::scalar_tensor(declaration.evalWeight(algorithm.data()), at::kDouble);
      parameter.copy_(ledValues(parameter, entries, lead));
    } else {
      // An element written since eval() keeps its new value, and its average restarts.
      const at::Tensor training = entries.take(Engine::kTraining).to(parameter.options());
      at::Tensor edited =
          (parameter != ledValues(training, entries, lead)) & (parameter != training);
      if (mayBeLoaded) edited = edited.any().expand_as(edited);
      parameter.copy_(at::where(edited, parameter, training));
      entries.take(kEvalWeight);
      for (const auto& [key, tensor] : entries.tensors) {
        if (key == lead || key == Layout::kRemainder)
          tensor.masked_fill_(edited.to(tensor.device()), 0);
      }
    }
    entries.algorithm = algorithm.name();
    put(states[parameter.unsafeGetTensorImpl()], entries);
  }
}

}  // namespace gradstep::detail::libtorch
