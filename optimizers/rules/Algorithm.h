#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "gradstep/matrix/detail/Operands.h"
#include "gradstep/utils/detail/Domain.h"

// What a rule file gives the library: a settings struct, a rule that updates one element, and an
// Algorithm that tells Optimizer how to make the rule from the settings.
namespace gradstep::detail {

/// The numbers that vary from step to step, tensor to tensor, or row to row.
struct StepContext {
  double rate = 0;         ///< the learning rate, with the schedule and rateScale applied
  double decay = 0;        ///< the tensor's weight decay
  double correction1 = 1;  ///< 1 - beta1^t
  double correction2 = 1;  ///< 1 - beta2^t
  double factor = 0;       ///< the result of Algorithm::factor
  int64_t idleSteps = 0;   ///< steps since the last one that touched this row
  bool firstTime = false;
  bool trustRatio = true;
};

GRADSTEP_HD inline double biasCorrection(double beta, int64_t step) {
  return 1 - std::pow(beta, static_cast<double>(step));
}

/// The 2-norms of a tensor that an algorithm may ask for.
enum Norm : unsigned { kGradientNorm, kValueNorm, kDirectionNorm, kNormCount };
using NormSet = unsigned;
GRADSTEP_HD constexpr NormSet setOf(unsigned norm) { return 1U << norm; }

struct TensorNorms {
  double gradient;
  double value;
  double direction;
};

/// A setting, by the name that messages and checkpoints give it.
struct Field {
  const char* name;
  double* number = nullptr;
  Domain domain = kFinite;
  bool* flag = nullptr;  ///< for a setting that is not a number
};

enum class SparseRows { kRefused, kWithoutMomentum, kAccepted };

/// Specialised by each rule file. Beside the defaults below it gives
///   kName, and kStates, the names of the rule's operands after the value and the gradient;
///   fields(settings);
///   rule<T>(settings, context);
///   factor(settings, context, norms, scalar), if it has kNorms.
template <class Settings>
struct Algorithm;

template <class Settings, class T>
using RuleOf = decltype(Algorithm<Settings>::template rule<T>(Settings{}, StepContext{}));

struct AlgorithmDefaults {
  static constexpr NormSet kNorms = 0;
  static constexpr SparseRows kSparse = SparseRows::kRefused;
  /// Whether a sparse table records each row's last step, for idleSteps and firstTime.
  static constexpr bool kTracksRows = false;
  /// Whether a sparse table's idle rows fall behind until catchUp().
  static constexpr bool kRowsLag = false;
  /// Whether the first state is kept only for a momentum above 0. Otherwise the rule sees a 0.
  static constexpr bool kFirstStateOptional = false;
  /// Whether the state is float even with stochastic rounding.
  static constexpr bool kNeedsWideState = false;
  /// The name of one number of state per tensor, which starts at 1.
  static constexpr const char* kScalar = nullptr;
};

/// The rule, given no matrix for its first state.
template <class Rule, class = OperandsOf<Rule>>
struct WithoutFirstState;

template <class Rule, class T, class... State>
struct WithoutFirstState<Rule, Operands<T, const T, T, State...>> {
  Rule rule;

  GRADSTEP_HD void operator()(T& w, T g, State&... state) const {
    T first = 0;
    rule(w, g, first, state...);
  }
};

}  // namespace gradstep::detail
