#pragma once

#include "gradstep/matrix/detail/SumSquares.h"
#include "gradstep/optimizers/LossScaler.h"
#include "gradstep/optimizers/Schedule.h"
#include "gradstep/optimizers/algorithm/Declaration.h"
#include "gradstep/optimizers/step/Storage.h"

// What the tables hold. They live on the tensors' device, and the device itself advances them, so
// a step never waits for the host and a captured one can be replayed.
namespace gradstep::detail {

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
  uint64_t latestCall = 0;
  bool badRows = false;     ///< set by a GPU that met a row index out of range
  bool evaluating = false;  ///< only a graph's replay can start a step then, and it is skipped
};

/// What was decided at the start of one step.
struct Plan {
  uint64_t call = 0;
  double gradNorm = 0;
  /// Of the gradients, for their norms; NaN if none are taken.
  double divisor = 1;
  /// Unscales and clips.
  WideScale<double> gradScale{};
  bool skipped = false;
  bool badRows = false;
};

struct GroupEntry {
  struct Settings {
    double learningRate = 0;
    double weightDecay = 0;
    bool maximize = false;
    alignas(double) char bytes[Algorithm::kMostSettingsBytes]{};

    static Settings of(const Algorithm& algorithm) {
      Settings settings{algorithm.learningRate(), decayOf(algorithm),
                        settingOf(algorithm, Role::kMaximize) != 0};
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

  struct Course {
    Curve curve{};
    const double* table = nullptr;
  };

  Settings settings{};
  Course schedule{};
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
};

/// An operand whose element 0 is element `first` of a view.
struct Source {
  const View& view;
  size_t first;
};

/// How a tensor's elements, in row order, make up rows and columns: as `count` matrices.
struct Slabs {
  size_t count = 1;
  size_t height = 0;
  size_t width = 0;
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
  /// The elements of `value` that this process updates. The gradient, the master copy and the
  /// state hold these alone.
  Range range{};
  uint32_t slot = 0;
  uint32_t group = 0;
  /// Matrices that a whole-matrix stage takes together share a number, from 1.
  uint32_t stack = 0;
  NormSet norms = 0;
  bool hasGrad = true;
  bool sparse = false;
  Storage storage = Storage::kPlain;
  /// Whether it is dense, and its state's storage is another than the mode's own.
  bool mixed = false;
  /// Bit i is set if state i is not kept.
  uint8_t absent = 0;
  /// And here, if it is never negative.
  uint8_t nonNegative = 0;

  /// A GPU only compares it.
  const Declaration* algorithm = nullptr;
  Options options{};
  uint64_t noiseKey = 0;
  View value{};
  View grad{};
  /// A view without data stands for a master copy or a state that is not kept.
  View master{};
  View state[kMostStates]{};
  void* scalars[kMostStates]{};  ///< the state per tensor
  /// The state per row and per column, in the arithmetic type. Lines.h has the order for a rule.
  void* lines[kMostStates]{};
  Slabs slabs{};
  void* average = nullptr;      ///< in the arithmetic type, if one is kept
  int64_t* lastStep = nullptr;  ///< the tensor's age when each row was last touched, or 0

  GRADSTEP_HD bool isDouble() const { return value.type == ElementType::kDouble; }
  GRADSTEP_HD bool isSigned(size_t index) const { return (nonNegative >> index & 1U) == 0; }

  /// What an update starts from: the master copy if there is one, and otherwise the value.
  GRADSTEP_HD Source weights() const {
    const bool hasMaster = master.data != nullptr;
    return {hasMaster ? master : value, hasMaster ? 0 : range.begin};
  }

  /// The elements of a dense chunk, counted from range.begin.
  GRADSTEP_HD Range elementsOf(size_t chunk) const {
    const size_t begin = (chunk - chunks.begin) * chunkSize;
    return {begin, atMost(begin + chunkSize, range.size())};
  }

  bool hasDenseWork() const { return !sparse && (hasGrad || average != nullptr); }

  /// A fixed charge stands for the cost of starting on a tensor.
  size_t workAfter() const { return workBefore + (hasDenseWork() ? range.size() : 0) + 128; }
};

}  // namespace gradstep::detail
