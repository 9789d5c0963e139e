#pragma once

#include <new>
#include <tuple>

#include "gradstep/optimizers/cpu/CodedLoop.h"
#include "gradstep/optimizers/step/Step.h"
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
  /// Bit i is set if `update` stores operand i.
  unsigned written = 0;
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
  std::tuple<Loops<float>, Loops<double>> opening{};
  std::span<const CodedLoop> coded{};
  void (*factor)(const Step&, size_t tensor) = nullptr;
};

/// Runs a rule on element i. It works on copies, so it sees no aliasing, and its conditional stores
/// become selects.
template <unsigned kAbsent, unsigned kWritten, bool kDirection, class Rule, class T, size_t... kAt>
GRADSTEP_INLINE void runOn(size_t i, const Rule& rule, T gradFactor, const Run<T>& run,
                           std::index_sequence<kAt...> /*all*/) {
  T x[]{((kAbsent >> kAt & 1U) != 0 ? T{0} : run.operands[kAt][i])...};
  x[kGrad] *= gradFactor;
  if constexpr (kDirection) {
    run.out[i] = rule.direction(x[kAt]...);
  } else {
    rule(x[kAt]...);
    (((kWritten & ~kAbsent) >> kAt & 1U ? void(run.operands[kAt][i] = x[kAt]) : void()), ...);
  }
}

#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpass-failed"  // a user's rule need not be vectorisable
#endif

template <class Rule, class T, size_t kCount, unsigned kAbsent, unsigned kWritten, bool kDirection>
void ruleLoop(const AnyRule<T>& any, const Run<T>& shared) {
  vectorised([&]() __attribute__((always_inline)) {
    // No store can reach local copies, so they stay in registers.
    const Rule rule = any.template as<Rule>();
    const T gradFactor = any.gradFactor;
    const Run<T> run = shared;
    for (size_t first = 0; first < run.count; first += kLanes) {
      for (size_t at = 0; at < kCount; ++at) {
        for (size_t k = 0; k < kLanes && (kAbsent >> at & 1U) == 0; k += 64 / sizeof(T))
          __builtin_prefetch(run.ahead[at] + first + k);
      }
#pragma omp simd
      for (size_t k = 0; k < kLanes; ++k) {
        runOn<kAbsent, kWritten, kDirection>(first + k, rule, gradFactor, run,
                                             std::make_index_sequence<kCount>{});
      }
    }
  });
}

#ifdef __clang__
#pragma clang diagnostic pop
#endif

/// Null if a state in kAbsent is not optional.
template <class S, class T, bool kOpening, unsigned kAbsent>
typename Loops<T>::Loop loopWithout() {
  if constexpr ((kAbsent & ~kOptionalStates<S>) != 0) {
    return nullptr;
  } else {
    return ruleLoop<RuleOf<S, T, kOpening>, T, kOperandsOf<S> + kLineOperandsOf<S>,
                    kAbsent << kFirstState, kWrittenOperands<S, kOpening>, false>;
  }
}

template <class S, class T, bool kOpening, unsigned... kMask>
Loops<T> loopsOf(std::integer_sequence<unsigned, kMask...> /*all*/) {
  using Rule = RuleOf<S, T, kOpening>;
  Loops<T> loops{
      [](AnyRule<T>& any, const GroupEntry::Settings& settings, const StepContext& context) {
        new (any.bytes) Rule(makeRule<S, T, kOpening>(settings.as<S>(), context));
      },
      kWrittenOperands<S, kOpening>,
      {loopWithout<S, T, kOpening, kMask>()...}};
  if constexpr (kHasDirection<S>)
    loops.direction = ruleLoop<Rule, T, kOperandsOf<S> + kLineOperandsOf<S>, 0, 0, true>;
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

template <class S, bool kOpening>
auto loopsOf() {
  // Few train in double, so it has just the one loop.
  return std::tuple{
      loopsOf<S, float, kOpening>(std::make_integer_sequence<unsigned, kOptionalStates<S> + 1>{}),
      loopsOf<S, double, kOpening>(std::integer_sequence<unsigned, 0>{})};
}

template <class S>
Stages stagesOf() {
  Stages stages{loopsOf<S, false>()};
  if constexpr (Definition<S>::kWholeMatrix) stages.opening = loopsOf<S, true>();
  stages.coded = codedLoopsOf<S>();
  if constexpr (kHasFactor<S>) stages.factor = setFactor<S>;
  return stages;
}

}  // namespace gradstep::detail::cpu
