#pragma once

#include <algorithm>

#include "gradstep/matrix/detail/Functors.h"
#include "gradstep/optimizers/algorithm/Declaration.h"

// What the compiler works out from a Definition.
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

/// The rule's operands for each element: the value, the gradient, state and any workspace.
template <class S>
inline constexpr size_t kOperandsOf = kFirstState + countStates<S>(Per::kElement) +
                                      (Definition<S>::kWholeMatrix ? 1 : 0);
template <class S>
inline constexpr size_t kLinesOf = countStates<S>(Per::kRow) + countStates<S>(Per::kColumn);
/// Those that follow: what the rule makes of its row's state, and its column's state.
template <class S>
inline constexpr size_t kLineOperandsOf = Definition<S>::kWholeMatrix ? 0 : kLinesOf<S>;
template <class S>
inline constexpr size_t kScalarsOf = countStates<S>(Per::kTensor);
template <class S>
inline constexpr size_t kModelStatesOf = countStates<S>(Per::kModel);
template <class S>
inline constexpr bool kHasSums = Definition<S>::kSums != 0;
template <class S>
concept DefinesFactor = requires {
  &Definition<S>::factor;
}
|| requires { Definition<S>::factor(S{}, StepContext{}, TensorNorms{}); };
template <class S>
concept DefinesModelFactor = requires {
  &Definition<S>::modelFactor;
}
|| requires { Definition<S>::modelFactor(S{}, Sums{}); };
/// Whether factor() has anything to go by but sums.
template <class S>
inline constexpr bool kAlwaysHasFactor = Definition<S>::kNorms != 0 || kScalarsOf<S> > 0;
template <class S>
inline constexpr bool kHasFactor = kAlwaysHasFactor<S> || (kHasSums<S> && DefinesFactor<S>);
template <class S>
inline constexpr bool kHasModelFactor = kModelStatesOf<S> > 0 ||
                                        (kHasSums<S> && DefinesModelFactor<S>);
template <class S>
inline constexpr bool kHasDirection = (Definition<S>::kNorms & kDirectionNorm) != 0;
template <class S>
inline constexpr unsigned kOptionalStates = maskOfStates<S>([](const State& state) {
  return !state.onlyWith.empty();
});
template <class S>
inline constexpr unsigned kDoubleScalars =
    maskOfStates<S>([](const State& state) { return state.wide; }, Per::kTensor);

template <class S>
constexpr PassList passesOf(bool withSums) {
  PassList passes{Pass::kUpdate};
  if (kLineOperandsOf < S >> 0)
    passes.add({Pass::kSumLines, Pass::kAdvanceLines, Pass::kSumCrossing, Pass::kAdvanceCrossing});
  if (kLineOperandsOf < S >> 1) passes.add({Pass::kSumRows});
  if (Definition<S>::kNorms != 0) passes.add({Pass::kSumNorms});
  if (kHasSums<S> && withSums) passes.add({Pass::kSumTerms});
  if (kHasModelFactor<S>) passes.add({Pass::kModelFactor});
  if (withSums ? kHasFactor<S> : kAlwaysHasFactor<S>) passes.add({Pass::kFactor});
  if (Definition<S>::kWholeMatrix) passes.add({Pass::kOpening, Pass::kTransform});
  return passes;
}

/// The place in kSettings of the one that has this role, or their number if none has.
template <class S>
constexpr size_t indexOfRole(Role role) {
  size_t index = 0;
  for (const auto& setting : Definition<S>::kSettings) {
    if (setting.role == role) break;
    ++index;
  }
  return index;
}

template <class S, Role kRole>
inline constexpr size_t kIndexOfRole = indexOfRole<S>(kRole);
template <class S>
inline constexpr size_t kSettingCount = std::size(Definition<S>::kSettings);
template <class S, size_t kIndex>
inline constexpr auto kMemberOf = std::get<Definition<S>::kSettings[kIndex].member.index()>(
    Definition<S>::kSettings[kIndex].member);

template <Role kRole, class S>
GRADSTEP_HD void setRole(S& settings, [[maybe_unused]] double value) {
  if constexpr (kIndexOfRole<S, kRole> < kSettingCount<S>) {
    constexpr auto kMember = kMemberOf<S, kIndexOfRole<S, kRole>>;
    settings.*kMember = static_cast<std::remove_reference_t<decltype(settings.*kMember)>>(value);
  }
}

/// The settings as a Definition is given them. The rate and the decay are those of the context, so
/// a rule that reads them here still follows the schedule and the parameter's options.
template <class S>
GRADSTEP_HD S settingsIn(const StepContext& context, S settings) {
  setRole<Role::kRate>(settings, context.rate);
  setRole<Role::kDecay>(settings, context.decay);
  return settings;
}

/// What a Definition makes to run on each element.
enum class Functor { kRule, kOpening, kTerms };

template <class S, class T, Functor kFunctor>
GRADSTEP_HD auto makeRule(const S& settings, StepContext context) {
  if constexpr (kFunctor == Functor::kTerms || !(kHasFactor<S> || kHasModelFactor<S>))
    context.factor = kNan<double>;
  if constexpr (kFunctor == Functor::kOpening) {
    return Definition<S>::template opening<T>(settingsIn(context, settings), context);
  } else if constexpr (kFunctor == Functor::kTerms) {
    return Definition<S>::template terms<T>(settingsIn(context, settings), context);
  } else {
    return Definition<S>::template rule<T>(settingsIn(context, settings), context);
  }
}

template <class S, class T, Functor kFunctor = Functor::kRule>
using RuleOf = decltype(makeRule<S, T, kFunctor>(S{}, StepContext{}));

/// As masks, the operands that a functor takes by reference, and those that it takes as Unused.
struct OperandUse {
  unsigned byReference;
  unsigned unused;
};

template <class Rule, size_t... kIndex>
constexpr OperandUse operandUseOf(std::index_sequence<kIndex...> /*all*/) {
  using Arguments = std::tuple<std::conditional_t<kIndex == kGrad, double, double&>...>;
  return {((takesCopyOf<Rule, Arguments, kIndex>() ? 0U : 1U << kIndex) | ...),
          ((ProbeOf<Rule, Arguments, kIndex>::template kIsFor<Unused> ? 1U << kIndex : 0U) | ...)};
}

template <class S, Functor kFunctor>
inline constexpr OperandUse kOperandUse = operandUseOf<RuleOf<S, double, kFunctor>>(
    std::make_index_sequence<kOperandsOf<S> + kLineOperandsOf<S>>{});
template <class S>
inline constexpr unsigned kAllOperands = (1U << kOperandsOf<S>)-1;
/// Bit i is set if the functor need not be given operand i.
template <class S, Functor kFunctor>
inline constexpr unsigned kUnusedOperands = kOperandUse<S, kFunctor>.unused& kAllOperands<S>;
/// And if it may change it. One that it takes by value is not stored again.
template <class S, Functor kFunctor>
inline constexpr unsigned kWrittenOperands = kOperandUse<S, kFunctor>.byReference& kAllOperands<S> &
                                             ~kUnusedOperands<S, kFunctor> & ~(1U << kGrad);

/// A rule may have a flag that it returns from fork(). Its CPU loops are then compiled for each
/// value, and so are free of the tests of that flag.
template <class Rule>
concept Forks = requires(const Rule& rule) {
  { rule.fork() } -> std::same_as<bool>;
};

inline constexpr size_t kMostRuleBytes = 256;

template <class List, class Test>
constexpr auto countIf(const List& list, const Test& test) {
  return std::count_if(std::begin(list), std::end(list), test);
}

}  // namespace gradstep::detail
