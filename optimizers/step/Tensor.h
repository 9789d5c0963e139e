#pragma once

#include "gradstep/optimizers/step/Control.h"
#include "gradstep/utils/detail/Random.h"

// A tensor as both devices' steps see it.
namespace gradstep::detail {

inline constexpr size_t kMostStates = 3;

struct Tensor {
  View value{};
  View grad{};
  /// The elements of `value` that this process updates. The gradient, the master copy and the
  /// state hold these alone.
  Range range{};
  /// A view without data stands for a master copy or a first state that is not kept.
  View master{};
  View state[kMostStates]{};
  void* scalar = nullptr;       ///< Algorithm::kScalar, in the arithmetic type
  void* factorOut = nullptr;    ///< receives Algorithm::factor, in the same type
  int64_t* lastStep = nullptr;  ///< per row, under Algorithm::kTracksRows

  int64_t stepsBefore = 0;
  double rateScale = 1;
  double weightDecay = 0;
  uint64_t noiseKey = 0;
  bool trustRatio = true;
  bool sparse = false;
  bool stochastic = false;

  /// Its place among the chunks of all tensors. A sparse tensor's chunks share out its rows.
  Range chunks{};
  size_t chunkSize = 0;
  /// The dense work of the tensors before it, by which threads divide a step.
  size_t workBefore = 0;

  GRADSTEP_HD bool isDouble() const { return value.type == ElementType::kDouble; }

  /// The elements of a dense chunk, counted from range.begin.
  GRADSTEP_HD Range elementsOf(size_t chunk) const {
    const size_t begin = (chunk - chunks.begin) * chunkSize;
    return {begin, atMost(begin + chunkSize, range.size())};
  }

  /// A fixed charge stands for the cost of starting on a tensor.
  size_t workAfter() const { return workBefore + (sparse ? 0 : range.size()) + 128; }
};

/// One step's gradient for a sparse tensor. Entries are sorted by row, and equal rows keep their
/// order, so that their sum is always the same.
struct SparseGrad {
  size_t tensor = 0;
  size_t count = 0;
  const int64_t* rows = nullptr;   ///< null: entry i is row i
  const int64_t* order = nullptr;  ///< each entry's row of `grad`
  View grad{};                     ///< without data when rows are only caught up

  GRADSTEP_HD size_t rowOf(size_t entry) const {
    return rows == nullptr ? entry : static_cast<size_t>(rows[entry]);
  }

  /// The entries that `entry` stands for: all of its row if it is the first, and otherwise none.
  GRADSTEP_HD Range groupOf(size_t entry) const {
    if (entry > 0 && rowOf(entry - 1) == rowOf(entry)) return {};
    size_t end = entry + 1;
    // Strides that grow, since a padding index may be repeated many thousands of times.
    for (size_t stride = 1; stride > 0;) {
      const bool same = end + stride <= count && rowOf(end + stride - 1) == rowOf(entry);
      end += same ? stride : 0;
      stride = same ? 2 * stride : stride / 2;
    }
    return {entry, end};
  }

  GRADSTEP_HD Range entriesOf(const Tensor& table, size_t chunk) const {
    return evenPart(count, table.chunks.size(), chunk - table.chunks.begin);
  }

  /// The first element of an entry's row in `grad`.
  GRADSTEP_HD size_t sourceOf(size_t entry) const {
    return static_cast<size_t>(order[entry]) * grad.width;
  }
};

GRADSTEP_HD inline StepContext contextOf(const Control& control, const Tensor& tensor,
                                         double factor) {
  const Plan& plan = control.plan;
  return {plan.rate * tensor.rateScale,
          tensor.weightDecay,
          plan.correction1,
          plan.correction2,
          factor,
          0,
          control.progress.steps - 1 == tensor.stepsBefore,
          tensor.trustRatio};
}

/// The context of a row that was last touched at step `last`, or never if that is 0.
GRADSTEP_HD inline StepContext rowContext(StepContext context, int64_t step, int64_t last) {
  context.idleSteps = atLeast<int64_t>(step - last - 1, 0);
  context.firstTime = last == 0;
  return context;
}

/// Stochastic rounding's noise: a function of the seed, the step and the element alone.
class RoundingNoise {
 public:
  GRADSTEP_HD RoundingNoise(const Control& control, const Tensor& tensor)
      : key_(randomBits(randomBits(control.config.seed, tensor.noiseKey),
                        static_cast<uint64_t>(control.progress.steps))) {}

  /// Sixteen bits each for elements 2 * pair and 2 * pair + 1. Operand 0 is the value, and the
  /// states follow; an odd factor stirs the bits for each, and keeps them uniform.
  GRADSTEP_HD uint32_t ofPair(uint32_t pair, unsigned operand) const {
    return randomBits32(key_, pair) * (1 + 0x9e3779b8U * operand);
  }

  GRADSTEP_HD uint16_t round(float x, size_t element, unsigned operand) const {
    const uint32_t bits = ofPair(static_cast<uint32_t>(element / 2), operand);
    return Bfloat16Format::narrow(x, element % 2 == 0 ? bits & 0xffffU : bits >> 16);
  }

 private:
  uint64_t key_;
};

}  // namespace gradstep::detail
