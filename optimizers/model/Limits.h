#pragma once

#include "gradstep/optimizers/AdaptiveClip.h"
#include "gradstep/optimizers/LossScaler.h"
#include "gradstep/utils/detail/Domain.h"

// What both a call and a checkpoint must keep to.
namespace gradstep::detail {

/// A scale is kept as a normal float.
inline constexpr Domain kLossScale{std::numeric_limits<float>::min(),
                                   std::numeric_limits<float>::max(),
                                   "above 0 and in float's range"};

inline void checkScaler(std::string_view function, const LossScaler& scaler) {
  checkScalar(function, "initialScale", scaler.initialScale, kLossScale);
  checkScalar(function, "minScale", scaler.minScale, kLossScale);
  checkScalar<float>(function, "growthFactor", scaler.growthFactor, kAtLeastOne);
  checkScalar(function, "backoffFactor", scaler.backoffFactor, {kAboveZero, 1, "in (0, 1]"});
  checkScalar(function, "growthInterval", static_cast<double>(scaler.growthInterval), kAtLeastOne);
  if (scaler.minScale > scaler.initialScale) {
    fail(function, {"minScale ", scaler.minScale, " is above initialScale ", scaler.initialScale});
  }
}

inline void checkClip(std::string_view function, const AdaptiveClip& clip) {
  checkScalar(function, "ratio", clip.ratio, kAtLeastOne);
  checkScalar(function, "decay", clip.decay, kFraction);
  checkScalar(function, "warmupSteps", static_cast<double>(clip.warmupSteps), kNonNegative);
  checkScalar(function, "warmupNorm", clip.warmupNorm, kPositive);
}

inline void checkStepCount(std::string_view function, int64_t steps) {
  checkScalar(function, "the step count", static_cast<double>(steps), {0, 0x1p62, "in [0, 2^62]"});
}

}  // namespace gradstep::detail
