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
  kOfModel,   ///< modelFactor() reads it, so all groups of the algorithm must agree on it
};

/// A field of the settings, by the name that messages and checkpoints give it. For one that no
/// pointer to a member can reach, such as an element of an array, give a function that finds it.
template <class S>
struct Setting {
  std::string_view name;
  std::variant<double S::*, float S::*, int32_t S::*, int64_t S::*, bool S::*, double& (*)(S&)>
      member;
  Domain domain = kFinite;
  Role role = Role::kNone;
};

/// Two lists of settings or of states as one.
template <class First, class Second>
constexpr auto joined(const First& first, const Second& second) {
  using Item = std::remove_cvref_t<decltype(first[0])>;
  std::array<Item, (sizeof(First) + sizeof(Second)) / sizeof(Item)> all{};
  size_t count = 0;
  for (const Item& item : first) all[count++] = item;
  for (const Item& item : second) all[count++] = item;
  return all;
}

/// What a state has one number for. The rule is given state per element, factor() state per tensor,
/// and modelFactor() that of the model, which all of the algorithm's tensors share. State per row
/// or column goes to transform() if there is one, and otherwise to the rule's advance() and
/// ofRow().
enum class Per { kElement, kRow, kColumn, kTensor, kModel };

/// How many states there may be of each extent, and how many sums.
inline constexpr size_t kMostStates = 4;
inline constexpr size_t kMostSums = 4;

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
  /// Whether it stays float whatever the storage. State per tensor is then double, as the
  /// model's always is.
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

/// One element's term of each of the algorithm's sums, as in Terms{g * w, T{1}}.
template <class T, size_t kCount>
struct Terms {
  T of[kCount];
};
template <class T, class... More>
Terms(T, More...) -> Terms<T, 1 + sizeof...(More)>;

/// Those terms, added up over a tensor or over the model.
struct Sums {
  double of[kMostSums];

  GRADSTEP_HD double operator[](size_t index) const { return of[index]; }
  GRADSTEP_HD void add(const Sums& other) {
    for (size_t k = 0; k < kMostSums; ++k) of[k] += other[k];
  }
};

/// A norm that kNorms does not ask for is NaN, as are sums that were not taken.
struct TensorNorms {
  double gradient;  ///< unscaled and clipped, as the rule sees it
  double value;
  double direction;
  /// Divide a norm by this to have a root mean square.
  double rootOfCount;
  /// Of its elements, over all processes.
  double count;
  Sums sums;
};

/// The numbers that vary from step to step, tensor to tensor, or row to row.
struct StepContext {
  double rate = 0;        ///< the learning rate, with the schedule and rateScale applied
  double decay = 0;       ///< the tensor's weight decay
  int64_t step = 1;       ///< the tensor's own count, this step included
  double factor = 0;      ///< what factor(), or else modelFactor(), returned; NaN without both
  int64_t idleSteps = 0;  ///< steps since the last one that touched this row
  bool firstTime = false;
  bool trustRatio = true;
  /// The model's state, in the order declared. terms() sees it before modelFactor() has run.
  double model[kMostStates]{};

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
  /// A matrix of height x width, or `count` such one under another. The opening rule has written
  /// it, and the rule will read it.
  BaseMatrixT<T> work;
  /// One row of scratchFor(height, width) elements for each matrix, with anything in them.
  BaseMatrixT<T> scratch;
  /// The state per row, as count * height x 1, and per column, as count x width, in the order
  /// declared.
  std::array<BaseMatrixT<T>, kMostStates> lines;
  /// 1, unless under kStacks.
  size_t count = 1;
};

/// What a Definition need not say. It must give kName, kSettings and
///   rule<T>(settings, context), which makes the functor that updates one element;
///   factor(settings, context, norms, state per tensor...), if it has norms or such state;
///   terms<T>(settings, context), which makes the functor that gives one element's Terms, and
///   factor() or modelFactor(settings, sums, state of the model...), under kSums;
///   opening<T>(settings, context) and transform<T>(settings, WholeMatrix<T>), under kWholeMatrix;
///   evalWeight(settings), under kEvalState.
struct DefinitionBase {
  static constexpr std::array<State, 0> kStates{};
  static constexpr NormSet kNorms = 0;
  /// How many sums it takes of its own terms.
  static constexpr size_t kSums = 0;
  /// A setting without which, at 0 or false, they are not taken. If factor() has nothing else to go
  /// by, it then does not run, and the factor is 0.
  static constexpr std::string_view kSumsOnlyWith{};
  static constexpr SparseRows kSparse = SparseRows::kRefused;
  /// Both of its functors then take an element of WholeMatrix::work as their last operand.
  static constexpr bool kWholeMatrix = false;
  /// Whether transform() can take several matrices of one shape at once.
  /// Those that have no gradient in a step may hold anything.
  static constexpr bool kStacks = false;
  static size_t scratchFor(size_t /*height*/, size_t /*width*/) { return 0; }
  /// A state per element. Optimizer::eval() adds evalWeight() times this to the weights.
  static constexpr std::string_view kEvalState{};
  /// Why settings that are each in their domain do not go together; empty if they do.
  static std::string_view conflictIn(const auto& /*settings*/) { return {}; }
};

// Parts for rules.

using detail::atLeast;
using detail::divideOrZero;
using detail::larger;
using detail::sign;

/// The type of a functor's parameter for an operand that it has no use for. A dense step then does
/// not read that operand from memory.
struct Unused {
  Unused() = default;
  template <class T>
  GRADSTEP_HD Unused(const T& /*operand*/) {}
};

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
