#pragma once

#include <algorithm>

#include "gradstep/optimizers/algorithm/Declaration.h"

// What the compiler works out from a Definition, and what it refuses in one.
namespace gradstep::detail {

template <class S>
inline constexpr std::span<const State> kStatesOf{Definition<S>::kStates};

template <class S>
constexpr size_t countStates(Per per) {
  size_t count = 0;
  for (const State& state : kStatesOf<S>) count += state.per == per ? 1 : 0;
  return count;
}

/// Bit i is set if state i of that extent passes the test.
template <class S, class Test>
constexpr unsigned maskOfStates(const Test& test, Per per = Per::kElement) {
  unsigned mask = 0;
  unsigned bit = 1;
  for (const State& state : kStatesOf<S>) {
    if (state.per != per) continue;
    mask |= test(state) ? bit : 0;
    bit <<= 1;
  }
  return mask;
}

/// The rule's operands after the value and the gradient.
template <class S>
inline constexpr size_t kOperandsOf = countStates<S>(Per::kElement) +
                                      (Definition<S>::kWholeMatrix ? 1 : 0);
template <class S>
inline constexpr size_t kLinesOf = countStates<S>(Per::kRow) + countStates<S>(Per::kColumn);
/// Those that follow: what the rule makes of its row's state, and its column's state.
template <class S>
inline constexpr size_t kLineOperandsOf = Definition<S>::kWholeMatrix ? 0 : kLinesOf<S>;
template <class S>
inline constexpr size_t kScalarsOf = countStates<S>(Per::kTensor);
template <class S>
inline constexpr bool kHasFactor = Definition<S>::kNorms != 0 || kScalarsOf<S> > 0;
template <class S>
inline constexpr bool kHasDirection = (Definition<S>::kNorms & kDirectionNorm) != 0;
template <class S>
inline constexpr unsigned kOptionalStates = maskOfStates<S>([](const State& state) {
  return !state.onlyWith.empty();
});
template <class S>
inline constexpr unsigned kRareStates = maskOfStates<S>([](const State& state) {
  return state.rare;
});
template <class S>
inline constexpr unsigned kNonNegativeStates = maskOfStates<S>([](const State& state) {
  return state.nonNegative;
});
template <class S>
inline constexpr unsigned kDoubleScalars =
    maskOfStates<S>([](const State& state) { return state.wide; }, Per::kTensor);
/// The operands that are in the arithmetic's type in every mode: wide state, and the workspace.
template <class S>
inline constexpr unsigned kWideOperands =
    maskOfStates<S>([](const State& state) { return state.wide; }) |
    (Definition<S>::kWholeMatrix ? 1U << countStates<S>(Per::kElement) : 0);
/// Whether it has state that a StateStorage applies to.
template <class S>
inline constexpr bool kMayBeMixed = kWideOperands<S> + 1 != 1U << kOperandsOf<S>;

/// The algorithm's rule, or its opening rule.
template <class S, class T, bool kOpening>
GRADSTEP_HD auto makeRule(const S& settings, const StepContext& context) {
  if constexpr (kOpening) {
    return Definition<S>::template opening<T>(settings, context);
  } else {
    return Definition<S>::template rule<T>(settings, context);
  }
}

template <class S, class T, bool kOpening = false>
using RuleOf = decltype(makeRule<S, T, kOpening>(S{}, StepContext{}));

inline constexpr size_t kMostRuleBytes = 256;

constexpr bool isIdentifier(std::string_view name) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  return !name.empty() && name.find_first_not_of(kLetters) == std::string_view::npos;
}

template <class List, class Test>
constexpr auto countIf(const List& list, const Test& test) {
  return std::count_if(std::begin(list), std::end(list), test);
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

template <class S, bool kOpening>
constexpr void checkRule() {
  using Rule = RuleOf<S, double, kOpening>;
  static_assert(sizeof(Rule) <= kMostRuleBytes, "a rule may take at most 256 bytes in double");
  static_assert(std::is_trivially_destructible_v<Rule>, "a rule must be plain numbers and flags");
  static_assert(
      takesOperands<Rule, double>(std::make_index_sequence<kOperandsOf<S> + kLineOperandsOf<S>>{}),
      "a rule must be callable, as a const object, on (T& w, T g) and a T& for each "
      "state per element, and then a T for each per row or column");
}

template <class S>
constexpr void checkDefinition() {
  using D = Definition<S>;
  static_assert(sizeof(S) <= Algorithm::kMostSettingsBytes,
                "an algorithm's settings may take at most 128 bytes");
  static_assert(std::is_trivially_copyable_v<S> && alignof(S) <= alignof(double),
                "an algorithm's settings must be plain numbers and flags");
  static_assert(kOperandsOf<S> + kLineOperandsOf<S> <= kMostStates,
                "an algorithm may have at most 4 states per element, less one under kWholeMatrix, "
                "or else one for each per row or column");
  static_assert(kScalarsOf<S> <= kMostStates, "an algorithm may have at most 4 states per tensor");
  static_assert(kLinesOf<S> <= kMostStates,
                "an algorithm may have at most 4 states per row or column");
  static_assert(
      kLineOperandsOf<S> == 0 || (countStates<S>(Per::kRow) == 1 &&
                                  countStates<S>(Per::kColumn) <= 1 && kRareStates<S> == 0),
      "without kWholeMatrix there may be one state per row, and beside it one per column, but none "
      "that is rare");
  static_assert(kLineOperandsOf<S> < 2 || D::kSparse == SparseRows::kRefused,
                "state per column rules out sparse tables");
  static_assert(!D::kStacks || (D::kWholeMatrix && kLinesOf<S> == 0),
                "kStacks needs kWholeMatrix, and rules out state per row or column");
  checkRule<S, false>();
  checkRule<S, D::kWholeMatrix>();
  static_assert(countRole<S>(Role::kRate) == 1 && countRole<S>(Role::kDecay) <= 1 &&
                    countRole<S>(Role::kMaximize) <= 1,
                "one setting must have Role::kRate, and at most one each other role");
  static_assert(
      isIdentifier(D::kName) && hasDistinctNames(D::kSettings) && hasDistinctNames(kStatesOf<S>),
      "names must be distinct, and made of letters, digits and underscores");
  static_assert(countNamed(kStatesOf<S>, kMaster) + countNamed(kStatesOf<S>, kLastStep) +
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
  static_assert(
      kRareStates<S> == 0 || 2 * (kRareStates<S> & kOptionalStates<S>) == 1U << kOperandsOf<S>,
      "only the rule's last operand can be rare, and it needs onlyWith");
  static_assert(!kHasDirection<S> || kOptionalStates<S> == 0,
                "an algorithm with kDirectionNorm cannot have optional state");
  static_assert(!D::kWholeMatrix || (D::kSparse == SparseRows::kRefused && !kHasDirection<S>),
                "kWholeMatrix goes with neither sparse tables nor kDirectionNorm");
  static_assert(D::kSparse == SparseRows::kRefused || (D::kNorms & ~kGradientNorm) == 0,
                "an algorithm for sparse tables can take no norm but the gradient's");
}

}  // namespace gradstep::detail
