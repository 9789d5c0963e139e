#pragma once

#include "gradstep/optimizers/algorithm/Traits.h"

// What the compiler refuses in a Definition.
namespace gradstep::detail {

constexpr bool isIdentifier(std::string_view name) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  return !name.empty() && name.find_first_not_of(kLetters) == std::string_view::npos;
}

template <class List>
constexpr auto countNamed(const List& list, std::string_view name) {
  return countIf(list, [name](const auto& item) { return item.name == name; });
}

template <class List>
constexpr bool hasDistinctNames(const List& list) {
  return countIf(list, [&](const auto& item) {
           return !isIdentifier(item.name) || countNamed(list, item.name) > 1;
         }) == 0;
}

template <class S>
constexpr auto countRole(Role role) {
  return countIf(Definition<S>::kSettings, [role](const auto& item) { return item.role == role; });
}

template <class S>
constexpr bool optionalStatesAreSound() {
  return countIf(kStatesOf<S>, [](const State& state) {
           return !state.onlyWith.empty() &&
                  (state.per != Per::kElement ||
                   countNamed(Definition<S>::kSettings, state.onlyWith) == 0);
         }) == 0;
}

template <class S>
constexpr bool startsAreSound() {
  return countIf(kStatesOf<S>, [](const State& state) {
           return !state.startFrom.empty() &&
                  countNamed(Definition<S>::kSettings, state.startFrom) == 0;
         }) == 0;
}

template <class Rule, class T, size_t... kState>
constexpr bool takesOperands(std::index_sequence<kState...> /*all*/) {
  return std::is_invocable_v<const Rule&, T&, T, decltype((void)kState, std::declval<T&>())...>;
}

/// What runs on the elements before the rule, or else the rule itself.
template <class S>
inline constexpr Functor kFirstFunctor = Definition<S>::kWholeMatrix ? Functor::kOpening
                                         : kHasSums<S>               ? Functor::kTerms
                                                                     : Functor::kRule;

template <class S, Functor kFunctor>
constexpr void checkRule() {
  using Rule = RuleOf<S, double, kFunctor>;
  static_assert(sizeof(Rule) <= kMostRuleBytes, "a rule may take at most 256 bytes in double");
  static_assert(std::is_trivially_destructible_v<Rule>, "a rule must be plain numbers and flags");
  static_assert(!kHoldsReference<Rule>,
                "a rule outlives the function that makes it, so it must capture by value: write "
                "[=] or [rate = T(c.rate)], not [&]");
  static_assert(takesOperands<Rule, double>(
                    std::make_index_sequence<kOperandsOf<S> - kFirstState + kLineOperandsOf<S>>{}),
                "a rule must be callable, as a const object, on (T& w, T g) and a T& for each "
                "state per element, and then a T for each per row or column");
}

/// A rule that changes a copy of an operand would compile, and train wrongly.
template <class S>
constexpr void checkWrites() {
  constexpr bool kWhole = Definition<S>::kWholeMatrix;
  constexpr unsigned kStates = ((1U << countStates<S>(Per::kElement)) - 1) << kFirstState;
  constexpr unsigned kWritten = kWrittenOperands<S, Functor::kRule>;
  static_assert((kWritten & 1U << kValue) != 0,
                "a rule must take the weight by reference: write T& w, not T w");
  static_assert(((kWritten | kWrittenOperands<S, kFirstFunctor<S>>)&kStates) == kStates,
                "a rule must take its state by reference: write T& m, or const T& m if it only "
                "reads it, not T m");
  if constexpr (kWhole) {
    static_assert(kWrittenOperands<S, Functor::kOpening> >> (kOperandsOf<S> - 1) != 0,
                  "an opening rule must take the workspace by reference: write T& x, not T x");
  } else if constexpr (kLineOperandsOf<S> != 0) {
    static_assert(
        !requires(RuleOf<S, double> rule, volatile double& state) {
          rule.advance({}, 0.0);
          rule.advance(state, 0.0);
        },
        "advance() must take its state by reference: write T& state, not T state");
  }
}

/// Only a copy can be made of a volatile temporary.
template <class S, size_t kAt, size_t... kScalar>
constexpr bool factorCopies(std::index_sequence<kScalar...> /*all*/) {
  return requires {
    Definition<S>::factor(
        S{}, StepContext{}, TensorNorms{},
        std::declval<std::conditional_t<kScalar == kAt, volatile double&&, double&>>()...);
  };
}

template <class S, size_t kAt, size_t... kState>
constexpr bool modelFactorCopies(std::index_sequence<kState...> /*all*/) {
  return requires {
    Definition<S>::modelFactor(
        S{}, Sums{},
        std::declval<std::conditional_t<kState == kAt, volatile double&&, double&>>()...);
  };
}

template <class S, size_t... kState>
constexpr void checkModelFactor(std::index_sequence<kState...> /*ofModel*/) {
  static_assert(kHasModelFactor<S> || !DefinesModelFactor<S>,
                "modelFactor() runs only if there are sums or state for it: declare kSums, or a "
                "state with Per::kModel");
  static_assert(!(modelFactorCopies<S, kState>(std::index_sequence<kState...>{}) || ...),
                "modelFactor() must take its state by reference: write double& d, not double d");
  static_assert(!kHasModelFactor<S> || (Definition<S>::kSparse == SparseRows::kRefused &&
                                        Definition<S>::kSumsOnlyWith.empty()),
                "modelFactor() goes with neither sparse tables nor kSumsOnlyWith");
}

template <class S, size_t... kAt>
constexpr void checkSums(std::index_sequence<kAt...> /*operands*/) {
  using D = Definition<S>;
  static_assert(
      kHasSums<S> || !requires { &D::template terms<double>; },
      "terms() runs only if there are sums: declare kSums, their number");
  static_assert(D::kSumsOnlyWith.empty() || countNamed(D::kSettings, D::kSumsOnlyWith) > 0,
                "kSumsOnlyWith must name a setting");
  if constexpr (kHasSums<S>) {
    using Given = std::invoke_result_t<RuleOf<S, double, Functor::kTerms>,
                                       std::conditional_t<kAt == kGrad, double, double&>...>;
    static_assert(D::kSums <= kMostSums && std::is_same_v<Given, Terms<double, D::kSums>>,
                  "the functor of terms() must return kSums numbers, at most 4, as in Terms{a, b}");
    static_assert(kHasFactor<S> || kHasModelFactor<S>,
                  "sums need factor() or modelFactor() to receive them");
    static_assert(!D::kWholeMatrix && kLinesOf<S> == 0,
                  "sums go with neither kWholeMatrix nor state per row or column");
    static_assert(D::kSparse == SparseRows::kRefused || !D::kSumsOnlyWith.empty(),
                  "sums rule out sparse tables, unless kSumsOnlyWith can turn them off");
  }
}

/// A stage that is defined but not declared would never run.
template <class S, size_t... kScalar>
constexpr void checkStages(std::index_sequence<kScalar...> /*perTensor*/) {
  using D = Definition<S>;
  static_assert(
      kHasFactor<S> || !DefinesFactor<S>,
      "factor() runs only if there are norms, sums or state for it: declare kNorms, such as "
      "kGradientNorm | kValueNorm, kSums, or a state with Per::kTensor");
  if constexpr (requires { &D::factor; }) {
    static_assert(!(factorCopies<S, kScalar>(std::index_sequence<kScalar...>{}) || ...),
                  "factor() must take its state by reference: write double& b, or const double& b "
                  "if it only reads it, not double b");
  }
  static_assert(
      D::kWholeMatrix || !requires { &D::template transform<double>; },
      "transform() runs only under kWholeMatrix: declare kWholeMatrix = true");
  static_assert(
      !D::kEvalState.empty() || !requires { &D::evalWeight; },
      "evalWeight() needs kEvalState: declare the name of the state that it weighs");
}

template <class S>
constexpr void checkDefinition() {
  using D = Definition<S>;
  static_assert(sizeof(S) <= Algorithm::kMostSettingsBytes,
                "an algorithm's settings may take at most 384 bytes");
  static_assert(std::is_trivially_copyable_v<S> && alignof(S) <= alignof(double),
                "an algorithm's settings must be plain numbers and flags");
  static_assert(kOperandsOf<S> + kLineOperandsOf<S> <= kMostOperands,
                "an algorithm may have at most 4 states per element, less one under kWholeMatrix, "
                "or else one for each per row or column");
  static_assert(kScalarsOf<S> <= kMostStates && kModelStatesOf<S> <= kMostStates,
                "an algorithm may have at most 4 states per tensor, and 4 of the model");
  static_assert(kLinesOf<S> <= kMostStates,
                "an algorithm may have at most 4 states per row or column");
  static_assert(
      kLineOperandsOf<S> == 0 ||
          (countStates<S>(Per::kRow) == 1 && countStates<S>(Per::kColumn) <= 1),
      "without kWholeMatrix there may be one state per row, and beside it one per column");
  static_assert(kLineOperandsOf<S> < 2 || D::kSparse == SparseRows::kRefused,
                "state per column rules out sparse tables");
  static_assert(!D::kStacks || D::kWholeMatrix, "kStacks needs kWholeMatrix");
  checkRule<S, Functor::kRule>();
  checkRule<S, kFirstFunctor<S>>();
  checkSums<S>(std::make_index_sequence<kOperandsOf<S> + kLineOperandsOf<S>>{});
  checkModelFactor<S>(std::make_index_sequence<kModelStatesOf<S>>{});
  checkWrites<S>();
  checkStages<S>(std::make_index_sequence<kScalarsOf<S>>{});
  static_assert(countRole<S>(Role::kRate) == 1 && countRole<S>(Role::kDecay) <= 1 &&
                    countRole<S>(Role::kMaximize) <= 1,
                "one setting must have Role::kRate, and at most one each other role");
  static_assert(
      isIdentifier(D::kName) && hasDistinctNames(D::kSettings) && hasDistinctNames(kStatesOf<S>),
      "names must be distinct, and made of letters, digits and underscores");
  static_assert(countNamed(kStatesOf<S>, kMaster.name) + countNamed(kStatesOf<S>, kLastStep.name) +
                        countNamed(kStatesOf<S>, kAverage.name) +
                        countNamed(kStatesOf<S>, kTraining.name) ==
                    0,
                "the state names master, lastStep, average and training are the library's");
  static_assert(D::kEvalState.empty() || (D::kSparse == SparseRows::kRefused &&
                                          maskOfStates<S>([](const State& state) {
                                            return state.name == D::kEvalState && state.wide &&
                                                   state.onlyWith.empty();
                                          }) != 0),
                "kEvalState must name a wide state per element that is always kept, and rules out "
                "sparse tables");
  static_assert(optionalStatesAreSound<S>(),
                "onlyWith must name a setting, and is for state per element");
  static_assert(startsAreSound<S>(), "startFrom must name a setting");
  static_assert(maskOfStates<S>([](const State& state) {
                  return !state.fineBeside.empty() &&
                         countNamed(kStatesOf<S>, state.fineBeside) == 0;
                }) == 0,
                "fineBeside must name a state");
  static_assert(!kHasDirection<S> || kOptionalStates<S> == 0,
                "an algorithm with kDirectionNorm cannot have optional state");
  static_assert(!D::kWholeMatrix || (D::kSparse == SparseRows::kRefused && !kHasDirection<S>),
                "kWholeMatrix goes with neither sparse tables nor kDirectionNorm");
  static_assert(D::kSparse == SparseRows::kRefused || (D::kNorms & ~kGradientNorm) == 0,
                "an algorithm for sparse tables can take no norm but the gradient's");
}

}  // namespace gradstep::detail
