#pragma once

#include <cstdint>

namespace gradstep {

/// AdaGC: clips each tensor's gradient by the norms that it has had before, and so needs no other
/// tensor's.
struct AdaptiveClip {
  /// A gradient is scaled down, if need be, to this multiple of its tensor's usual norm.
  double ratio = 1.05;
  /// The usual norm is a running mean of the clipped ones, which keeps this much at each step.
  double decay = 0.98;
  /// A tensor's first so many gradients are clipped to warmupNorm instead, and the least of them
  /// starts the mean. Gradients of zero do not count, here or later.
  int64_t warmupSteps = 100;
  double warmupNorm = 1;
};

}  // namespace gradstep
