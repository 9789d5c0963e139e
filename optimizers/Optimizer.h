#pragma once

#include <filesystem>
#include <memory>

#include "gradstep/optimizers/AdaptiveClip.h"
#include "gradstep/optimizers/Algorithm.h"
#include "gradstep/optimizers/LossScaler.h"
#include "gradstep/optimizers/Options.h"
#include "gradstep/optimizers/Schedule.h"
#include "gradstep/optimizers/StateArrays.h"
#include "gradstep/optimizers/StepReport.h"
#include "gradstep/optimizers/Team.h"
#include "gradstep/optimizers/Weights.h"

namespace gradstep {
namespace detail {
struct Model;
}  // namespace detail

/// Steps a whole model in one call. It owns the state and counts the steps; the values and the
/// gradients stay the caller's. All tensors are on one device. Use it from one thread at a time.
/// A call that throws has changed nothing.
class Optimizer {
 public:
  /// Makes the group "default", from any settings struct.
  explicit Optimizer(const Algorithm& algorithm, const OptimizerOptions& options = {});
  /// By one of algorithmNames(), with the other settings at their defaults.
  Optimizer(std::string_view algorithm, double learningRate, const OptimizerOptions& options = {});
  /// For this process's parts of tensors. Each is added with its wholeCount, and has no gaps.
  /// Files are refused.
  Optimizer(const Algorithm& algorithm, const OptimizerOptions& options, Team team);
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;
  virtual ~Optimizer();

  // Groups. Each has its own algorithm, settings and schedule. Without a name, a call means the
  // default group, and a change that would reach none of the tensors is refused. On a GPU a change
  // takes its place in the stream, and reaches a captured step.

  void addGroup(std::string_view name, const Algorithm& algorithm);
  void addGroup(std::string_view name, std::string_view algorithm, double learningRate) {
    addGroup(name, Algorithm(algorithm, learningRate));
  }
  std::vector<std::string> groupNames() const;

  const Algorithm& algorithm(std::string_view group = kDefaultGroup) const;
  /// The same: settings().as<AdamW>() is the struct.
  const Algorithm& settings(std::string_view group = kDefaultGroup) const {
    return algorithm(group);
  }
  /// The algorithm must be the same. The state is kept.
  void setSettings(std::string_view group, const Algorithm& settings);
  void setSettings(const Algorithm& settings);

  /// The rate before the schedule's factor.
  double learningRate() const { return learningRate(kDefaultGroup); }
  double learningRate(std::string_view group) const { return algorithm(group).learningRate(); }
  void setLearningRate(std::string_view group, double learningRate);
  void setLearningRate(double learningRate);

  /// The schedule of every group that has none of its own.
  const Schedule& schedule() const;
  void setSchedule(const Schedule& schedule);
  const Schedule& schedule(std::string_view group) const;
  void setSchedule(std::string_view group, const Schedule& schedule);

  // Parameters. Any BaseMatrixT, CpuMatrixT or GpuMatrixT is an AnyMatrix. Values and gradients are
  // of any floating-point types, and rows are int32_t or int64_t.

  /// Keeps the two handles, and creates state on their device. Add tied weights once.
  void add(std::string_view name, const AnyMatrix& value, const AnyMatrix& grad,
           const ParameterOptions& options = {});
  /// The same for a tensor that has no gradient until setGrad.
  void addWithoutGrad(std::string_view name, const AnyMatrix& value,
                      const ParameterOptions& options = {});
  /// A table whose gradient comes a few rows at a time.
  void addSparse(std::string_view name, const AnyMatrix& table,
                 const ParameterOptions& options = {});

  /// Says that a parameter's values now lie in another matrix, of the same shape, type and device.
  /// Values may trade places, so overlap is the next step's Error.
  void setValue(std::string_view name, const AnyMatrix& value);

  /// Forgets a parameter and frees its state, or forgets a buffer.
  void remove(std::string_view name);

  /// Gives a parameter matrices of another height. New row i takes the state of old row rows[i],
  /// or starts afresh if that is -1.
  void resize(std::string_view name, const AnyMatrix& value, const AnyMatrix& grad,
              const AnyMatrix& rows);
  /// The same for a sparse table, or a tensor that has no gradient for now.
  void resize(std::string_view name, const AnyMatrix& value, const AnyMatrix& rows);

  std::vector<std::string> parameterNames() const;
  bool isSparse(std::string_view name) const;
  ParameterOptions options(std::string_view name) const;
  /// Changes those of rateScale, weightDecay and trustRatio that are named.
  void setOptions(std::string_view name, const OptionChanges& changes);

  // State, by names such as "m" and "v". That of 16-bit values includes "master", which holds their
  // remainders as int16_t. 8-bit state holds codes as uint8_t, and "m.scales" names their scales.

  /// A handle to a state. T must be the state's type.
  template <class T = real>
  BaseMatrixT<T> state(std::string_view name, std::string_view stateName) const {
    return BaseMatrixT<T>(state(name, stateName, detail::kTypeOf<T>));
  }
  /// The same for a caller that learns the type from the handle.
  AnyMatrix anyState(std::string_view name, std::string_view stateName) const;
  /// From now on the state lives in the caller's matrix, with what that holds. It has the shape,
  /// type and device of the state's handle.
  void setState(std::string_view name, std::string_view stateName, const AnyMatrix& matrix);

  /// The state that add would make for a value of that size and type, so that the caller can
  /// allocate it and pass it in ParameterOptions::state. Not for a ShardedOptimizer.
  std::vector<StatePlan> planState(size_t height, size_t width, ElementType type,
                                   const ParameterOptions& options = {}) const;

  /// A copy of the numbers that a state stands for, whatever its storage. Those of "master" are the
  /// weights with all their digits.
  template <Real T = real>
  BaseMatrixT<T> readState(std::string_view name, std::string_view stateName) const {
    return BaseMatrixT<T>(readState(name, stateName, detail::kTypeOf<T>));
  }
  AnyMatrix readState(std::string_view name, std::string_view stateName, ElementType type) const;
  /// Sets the state to the nearest that its storage holds; "master" sets the values too. `numbers`
  /// has the shape that readState gives, on any device.
  void writeState(std::string_view name, std::string_view stateName, const AnyMatrix& numbers);

  std::vector<std::string> stateNames(std::string_view name) const;
  /// As a tensor. State per element has the parameter's shape, with the sizes in the order in which
  /// they lie in memory. That per row or column is a vector, and that per tensor has rank 0.
  Shape stateShape(std::string_view name, std::string_view stateName) const;
  /// The bytes of all state, in whoever's memory.
  size_t stateBytes() const;

  // Gradients.

  /// The gradient from now on.
  void setGrad(std::string_view name, const AnyMatrix& grad);
  /// Until setGrad the tensor has no update, decay, share of the norm or step count. Of a sparse
  /// table, it drops the rows given for the next step.
  void dropGrad(std::string_view name);

  /// Row i of gradRows belongs to row rows[i] of the table, for the next step only. `rows` is read
  /// now, and gradRows in that step, so until then no other gradient may use its memory.
  void setSparseGrad(std::string_view name, const AnyMatrix& rows, const AnyMatrix& gradRows);
  /// Adds to the rows given so far. It copies gradRows, which may then be reused.
  void addSparseGrad(std::string_view name, const AnyMatrix& rows, const AnyMatrix& gradRows);

  /// Under sparse_momentum, brings these rows up to date. Call it before they are read.
  void catchUp(std::string_view name, const AnyMatrix& rows);
  /// The same for every row of every table.
  void catchUp();

  // Steps.

  StepReport step(const StepOptions& options = {});

  /// Begins a step that goes tensor by tensor, so that no two gradients need exist at once. The
  /// rates are those of now. Until endStep, files, eval() and another step are refused.
  void beginStep(const StepOptions& options = {});
  /// Steps that tensor now. Afterwards, in stream order, the gradient's memory is free again. Under
  /// a loss scale or an adaptive clip, a tensor whose gradient is not finite is left alone.
  void update(std::string_view name, const AnyMatrix& grad);
  /// The same with the gradient, or a table's rows, that it has been given.
  void update(std::string_view name);
  /// A dense tensor that was not updated had no gradient, and a table that was not is updated now.
  /// Call it also after a backward pass that has failed half-way.
  StepReport endStep();
  bool isStepping() const;

  /// From now on both kinds of step clip each tensor's gradient by that tensor's earlier norms.
  void setAdaptiveClip(const AdaptiveClip& clip);
  std::optional<AdaptiveClip> adaptiveClip() const;

  /// The steps that were not skipped, which schedules follow. On a GPU this waits for the device.
  int64_t stepCount() const;
  /// Those of them in which the tensor had a gradient, which its bias correction follows.
  int64_t stepCount(std::string_view name) const;
  /// Sets the optimizer's count and every tensor's, also of those added before the next step.
  void setStepCount(int64_t steps);
  void setStepCount(std::string_view name, int64_t steps);

  /// From now on every step unscales by the scaler's own scale, and adjusts it.
  void setLossScaler(const LossScaler& scaler);
  /// What to multiply the next loss by; 1 without a scaler. On a GPU this waits for the device.
  double lossScale() const;
  /// The same as a read-only 1 x 1 matrix on the tensors' device, which is always current.
  BaseMatrix lossScaleMatrix() const;

  // Averaged weights.

  /// From now on each step also moves an average of the weights: decay * average + (1 - decay) * w.
  /// A tensor's first step copies them, and from then on it moves with or without a gradient. A
  /// later call only changes the decay.
  void keepAverage(double decay);
  /// Puts the weights to evaluate in the values: the average, keepAverage's or a schedule-free
  /// group's, and a lagging table with its rows up to date. Until train() that takes two copies of
  /// the values that it replaces, and a step is refused.
  void eval();
  /// Gives the values back the very bits that they had. An element that was written since eval()
  /// keeps what was written, and its average starts afresh.
  void train();
  bool isEvaluating() const;

  // Checkpoints, in the safetensors format.

  /// A matrix of any type, on any device, that is saved and loaded but never stepped.
  void addBuffer(std::string_view name, const AnyMatrix& matrix, const TensorOptions& options = {});
  std::vector<std::string> bufferNames() const;

  /// Your own UTF-8 text, which checkpoints keep.
  void setNote(std::string_view key, std::string_view text);
  /// Throws if there is none of that key.
  std::string note(std::string_view key) const;
  const std::map<std::string, std::string>& notes() const;

  /// Atomic and durable: `path` holds either its old contents or all of the new ones. A run that
  /// has diverged to NaN or infinity may not replace a file of one that had not. The run goes on
  /// unchanged.
  void save(const std::filesystem::path& path) const;
  /// Restores all that save() wrote, once the whole file has passed its checks.
  LoadReport load(const std::filesystem::path& path, const LoadOptions& options = {});

  // The values and buffers alone, as by Weights, but with all their digits. Both kinds of
  // file hold a schedule-free group's averaged weights, and tables with their rows up to date.

  void saveWeights(const std::filesystem::path& path, const SaveWeightsOptions& options = {}) const;
  LoadReport loadWeights(const std::filesystem::path& path, const LoadWeightsOptions& options = {});

 protected:
  explicit Optimizer(std::shared_ptr<detail::Model> model) : model_(std::move(model)) {}
  detail::Model& model() const;

 private:
  AnyMatrix state(std::string_view name, std::string_view stateName, ElementType type) const;

  /// Reports watch it, but never keep it alive.
  std::shared_ptr<detail::Model> model_;
};

}  // namespace gradstep
