#pragma once

/// @file
/// The option structs of gradstep::Optimizer.

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "gradstep/matrix/PNorm.h"

namespace gradstep {

/// The name of the group that an Optimizer's constructor makes.
inline constexpr std::string_view kDefaultGroup = "default";

/// How 16-bit values keep updates that are too small for their precision. Float and double tensors
/// ignore it.
enum class Rounding {
  /// Master weights: the optimizer keeps 16 more bits for each value, which together with the value
  /// make a float.
  kMasterCopy,
  /// Unbiased stochastic rounding, for bfloat16 values. Their state is by default bfloat16 too.
  kStochastic,
};

/// How per-element optimizer state is stored. Double tensors ignore it, and docs/compact-state.md
/// lists the state that is kept in more bits than requested.
enum class StateStorage {
  /// Float, but bfloat16 for values that use Rounding::kStochastic.
  kDefault,
  /// Float.
  kFloat,
  /// bfloat16, with stochastic rounding.
  kBfloat16,
  /// 8-bit codes with stochastic rounding, in blocks of up to 128 elements that share a scale.
  k8Bit,
};

/// Options for an Optimizer's constructor, which apply to all of its groups.
struct OptimizerOptions {
  /// How 16-bit values are updated.
  Rounding rounding = Rounding::kMasterCopy;
  /// The random seed for stochastic rounding of values and state.
  uint64_t seed = 0;
  /// How state is stored, unless ParameterOptions::stateStorage overrides it.
  StateStorage stateStorage = StateStorage::kDefault;
};

/// How a matrix is laid out in memory, relative to its tensor in a file.
enum class Order {
  /// Memory has the same order as the file.
  kRowMajor,
  /// Memory has the file's last two axes swapped.
  kTransposed,
  /// Memory has the file's [N, C, H, W] as [N, H, W, C], and likewise at any rank from 3.
  kChannelsLast,
};

/// The shape and layout of the tensor that a matrix is saved as and loaded from.
struct TensorOptions {
  /// The tensor's shape in the file. Empty means {height, width}, or {width, height} under
  /// Order::kTransposed.
  Shape shape{};
  /// Whether the tensor has rank 0.
  bool scalar = false;
  /// The matrix's layout, relative to the file's.
  Order order = Order::kRowMajor;
};

/// A field of OptionChanges, which holds a new value or is unset.
template <class T>
class Change {
 public:
  /// Leaves the option unchanged.
  Change() = default;
  /// Changes the option to `value`.
  template <std::convertible_to<T> U>
  Change(U value) : value_(std::in_place, std::move(value)) {}

  /// Returns the new value, or `unchanged` if there is none.
  T valueOr(const T& unchanged) const { return value_ ? *value_ : unchanged; }

 private:
  std::optional<T> value_;
};

/// The argument of Optimizer::setOptions(). A field that is left out keeps its value. Only the
/// first three can change. The others are here so that the result of Optimizer::options() can be
/// passed back.
struct OptionChanges {
  /// A new ParameterOptions::rateScale.
  Change<double> rateScale{};
  /// A new ParameterOptions::weightDecay. `std::nullopt` goes back to the group's weight decay.
  Change<std::optional<double>> weightDecay{};
  /// A new ParameterOptions::trustRatio.
  Change<bool> trustRatio{};
  Shape shape{};        ///< If given, it must equal ParameterOptions::shape.
  std::string group{};  ///< If given, it must equal ParameterOptions::group.
  /// If given, it must equal ParameterOptions::stateStorage.
  StateStorage stateStorage = StateStorage::kDefault;
  bool scalar = false;               ///< If given, it must equal ParameterOptions::scalar.
  Order order = Order::kRowMajor;    ///< If given, it must equal ParameterOptions::order.
  std::optional<size_t> matrices{};  ///< If given, it must equal ParameterOptions::matrices.
};

/// Matrices by state name, such as `{{"m", m}, {"v", v}}`.
using StateMatrices = std::map<std::string, AnyMatrix>;

/// Options for one parameter, given to Optimizer::add().
struct ParameterOptions {
  /// Multiplies the group's learning rate for this parameter.
  double rateScale = 1;
  /// Overrides the group's weight decay for this parameter.
  std::optional<double> weightDecay{};
  /// Whether LARS and LAMB scale this parameter's step by their trust ratio.
  bool trustRatio = true;
  /// The tensor's shape in files, as in TensorOptions::shape. Adafactor factors its last two axes.
  Shape shape{};
  /// The name of the parameter's group. Empty means "default".
  std::string group{};
  /// How this parameter's state is stored. StateStorage::kDefault follows OptimizerOptions.
  StateStorage stateStorage = StateStorage::kDefault;
  /// Whether the tensor has rank 0 in files.
  bool scalar = false;
  /// The value's layout, relative to its tensor in files.
  Order order = Order::kRowMajor;
  /// Caller-owned matrices to use as state, as with Optimizer::setState(). The optimizer then never
  /// allocates those states.
  StateMatrices state{};
  /// A caller-owned 1 x 1 float matrix, on the tensor's device, that holds the tensor's step count.
  /// A sparse table then counts only the steps in which it is given rows. Optimizer::save() and
  /// Optimizer::load() then throw.
  std::optional<AnyMatrix> stepCount{};
  /// In a Team, the number of elements in the whole tensor, of which the value is one shard.
  std::optional<size_t> wholeCount{};
  /// For whole-matrix algorithms such as Muon, how many matrices the value holds, one below
  /// another. A fused QKV weight holds 3.
  std::optional<size_t> matrices{};

  /// Sets every field of OptionChanges, so that the result of Optimizer::options() can be edited
  /// and passed to Optimizer::setOptions().
  operator OptionChanges() const {
    return {rateScale,    weightDecay, trustRatio, shape,   group,
            stateStorage, scalar,      order,      matrices};
  }
};

/// Options for Optimizer::step() and Optimizer::beginStep(). With any option other than `zeroGrad`,
/// step() is skipped if the global gradient norm is not finite. Unscaling and clipping happen
/// inside the update, and do not modify the caller's gradients.
struct StepOptions {
  /// Clips the global 2-norm of all unscaled gradients to this limit. Infinity computes the norm
  /// without clipping.
  std::optional<double> maxGradNorm{};
  /// The gradients are divided by this number, and also by the LossScaler's scale if there is one.
  std::optional<double> lossScale{};
  /// Sets the dense gradients to 0 afterwards, even if the step is skipped.
  bool zeroGrad = false;
  /// The global norm of the unscaled gradients, if the caller knows it. The step then uses it in
  /// place of computing one.
  std::optional<double> gradNorm{};
  /// Computes the global norm and updates nothing, so that several optimizers can agree on one
  /// `gradNorm`.
  bool normOnly = false;
};

/// Options for Optimizer::load().
struct LoadOptions {
  /// Keeps the optimizer's own settings, schedules, parameter options, averaging, adaptive clip,
  /// scaler settings and seed, in place of the file's.
  bool keepSettings = false;
  /// Whether the file must match the optimizer. If false, tensors and groups may be missing or
  /// extra, and precisions may differ.
  bool strict = true;
};

}  // namespace gradstep
