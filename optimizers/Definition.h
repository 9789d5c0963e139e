#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <variant>

#include "gradstep/optimizers/Algorithm.h"
#include "gradstep/utils/detail/Domain.h"

/// @file
/// The types and helpers with which an algorithm is defined. Start at gradstep::DefinitionBase;
/// docs/own-algorithm.md is the tutorial.
///
/// This header also declares, in namespace gradstep:
/// - `Domain{low, high, "description"}`, the closed range of values that a setting may take. The
///   predefined ones are `kFinite`, `kNonNegative`, `kPositive`, `kAtLeastOne`, `kFraction` for
///   [0, 1) and `kUnitInterval` for [0, 1].
/// - `atLeast(x, bound)`, which is max(x, bound), and NaN if x is NaN.
/// - `larger(a, b)`, which is max(a, b), and NaN if either is NaN.
/// - `divideOrZero(a, b)`, which is a / b, but 0 if b is 0 and a is finite.
/// - `sign(x)`, which is -1, 0 or 1, and NaN if x is NaN.

namespace gradstep {

// The values that a setting may take.
using detail::Domain;
using detail::kAtLeastOne;
using detail::kFinite;
using detail::kFraction;
using detail::kNonNegative;
using detail::kPositive;
using detail::kUnitInterval;

/// Marks a setting that Optimizer treats specially.
enum class Role {
  /// An ordinary setting.
  kNone,
  /// The learning rate. Optimizer::setLearningRate() sets it, and the rule gets it as
  /// StepContext::rate. Exactly one setting has this role.
  kRate,
  /// The weight decay. ParameterOptions::weightDecay overrides it, and the rule gets it as
  /// StepContext::decay.
  kDecay,
  /// A bool. While it is true, the rule gets the negated gradient.
  kMaximize,
  /// A setting that `modelFactor` reads, so all groups with this algorithm must give it the same
  /// value.
  kOfModel,
};

/// Describes one field of the settings struct S.
template <class S>
struct Setting {
  /// The setting's name in error messages, checkpoints and Algorithm::get().
  std::string_view name;
  /// A pointer to the field. Where there can be none, as for an element of an array, give a
  /// function that returns a reference to it.
  std::variant<double S::*, float S::*, int32_t S::*, int64_t S::*, bool S::*, double& (*)(S&)>
      member;
  /// The values that the setting may take.
  Domain domain = kFinite;
  /// Whether the setting is the learning rate, the weight decay or otherwise special.
  Role role = Role::kNone;
};

/// Concatenates two arrays of Setting or of State.
template <class First, class Second>
constexpr auto joined(const First& first, const Second& second) {
  using Item = std::remove_cvref_t<decltype(first[0])>;
  std::array<Item, (sizeof(First) + sizeof(Second)) / sizeof(Item)> all{};
  size_t count = 0;
  for (const Item& item : first) all[count++] = item;
  for (const Item& item : second) all[count++] = item;
  return all;
}

/// How many numbers a state holds, and so which function of the Definition receives it.
enum class Per {
  /// One per element, passed to the rule.
  kElement,
  /// One per row, passed to `transform` if there is one, and otherwise to the rule's `advance` and
  /// `ofRow`.
  kRow,
  /// One per column, passed to `transform` if there is one, and otherwise to the rule's `advance`.
  kColumn,
  /// One per tensor, passed to `factor`.
  kTensor,
  /// One double that all of the algorithm's tensors share, passed to `modelFactor`.
  kModel
};

/// The most states that an algorithm may have per element, per row or column, per tensor, or per
/// model.
inline constexpr size_t kMostStates = 4;
/// The largest value of DefinitionBase::kSums.
inline constexpr size_t kMostSums = 4;

/// Describes one optimizer state, such as Adam's first moment.
struct State {
  /// The state's name in Optimizer::state() and in checkpoints.
  std::string_view name;
  /// Whether the state has a number per element, row, column, tensor or model.
  Per per = Per::kElement;
  /// Whether the state is never negative, so that 8-bit storage needs no sign bit.
  bool nonNegative = false;
  /// The initial value.
  double start = 0;
  /// The name of a setting that enables this per-element state. Until that setting is non-zero or
  /// true, the state is not allocated and the rule sees 0.
  std::string_view onlyWith{};
  /// Whether sparse tables are rejected while the `onlyWith` setting is on.
  bool denseOnly = false;
  /// Whether the state stays float under every StateStorage. Per-tensor state is then double, as
  /// per-model state always is.
  bool wide = false;
  /// The name of a setting that gives the initial value, in place of `start`.
  std::string_view startFrom{};
  /// Whether the state needs more than 8 bits, so that StateStorage::k8Bit stores it as bfloat16.
  bool fine = false;
  /// The name of another state. While that one is allocated, this one is treated as `fine`.
  std::string_view fineBeside{};
  /// The state's key in a PyTorch optimizer's state, if that differs from `name`.
  std::string_view torchName{};
};

/// A bit mask of the per-tensor 2-norms that an algorithm's `factor` needs.
using NormSet = unsigned;
/// Requests TensorNorms::gradient.
inline constexpr NormSet kGradientNorm = 1;
/// Requests TensorNorms::value.
inline constexpr NormSet kValueNorm = 2;
/// Requests TensorNorms::direction.
inline constexpr NormSet kDirectionNorm = 4;

/// One element's contribution to each of the algorithm's sums, as in `Terms{g * w, T{1}}`.
template <class T, size_t kCount>
struct Terms {
  /// One term for each sum.
  T of[kCount];
};
/// Deduces the type and the number of terms.
template <class T, class... More>
Terms(T, More...) -> Terms<T, 1 + sizeof...(More)>;

/// The elements' Terms, added up over a tensor or over the model.
struct Sums {
  /// The sums, in the order of the terms.
  double of[kMostSums];

  /// Returns the sum at `index`.
  GRADSTEP_HD double operator[](size_t index) const { return of[index]; }
  /// Adds each of `other`'s sums to the corresponding sum here.
  GRADSTEP_HD void add(const Sums& other) {
    for (size_t k = 0; k < kMostSums; ++k) of[k] += other[k];
  }
};

/// The norms and sums of one tensor, as `factor` receives them. A norm that DefinitionBase::kNorms
/// does not request is NaN, as are sums that were not computed.
struct TensorNorms {
  /// The 2-norm of the gradient as the rule sees it, after unscaling and clipping.
  double gradient;
  /// The 2-norm of the weights.
  double value;
  /// The 2-norm of what the rule's `direction` returns.
  double direction;
  /// The square root of `count`. Divide a norm by it to get a root mean square.
  double rootOfCount;
  /// The number of elements in the tensor, over all processes.
  double count;
  /// The sums of the tensor's Terms.
  Sums sums;
};

/// The inputs of a rule that vary from step to step, tensor to tensor, or row to row.
struct StepContext {
  /// The learning rate, with the schedule and ParameterOptions::rateScale applied.
  double rate = 0;
  /// The tensor's weight decay.
  double decay = 0;
  /// The tensor's own step count, which is 1 in its first step.
  int64_t step = 1;
  /// The result of the Definition's `factor`, or else of its `modelFactor`. NaN if it has neither.
  double factor = 0;
  /// For a row of a sparse table whose idle steps are tracked, how many steps it has missed since
  /// its last update.
  int64_t idleSteps = 0;
  /// Whether this is the tensor's first step or, under SparseRows::kTracked, the row's first.
  bool firstTime = false;
  /// The tensor's ParameterOptions::trustRatio.
  bool trustRatio = true;
  /// The per-model states, in the order declared. `terms` sees them as they were before this step's
  /// `modelFactor`.
  double model[kMostStates]{};

  /// Returns the bias correction 1 - beta^step. It uses repeated squaring on the difference from 1,
  /// which avoids cancellation when beta is near 1.
  GRADSTEP_HD double correction(double beta) const {
    double result = 0;
    double ofPower = 1 - beta;  // 1 - beta^(2^k), for bit k of the step
    for (int64_t bits = step; bits > 0; bits /= 2) {
      if (bits % 2 != 0) result += ofPower * (1 - result);
      ofPower *= 2 - ofPower;
    }
    return result;
  }

  /// Compares all fields.
  friend bool operator==(const StepContext&, const StepContext&) = default;
};

/// The matrices that an algorithm's `transform` works on, all on the tensor's device. `transform`
/// must not throw, or write any other matrix.
template <Real T>
struct WholeMatrix {
  /// The workspace: `count` matrices of height x width, one below another. The `opening` functor
  /// has filled it, and the rule reads it after `transform`.
  BaseMatrixT<T> work;
  /// Uninitialised memory: one row of `scratchFor(height, width)` elements for each matrix.
  BaseMatrixT<T> scratch;
  /// The per-row and per-column states, in the order declared. Per-row state is (count * height) x
  /// 1, and per-column state is count x width.
  std::array<BaseMatrixT<T>, kMostStates> lines;
  /// The number of matrices in `work`. It is 1 unless DefinitionBase::kStacks is true.
  size_t count = 1;
};

/// The base class of every Definition, with defaults for its optional members.
///
/// A Definition must declare `kName`, `kSettings` (an array of Setting), and `rule<T>(settings,
/// context)`, which returns the functor that updates one element. It may also need:
/// - `factor(settings, context, norms, per-tensor state...)`, if it has norms or per-tensor state;
/// - `terms<T>(settings, context)`, which returns the functor that computes one element's Terms,
/// and either `factor` or `modelFactor(settings, sums, per-model state...)`, if kSums is not 0;
/// - `opening<T>(settings, context)` and `transform<T>(settings, WholeMatrix<T>)`, if kWholeMatrix
/// is true;
/// - `evalWeight(settings)`, if kEvalState is set.
struct DefinitionBase {
  /// The algorithm's states. The rule takes those per element after the gradient, in this order.
  static constexpr std::array<State, 0> kStates{};
  /// The norms that `factor` reads, joined with `|`. Optimizer refuses an algorithm whose `factor`
  /// is seen to read another.
  static constexpr NormSet kNorms = 0;
  /// How many numbers the `terms` functor returns for each element.
  static constexpr size_t kSums = 0;
  /// The name of a setting that enables the sums. While it is 0 or false they are not computed. If
  /// `factor` has no other inputs it then does not run, and StepContext::factor is 0.
  static constexpr std::string_view kSumsOnlyWith{};
  /// How the algorithm treats the idle rows of sparse tables.
  static constexpr SparseRows kSparse = SparseRows::kRefused;
  /// Whether the algorithm transforms each matrix as a whole, as Muon does. The functors from
  /// `opening` and `rule` then take an element of WholeMatrix::work as their last operand.
  static constexpr bool kWholeMatrix = false;
  /// Whether `transform` accepts several matrices of one shape at once. In such a stack, a matrix
  /// that has no gradient in this step may hold arbitrary values.
  static constexpr bool kStacks = false;
  /// Returns how many elements of WholeMatrix::scratch `transform` needs for one matrix.
  static size_t scratchFor(size_t /*height*/, size_t /*width*/) { return 0; }
  /// The name of a per-element state that is State::wide. Optimizer::eval() adds
  /// `evalWeight(settings)` times that state to the weights.
  static constexpr std::string_view kEvalState{};
  /// Returns a message if settings that are each in range contradict each other, and otherwise an
  /// empty string.
  static std::string_view conflictIn(const auto& /*settings*/) { return {}; }
};

// Helpers for writing rules. The comment at the top of this file describes these four.

using detail::atLeast;
using detail::divideOrZero;
using detail::larger;
using detail::sign;

/// The parameter type for an operand that a functor ignores. A dense step then does not load that
/// operand from memory.
struct Unused {
  /// Makes a placeholder.
  Unused() = default;
  /// Accepts any operand, and discards it.
  template <class T>
  GRADSTEP_HD Unused(const T& /*operand*/) {}
};

/// An exponential moving average, mean = keep * mean + take * x. Both weights are computed in
/// double, and then rounded to T.
template <class T>
struct RunningMean {
  T keep;  ///< The weight of the old mean.
  T take;  ///< The weight of the new sample.

  /// Takes both weights, which need not add up to 1.
  GRADSTEP_HD constexpr RunningMean(double keepOld, double takeNew)
      : keep(T(keepOld)), take(T(takeNew)) {}
  /// Uses the weights beta and 1 - beta.
  GRADSTEP_HD constexpr explicit RunningMean(double beta) : RunningMean(beta, 1 - beta) {}

  /// Returns the mean updated with the sample x.
  GRADSTEP_HD T operator()(T mean, T x) const { return keep * mean + take * x; }
  /// Returns the mean updated with the sample x * x. It multiplies by the weight first, since x * x
  /// may overflow where the mean does not.
  GRADSTEP_HD T ofSquare(T mean, T x) const { return keep * mean + take * x * x; }
};

/// A multiplier that may lie outside T's range, such as a ratio of norms, kept as two factors that
/// are in range. It is never infinite, so it maps 0 to 0.
template <class T>
struct WideScale {
  T coarse = 1;  ///< The power of two: 2^-64, 1 or 2^64.
  T fine = 1;    ///< The rest of the multiplier, with its sign.

  /// Splits `scale` into the two factors, and caps `fine` at T's largest finite value.
  GRADSTEP_HD static WideScale of(double scale) {
    const double size = std::fabs(scale);
    const double coarsePart = size < 0x1p-64 ? 0x1p-64 : size > 0x1p64 ? 0x1p64 : 1;
    const double finePart = detail::atMost<double>(size / coarsePart, detail::kLargest<T>);
    return {T(coarsePart), T(std::copysign(finePart, scale))};
  }

  /// Converts both factors to type U.
  template <class U>
  GRADSTEP_HD WideScale<U> as() const {
    return {U(coarse), U(fine)};
  }

  /// Returns x times the multiplier.
  GRADSTEP_HD T operator()(T x) const { return x * coarse * fine; }
};

}  // namespace gradstep
