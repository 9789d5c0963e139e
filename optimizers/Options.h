#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "gradstep/matrix/PNorm.h"

namespace gradstep {

/// The group that an Optimizer is made with.
inline constexpr std::string_view kDefaultGroup = "default";

/// How small updates survive 16-bit values. Float and double tensors ignore it.
enum class Rounding {
  kMasterCopy,  ///< 16 more bits beside each value make it a float
  kStochastic,  ///< bfloat16 values, and by default state, rounded up or down at random, without
                ///< bias
};

/// How state per element is kept. Double tensors ignore it, and docs/compact-state.md lists what
/// stays wider than asked.
enum class StateStorage {
  kDefault,  ///< float, but bfloat16 for values under Rounding::kStochastic
  kFloat,
  kBfloat16,  ///< rounded stochastically
  k8Bit,      ///< the same, in blocks of up to 128 that share a scale
};

struct OptimizerOptions {
  Rounding rounding = Rounding::kMasterCopy;
  /// Of stochastic rounding's noise.
  uint64_t seed = 0;
  StateStorage stateStorage = StateStorage::kDefault;
};

/// How a matrix's elements lie, against those of its tensor in a file.
enum class Order {
  kRowMajor,
  kTransposed,    ///< the file's last two axes are swapped
  kChannelsLast,  ///< the file's [N, C, H, W] lies as [N, H, W, C], at any rank from 3
};

/// Which tensor in a file a matrix stands for.
struct TensorOptions {
  /// Its shape there; empty means {height, width}, or the reverse if it is transposed.
  Shape shape{};
  /// Whether it has rank 0.
  bool scalar = false;
  Order order = Order::kRowMajor;
};

/// A field of OptionChanges: a new value, or nothing if the field was not named.
template <class T>
class Change {
 public:
  Change() = default;
  template <std::convertible_to<T> U>
  Change(U value) : value_(std::in_place, std::move(value)) {}

  T valueOr(const T& unchanged) const { return value_ ? *value_ : unchanged; }

 private:
  std::optional<T> value_;
};

/// For Optimizer::setOptions. The fields are those of ParameterOptions, and one that is not named
/// stays as it is.
struct OptionChanges {
  Change<double> rateScale{};
  /// std::nullopt goes back to the algorithm's.
  Change<std::optional<double>> weightDecay{};
  Change<bool> trustRatio{};
  // These were fixed when the tensor was added, so another value is refused.
  Shape shape{};
  std::string group{};
  StateStorage stateStorage = StateStorage::kDefault;
  bool scalar = false;
  Order order = Order::kRowMajor;
  std::optional<size_t> matrices{};
};

/// Matrices by the name of a state, such as {{"m", m}, {"v", v}}.
using StateMatrices = std::map<std::string, AnyMatrix>;

struct ParameterOptions {
  /// A factor on the learning rate.
  double rateScale = 1;
  /// Replaces the algorithm's weightDecay.
  std::optional<double> weightDecay{};
  /// False leaves the tensor out of the LARS or LAMB ratio.
  bool trustRatio = true;
  /// This, `scalar` and `order` are as in TensorOptions.
  Shape shape{};
  /// Whose algorithm, settings and schedule it follows; empty means "default".
  std::string group{};
  /// kDefault follows the optimizer's.
  StateStorage stateStorage = StateStorage::kDefault;
  bool scalar = false;
  Order order = Order::kRowMajor;
  /// For add: as by Optimizer::setState, so that the optimizer never allocates these.
  StateMatrices state{};
  /// For add: a 1 x 1 float matrix on the tensor's device, in which its step count lives from now
  /// on. A sparse table then counts only the steps in which it is given rows. Checkpoints are
  /// refused.
  std::optional<AnyMatrix> stepCount{};
  /// In a Team: the number of elements of the whole tensor, of which the value is one part.
  std::optional<size_t> wholeCount{};
  /// For Muon and its kind: the value is this many matrices, one under another, such as a fused
  /// QKV weight or a stack of experts.
  std::optional<size_t> matrices{};

  /// Names every field, so that what Optimizer::options() returned can be edited and passed back.
  operator OptionChanges() const {
    return {rateScale,    weightDecay, trustRatio, shape,   group,
            stateStorage, scalar,      order,      matrices};
  }
};

/// With any option but zeroGrad, a step() whose gradients' norm is not finite is skipped.
struct StepOptions {
  /// Scales all gradients down, if need be, to this 2-norm. Infinity takes the norm alone.
  std::optional<double> maxGradNorm{};
  /// The gradients are divided by this, and by a loss scaler's scale too if there is one.
  std::optional<double> lossScale{};
  /// Clears the dense gradients, even if the step is skipped.
  bool zeroGrad = false;
  /// The norm of the unscaled gradients, if the caller knows it. The step then takes none itself.
  std::optional<double> gradNorm{};
  /// Takes the norm and skips the step, so that several optimizers can agree on one gradNorm.
  bool normOnly = false;
};

struct LoadOptions {
  /// Keeps the optimizer's own settings, schedules, parameter options, averaging, scaler and seed.
  bool keepSettings = false;
  /// False accepts added and dropped tensors and groups, and another precision.
  bool strict = true;
};

}  // namespace gradstep
