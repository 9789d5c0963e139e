#pragma once

#include <filesystem>
#include <memory>

#include "gradstep/optimizers/Algorithms.h"
#include "gradstep/optimizers/LossScaler.h"
#include "gradstep/optimizers/Options.h"
#include "gradstep/optimizers/Schedule.h"
#include "gradstep/optimizers/StepReport.h"
#include "gradstep/optimizers/Weights.h"

namespace gradstep {
namespace detail {
class Transport;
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
  /// Throws for a user's algorithm, whose settings algorithm().as<Settings>() gives.
  const AlgorithmSettings& settings() const { return settings(kDefaultGroup); }
  const AlgorithmSettings& settings(std::string_view group) const;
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

  // Parameters.

  /// Keeps the two handles, and creates state on their device. Add tied weights once.
  template <Floating T, Floating G = T>
  void add(std::string_view name, BaseMatrixT<T> value, BaseMatrixT<G> grad,
           const ParameterOptions& options = {}) {
    addAny(name, value, &grad, options, /*sparse=*/false);
  }

  /// The same for a tensor that has no gradient until setGrad.
  template <Floating T>
  void addWithoutGrad(std::string_view name, BaseMatrixT<T> value,
                      const ParameterOptions& options = {}) {
    addAny(name, value, nullptr, options, /*sparse=*/false);
  }

  /// A table whose gradient comes a few rows at a time.
  template <Floating T>
  void addSparse(std::string_view name, BaseMatrixT<T> table,
                 const ParameterOptions& options = {}) {
    addAny(name, table, nullptr, options, /*sparse=*/true);
  }

  /// Says that a parameter's values now lie in another matrix, of the same shape, type and device.
  /// Values may trade places, so overlap is the next step's Error.
  template <Floating T>
  void setValue(std::string_view name, BaseMatrixT<T> value) {
    setAnyValue(name, value);
  }

  /// Forgets a parameter and frees its state, or forgets a buffer.
  void remove(std::string_view name);

  /// Gives a parameter matrices of another height. New row i takes the state of old row rows[i],
  /// or starts afresh if that is -1.
  template <Floating T, Floating G, RowIndex I>
  void resize(std::string_view name, BaseMatrixT<T> value, BaseMatrixT<G> grad,
              const BaseMatrixT<I>& rows) {
    resizeAny(name, value, &grad, rows);
  }
  /// The same for a sparse table, or a tensor that has no gradient for now.
  template <Floating T, RowIndex I>
  void resize(std::string_view name, BaseMatrixT<T> value, const BaseMatrixT<I>& rows) {
    resizeAny(name, value, nullptr, rows);
  }

  std::vector<std::string> parameterNames() const;
  ParameterOptions options(std::string_view name) const;
  /// Changes those of rateScale, weightDecay and trustRatio that are named.
  void setOptions(std::string_view name, const OptionChanges& changes);

  /// Call it after changing 16-bit values between steps. A master copy keeps its digits wherever
  /// the value is still that copy, rounded.
  void syncFromValues();
  void syncFromValues(std::string_view name);

  /// A handle to a parameter's state, such as "m" or "v". T must be the state's type.
  template <class T = real>
  BaseMatrixT<T> state(std::string_view name, std::string_view stateName) const {
    return BaseMatrixT<T>(anyState(name, stateName, detail::kTypeOf<T>));
  }
  /// A copy of the state, whatever its storage.
  template <Real T = real>
  BaseMatrixT<T> readState(std::string_view name, std::string_view stateName) const {
    return BaseMatrixT<T>(readAnyState(name, stateName, detail::kTypeOf<T>));
  }
  /// Sets the state to the nearest that its storage holds. `numbers` has the shape that readState
  /// gives, on any device.
  template <Floating T>
  void writeState(std::string_view name, std::string_view stateName,
                  const BaseMatrixT<T>& numbers) {
    writeAnyState(name, stateName, numbers);
  }
  std::vector<std::string> stateNames(std::string_view name) const;
  /// The bytes of all state, master copies included.
  size_t stateBytes() const;

  // Gradients.

  /// The gradient from now on, of any floating-point type.
  template <Floating G>
  void setGrad(std::string_view name, const BaseMatrixT<G>& grad) {
    setAnyGrad(name, grad);
  }
  /// Until setGrad the tensor has no update, decay, share of the norm or step count. Of a sparse
  /// table, it drops the rows given for the next step.
  void dropGrad(std::string_view name);

  /// Row i of gradRows belongs to row rows[i] of the table, for the next step only. `rows` is read
  /// now, and gradRows in that step, so until then no other gradient may use its memory.
  template <RowIndex I, Floating T>
  void setSparseGrad(std::string_view name, const BaseMatrixT<I>& rows,
                     const BaseMatrixT<T>& gradRows) {
    setAnySparseGrad(name, rows, gradRows);
  }
  /// Adds to the rows given so far. It copies gradRows, which may then be reused.
  template <RowIndex I, Floating T>
  void addSparseGrad(std::string_view name, const BaseMatrixT<I>& rows,
                     const BaseMatrixT<T>& gradRows) {
    addAnySparseGrad(name, rows, gradRows);
  }

  /// Under sparse_momentum, brings these rows up to date. Call it before they are read.
  template <RowIndex I>
  void catchUp(std::string_view name, const BaseMatrixT<I>& rows) {
    catchUpAny(name, rows);
  }
  /// The same for every row of every table.
  void catchUp();

  // Steps.

  StepReport step(const StepOptions& options = {});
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
  template <class T>
  void addBuffer(std::string_view name, const BaseMatrixT<T>& matrix,
                 const TensorOptions& options = {}) {
    addAnyBuffer(name, matrix, options);
  }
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
  void load(const std::filesystem::path& path) { load(path, {}); }
  LoadReport load(const std::filesystem::path& path, const LoadOptions& options);

  // The values and buffers alone, as by Weights, but with a master copy's digits. Both kinds of
  // file hold a schedule-free group's averaged weights, and tables with their rows up to date.

  void saveWeights(const std::filesystem::path& path, const SaveWeightsOptions& options = {}) const;
  LoadReport loadWeights(const std::filesystem::path& path, const LoadWeightsOptions& options = {});

 protected:
  /// `choose` runs in all of the transport's processes together, since it may throw.
  Optimizer(detail::FunctionRef<Algorithm()> choose, const OptimizerOptions& options,
            std::unique_ptr<detail::Transport> transport);

  detail::Registry& registry() const;

  // The calls above without their types, which the bindings learn only as they run.
  using AnyMatrix = detail::AnyMatrix;

  void addAny(std::string_view name, const AnyMatrix& value, const AnyMatrix* grad,
              const ParameterOptions& options, bool sparse);
  void addAnyBuffer(std::string_view name, const AnyMatrix& matrix, const TensorOptions& options);
  void setAnyValue(std::string_view name, const AnyMatrix& value);
  void resizeAny(std::string_view name, const AnyMatrix& value, const AnyMatrix* grad,
                 const AnyMatrix& rows);
  void setAnyGrad(std::string_view name, const AnyMatrix& grad);
  void setAnySparseGrad(std::string_view name, const AnyMatrix& rows, const AnyMatrix& gradRows);
  void addAnySparseGrad(std::string_view name, const AnyMatrix& rows, const AnyMatrix& gradRows);
  void catchUpAny(std::string_view name, const AnyMatrix& rows);
  AnyMatrix anyState(std::string_view name, std::string_view stateName,
                     detail::ElementType type) const;
  AnyMatrix readAnyState(std::string_view name, std::string_view stateName,
                         detail::ElementType type) const;
  void writeAnyState(std::string_view name, std::string_view stateName, const AnyMatrix& numbers);

 private:
  /// Reports watch it, but never keep it alive.
  std::shared_ptr<detail::Registry> registry_;
};

}  // namespace gradstep
