#pragma once

#include <new>
#include <tuple>

#include "gradstep/optimizers/cpu/CodedLoop.h"
#include "gradstep/optimizers/step/Factors.h"
#include "gradstep/utils/detail/Isa.h"

// The CPU code that depends on the algorithm. It is only the innermost loops, behind function
// pointers, so that all the code around them is compiled once.
namespace gradstep::detail::cpu {

/// A rule's loop takes this many elements at a time, and has no tail. That keeps it quick to
/// compile.
inline constexpr size_t kLanes = 16;

/// Consecutive elements of a rule's operands, with room up to the next multiple of kLanes.
template <class T>
struct Run {
  size_t count;
  T* operands[kMostOperands];
  /// What to prefetch while working on each operand's first element, and so on from there.
  const T* ahead[kMostOperands];
  /// Where a direction goes.
  T* out;
  /// What terms are added to.
  Sums* sums = nullptr;
};

/// Any algorithm's rule.
template <class T>
struct AnyRule {
  /// The gradient's multiplier in the inner loop.
  T gradFactor;
  alignas(std::max_align_t) std::byte bytes[kMostRuleBytes];

  template <class Rule>
  const Rule& as() const {
    return *std::launder(reinterpret_cast<const Rule*>(bytes));
  }
};

template <class T>
struct Loops {
  using Loop = void (*)(const AnyRule<T>&, const Run<T>&);

  void (*make)(AnyRule<T>&, const GroupEntry::Settings&, const StepContext&) = nullptr;
  /// Bit i is set if `update` stores operand i, and if it does not touch it.
  unsigned written = 0;
  unsigned unused = 0;
  /// By a mask of the states that are not kept, and which that loop therefore does not touch. Where
  /// there is none for a mask, the first is given zeros.
  Loop update[1U << kMostStates]{};
  /// For an algorithm with kDirectionNorm. It writes only Run::out.
  Loop direction = nullptr;
  // For an algorithm with lines.
  void (*advance)(const AnyRule<T>&, size_t count, T* states, const T* meanSquares) = nullptr;
  T (*ofRow)(const AnyRule<T>&, T state, T meanOfRows) = nullptr;
};

struct Stages {
  std::tuple<Loops<float>, Loops<double>> rule{};
  /// Of the opening rule, or of the terms.
  std::tuple<Loops<float>, Loops<double>> first{};
  std::span<const CodedLoop> coded{};
  void (*factor)(const Step&, size_t tensor) = nullptr;
  double (ModelShare::*modelFactor)(const ModelShare::Total&) const = nullptr;
};

/// What a loop does with its functor.
struct LoopPlan {
  size_t operands;
  unsigned absent = 0;
  unsigned written = 0;
  bool direction = false;
  size_t sums = 0;
};

/// Runs a functor on element first + k, and puts any terms in lane k. It works on copies, so it
/// sees no aliasing, and its conditional stores become selects.
template <LoopPlan kPlan, class Rule, class T, size_t... kAt, size_t... kSum>
GRADSTEP_INLINE void runOn(size_t first, size_t k, const Rule& rule, T gradFactor,
                           const Run<T>& run, [[maybe_unused]] T (*lanes)[kLanes],
                           std::index_sequence<kAt...> /*operands*/,
                           std::index_sequence<kSum...> /*sums*/) {
  const size_t i = first + k;
  T x[]{((kPlan.absent >> kAt & 1U) != 0 ? T{0} : run.operands[kAt][i])...};
  x[kGrad] *= gradFactor;
  if constexpr (kPlan.direction) {
    run.out[i] = rule.direction(x[kAt]...);
  } else if constexpr (kPlan.sums > 0) {
    const auto terms = rule(x[kAt]...);
    ((lanes[kSum][k] = terms.of[kSum]), ...);
  } else {
    rule(x[kAt]...);
  }
  constexpr unsigned kStored = kPlan.written & ~kPlan.absent;
  ((kStored >> kAt & 1U ? void(run.operands[kAt][i] = x[kAt]) : void()), ...);
}

#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpass-failed"  // a user's rule need not be vectorisable
#endif

template <LoopPlan kPlan, class Rule, class T>
GRADSTEP_INLINE void runOnAll(const Rule& rule, T gradFactor, const Run<T>& run) {
  constexpr size_t kRows = atLeast<size_t>(kPlan.sums, 1);
  T totals[kRows][kLanes]{};
  for (size_t first = 0; first < run.count; first += kLanes) {
    for (size_t at = 0; at < kPlan.operands; ++at) {
      for (size_t k = 0; k < kLanes && (kPlan.absent >> at & 1U) == 0; k += 64 / sizeof(T))
        __builtin_prefetch(run.ahead[at] + first + k);
    }
    T terms[kRows][kLanes];
#pragma omp simd
    for (size_t k = 0; k < kLanes; ++k) {
      runOn<kPlan>(first, k, rule, gradFactor, run, terms,
                   std::make_index_sequence<kPlan.operands>{},
                   std::make_index_sequence<kPlan.sums>{});
    }
    // Lanes past the run's end do not count.
    const auto inRun = static_cast<int32_t>(run.count - first);
    for (size_t sum = 0; sum != kPlan.sums; ++sum) {
#pragma omp simd
      for (int32_t k = 0; k < int32_t{kLanes}; ++k) totals[sum][k] += k < inRun ? terms[sum][k] : 0;
    }
  }
  for (size_t sum = 0; sum != kPlan.sums; ++sum) {
    for (const T total : totals[sum]) run.sums->of[sum] += total;
  }
}

template <class Rule, class T, LoopPlan kPlan>
void ruleLoop(const AnyRule<T>& any, const Run<T>& shared) {
  vectorised([&]() __attribute__((always_inline)) {
    // No store can reach local copies, so they stay in registers.
    const Rule rule = any.template as<Rule>();
    const Run<T> run = shared;
    if constexpr (Forks<Rule>) {
      if (rule.fork()) return runOnAll<kPlan>(rule, any.gradFactor, run);
    }
    runOnAll<kPlan>(rule, any.gradFactor, run);
  });
}

#ifdef __clang__
#pragma clang diagnostic pop
#endif

/// Null if a state in kAbsent is not optional.
template <class S, class T, Functor kFunctor, unsigned kAbsent>
typename Loops<T>::Loop loopWithout() {
  if constexpr ((kAbsent & ~kOptionalStates<S>) != 0) {
    return nullptr;
  } else {
    constexpr LoopPlan kPlan{.operands = kOperandsOf<S> + kLineOperandsOf<S>,
                             .absent = kAbsent << kFirstState | kUnusedOperands<S, kFunctor>,
                             .written = kWrittenOperands<S, kFunctor>,
                             .sums = kFunctor == Functor::kTerms ? Definition<S>::kSums : 0};
    return ruleLoop<RuleOf<S, T, kFunctor>, T, kPlan>;
  }
}

template <class S, class T, Functor kFunctor, unsigned... kMask>
Loops<T> loopsOf(std::integer_sequence<unsigned, kMask...> /*all*/) {
  using Rule = RuleOf<S, T, kFunctor>;
  Loops<T> loops{
      [](AnyRule<T>& any, const GroupEntry::Settings& settings, const StepContext& context) {
        new (any.bytes) Rule(makeRule<S, T, kFunctor>(settings.as<S>(), context));
      },
      kWrittenOperands<S, kFunctor>,
      kUnusedOperands<S, kFunctor>,
      {loopWithout<S, T, kFunctor, kMask>()...}};
  if constexpr (kHasDirection<S> && kFunctor == Functor::kRule) {
    constexpr LoopPlan kPlan{.operands = kOperandsOf<S> + kLineOperandsOf<S>, .direction = true};
    loops.direction = ruleLoop<Rule, T, kPlan>;
  }
  if constexpr (kLineOperandsOf<S> != 0) {
    loops.advance = [](const AnyRule<T>& any, size_t count, T* states, const T* meanSquares) {
      for (size_t i = 0; i < count; ++i) any.template as<Rule>().advance(states[i], meanSquares[i]);
    };
    loops.ofRow = [](const AnyRule<T>& any, T state, T mean) -> T {
      return any.template as<Rule>().ofRow(state, mean);
    };
  }
  return loops;
}

template <class S, Functor kFunctor>
auto loopsOf() {
  // Few train in double, so it has just the one loop.
  return std::tuple{
      loopsOf<S, float, kFunctor>(std::make_integer_sequence<unsigned, kOptionalStates<S> + 1>{}),
      loopsOf<S, double, kFunctor>(std::integer_sequence<unsigned, 0>{})};
}

template <class S>
Stages stagesOf() {
  Stages stages{loopsOf<S, Functor::kRule>()};
  if constexpr (Definition<S>::kWholeMatrix) stages.first = loopsOf<S, Functor::kOpening>();
  if constexpr (kHasSums<S>) stages.first = loopsOf<S, Functor::kTerms>();
  if constexpr (kHasModelFactor<S>) stages.modelFactor = &ModelShare::factorFor<S>;
  stages.coded = codedLoopsOf<S>();
  if constexpr (kHasFactor<S>) stages.factor = setFactor<S>;
  return stages;
}

}  // namespace gradstep::detail::cpu
