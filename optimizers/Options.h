#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gradstep/matrix/PNorm.h"

namespace gradstep {

/// The group that an Optimizer is made with.
inline constexpr std::string_view kDefaultGroup = "default";

/// How small updates survive 16-bit values. Float and double tensors ignore it.
enum class Rounding {
  kMasterCopy,  ///< a float copy of each value takes the updates
  kStochastic,  ///< bfloat16 values, and by default state, rounded up or down at random, without
                ///< bias
};

/// How state per element is kept. Double tensors ignore it, and docs/compact-state.md lists what
/// stays wider than asked.
enum class StateStorage {
  kDefault,  ///< float, but bfloat16 for values under Rounding::kStochastic
  kFloat,
  kBfloat16,  ///< rounded stochastically
  k8Bit,      ///< the same, in blocks of 128 that share a scale
};

struct OptimizerOptions {
  Rounding rounding = Rounding::kMasterCopy;
  /// Of stochastic rounding's noise.
  uint64_t seed = 0;
  StateStorage stateStorage = StateStorage::kDefault;
};

struct ParameterOptions {
  /// A factor on the learning rate.
  double rateScale = 1;
  /// Replaces the algorithm's weightDecay.
  std::optional<double> weightDecay{};
  /// False leaves the tensor out of the LARS or LAMB ratio.
  bool trustRatio = true;
  /// Its shape in a checkpoint; empty means {height, width}.
  Shape shape{};
  /// Whose algorithm, settings and schedule it follows; empty means "default".
  std::string group{};
  /// kDefault follows the optimizer's.
  StateStorage stateStorage = StateStorage::kDefault;
};

/// With maxGradNorm or lossScale, a step whose gradients are not all finite is skipped.
struct StepOptions {
  /// Scales all gradients down, if need be, to this 2-norm. Infinity takes the norm alone.
  std::optional<double> maxGradNorm{};
  /// The gradients are divided by this, and by a loss scaler's scale too if there is one.
  std::optional<double> lossScale{};
  /// Clears the dense gradients, even if the step is skipped.
  bool zeroGrad = false;
};

}  // namespace gradstep
