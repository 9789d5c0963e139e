#pragma once

/// @file
/// The optimizer for a whole model.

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

/// Updates all parameters of a model in one call. It owns the optimizer state and counts the steps;
/// the caller owns the values (the weights) and the gradients.
///
/// All tensors are on one device. Use an optimizer from one thread at a time. A bad argument, such
/// as an unknown name, throws Error. A call that throws has changed nothing, unless a disk, a GPU
/// or the communication between processes failed part of the way through it.
class Optimizer {
 public:
  /// Makes an optimizer with one group, "default". `algorithm` is any settings struct, such as
  /// `AdamW{.learningRate = 3e-4}`.
  explicit Optimizer(const Algorithm& algorithm, const OptimizerOptions& options = {});
  /// Makes an optimizer from one of algorithmNames(), with the other settings at their defaults.
  Optimizer(std::string_view algorithm, double learningRate, const OptimizerOptions& options = {});
  /// Makes an optimizer for this process's shards of tensors that are split over a Team. Each shard
  /// must be contiguous, and be added with ParameterOptions::wholeCount. Saving and loading throw.
  Optimizer(const Algorithm& algorithm, const OptimizerOptions& options, Team team);
  /// Takes over `other`'s parameters and state. Calls on `other` then throw.
  Optimizer(Optimizer&& other) noexcept;
  /// Replaces this optimizer by `other`. Calls on `other` then throw.
  Optimizer& operator=(Optimizer&& other) noexcept;
  /// Releases the optimizer's handles to its state and to the caller's matrices.
  virtual ~Optimizer();

  /// @name Groups
  /// Each group of parameters has its own algorithm, settings and schedule. A setter that takes no
  /// group name throws if the change would affect none of the parameters that have been added. On a
  /// GPU a change takes effect in stream order, and also applies to a step captured in a CUDA
  /// graph.
  /// @{

  /// Adds a group, which parameters join through ParameterOptions::group.
  void addGroup(std::string_view name, const Algorithm& algorithm);
  /// Adds a group by one of algorithmNames(), with the other settings at their defaults.
  void addGroup(std::string_view name, std::string_view algorithm, double learningRate) {
    addGroup(name, Algorithm(algorithm, learningRate));
  }
  /// Returns the names of all groups, including "default".
  std::vector<std::string> groupNames() const;

  /// Returns a group's algorithm and settings.
  const Algorithm& algorithm(std::string_view group = kDefaultGroup) const;
  /// Another name for algorithm(). `settings().as<AdamW>()` returns the settings struct.
  const Algorithm& settings(std::string_view group = kDefaultGroup) const {
    return algorithm(group);
  }
  /// Replaces all of a group's settings, and keeps its state. Throws if `settings` belongs to
  /// another algorithm.
  void setSettings(std::string_view group, const Algorithm& settings);
  /// Replaces all settings of the default group, and keeps its state.
  void setSettings(const Algorithm& settings);

  /// Returns the default group's learning rate, before the schedule is applied.
  double learningRate() const { return learningRate(kDefaultGroup); }
  /// Returns a group's learning rate, before the schedule is applied.
  double learningRate(std::string_view group) const { return algorithm(group).learningRate(); }
  /// Sets a group's learning rate, which its schedule still multiplies.
  void setLearningRate(std::string_view group, double learningRate);
  /// Sets the default group's learning rate, which its schedule still multiplies.
  void setLearningRate(double learningRate);

  /// Returns the schedule of every group that has none of its own.
  const Schedule& schedule() const;
  /// Sets the schedule of every group that has none of its own.
  void setSchedule(const Schedule& schedule);
  /// Returns the schedule that a group follows.
  const Schedule& schedule(std::string_view group) const;
  /// Gives a group its own schedule.
  void setSchedule(std::string_view group, const Schedule& schedule);

  /// @}

  /// @name Parameters
  /// Pass any BaseMatrixT, CpuMatrixT or GpuMatrixT as an AnyMatrix. Values and gradients may have
  /// any floating-point types, and row indices are int32_t or int64_t.
  /// @{

  /// Adds a dense parameter, and allocates its state on the same device. The optimizer keeps both
  /// handles. Throws if the name is taken or a matrix overlaps an earlier one, so add tied weights
  /// only once.
  void add(std::string_view name, const AnyMatrix& value, const AnyMatrix& grad,
           const ParameterOptions& options = {});
  /// Adds a dense parameter that has no gradient until setGrad().
  void addWithoutGrad(std::string_view name, const AnyMatrix& value,
                      const ParameterOptions& options = {});
  /// Adds a sparse table, such as an embedding, whose gradient is given a few rows at a time by
  /// setSparseGrad(). Throws if the group's algorithm and settings do not support that.
  void addSparse(std::string_view name, const AnyMatrix& table,
                 const ParameterOptions& options = {});

  /// Points a parameter at another matrix of the same shape, type and device, without copying the
  /// weights. Parameters may swap memory, so overlap is only checked by the next step.
  void setValue(std::string_view name, const AnyMatrix& value);

  /// Removes a parameter and frees its state, or removes a buffer.
  void remove(std::string_view name);

  /// Replaces a parameter's value and gradient by matrices of another height. New row i takes the
  /// state of old row rows[i], or fresh state if that index is -1. The caller moves the weights.
  void resize(std::string_view name, const AnyMatrix& value, const AnyMatrix& grad,
              const AnyMatrix& rows);
  /// Resizes a sparse table, or a dense parameter that has no gradient for now. New row i takes the
  /// state of old row rows[i], or fresh state if that index is -1.
  void resize(std::string_view name, const AnyMatrix& value, const AnyMatrix& rows);

  /// Returns the names of all parameters, dense and sparse.
  std::vector<std::string> parameterNames() const;
  /// Whether the parameter was added by addSparse().
  bool isSparse(std::string_view name) const;
  /// Returns a parameter's current options.
  ParameterOptions options(std::string_view name) const;
  /// Changes a parameter's rateScale, weightDecay or trustRatio. Fields that `changes` leaves out
  /// keep their values.
  void setOptions(std::string_view name, const OptionChanges& changes);

  /// @}

  /// @name State
  /// `name` is a parameter's name, and `stateName` one of its stateNames(), such as "m" or "v".
  /// Under Rounding::kMasterCopy, 16-bit values have the state "master": the int16_t remainders
  /// that extend them to float precision. 8-bit state holds uint8_t codes, and a name such as
  /// "m.scales" gives their scales.
  /// @{

  /// Returns a writable handle to a state, as it is stored. Throws unless T is its element type.
  template <class T = real>
  BaseMatrixT<T> state(std::string_view name, std::string_view stateName) const {
    return BaseMatrixT<T>(state(name, stateName, detail::kTypeOf<T>));
  }
  /// Returns a handle to a state, as it is stored, whatever its element type.
  AnyMatrix anyState(std::string_view name, std::string_view stateName) const;
  /// Makes the optimizer use the caller's matrix, with its current contents, as this state. The
  /// matrix must have the shape, type and device of the handle that state() returns.
  void setState(std::string_view name, std::string_view stateName, const AnyMatrix& matrix);

  /// Lists the state that add() would allocate for a value of this size and type, so that the
  /// caller can allocate it and pass it in ParameterOptions::state. ShardedOptimizer does not
  /// support it.
  std::vector<StatePlan> planState(size_t height, size_t width, ElementType type,
                                   const ParameterOptions& options = {}) const;

  /// Returns a copy of a state, decoded from whatever storage it has. For "master" it returns the
  /// full-precision weights.
  template <Real T = real>
  BaseMatrixT<T> readState(std::string_view name, std::string_view stateName) const {
    return BaseMatrixT<T>(readState(name, stateName, detail::kTypeOf<T>));
  }
  /// Returns a decoded copy of a state, in an element type that is chosen at run time.
  AnyMatrix readState(std::string_view name, std::string_view stateName, ElementType type) const;
  /// Stores `numbers` in a state, rounded to nearest. Writing "master" also sets the values.
  /// `numbers` has the shape that readState() returns, and may be on any device.
  void writeState(std::string_view name, std::string_view stateName, const AnyMatrix& numbers);

  /// Returns the names of a parameter's states.
  std::vector<std::string> stateNames(std::string_view name) const;
  /// Returns a state's shape as a tensor. Per-element state has the parameter's shape, with the
  /// axes in memory order. Per-row and per-column state is a vector, and per-tensor state has rank
  /// 0.
  Shape stateShape(std::string_view name, std::string_view stateName) const;
  /// Returns the size of all state in bytes, including state in the caller's matrices.
  size_t stateBytes() const;

  /// @}

  /// @name Gradients
  /// @{

  /// Makes `grad` a dense parameter's gradient for all later steps. It keeps the handle, and
  /// neither copies nor allocates.
  void setGrad(std::string_view name, const AnyMatrix& grad);
  /// Unbinds a parameter's gradient. Until setGrad(), steps do not update or decay the parameter,
  /// include it in the norm, or advance its step count. For a sparse table, it discards the rows
  /// given for the next step.
  void dropGrad(std::string_view name);

  /// Sets a sparse table's gradient for the next step only. Row i of `gradRows` belongs to row
  /// rows[i] of the table, and repeated indices are summed. `rows` is read now, but `gradRows` is
  /// read in the step, so do not reuse its memory before then.
  void setSparseGrad(std::string_view name, const AnyMatrix& rows, const AnyMatrix& gradRows);
  /// Adds more rows to a sparse table's gradient for the next step. It copies `gradRows`, so the
  /// caller may reuse that memory at once.
  void addSparseGrad(std::string_view name, const AnyMatrix& rows, const AnyMatrix& gradRows);

  /// Applies the steps that these rows of a sparse table have missed. Under SparseMomentum, call it
  /// before reading the rows.
  void catchUp(std::string_view name, const AnyMatrix& rows);
  /// Applies the missed steps to every row of every sparse table.
  void catchUp();

  /// @}

  /// @name Steps
  /// @{

  /// Updates every parameter that has a gradient, and its state. `options` can unscale, clip and
  /// zero the gradients in the same call.
  StepReport step(const StepOptions& options = {});

  /// Begins a step that updates one tensor at a time, so that their gradients can share one buffer.
  /// The learning rates are fixed at this call. Until endStep(), saving, loading, eval() and
  /// starting another step throw.
  void beginStep(const StepOptions& options = {});
  /// Updates one tensor from `grad`, at most once between beginStep() and endStep(). Later work on
  /// the same stream may reuse the gradient's memory. With loss scaling or an adaptive clip, a
  /// tensor whose gradient is not finite is skipped.
  void update(std::string_view name, const AnyMatrix& grad);
  /// Updates one tensor from the gradient that add() or setGrad() bound, or a sparse table from the
  /// rows that it has been given.
  void update(std::string_view name);
  /// Ends the step that beginStep() began. It updates the remaining sparse tables, and treats dense
  /// tensors that were not updated as having no gradient. Call it even if the backward pass failed.
  StepReport endStep();
  /// Whether a step has begun with beginStep() and not yet ended.
  bool isStepping() const;

  /// Turns on per-tensor gradient clipping, in both step() and update().
  void setAdaptiveClip(const AdaptiveClip& clip);
  /// Returns the settings of the adaptive clip, or nothing if it is off.
  std::optional<AdaptiveClip> adaptiveClip() const;

  /// Returns the number of steps that were not skipped, which is the schedules' position. On a GPU
  /// this waits for the device.
  int64_t stepCount() const;
  /// Returns the number of unskipped steps in which this tensor had a gradient, which its bias
  /// correction uses. A sparse table counts every unskipped step.
  int64_t stepCount(std::string_view name) const;
  /// Sets the step count of the optimizer and of every tensor, including tensors that are added
  /// before the next step.
  void setStepCount(int64_t steps);
  /// Sets one tensor's step count.
  void setStepCount(std::string_view name, int64_t steps);

  /// Turns on dynamic loss scaling. Every later step divides the gradients by lossScale(), is
  /// skipped if they are not finite, and adjusts the scale.
  void setLossScaler(const LossScaler& scaler);
  /// Returns the number to multiply the next loss by, or 1 without a scaler. On a GPU this waits
  /// for the device.
  double lossScale() const;
  /// Returns the loss scale as a read-only 1 x 1 matrix on the tensors' device. It is always
  /// current, so a kernel can read it without waiting. Throws if no parameter has been added.
  BaseMatrix lossScaleMatrix() const;

  /// @}

  /// @name Averaged weights
  /// @{

  /// Keeps an exponential moving average of the weights: each later step sets average = decay *
  /// average + (1 - decay) * w. A tensor's first step with a gradient starts its average as a copy,
  /// and every step after that moves it, with or without a gradient. A second call only changes the
  /// decay.
  void keepAverage(double decay);
  /// Overwrites the values with the weights to evaluate. Those are the average from keepAverage()
  /// or ScheduleFreeAdamW, and for a SparseMomentum table its up-to-date rows. Until train(), steps
  /// throw, and the optimizer holds two extra copies of the values that it replaced.
  void eval();
  /// Restores the values exactly as they were before eval(). An element that the caller has written
  /// since eval() keeps its new value, and its average restarts.
  void train();
  /// Whether eval() is in effect.
  bool isEvaluating() const;

  /// @}

  /// @name Checkpoints
  /// All files are in the safetensors format.
  /// @{

  /// Adds a buffer: a matrix of any type, on any device, that is saved and loaded but never updated
  /// by a step.
  void addBuffer(std::string_view name, const AnyMatrix& matrix, const TensorOptions& options = {});
  /// Returns the names of all buffers.
  std::vector<std::string> bufferNames() const;

  /// Stores your own UTF-8 text under `key`, to be saved in checkpoints.
  void setNote(std::string_view key, std::string_view text);
  /// Returns the note under `key`. Throws if there is none.
  std::string note(std::string_view key) const;
  /// Returns all notes by key.
  const std::map<std::string, std::string>& notes() const;

  /// Writes a checkpoint with the values, buffers, state, settings, step counts and notes. The
  /// write is atomic and durable: `path` holds either its old contents or all of the new ones. It
  /// throws rather than replace a good file by a run that has diverged to NaN or infinity.
  void save(const std::filesystem::path& path) const;
  /// Restores everything that save() wrote. It checks the whole file before it changes anything.
  LoadReport load(const std::filesystem::path& path, const LoadOptions& options = {});

  /// Writes only the values and the buffers. Like save(), it writes the averaged weights of
  /// ScheduleFreeAdamW, and sparse tables with their rows up to date. 16-bit values that are saved
  /// as another type are converted from their master weights.
  void saveWeights(const std::filesystem::path& path, const SaveWeightsOptions& options = {}) const;
  /// Loads only the values and the buffers, from any path that Weights::load() accepts. Master
  /// weights keep the file's precision, up to that of float. Averages restart, and other state is
  /// kept.
  LoadReport loadWeights(const std::filesystem::path& path, const LoadWeightsOptions& options = {});

  /// @}

 protected:
  /// @cond
  explicit Optimizer(std::shared_ptr<detail::Model> model) : model_(std::move(model)) {}
  detail::Model& model() const;
  /// @endcond

 private:
  AnyMatrix state(std::string_view name, std::string_view stateName, ElementType type) const;

  /// Shared only so that a StepReport can hold a weak pointer to it.
  std::shared_ptr<detail::Model> model_;
};

}  // namespace gradstep
