#pragma once

/// @file
/// The settings of per-tensor gradient clipping.

#include <cstdint>

namespace gradstep {

/// Settings for Optimizer::setAdaptiveClip(), which clips each tensor's gradient against a running
/// mean of that tensor's earlier gradient norms (AdaGC). It needs no global norm, so it also works
/// during the backward pass. An all-zero gradient counts toward neither the warm-up nor the mean.
struct AdaptiveClip {
  /// A gradient's 2-norm is clipped to `ratio` times the running mean. It must be at least 1.
  double ratio = 1.05;
  /// The running mean's decay, in [0, 1): mean = decay * mean + (1 - decay) * clipped norm.
  double decay = 0.98;
  /// How many of a tensor's first gradients are clipped to `warmupNorm` instead. The smallest of
  /// their clipped norms starts the running mean.
  int64_t warmupSteps = 100;
  /// The 2-norm that gradients are clipped to during the warm-up. It must be above 0.
  double warmupNorm = 1;
};

}  // namespace gradstep
