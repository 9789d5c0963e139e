#pragma once

#include "gradstep/optimizers/algorithm/Traits.h"
#include "gradstep/optimizers/cpu/Avx2Codecs.h"
#include "gradstep/optimizers/storage/Noise.h"
#include "gradstep/optimizers/storage/Summary.h"

// For the usual mixtures of storage, each rule has a loop that keeps the numbers in registers on
// their way from the codecs and back. Tiles serve all other mixtures, with the same bits.
namespace gradstep::detail::cpu {

struct CodedRun {
  static constexpr size_t kGrain = 16;

  /// They begin at an even one, and are a multiple of kGrain, or else whole blocks.
  Range elements;
  Noise noise;
  Cursor cursors[kMostOperands];
};

struct CodedLoop {
  Mixture mixture = 0;
  /// It needs AVX2. It returns how many it did, since it stops at a block that is not all finite.
  size_t (*run)(const void* rule, float gradFactor, const CodedRun&) = nullptr;
};

#ifdef __x86_64__
namespace avx2 {

/// A block's new numbers, which wait for their scale.
struct alignas(32) WaitingBlock {
  float numbers[BlockGrid::kSize];
};

/// In Codecs.cpp. `largest` is of the numbers' bits, less the sign if codes have one.
template <bool kSigned>
[[GRADSTEP_AVX2]] void narrowBlock(const Cursor& to, size_t first, const WaitingBlock& block,
                                   __m256i largest, const uint32_t* hashes, unsigned stream);

[[GRADSTEP_AVX2]] inline __m256i noiseFrom(const uint32_t* hashes, unsigned stream) {
  return _mm256_mullo_epi32(loadLanes(hashes),
                            _mm256_set1_epi32(static_cast<int32_t>(Noise::ofPair(1, stream))));
}

/// One operand of a coded loop.
template <Stored kStored, bool kWritten, bool kInOrder>
class CodedOperand {
 public:
  static constexpr bool kSigned = kStored == Stored::kSigned;

  CodedOperand(const Cursor& cursor, unsigned stream, WaitingBlock& waiting)
      : cursor_(cursor), stream_(stream), waiting_(waiting) {}

  [[GRADSTEP_AVX2]] bool beginBlock(size_t first) {
    if constexpr (!isBlocks(kStored)) return true;
    const BlockCode<kSigned> code(static_cast<uint16_t>(cursor_.side[first / BlockGrid::kSize]));
    floor_ = code.floor() >> 16;
    largest_ = all(0);
    return code.allFinite();
  }

  [[GRADSTEP_AVX2]] void widen(size_t i) {
    if constexpr (kStored == Stored::kFloat) {
      const float* const floats = fetch<float>(cursor_.data, i);
      for (size_t k = 0; k < 16; k += 8) _mm256_storeu_ps(x_ + k, _mm256_loadu_ps(floats + k));
    } else if constexpr (isBlocks(kStored)) {
      widenCodes<kSigned>(x_, fetch<uint8_t>(cursor_.data, i), floor_);
    } else if constexpr (kStored != Stored::kAbsent) {
      const __m256i values = loadLanes<kInOrder>(fetch<uint16_t>(cursor_.data, i));
      storeFloats(
          x_, kStored == Stored::kSplit
                  ? wordFrom<bfloat16>(values, loadLanes<kInOrder>(fetch<int16_t>(cursor_.side, i)))
                  : Halves{values, all(0)});
    }
  }

  float get(size_t k) const { return kStored == Stored::kAbsent ? 0 : x_[k]; }
  void set(size_t k, float x) {
    if (kWritten && kStored != Stored::kAbsent) x_[k] = x;
  }

  [[GRADSTEP_AVX2]] void narrow(size_t i, const uint32_t* hashes) {
    if constexpr (kWritten && (kStored == Stored::kFloat || isBlocks(kStored))) {
      float* const to = isBlocks(kStored) ? waiting_.numbers + i % BlockGrid::kSize
                                          : static_cast<float*>(cursor_.data) + i;
      for (size_t k = 0; k < 16; k += 8) {
        const __m256i bits = loadLanes(x_ + k);
        storeLanes(to + k, bits);
        if (isBlocks(kStored))
          largest_ = _mm256_max_epu32(
              largest_, kSigned ? _mm256_and_si256(bits, _mm256_set1_epi32(INT32_MAX)) : bits);
      }
    } else if constexpr (kWritten && kStored != Stored::kAbsent) {
      const Halves word = halvesOf(x_);
      storeLanes<kInOrder>(
          static_cast<uint16_t*>(cursor_.data) + i,
          kStored == Stored::kSplit ? valueOf(word) : rounded(word, noiseFrom(hashes, stream_)));
      if (kStored == Stored::kSplit) storeLanes<kInOrder>(cursor_.side + i, word.low);
    }
  }

  [[GRADSTEP_AVX2]] void endBlock(size_t first, const uint32_t* hashes) const {
    if constexpr (kWritten && isBlocks(kStored))
      narrowBlock<kSigned>(Cursor(cursor_), first, waiting_, largest_, hashes, stream_);
  }

 private:
  template <class Element>
  static const Element* fetch(const void* array, size_t i) {
    constexpr size_t kAhead = 512;
    __builtin_prefetch(static_cast<const Element*>(array) + i + kAhead);
    return static_cast<const Element*>(array) + i;
  }

  Cursor cursor_;
  unsigned stream_;
  WaitingBlock& waiting_;
  uint32_t floor_ = 0;
  __m256i largest_{};
  float x_[CodedRun::kGrain]{};
};

#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpass-failed"  // a user's rule need not be vectorisable
#endif

template <bool kInOrder, bool kBlocks, class Rule, class Value, class Grad, class... States>
[[GRADSTEP_AVX2]] size_t runCoded(const Rule rule, float gradFactor, const Range elements,
                                  const Noise noise, Value&& value, Grad&& grad,
                                  States&&... states) {
  constexpr size_t kGrain = CodedRun::kGrain;
  constexpr size_t kRound = kBlocks ? BlockGrid::kSize : kGrain;
  uint32_t pairs[8]{0, 1, kInOrder ? 4 : 2, kInOrder ? 5 : 3, kInOrder ? 2 : 4, kInOrder ? 3 : 5,
                    6, 7};
  for (uint32_t& pair : pairs) pair += static_cast<uint32_t>(elements.begin / 2);
  size_t first = 0;
  for (; first < elements.size() && (states.beginBlock(first) && ...); first += kRound) {
    uint32_t hashes[kRound / 2];
#ifndef __CUDACC__  // nvcc warns of this pragma
#pragma GCC unroll 1
#endif
    for (size_t done = 0; done < kRound; done += kGrain) {
      const size_t i = first + done;
      value.widen(i), grad.widen(i), (states.widen(i), ...);
#pragma omp simd
      for (size_t k = 0; k < kGrain; ++k) {
        // On copies, so that the rule's conditional stores become selects.
        [&](float w, float g, auto... copies) {
          rule(w, g, copies...);
          value.set(k, w), (states.set(k, copies), ...);
        }(value.get(k), grad.get(k) * gradFactor, states.get(k)...);
      }
      uint32_t* const own = hashes + done / 2;
#pragma omp simd
      for (size_t k = 0; k < 8; ++k) own[k] = noise.hashOf(std::exchange(pairs[k], pairs[k] + 8));
      value.narrow(i, own), (states.narrow(i, own), ...);
    }
    (states.endBlock(first, hashes), ...);
  }
  return first;
}

#ifdef __clang__
#pragma clang diagnostic pop
#endif

template <class Rule, Mixture kMixture, unsigned kWritten, size_t... kAt>
[[GRADSTEP_AVX2, gnu::flatten]] size_t codedLoop(const void* rule, float gradFactor,
                                                 const CodedRun& run) {
  constexpr bool kBlocks = (isBlocks(storedIn(kMixture, kAt)) || ...);
  // A rule does not care in which order it meets the elements, if all its operands agree.
  constexpr bool kInOrder = kBlocks || ((storedIn(kMixture, kAt) == Stored::kFloat) || ...);
  WaitingBlock waiting[sizeof...(kAt)];
  const Rule own = *std::launder(static_cast<const Rule*>(rule));
  const auto runAll = [&] {
    return runCoded<kInOrder, kBlocks>(
        own, gradFactor, run.elements, run.noise,
        CodedOperand<storedIn(kMixture, kAt), (kWritten >> kAt & 1U) != 0, kInOrder>(
            run.cursors[kAt], Noise::streamOf(kAt), waiting[kAt])...);
  };
  if constexpr (Forks<Rule>) {
    if (own.fork()) return runAll();
  }
  return runAll();
}

}  // namespace avx2

/// As the optimizer would store it, without the states in kMissing. The gradient has the value's
/// type.
template <class S, unsigned kMissing>
constexpr Stored usuallyStored(size_t operand, Stored values, Stored states) {
  using enum Stored;
  if (operand < kFirstState) return operand == kGrad && values == kSplit ? kBfloat16 : values;
  const unsigned bit = 1U << (operand - kFirstState);
  const auto is = [bit](const auto& test) { return (maskOfStates<S>(test) & bit) != 0; };
  const auto isFine = [](const State& state) {
    return state.fine ||
           (maskOfStates<S>([&](const State& other) { return other.name == state.fineBeside; }) &
            ~kMissing) != 0;
  };
  if ((kMissing & bit) != 0) return Stored::kAbsent;
  if (is([](const State& state) { return state.wide; })) return kFloat;
  if (!isBlocks(states)) return states;
  return is(isFine)                                                 ? kBfloat16
         : is([](const State& state) { return state.nonNegative; }) ? kUnsigned
                                                                    : kSigned;
}

template <class S, unsigned kMissing, Stored kValues, Stored kStates, size_t... kAt>
constexpr CodedLoop codedLoopOf(std::index_sequence<kAt...> /*operands*/) {
  constexpr Mixture kMixture =
      (mixtureOf(usuallyStored<S, kMissing>(kAt, kValues, kStates), kAt) | ...);
  if constexpr (((storedIn(kMixture, kAt) > Stored::kFloat) || ...)) {
    constexpr unsigned kUnused = kUnusedOperands<S, Functor::kRule>;
    constexpr Mixture kUsed =
        (((kUnused >> kAt & 1U) != 0 ? 0 : mixtureOf(storedIn(kMixture, kAt), kAt)) | ...);
    return {kMixture,
            avx2::codedLoop<RuleOf<S, float>, kUsed, kWrittenOperands<S, Functor::kRule>, kAt...>};
  } else {
    return {};
  }
}

template <class S, unsigned... kMissing>
std::span<const CodedLoop> usualLoopsOf() {
  using enum Stored;
  constexpr std::make_index_sequence<kOperandsOf<S>> kAll;
  static constexpr CodedLoop kLoops[]{codedLoopOf<S, kMissing, kSplit, kFloat>(kAll)...,
                                      codedLoopOf<S, kMissing, kSplit, kBfloat16>(kAll)...,
                                      codedLoopOf<S, kMissing, kSplit, kSigned>(kAll)...,
                                      codedLoopOf<S, kMissing, kBfloat16, kBfloat16>(kAll)...,
                                      codedLoopOf<S, kMissing, kBfloat16, kSigned>(kAll)...,
                                      codedLoopOf<S, kMissing, kFloat, kBfloat16>(kAll)...,
                                      codedLoopOf<S, kMissing, kFloat, kSigned>(kAll)...};
  return kLoops;
}
#endif

/// With none of the algorithm's optional state, and with all.
template <class S>
std::span<const CodedLoop> codedLoopsOf() {
#ifdef __x86_64__
  // A prepared rule, which has no settings, only ever meets float and double.
  if constexpr (!Definition<S>::kWholeMatrix && kLineOperandsOf<S> == 0 && kSettingCount < S >> 0)
    return usualLoopsOf<S, kOptionalStates<S>, 0>();
#endif
  return {};
}

}  // namespace gradstep::detail::cpu
