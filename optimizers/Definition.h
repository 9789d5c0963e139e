#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <variant>

#include "gradstep/optimizers/Algorithm.h"
#include "gradstep/utils/detail/Domain.h"

// The words in which an algorithm is defined. docs/own-algorithm.md shows how.
namespace gradstep {

// The values that a setting may take.
using detail::Domain;
using detail::kAtLeastOne;
using detail::kFinite;
using detail::kFraction;
using detail::kNonNegative;
using detail::kPositive;
using detail::kUnitInterval;

/// What Optimizer's own calls and options may do to a setting.
enum class Role {
  kNone,
  kRate,      ///< setLearningRate sets it, and it reaches the rule as StepContext::rate
  kDecay,     ///< a parameter's weightDecay replaces it, and it arrives as StepContext::decay
  kMaximize,  ///< a flag, under which the gradient arrives negated
};

/// A field of the settings, by the name that messages and checkpoints give it.
template <class S>
struct Setting {
  std::string_view name;
  std::variant<double S::*, float S::*, int32_t S::*, int64_t S::*, bool S::*> member;
  Domain domain = kFinite;
  Role role = Role::kNone;
};

/// What a state has one number for. The rule is given state per element, and factor() state per
/// tensor. State per row or column goes to transform() if there is one, and otherwise to the rule's
/// advance() and ofRow().
enum class Per { kElement, kRow, kColumn, kTensor };

struct State {
  std::string_view name;
  Per per = Per::kElement;
  /// Whether it is never below 0, so that its storage needs no sign.
  bool nonNegative = false;
  double start = 0;
  /// A setting without which, at 0 or false, this state per element is not kept. The rule then sees
  /// 0.
  std::string_view onlyWith{};
  /// Whether sparse tables are refused while `onlyWith` is on.
  bool denseOnly = false;
  /// Whether it stays float whatever the storage. State per tensor is then double.
  bool wide = false;
  /// A setting that takes the place of `start`.
  std::string_view startFrom{};
  /// Whether 8 bits are too coarse for it, so that StateStorage::k8Bit gives it bfloat16.
  bool fine = false;
  /// Another state. While that is kept, this one is `fine` too.
  std::string_view fineBeside{};
  /// Its key in a PyTorch optimizer's state, if that is not `name`.
  std::string_view torchName{};
};

/// The 2-norms of a tensor that factor() may ask for, joined by |.
using NormSet = unsigned;
inline constexpr NormSet kGradientNorm = 1;
inline constexpr NormSet kValueNorm = 2;
/// Of what the rule's direction() returns.
inline constexpr NormSet kDirectionNorm = 4;

/// A norm that kNorms does not ask for is NaN.
struct TensorNorms {
  double gradient;  ///< unscaled and clipped, as the rule sees it
  double value;
  double direction;
  /// Divide a norm by this to have a root mean square.
  double rootOfCount;
};

/// The numbers that vary from step to step, tensor to tensor, or row to row.
struct StepContext {
  double rate = 0;        ///< the learning rate, with the schedule and rateScale applied
  double decay = 0;       ///< the tensor's weight decay
  int64_t step = 1;       ///< the tensor's own count, this step included
  double factor = 0;      ///< what factor() returned; NaN if the algorithm has none
  int64_t idleSteps = 0;  ///< steps since the last one that touched this row
  bool firstTime = false;
  bool trustRatio = true;

  /// 1 - beta^step, by repeated squaring. Working on the difference from 1 keeps its digits.
  GRADSTEP_HD double correction(double beta) const {
    double result = 0;
    double ofPower = 1 - beta;  // 1 - beta^(2^k), for bit k of the step
    for (int64_t bits = step; bits > 0; bits /= 2) {
      if (bits % 2 != 0) result += ofPower * (1 - result);
      ofPower *= 2 - ofPower;
    }
    return result;
  }

  friend bool operator==(const StepContext&, const StepContext&) = default;
};

/// What transform() works on, on the tensor's device. It must not throw, or touch other matrices.
template <Real T>
struct WholeMatrix {
  /// Of the value's shape, or `count` such one under another. The opening rule has written it, and
  /// the rule will read it.
  BaseMatrixT<T> work;
  /// One row of scratchFor(height, width) elements for each matrix, with anything in them.
  BaseMatrixT<T> scratch;
  /// The state per row, as height x 1, and per column, as 1 x width, in the order declared.
  std::array<BaseMatrixT<T>, 4> lines;
  /// 1, unless under kStacks.
  size_t count = 1;
};

/// What a Definition need not say. It must give kName, kSettings and
///   rule<T>(settings, context), which makes the functor that updates one element;
///   factor(settings, context, norms, state per tensor...), if it has norms or such state;
///   opening<T>(settings, context) and transform<T>(settings, WholeMatrix<T>), under kWholeMatrix;
///   evalWeight(settings), under kEvalState.
struct DefinitionBase {
  static constexpr std::array<State, 0> kStates{};
  static constexpr NormSet kNorms = 0;
  static constexpr SparseRows kSparse = SparseRows::kRefused;
  /// Both of its functors then take an element of WholeMatrix::work as their last operand.
  static constexpr bool kWholeMatrix = false;
  /// Whether transform() can take several matrices of one shape at once.
  /// Those that have no gradient in a step may hold anything.
  static constexpr bool kStacks = false;
  static size_t scratchFor(size_t /*height*/, size_t /*width*/) { return 0; }
  /// A state per element. Optimizer::eval() adds evalWeight() times this to the weights.
  static constexpr std::string_view kEvalState{};
};

// Parts for rules.

using detail::divideOrZero;
using detail::sign;

/// mean = keep * mean + take * x. Both weights are formed in double, then rounded.
template <class T>
struct RunningMean {
  T keep;
  T take;

  GRADSTEP_HD constexpr RunningMean(double keepOld, double takeNew)
      : keep(T(keepOld)), take(T(takeNew)) {}
  GRADSTEP_HD constexpr explicit RunningMean(double beta) : RunningMean(beta, 1 - beta) {}

  GRADSTEP_HD T operator()(T mean, T x) const { return keep * mean + take * x; }
  /// The mean of x squared. The weight comes first, since x * x may overflow though the mean does
  /// not.
  GRADSTEP_HD T ofSquare(T mean, T x) const { return keep * mean + take * x * x; }
};

/// A factor that is a ratio of norms, in two parts, since it may lie outside T's range though its
/// products do not. It is never infinite, so it takes 0 to 0.
template <class T>
struct WideScale {
  T coarse = 1;
  T fine = 1;

  GRADSTEP_HD static WideScale of(double scale) {
    const double size = std::fabs(scale);
    const double coarsePart = size < 0x1p-64 ? 0x1p-64 : size > 0x1p64 ? 0x1p64 : 1;
    const double finePart = detail::atMost<double>(size / coarsePart, detail::kLargest<T>);
    return {T(coarsePart), T(std::copysign(finePart, scale))};
  }

  template <class U>
  GRADSTEP_HD WideScale<U> as() const {
    return {U(coarse), U(fine)};
  }

  GRADSTEP_HD T operator()(T x) const { return x * coarse * fine; }
};

}  // namespace gradstep
