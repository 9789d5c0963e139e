#include "gradstep/optimizers/cpu/Codecs.h"

#include <algorithm>

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/cpu/Staging.h"
#include "gradstep/optimizers/cpu/CodedLoop.h"
#include "gradstep/optimizers/storage/Codecs.h"

namespace gradstep::detail::cpu {
namespace {

/// Calls body(i) for each i in the range, as compiled for the active instruction set.
template <class Body>
void forEachElement(Range elements, const Body& body) {
  if (elements.size() == 0) return;
  vectorised([elements, body] {
    const Body own = body;
#pragma omp simd
    for (size_t i = elements.begin; i < elements.end; ++i) own(i);
  });
}

// Each codec has one(i), which is its formula, and many(i), which does 32 elements with AVX2 or
// else returns false.

#ifdef __x86_64__
template <class Job>
[[GRADSTEP_AVX2, gnu::flatten]] size_t runMany(const Job job, size_t done, size_t count) {
  while (done + 32 <= count && job.many(done)) done += 32;
  return done;
}
#endif

template <class Job>
void runAll(const Job& job, size_t count) {
  for (size_t done = 0; done < count;) {
    size_t end = count;
#ifdef __x86_64__
    if (activeIsa() != Isa::kBaseline) {
      done = runMany(job, done, count);
      end = atMost(done + 32, count);
    }
#endif
    forEachElement({std::exchange(done, end), end}, [job](size_t i) { job.one(i); });
  }
}

/// Without remainders, it is plain bfloat16.
template <class Value, bool kSplit>
struct Widen {
  float* to;
  const uint16_t* values;
  const int16_t* remainders;

  void one(size_t i) const { to[i] = Split<Value>::join(values[i], kSplit ? remainders[i] : 0); }
#ifdef __x86_64__
  [[GRADSTEP_AVX2]] bool many(size_t first) const {
    prefetchElements<32>(values + first, kStreamingLead);
    if (kSplit) prefetchElements<32>(remainders + first, kStreamingLead);
    for (const size_t i : {first, first + 16}) {
      avx2::Halves word{avx2::loadLanes<true>(values + i), avx2::all(0)};
      if (kSplit) word = avx2::wordFrom<Value>(word.high, avx2::loadLanes<true>(remainders + i));
      if (std::is_same_v<Value, bfloat16>) {
        avx2::storeFloats(to + i, word);
      } else if (!avx2::storeNormalFloat16(to + i, word)) {
        return false;
      }
    }
    return true;
  }
#endif
};

template <class Value>
struct NarrowSplit {
  uint16_t* values;
  int16_t* remainders;
  const float* from;

  void one(size_t i) const {
    const uint32_t word = Split<Value>::wordOf(from[i]);
    values[i] = static_cast<uint16_t>(Split<Value>::valueOf(word));
    remainders[i] = static_cast<int16_t>(word);
  }
#ifdef __x86_64__
  [[GRADSTEP_AVX2]] bool many(size_t first) const {
    for (const size_t i : {first, first + 16}) {
      avx2::Halves word = avx2::halvesOf(from + i);
      if (std::is_same_v<Value, float16> && !avx2::toNormalFloat16(word)) return false;
      avx2::storeLanes<true>(values + i, avx2::valueOf(word));
      avx2::storeLanes<true>(remainders + i, word.low);
    }
    return true;
  }
#endif
};

struct NarrowStochastically {
  uint16_t* to;
  const float* from;
  const uint16_t* noise;

  void one(size_t i) const {
    to[i] = static_cast<uint16_t>(roundStochastically(from[i], noise[i]));
  }
#ifdef __x86_64__
  [[GRADSTEP_AVX2]] bool many(size_t first) const {
    for (const size_t i : {first, first + 16})
      avx2::storeLanes<true>(
          to + i, avx2::rounded(avx2::halvesOf(from + i), avx2::loadLanes<true>(noise + i)));
    return true;
  }
#endif
};

template <bool kSigned>
struct WidenBlock {
  float* to;
  const uint8_t* codes;
  BlockCode<kSigned> code;

  void one(size_t i) const { to[i] = code.widen(codes[i]); }
#ifdef __x86_64__
  [[GRADSTEP_AVX2]] bool many(size_t first) const {
    prefetchElements<32>(codes + first, kStreamingLead / 2);
    for (const size_t i : {first, first + 16})
      avx2::widenCodes<kSigned>(to + i, codes + i, code.floor() >> 16);
    return code.allFinite();
  }
#endif
};

template <bool kSigned>
struct NarrowBlock {
  uint8_t* codes;
  const float* from;
  const uint16_t* noise;
  BlockCode<kSigned> code;
  /// Whether all are finite and, if codes have no sign, not negative.
  bool ordinary;

  void one(size_t i) const { codes[i] = static_cast<uint8_t>(code.narrow(from[i], noise[i])); }
#ifdef __x86_64__
  [[GRADSTEP_AVX2]] __m256i sixteen(size_t i) const {
    return avx2::codesOf<kSigned>(from + i, code.floor() >> 16, avx2::loadLanes<true>(noise + i));
  }
  [[GRADSTEP_AVX2]] bool many(size_t first) const {
    avx2::storeCodes(codes + first, sixteen(first), sixteen(first + 16));
    return ordinary;
  }
#endif
};

template <bool kSigned>
void widenBlocks(float* to, const uint8_t* codes, const int16_t* scales, size_t count) {
  forEachTile({0, count}, BlockGrid::kSize, [&](Range block) {
    const BlockCode<kSigned> code(static_cast<uint16_t>(*scales++));
    float* const numbers = to + block.begin;
    runAll(WidenBlock<kSigned>{numbers, codes + block.begin, code}, block.size());
  });
}

template <bool kSigned>
void narrowBlocks(uint8_t* codes, int16_t* scales, const float* from, size_t count,
                  const uint16_t* noise) {
  forEachTile({0, count}, BlockGrid::kSize, [&](Range block) {
    const std::span numbers(from + block.begin, block.size());
    // Without a sign, a negative number sorts after infinity.
    uint32_t largest = vectorised([numbers] {
      uint32_t most = 0;
#pragma GCC unroll 4
      for (const float x : numbers)
        most = atLeast(most, kSigned ? magnitudeBits(x) : bitCast<uint32_t>(x));
      return most;
    });
    const bool ordinary = largest < kInfinityBits;
    if (!ordinary) {
      largest = 0;
      for (const float x : numbers) largest = atLeast(largest, isFinite(x) ? magnitudeBits(x) : 0);
    }
    const auto code = BlockCode<kSigned>::fitting(
        largest, ordinary || std::all_of(numbers.begin(), numbers.end(), isFinite<float>));
    *scales++ = static_cast<int16_t>(code.scale());
    uint8_t* const to = codes + block.begin;
    runAll(NarrowBlock<kSigned>{to, numbers.data(), noise + block.begin, code, ordinary},
           block.size());
  });
}

template <class T>
void widenPlain(T* to, const Cursor& from, size_t count) {
  if (from.data == nullptr) return void(std::fill_n(to, count, T{0}));
  gather(rowView(from.data, count, from.type), {0, count}, to, kStreamingLead);
}

}  // namespace

#ifdef __x86_64__
template <bool kSigned>
[[GRADSTEP_AVX2]] void avx2::narrowBlock(const Cursor& to, size_t first, const WaitingBlock& block,
                                         __m256i largest, const uint32_t* hashes, unsigned stream) {
  uint8_t* const codes = static_cast<uint8_t*>(to.data) + first;
  int16_t* const scale = to.side + first / BlockGrid::kSize;
  __m128i most =
      _mm_max_epu32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
  most = _mm_max_epu32(most, _mm_shuffle_epi32(most, 0x4e));
  const auto bits =
      static_cast<uint32_t>(_mm_cvtsi128_si32(_mm_max_epu32(most, _mm_shuffle_epi32(most, 0xb1))));
  if (bits >= kInfinityBits) [[unlikely]] {
    uint16_t noise[BlockGrid::kSize];
    for (size_t i = 0; i < BlockGrid::kSize; i += 16)
      storeLanes<true>(noise + i, noiseFrom(hashes + i / 2, stream));
    return narrowBlocks<kSigned>(codes, scale, block.numbers, BlockGrid::kSize, noise);
  }
  const auto code = BlockCode<kSigned>::fitting(bits, true);
  const uint32_t floor = code.floor() >> 16;
  *scale = static_cast<int16_t>(code.scale());
  for (size_t i = 0; i < BlockGrid::kSize; i += 32) {
    storeCodes(
        codes + i, codesOf<kSigned>(block.numbers + i, floor, noiseFrom(hashes + i / 2, stream)),
        codesOf<kSigned>(block.numbers + i + 16, floor, noiseFrom(hashes + i / 2 + 8, stream)));
  }
}

template decltype(avx2::narrowBlock<true>) avx2::narrowBlock<true>;
template decltype(avx2::narrowBlock<false>) avx2::narrowBlock<false>;
#endif

void widen(float* to, const Cursor& from, size_t count) {
  const auto* const halves = static_cast<const uint16_t*>(from.data);
  const auto* const codes = static_cast<const uint8_t*>(from.data);
  const bool isBfloat16 = from.type == ElementType::kBfloat16;
  if (from.codec == Codec::kSplit) {
    return isBfloat16 ? runAll(Widen<bfloat16, true>{to, halves, from.side}, count)
                      : runAll(Widen<float16, true>{to, halves, from.side}, count);
  }
  if (isBfloat16) return runAll(Widen<bfloat16, false>{to, halves, nullptr}, count);
  if (from.codec == Codec::kSigned8Bit) return widenBlocks<true>(to, codes, from.side, count);
  if (from.codec == Codec::kUnsigned8Bit) return widenBlocks<false>(to, codes, from.side, count);
  widenPlain(to, from, count);
}

void widen(double* to, const Cursor& from, size_t count) { widenPlain(to, from, count); }

void narrow(const Cursor& to, const float* from, size_t count, const uint16_t* noise) {
  auto* const halves = static_cast<uint16_t*>(to.data);
  auto* const codes = static_cast<uint8_t*>(to.data);
  switch (to.codec) {
    case Codec::kSplit:
      return to.type == ElementType::kBfloat16
                 ? runAll(NarrowSplit<bfloat16>{halves, to.side, from}, count)
                 : runAll(NarrowSplit<float16>{halves, to.side, from}, count);
    case Codec::kStochastic: return runAll(NarrowStochastically{halves, from, noise}, count);
    case Codec::kSigned8Bit: return narrowBlocks<true>(codes, to.side, from, count, noise);
    case Codec::kUnsigned8Bit: return narrowBlocks<false>(codes, to.side, from, count, noise);
    case Codec::kNearest: std::copy_n(from, count, static_cast<float*>(to.data));
  }
}

void narrow(const Cursor& to, const double* from, size_t count, const uint16_t* /*noise*/) {
  std::copy_n(from, count, static_cast<double*>(to.data));
}

}  // namespace gradstep::detail::cpu
