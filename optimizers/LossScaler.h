#pragma once

/// @file
/// The settings of dynamic loss scaling.

#include <cstdint>

namespace gradstep {

/// Settings for Optimizer::setLossScaler(). The loss scale shrinks whenever a gradient is not
/// finite, and grows after a run of steps whose gradients are finite.
struct LossScaler {
  /// The scale to start from. It must be at least `minScale`.
  double initialScale = 65536;
  /// Multiplies the scale when it grows. It must be at least 1.
  double growthFactor = 2;
  /// Multiplies the scale when a gradient is not finite. It must be in (0, 1].
  double backoffFactor = 0.5;
  /// The scale grows after this many consecutive steps with finite gradients.
  int64_t growthInterval = 2000;
  /// The lower bound of the scale. It must be above 0.
  double minScale = 1;
};

}  // namespace gradstep
