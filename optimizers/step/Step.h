#pragma once

#include <span>

#include "gradstep/optimizers/algorithm/Traits.h"
#include "gradstep/optimizers/step/Lines.h"
#include "gradstep/optimizers/step/SparseGrad.h"

// One step, for both devices: the order of its passes, and all that they decide.
namespace gradstep::detail {

class Transport;

/// StepOptions, checked.
struct StepRequest {
  bool takeNorm = false;
  bool useScaler = false;
  bool zeroGrad = false;
  double maxGradNorm = kInfinity<double>;
  double lossScale = 1;
};

/// The tensors of one algorithm and arithmetic type, mixed or not, which one kernel serves. Those
/// of other batches may lie among them.
struct Batch {
  const Declaration* algorithm;
  bool isDouble;
  bool mixed;
  Range tensors;
  Range chunks;
  bool anyDense;
  bool anySparse;
  /// Bit i is set if none of them keeps state i.
  uint8_t absent;
  size_t count = 1;
  /// If not 0, it is only the tensors with this TensorEntry::stack.
  uint32_t stack = 0;

  static Batch of(const TensorEntry& tensor, size_t index) {
    return {tensor.algorithm, tensor.isDouble(), tensor.mixed,  {index, index + 1},
            tensor.chunks,    !tensor.sparse,    tensor.sparse, tensor.absent};
  }

  GRADSTEP_HD bool holds(const TensorEntry& tensor) const {
    return tensor.algorithm == algorithm && tensor.isDouble() == isDouble &&
           tensor.mixed == mixed && (stack == 0 || tensor.stack == stack);
  }

  /// Takes in a later tensor.
  void extend(const TensorEntry& tensor, size_t index) {
    tensors.end = index + 1;
    chunks.end = tensor.chunks.end;
    (tensor.sparse ? anySparse : anyDense) = true;
    absent &= tensor.absent;
    ++count;
  }
};

/// Norms are taken before the plan, for the clip, or after it, for factors.
enum class Measuring { kForPlan, kForFactors };

/// Why a rule is run.
enum class Purpose { kUpdate, kCatchUp, kOpening };

/// The gradient's, the value's and the direction's.
inline constexpr size_t kNormCount = 3;

/// Calls body(norm) for each one in the set.
template <class Body>
GRADSTEP_HD void forEachNorm(NormSet norms, const Body& body) {
  for (NormSet norm = kGradientNorm; norm <= kDirectionNorm; norm *= 2) {
    if ((norms & norm) != 0) body(norm);
  }
}

/// Where the tables are, and what this call asks. Kernels take it as it is.
struct Step {
  Device device{};
  StepRequest request{};
  Purpose purpose = Purpose::kUpdate;
  uint64_t call = 0;  ///< counts calls of step(), to tell their reports apart

  // On the device.
  Clock* clock = nullptr;
  Plan* plan = nullptr;
  GroupEntry* groups = nullptr;
  size_t groupCount = 0;
  const TensorEntry* tensors = nullptr;
  size_t tensorCount = 0;
  TensorRecord* records = nullptr;
  size_t chunkCount = 0;
  SumSquares* chunkSums = nullptr;   ///< kNormCount rows of chunkCount
  SumSquares* tensorSums = nullptr;  ///< kNormCount rows of tensorCount
  void* workspace = nullptr;

  // On the host.
  std::span<const TensorEntry> hostTensors{};
  std::span<const Batch> batches{};
  std::span<const Batch> stacks{};       ///< of the tensors that have a whole-matrix stage
  std::span<const SparseGrad> sparse{};  ///< one per sparse tensor
  Transport* transport = nullptr;        ///< null in a single process

  GRADSTEP_HD SumSquares* ofChunks(NormSet norm) const { return chunkSums + norm / 2 * chunkCount; }
  GRADSTEP_HD SumSquares* ofTensors(NormSet norm) const {
    return tensorSums + norm / 2 * tensorCount;
  }

  /// Which of the norms that an algorithm asks for are taken in this pass.
  GRADSTEP_HD NormSet taken(NormSet asked, Measuring when) const {
    const NormSet early = request.takeNorm ? kGradientNorm : 0;
    return when == Measuring::kForPlan ? early : asked & ~early;
  }

  GRADSTEP_HD NormSet taken(const TensorEntry& tensor, Measuring when) const {
    return tensor.hasGrad ? taken(tensor.norms, when) : 0;
  }

  /// The same over all tensors.
  NormSet taken(Measuring when) const {
    NormSet asked = 0;
    for (const Batch& batch : batches) asked |= batch.algorithm->norms;
    return taken(asked, when);
  }

  /// The chunks whose sums make up a tensor's: none, if this pass has not taken that norm of it.
  GRADSTEP_HD Range measuredChunks(const TensorEntry& tensor, NormSet norm, Measuring when) const {
    return (taken(tensor, when) & norm) != 0 ? tensor.chunks : Range{};
  }

  bool anyFactor() const {
    return countIf(batches, [](const Batch& batch) { return batch.algorithm->hasFactor; }) > 0;
  }

  bool anyDenseLines() const {
    return countIf(batches, [](const Batch& batch) {
             return batch.anyDense && batch.algorithm->lineOperands > 0;
           }) > 0;
  }

  /// Whether rules run. If not, the passes after the plan only zero the gradients, if asked to.
  GRADSTEP_HD bool updates() const { return purpose == Purpose::kCatchUp || !plan->skipped; }

  GRADSTEP_HD bool averages(const TensorEntry& tensor) const {
    return purpose == Purpose::kUpdate && tensor.average != nullptr;
  }

  GRADSTEP_HD StepContext contextOf(const TensorEntry& tensor) const {
    const GroupEntry& group = groups[tensor.group];
    const TensorRecord& record = records[tensor.slot];
    const TensorEntry::Options& options = tensor.options;
    return {.rate = purpose == Purpose::kCatchUp ? 0 : group.rate * options.rateScale,
            .decay = options.ownDecay ? options.weightDecay : group.settings.weightDecay,
            .step = record.steps,
            .factor = record.factor,
            .firstTime = record.steps == 1,
            .trustRatio = options.trustRatio};
  }

  /// Unscales and clips the tensor's gradient, and negates it if its group maximizes.
  template <class T>
  GRADSTEP_HD WideScale<T> gradScaleOf(const TensorEntry& tensor) const {
    WideScale<T> scale = plan->gradScale.as<T>();
    if (groups[tensor.group].settings.maximize) scale.coarse = -scale.coarse;
    return scale;
  }

  GRADSTEP_HD RoundingNoise noiseOf(const TensorEntry& tensor) const {
    return {clock->seed, tensor.noiseKey, clock->steps};
  }

  /// Notes that a tracked row is touched now, and tells `context` how long it was idle. Returns
  /// false if there is nothing to catch up. Threads that share the row meet in `allHaveRead`.
  template <class Barrier>
  GRADSTEP_HD bool enterRow(const TensorEntry& table, size_t row, StepContext& context,
                            const Barrier& allHaveRead) const {
    const int64_t now = records[table.slot].age;
    const int64_t last = table.lastStep[row];
    allHaveRead();
    if (purpose == Purpose::kCatchUp && last >= now) return false;
    table.lastStep[row] = now;
    context.idleSteps = atLeast<int64_t>(now - last - 1, 0);
    context.firstTime = last == 0;
    return true;
  }
};

/// Adds up each tensor's sums over the processes that share it.
void addUpOverRanks(const Step& step, NormSet norms);

/// Has a table's rule make up the idle steps of these rows.
void catchUpRows(Step step, const SparseGrad& rows);

/// Runs a step through one device's `passes`. Tensors with a whole-matrix stage are measured, but
/// their update is left to stepStack().
template <class Passes>
void takeStep(const Step& step, const Passes& passes) {
  const auto measure = [&](Range tensors, Measuring when) {
    const NormSet norms = step.taken(when);
    if (norms == 0) return;
    passes.measure(tensors, when);
    if (step.transport != nullptr) addUpOverRanks(step, norms);
  };
  measure({0, step.tensorCount}, Measuring::kForPlan);
  passes.plan();
  for (Range wave{0, 0}; wave.end < step.tensorCount;) {
    wave = passes.waveFrom(wave.end);
    if (step.anyDenseLines()) advanceLines(step, wave);
    measure(wave, Measuring::kForFactors);
    if (step.anyFactor()) passes.setFactors(wave);
    passes.update(wave);
  }
}

/// The factor stage: turns a tensor's norms into its factor, and advances its state per tensor.
template <class S, size_t... kScalar>
GRADSTEP_HD void setFactor(const Step& step, size_t index,
                           std::index_sequence<kScalar...> /*all*/) {
  const TensorEntry& tensor = step.tensors[index];
  if (!step.updates() || !tensor.hasGrad) return;
  const auto norm = [&](NormSet which) {
    return (Definition<S>::kNorms & which) != 0 ? step.ofTensors(which)[index].norm()
                                                : kNan<double>;
  };
  [[maybe_unused]] const auto stored = [&](size_t k) {
    const bool isDouble = (kDoubleScalars<S> >> k & 1U) != 0 || tensor.isDouble();
    return View{tensor.scalars[k],
                1,
                1,
                1,
                step.device,
                isDouble ? ElementType::kDouble : ElementType::kFloat};
  };
  const TensorNorms norms{step.plan->gradScale(norm(kGradientNorm)), norm(kValueNorm),
                          norm(kDirectionNorm),
                          std::sqrt(static_cast<double>(tensor.value.size()))};
  [[maybe_unused]] double scalars[kMostStates]{stored(kScalar).template load<double>(0)...};
  const StepContext context = step.contextOf(tensor);
  step.records[tensor.slot].factor =
      Definition<S>::factor(settingsIn(context, step.groups[tensor.group].settings.as<S>()),
                            context, norms, scalars[kScalar]...);
  (stored(kScalar).store(0, scalars[kScalar]), ...);
}

template <class S>
GRADSTEP_HD void setFactor(const Step& step, size_t index) {
  setFactor<S>(step, index, std::make_index_sequence<kScalarsOf<S>>{});
}

}  // namespace gradstep::detail
