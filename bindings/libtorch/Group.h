#pragma once

#include "gradstep/bindings/libtorch/AnyOptions.h"
#include "gradstep/bindings/libtorch/Layout.h"

// Reads a group's algorithm and options, whatever the options' type.
namespace gradstep::detail::libtorch {

inline Algorithm algorithmOfAny(const torch::optim::OptimizerOptions& options) {
  if (dynamic_cast<const AnyOptions*>(&options) == nullptr) return algorithmOf(options);
  return algorithmOf(*AnyOptions::plainCopyOf(options));
}

inline std::optional<size_t> matricesOf(const torch::optim::OptimizerOptions& options) {
  if (dynamic_cast<const AnyOptions*>(&options) != nullptr)
    return matricesOf(*AnyOptions::plainCopyOf(options));
  const auto* const ours = dynamic_cast<const TorchOptions*>(&options);
  return ours != nullptr ? ours->matrices() : std::nullopt;
}

/// Throws early if a step would reject the group's settings or its parameters' shapes.
inline void checkGroup(const torch::optim::OptimizerOptions& options,
                       std::span<const at::Tensor> parameters) {
  const Optimizer core(algorithmOfAny(options));
  const std::string group(kDefaultGroup);
  for (const at::Tensor& parameter : parameters) {
    if (parameter.requires_grad() && (core.algorithm(group).takesMatrices() || matricesOf(options)))
      Layout(core, group, matricesOf(options), parameter, false).checkSaysMatrices();
  }
}

}  // namespace gradstep::detail::libtorch
