#pragma once

#include "gradstep/matrix/detail/SumSquares.h"
#include "gradstep/optimizers/AdaptiveClip.h"
#include "gradstep/optimizers/LossScaler.h"
#include "gradstep/optimizers/Schedule.h"
#include "gradstep/optimizers/algorithm/Declaration.h"
#include "gradstep/optimizers/storage/Summary.h"

// What the tables hold. They live on the tensors' device, and the device itself advances them, so
// a step never waits for the host and a captured one can be replayed.
namespace gradstep::detail {

/// A step count that lives in the caller's float. Past 2^24 a float cannot count, so the exact
/// count holds for as long as the float is its rounding.
GRADSTEP_HD inline int64_t stepsShownBy(float lent, int64_t exact) {
  if (lent == static_cast<float>(exact)) return exact;
  return lent > 0 ? static_cast<int64_t>(atMost(lent, 0x1p53F)) : 0;
}

/// Where the optimizer as a whole stands.
struct Clock {
  struct Scaling {
    LossScaler scaler{};
    int64_t goodSteps = 0;  ///< since the scale last changed
    float scale = 1;
  };

  int64_t steps = 0;
  /// The count of a tensor that is added now: setStepCount's, until the next step, and then 0.
  int64_t startingSteps = 0;
  Scaling loss{};
  uint64_t seed = 0;
  double averageDecay = 0;
  AdaptiveClip clip{};
  uint64_t latestCall = 0;
  bool badRows = false;     ///< set by a GPU that met a row index out of range
  bool evaluating = false;  ///< only a graph's replay can start a step then, and it is skipped
};

/// What was decided at the start of one step, and what has been found since.
struct Plan {
  uint64_t call = 0;
  double gradNorm = 0;
  /// The loss scale, which the reported norms are divided by; NaN if none are taken.
  double divisor = 1;
  /// Unscales, and clips by the norm of all gradients.
  double gradScale = 1;
  /// Of the gradients so far, as they were given.
  SumSquares gradients{};
  /// Whether it is skipped for another reason than its gradients' norm.
  bool refused = false;
  bool skipped = false;
  bool badRows = false;
  /// Whether the tensor that is being updated by itself has such rows.
  bool latestHasBadRows = false;
};

struct GroupEntry {
  struct Settings {
    double learningRate = 0;
    double weightDecay = 0;
    bool maximize = false;
    PassList passes{};
    alignas(double) char bytes[Algorithm::kMostSettingsBytes]{};

    static Settings of(const Algorithm& algorithm) {
      Settings settings{settingOf(algorithm, Role::kRate), decayOf(algorithm),
                        settingOf(algorithm, Role::kMaximize) != 0, passesOf(algorithm)};
      std::memcpy(settings.bytes, algorithm.data(), algorithm.declaration().settingsBytes);
      return settings;
    }

    template <class S>
    GRADSTEP_HD S as() const {
      S copy;
      std::memcpy(static_cast<void*>(&copy), bytes, sizeof(S));
      return copy;
    }
  };

  struct DeviceSchedule {
    Curve curve{};
    const double* table = nullptr;
  };

  Settings settings{};
  DeviceSchedule schedule{};
  /// Of the latest step, with the schedule's factor.
  double rate = kNan<double>;
};

/// What steps write about a tensor. It stays in its slot while other tensors come and go.
struct TensorRecord {
  int64_t steps = 0;
  /// Counts steps too, but no call sets it, so that a sparse table can date its rows by it.
  int64_t age = 0;
  double gradNorm = kNan<double>;
  double factor = 0;
  /// Unscales and clips its gradient.
  WideScale<double> gradScale{};
  /// Whether the latest step passed over it, though not over the others.
  bool leftAlone = false;
};

/// How a tensor's elements, in row order, make up rows and columns: as `count` matrices.
struct BatchedShape {
  size_t count = 1;
  size_t height = 0;
  size_t width = 0;

  friend bool operator==(const BatchedShape&, const BatchedShape&) = default;
};

/// How a Team has cut a tensor into parts, one for each process.
struct Cut {
  /// The lines, if any have state, whose elements lie in several parts.
  enum class Crossing { kNone, kRows, kColumns };

  /// 0 if the tensor is whole.
  size_t parts = 0;
  size_t rank = 0;
  /// Of the whole tensor's matrix. Unless it is cut by rows, it is taken as one row.
  size_t height = 0;
  size_t width = 0;
  /// The elements in a part, but for the last ones.
  size_t partSize = 0;
  /// Whether each row of that matrix lies in one part.
  bool keepsRows = true;
  Crossing crossing = Crossing::kNone;

  GRADSTEP_HD size_t count() const { return height * width; }
  Range partOf(size_t owner) const {
    return {atMost(owner * partSize, count()), atMost((owner + 1) * partSize, count())};
  }
};

/// What the host writes about a tensor.
struct TensorEntry {
  struct Options {
    double rateScale = 1;
    double weightDecay = 0;
    bool ownDecay = false;  ///< or else the group's
    bool trustRatio = true;
  };

  /// Its place among the chunks of all tensors. A sparse tensor's chunks share out its rows.
  Range chunks{};
  size_t chunkSize = 0;
  /// The dense work of the tensors before it, by which threads divide a step.
  size_t workBefore = 0;
  /// The elements that this process updates.
  Range range{};
  Cut cut{};
  uint32_t slot = 0;
  uint32_t group = 0;
  /// The first group that has its algorithm. The tensors of a family make up that one's model.
  uint32_t family = 0;
  /// Matrices that are transformed together share a number, from 1.
  uint32_t stack = 0;
  NormSet norms = 0;
  bool hasGrad = true;
  bool sparse = false;
  /// A host pointer, which the device uses only as an id.
  const Declaration* algorithm = nullptr;
  Options options{};
  uint64_t noiseKey = 0;
  /// Those of its 8-bit state. All chunks but the first begin where a block does.
  BlockGrid blocks{};
  /// Only the host's is kept up to date.
  OperandSummary summary{};

  /// The rule's: the value, the gradient, and the state. Unless the tensor is cut, the value's view
  /// is of all of it.
  Operand operands[kMostOperands]{};
  void* scalars[kMostStates]{};  ///< the state per tensor
  double* model[kMostStates]{};  ///< the model's, which is the same for all of a family
  /// The state per row and per column, in the arithmetic type. Lines.h has the order for a rule.
  void* lines[kMostStates]{};
  BatchedShape shape{};
  /// What is transformed. Unlike `shape`, it is of all of a Team's parts together.
  BatchedShape matrices{};
  void* average = nullptr;      ///< of `range`, in the arithmetic type, if one is kept
  int64_t* lastStep = nullptr;  ///< the tensor's age when each row was last touched, or 0
  float* lentSteps = nullptr;   ///< the step count, if it lives in the caller's memory
  double* clipNorm = nullptr;   ///< these two are kept under an adaptive clip
  double* clipSteps = nullptr;
  size_t firstCrossingSum = 0;  ///< its place in Step::crossingSums

  GRADSTEP_HD const View& value() const { return operands[kValue].view; }
  GRADSTEP_HD const Operand& grad() const { return operands[kGrad]; }
  GRADSTEP_HD bool isDouble() const { return value().type == ElementType::kDouble; }
  GRADSTEP_HD bool isCut() const { return cut.parts != 0; }
  GRADSTEP_HD bool hasCrossingLines() const { return cut.crossing != Cut::Crossing::kNone; }
  GRADSTEP_HD size_t wholeCount() const { return isCut() ? cut.count() : value().size(); }

  GRADSTEP_HD Operand averageOperand() const {
    return {rowView(average, range.size(), arithmeticType(value().type), value().device),
            range.begin};
  }

  /// The first element of a dense chunk; past the last chunk, the end of the range.
  GRADSTEP_HD size_t startOf(size_t chunk) const {
    const size_t index = range.begin + (chunk - chunks.begin) * chunkSize;
    return index < range.end ? atLeast(blocks.roundDown(index), range.begin) : range.end;
  }
  GRADSTEP_HD Range elementsOf(Range some) const {
    return {startOf(some.begin), startOf(some.end)};
  }
  GRADSTEP_HD Range elementsOf(size_t chunk) const { return elementsOf({chunk, chunk + 1}); }

  /// The part of `count` jobs, such as lines, that falls to some of its chunks.
  GRADSTEP_HD Range shareOf(size_t count, Range some) const {
    return {(some.begin - chunks.begin) * count / chunks.size(),
            (some.end - chunks.begin) * count / chunks.size()};
  }

  void summarize() { summary = OperandSummary::of({operands, algorithm->operands}); }
  bool hasDenseWork() const { return !sparse && (hasGrad || average != nullptr); }

  /// A fixed charge stands for the cost of starting on a tensor.
  size_t workAfter() const { return workBefore + (hasDenseWork() ? range.size() : 0) + 128; }
};

/// Turns a copy of a tensor's entry into the only one of a step, with another gradient.
struct Isolation {
  View grad;
  bool hasGrad;
  /// The start of the workspace, and which operand lies there if the tensor is stacked.
  void* workspace;
  size_t workOperand;

  GRADSTEP_HD void applyTo(TensorEntry& tensor) const {
    tensor.chunks = {0, tensor.chunks.size()};
    tensor.workBefore = tensor.firstCrossingSum = 0;
    tensor.hasGrad = hasGrad;
    tensor.operands[kGrad].view = grad;
    if (tensor.stack != 0) tensor.operands[workOperand].view.data = workspace;
  }
};

}  // namespace gradstep::detail
