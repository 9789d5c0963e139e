#pragma once

#include <new>
#include <tuple>

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/optimizers/cpu/FusedLoop.h"
#include "gradstep/optimizers/step/Step.h"

// The CPU code that depends on the algorithm. It is only the innermost loops, behind function
// pointers, so that all the code around them is compiled once.
namespace gradstep::detail::cpu {

/// Consecutive elements of a rule's operands.
template <class T>
struct Run {
  size_t count;
  T* value;
  const T* grad;
  T* state[kMostStates];
  /// 0 for a table's row, after which the next does not follow.
  size_t lead = kStreamingLead;
};

/// Consecutive bfloat16 elements, two to a word, to be rounded stochastically.
struct PairRun : Run<uint32_t> {
  RoundingNoise noise;
  size_t firstElement;
};

/// Any algorithm's rule, and the scale that the gradient takes on its way in.
template <class T>
struct AnyRule {
  WideScale<T> scale;
  /// All that the loops over elements apply of it. CurrentRule sees to the rest, which is mostly 1.
  T factor;
  alignas(std::max_align_t) std::byte bytes[kMostRuleBytes];

  template <class Rule>
  const Rule& as() const {
    return *std::launder(reinterpret_cast<const Rule*>(bytes));
  }
};

using FusedLoop = void (*)(const AnyRule<float>&, const StoredRun&);

/// By the storage of the state.
struct FusedLoops {
  FusedLoop inFloat = nullptr;
  FusedLoop inBfloat16 = nullptr;
  FusedLoop inBlocks = nullptr;
};

template <class T>
struct Loops {
  void (*update)(const AnyRule<T>&, const Run<T>&) = nullptr;
  /// For T = float. Converting in registers is twice as fast as through a buffer.
  void (*updatePairs)(const AnyRule<T>&, const PairRun&) = nullptr;
  /// For T = float, under kFusesStorage: for float values, and for a master copy of bfloat16.
  FusedLoops fused[2]{};
  /// For an algorithm with kDirectionNorm. Writes only `out`.
  void (*direction)(const AnyRule<T>&, const Run<T>&, T* out) = nullptr;
  // For an algorithm with lines.
  void (*advance)(const AnyRule<T>&, T toMean, size_t count, T* states, const T* norms) = nullptr;
  T (*ofRow)(const AnyRule<T>&, T state, T meanOfRows) = nullptr;
  /// Both at once, for a table's row.
  T (*enterRow)(const AnyRule<T>&, T& state, T meanSquare) = nullptr;
};

template <class T>
struct RuleStage {
  void (*make)(AnyRule<T>&, const GroupEntry::Settings&, const StepContext&) = nullptr;
  /// By TensorEntry::absent, so that state which is not kept costs nothing.
  Loops<T> loops[1U << kMostStates]{};
};

struct Stages {
  std::tuple<RuleStage<float>, RuleStage<double>> rule{};
  std::tuple<RuleStage<float>, RuleStage<double>> opening{};
  void (*factor)(const Step&, size_t tensor) = nullptr;
};

// A loop is handed a const operand for state that is not kept. The rule gets a 0 in its place.

template <class T>
GRADSTEP_INLINE T& keptOrZero(T& kept) {
  return kept;
}

template <class T>
GRADSTEP_INLINE T& keptOrZero(const T& /*absent*/, T&& zero = T{}) {
  return static_cast<T&>(zero);  // a default argument lives until the rule has returned
}

template <class Rule, class T>
struct Update {
  Rule rule;
  T factor;

  template <class... State>
  GRADSTEP_INLINE void operator()(T& w, T g, State&... state) const {
    rule(w, g * factor, keptOrZero(state)...);
  }
};

template <class Rule, class T>
struct Direction {
  Rule rule;
  T factor;

  template <class... State>
  GRADSTEP_INLINE void operator()(T& out, T w, T g, State... copies) const {
    out = rule.direction(w, g * factor, copies...);
  }
};

/// The two bfloat16 elements of a word, as floats. A const word stands for state that is not kept.
template <class Word>
struct Pair {
  static constexpr bool kKept = !std::is_const_v<Word>;
  Word& word;
  float low = kKept ? bitCast<float>(word << 16) : 0;
  float high = kKept ? bitCast<float>(word & 0xffff0000U) : 0;

  /// codecs::Stochastic, on both halves at once. A NaN needs no care here. It came from a bfloat16
  /// or from the CPU, so its low bits are zero, and no nudge can carry out of them.
  GRADSTEP_INLINE void round([[maybe_unused]] uint32_t noise) const {
    if constexpr (kKept) {
      word = (bitCast<uint32_t>(low) + (noise & 0xffffU)) >> 16 |
             ((bitCast<uint32_t>(high) + (noise >> 16)) & 0xffff0000U);
    }
  }
};

template <class Rule>
struct UpdatePairs {
  using NeedsPosition = void;
  Update<Rule, float> update;
  RoundingNoise noise;
  uint32_t firstPair;

  template <class... Words>
  GRADSTEP_INLINE void operator()(Position at, uint32_t& w, uint32_t g, Words&... state) const {
    run(noise.hashOf(firstPair + static_cast<uint32_t>(at.col)), {w}, {g}, Pair<Words>{state}...);
  }

  template <class... Pairs>
  GRADSTEP_INLINE void run(uint32_t hash, Pair<uint32_t> w, Pair<uint32_t> g,
                           Pairs... state) const {
    update(w.low, g.low, state.low...);
    update(w.high, g.high, state.high...);
    // The value comes last, since it waits longest for its result.
    [[maybe_unused]] unsigned operand = 0;
    (state.round(RoundingNoise::ofPair(hash, ++operand)), ...);
    w.round(RoundingNoise::ofPair(hash, 0));
  }
};

/// State that is not kept is given the gradient's address, whose loads nothing then uses.
template <unsigned kAbsent, size_t kIndex, class T>
auto* stateOf(const Run<T>& run) {
  if constexpr ((kAbsent >> kIndex & 1U) != 0) {
    return run.grad;
  } else {
    return run.state[kIndex];
  }
}

template <class S, class Rule, class Grad, class Stored, size_t... kState>
void updateStored(const AnyRule<float>& any, const StoredRun& run) {
  vectorised([&]() __attribute__((always_inline)) {
    fusedLoop<Grad>(
        Update<Rule, float>{any.as<Rule>(), any.factor}, run,
        StoredLane<std::conditional_t<(kOptionalStates<S> >> kState & 1U) != 0, void, Stored>,
                   (kNonNegativeStates<S> >> kState & 1U) == 0>(run, kState)...);
  });
}

template <class S, class Rule, class T, unsigned kAbsent, size_t... kState>
Loops<T> loopsOf(std::index_sequence<kState...> /*all*/) {
  Loops<T> loops;
  if constexpr ((kAbsent & ~kOptionalStates<S>) == 0) {
    loops.update = [](const AnyRule<T>& any, const Run<T>& run) {
      streamRun(Update<Rule, T>{any.template as<Rule>(), any.factor}, run.count, run.lead,
                run.value, run.grad, stateOf<kAbsent, kState>(run)...);
    };
    if constexpr (std::is_same_v<T, float> && kWideOperands<S> == 0 && kLineOperandsOf<S> == 0) {
      loops.updatePairs = [](const AnyRule<T>& any, const PairRun& run) {
        const UpdatePairs<Rule> op{{any.template as<Rule>(), any.factor},
                                   run.noise,
                                   static_cast<uint32_t>(run.firstElement / 2)};
        streamRun(op, run.count, run.lead, run.value, run.grad, stateOf<kAbsent, kState>(run)...);
      };
      if constexpr (Definition<S>::kFusesStorage && !Definition<S>::kWholeMatrix &&
                    kAbsent == kOptionalStates<S>) {
        loops.fused[0] = {nullptr, updateStored<S, Rule, float, bfloat16, kState...>,
                          updateStored<S, Rule, float, Block, kState...>};
        loops.fused[1] = {updateStored<S, Rule, bfloat16, float, kState...>,
                          updateStored<S, Rule, bfloat16, bfloat16, kState...>,
                          updateStored<S, Rule, bfloat16, Block, kState...>};
      }
    }
    if constexpr (kLineOperandsOf < S >> 0) {
      loops.advance = [](const AnyRule<T>& any, T toMean, size_t count, T* states, const T* norms) {
        applyRun(AdvanceLine<Rule, T>{any.template as<Rule>(), any.scale, toMean}, {}, count,
                 states, norms);
      };
      loops.enterRow = [](const AnyRule<T>& any, T& state, T meanSquare) -> T {
        any.template as<Rule>().advance(state, meanSquare);
        return any.template as<Rule>().ofRow(state, 0);
      };
      loops.ofRow = [](const AnyRule<T>& any, T state, T meanOfRows) -> T {
        return any.template as<Rule>().ofRow(state, meanOfRows);
      };
    }
    if constexpr (kHasDirection<S>) {
      loops.direction = [](const AnyRule<T>& any, const Run<T>& run, T* out) {
        streamRun(Direction<Rule, T>{any.template as<Rule>(), any.factor}, run.count, run.lead, out,
                  static_cast<const T*>(run.value), run.grad,
                  static_cast<const T*>(run.state[kState])...);
      };
    }
  }
  return loops;
}

template <class S, class T, bool kOpening, unsigned... kAbsent>
RuleStage<T> ruleStageOf(std::integer_sequence<unsigned, kAbsent...> /*all*/) {
  using Rule = RuleOf<S, T, kOpening>;
  return {[](AnyRule<T>& any, const GroupEntry::Settings& settings, const StepContext& context) {
            new (any.bytes) Rule(makeRule<S, T, kOpening>(settings.as<S>(), context));
          },
          {loopsOf<S, Rule, T, kAbsent>(
              std::make_index_sequence<kOperandsOf<S> + kLineOperandsOf<S>>{})...}};
}

template <class S, bool kOpening>
auto ruleStagesOf() {
  const std::make_integer_sequence<unsigned, kOptionalStates<S> + 1> masks;
  return std::tuple{ruleStageOf<S, float, kOpening>(masks),
                    ruleStageOf<S, double, kOpening>(masks)};
}

template <class S>
Stages stagesOf() {
  Stages stages{ruleStagesOf<S, false>()};
  if constexpr (Definition<S>::kWholeMatrix) stages.opening = ruleStagesOf<S, true>();
  if constexpr (kHasFactor<S>) stages.factor = setFactor<S>;
  return stages;
}

}  // namespace gradstep::detail::cpu
