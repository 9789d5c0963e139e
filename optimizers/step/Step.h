#pragma once

#include <span>

#include "gradstep/optimizers/algorithm/Traits.h"
#include "gradstep/optimizers/step/Lines.h"
#include "gradstep/optimizers/step/SparseGrad.h"
#include "gradstep/optimizers/storage/Noise.h"
#include "gradstep/utils/detail/FunctionRef.h"

// One step as its passes see it, on both devices. Walk.h has their order.
namespace gradstep::detail {

class Peers;
struct SingleTables;

/// StepOptions, checked.
struct StepRequest {
  bool takeNorm = false;
  bool useScaler = false;
  bool zeroGrad = false;
  double maxGradNorm = kInfinity<double>;
  double lossScale = 1;
  /// Whether `knownNorm` stands in for the norm, which is then not taken.
  bool knowsNorm = false;
  double knownNorm = 0;
  bool normOnly = false;
  /// Whether a norm that is not finite skips the whole step, and not just the tensors at fault.
  bool skipsWhole = false;
};

/// The tensors of one algorithm and arithmetic type, which one kernel serves. Those of other
/// batches may lie among them. A *stack* is a batch of matrices of one shape that are transformed
/// together.
struct Batch {
  const Declaration* algorithm;
  bool isDouble;
  Range tensors;
  Range chunks;
  bool anyDense;
  bool anySparse;
  /// Those that any of its tensors takes.
  PassList passes;
  size_t count = 1;
  /// If not 0, the batch is the tensors with this TensorEntry::stack.
  uint32_t stack = 0;

  static Batch of(const TensorEntry& tensor, size_t index) {
    return {tensor.algorithm, tensor.isDouble(), {index, index + 1},      tensor.chunks,
            !tensor.sparse,   tensor.sparse,     tensor.algorithm->passes};
  }

  GRADSTEP_HD bool holds(const TensorEntry& tensor) const {
    return tensor.algorithm == algorithm && tensor.isDouble() == isDouble &&
           (stack == 0 || tensor.stack == stack);
  }

  /// Takes in a later tensor.
  void extend(const TensorEntry& tensor, size_t index) {
    tensors.end = index + 1;
    chunks.end = tensor.chunks.end;
    (tensor.sparse ? anySparse : anyDense) = true;
    ++count;
  }
};

enum class Purpose {
  kStep,     ///< Optimizer::step
  kBegin,    ///< the same in three parts: its plan,
  kTensor,   ///< the passes of one tensor,
  kEnd,      ///< and what follows from the norm of all
  kSingle,   ///< an *Apply function, whose plan the host has made
  kCatchUp,  ///< a table's rule makes up the idle steps of some rows
};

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
  Purpose purpose = Purpose::kStep;
  uint64_t call = 0;  ///< counts calls of step(), to tell their reports apart
  /// Of all its algorithms together.
  PassList passes{};
  NormSet norms = 0;
  /// Whether any tensor has a moving average.
  bool averages = false;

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
  Sums* chunkTerms = nullptr;
  Sums* tensorTerms = nullptr;
  double* crossingSums = nullptr;  ///< for each tensor, its crossingSumsOf()
  size_t crossingSumCount = 0;

  // On the host.
  std::span<const GroupEntry::Settings> hostGroups{};
  std::span<const TensorEntry> hostTensors{};
  std::span<const Batch> batches{};
  std::span<const Batch> stacks{};
  std::span<const SparseGrad> sparse{};  ///< one per sparse tensor
  /// If not null, the tables are these, and have not been copied to the device.
  const SingleTables* single = nullptr;
  /// Null unless processes share the tensors.
  Peers* peers = nullptr;

  GRADSTEP_HD SumSquares* ofChunks(NormSet norm) const { return chunkSums + norm / 2 * chunkCount; }
  GRADSTEP_HD SumSquares* ofTensors(NormSet norm) const {
    return tensorSums + norm / 2 * tensorCount;
  }

  /// Which norms that pass takes, for an algorithm that declares `asked`.
  GRADSTEP_HD NormSet normsIn(Pass pass, NormSet asked) const {
    const NormSet early = request.takeNorm ? kGradientNorm : 0;
    return pass == Pass::kSumGradients ? early : asked & ~early;
  }

  GRADSTEP_HD NormSet normsIn(Pass pass, const TensorEntry& tensor) const {
    return tensor.hasGrad ? normsIn(pass, tensor.norms) : 0;
  }

  /// The chunks whose sums make up a tensor's: none, if this pass has not taken that norm of it.
  GRADSTEP_HD Range summedChunks(Pass pass, const TensorEntry& tensor, NormSet norm) const {
    return (normsIn(pass, tensor) & norm) != 0 && tensor.range.size() > 0 ? tensor.chunks : Range{};
  }

  GRADSTEP_HD PassList passesOf(const TensorEntry& tensor) const {
    return groups[tensor.group].settings.passes;
  }

  /// The chunks whose terms make up a tensor's sums.
  GRADSTEP_HD Range chunksWithTerms(const TensorEntry& tensor) const {
    const bool hasTerms = passesOf(tensor).has(Pass::kSumTerms) && tensor.range.size() > 0;
    return hasTerms && updates(tensor) ? tensor.chunks : Range{};
  }

  /// Whether Pass::kModelFactor falls to this one of `batches`, the first of its family.
  bool leadsModel(const Batch& batch) const {
    const auto familyOf = [this](const Batch& each) {
      return hostTensors[each.tensors.begin].family;
    };
    return batch.passes.has(Pass::kModelFactor) &&
           std::none_of(batches.data(), &batch,
                        [&](const Batch& earlier) { return familyOf(earlier) == familyOf(batch); });
  }

  GRADSTEP_HD bool isPlanned() const { return purpose <= Purpose::kEnd; }
  GRADSTEP_HD bool hasPasses() const {
    return purpose != Purpose::kBegin && purpose != Purpose::kEnd;
  }
  /// How many tensors' gradients have been summed for the plan.
  GRADSTEP_HD size_t summedTensors() const {
    return request.takeNorm && hasPasses() ? tensorCount : 0;
  }

  /// Whether rules run. If not, the passes after the plan only zero the gradients, if asked to.
  GRADSTEP_HD bool updates() const { return !isPlanned() || !plan->skipped; }
  /// The same for one tensor.
  GRADSTEP_HD bool updates(const TensorEntry& tensor) const {
    return !isPlanned() || (!plan->skipped && tensor.hasGrad && !records[tensor.slot].leftAlone);
  }

  GRADSTEP_HD StepContext contextOf(const TensorEntry& tensor) const {
    const GroupEntry& group = groups[tensor.group];
    const TensorRecord& record = records[tensor.slot];
    const TensorEntry::Options& options = tensor.options;
    StepContext context{
        .rate = purpose == Purpose::kCatchUp ? 0 : group.rate * options.rateScale,
        .decay = options.ownDecay ? options.weightDecay : group.settings.weightDecay,
        .step = record.steps,
        .factor = record.factor,
        .firstTime = record.steps == 1,
        .trustRatio = options.trustRatio};
    for (size_t k = 0; k < kMostStates && tensor.model[k] != nullptr; ++k)
      context.model[k] = *tensor.model[k];
    return context;
  }

  /// Unscales and clips the tensor's gradient, and negates it if its group maximizes.
  template <class T>
  GRADSTEP_HD WideScale<T> gradScaleOf(const TensorEntry& tensor) const {
    WideScale<T> scale = records[tensor.slot].gradScale.as<T>();
    if (groups[tensor.group].settings.maximize) scale.coarse = -scale.coarse;
    return scale;
  }

  GRADSTEP_HD Noise noiseOf(const TensorEntry& tensor) const {
    return {clock->seed, tensor.noiseKey, records[tensor.slot].steps};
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

/// The tables of a step on one tensor, outside any optimizer.
struct SingleTables {
  Clock clock{};
  Plan plan{};
  GroupEntry group{};
  TensorEntry tensor{};
  TensorRecord record{};

  /// Makes the step use the tables at that address, which may be on any device.
  GRADSTEP_HD static void bind(Step& step, const SingleTables* address) {
    auto* const tables = const_cast<SingleTables*>(address);
    step.clock = &tables->clock;
    step.plan = &tables->plan;
    step.groups = &tables->group;
    step.tensors = &tables->tensor;
    step.records = &tables->record;
  }
};

}  // namespace gradstep::detail
