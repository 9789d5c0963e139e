#include "gradstep/optimizers/cpu/Codecs.h"

#include "gradstep/matrix/cpu/Avx2.h"
#include "gradstep/matrix/cpu/Elementwise.h"

namespace gradstep::detail::cpu {
namespace {

constexpr size_t kWords = Block::kWords;

template <bool kSigned>
GRADSTEP_INLINE void widenFinite(float* to, const Block& from) {
  const BlockScale scale{from.scale};
#pragma omp simd
  for (size_t k = 0; k < kWords; ++k) {
    const uint32_t codes = from.codes[k];
    to[k] = scale.widenFinite(codes, 0, kSigned);
    to[k + kWords] = scale.widenFinite(codes, 1, kSigned);
    to[k + 2 * kWords] = scale.widenFinite(codes, 2, kSigned);
    to[k + 3 * kWords] = scale.widenFinite(codes, 3, kSigned);
  }
}

[[gnu::cold, gnu::noinline]] void widenAny(float* to, const Block& from) {
  for (unsigned i = 0; i < Block::kSize; ++i)
    to[i] = BlockScale{from.scale}.widen(from.codes[i % kWords], i / kWords);
}

/// At least kInfinityBits if the block needs narrowAny(). Without a sign, a negative number does.
template <bool kSigned>
GRADSTEP_INLINE uint32_t largestOf(const float* x) {
  uint32_t largest = 0;
  for (size_t i = 0; i < Block::kSize; ++i)
    largest = atLeast(largest, kSigned ? magnitudeBits(x[i]) : bitCast<uint32_t>(x[i]));
  return largest;
}

[[gnu::cold, gnu::noinline]] void narrowAny(Block& to, const float* from, bool isSigned,
                                            const uint32_t* nudges, uint32_t ofLap) {
  uint32_t largest = 0;
  bool allFinite = true;
  for (const float x : std::span(from, Block::kSize)) {
    largest = atLeast(largest, isFinite(x) ? magnitudeBits(x) : 0);
    allFinite = allFinite && isFinite(x);
  }
  const BlockScale scale = BlockScale::of(largest, isSigned, allFinite);
  to = {{}, scale.word};
  for (unsigned i = 0; i < Block::kSize; ++i)
    to.codes[i % kWords] |= scale.narrow(from[i], nudges[i] ^ ofLap, i / kWords);
}

#ifdef __x86_64__
// NOLINTBEGIN(portability-simd-intrinsics)

/// Returns how many it did.
[[GRADSTEP_AVX2]] size_t narrowByAvx2(bfloat16* to, const float* from, size_t count,
                                      const uint32_t* places, uint32_t ofLap) {
  size_t i = 0;
#pragma GCC unroll 2
  for (; i + 16 <= count; i += 16) {
    avx2::narrow(to + i, from + i, avx2::load(places + i) ^ avx2::all(ofLap),
                 avx2::load(places + i + 8) ^ avx2::all(ofLap));
  }
  return i;
}

/// BlockScale::narrowFinite() on a block. Saturating packs do the masking, and the raising to the
/// floor, for several elements at once.
template <bool kSigned>
[[GRADSTEP_AVX2]] void narrowByAvx2(Block& to, const float* x, BlockScale scale,
                                    const uint32_t* nudges, uint32_t ofLap) {
  using namespace avx2;
  const __m256i floor = all(scale.floor());
  const __m256i floorLevels = all((scale.floor() >> BlockScale::kShift) * 0x10001);
  const __m256i intoWords =
      _mm256_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15,  //
                       0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  for (size_t k = 0; k < kWords; k += 8) {
    __m256i bits[4];
    __m256i levels[4];
    for (size_t j = 0; j < 4; ++j) {
      __m256i size = bits[j] = load(x + k + j * kWords);
      __m256i nudge = load(nudges + k + j * kWords) ^ all(ofLap);
      if constexpr (kSigned) {
        const __m256 raised =
            _mm256_castsi256_ps(size & all(0x7fffffff)) + _mm256_castsi256_ps(floor);
        size = _mm256_sub_epi32(_mm256_castps_si256(raised), floor);
        nudge = _mm256_min_epu32(nudge, size);
      }
      levels[j] = _mm256_srli_epi32(_mm256_add_epi32(size, nudge), BlockScale::kShift);
    }
    const __m256i low = _mm256_packus_epi32(levels[0], levels[1]);
    const __m256i high = _mm256_packus_epi32(levels[2], levels[3]);
    __m256i codes;
    if constexpr (kSigned) {
      const __m256i signs = _mm256_packs_epi16(_mm256_packs_epi32(bits[0], bits[1]),
                                               _mm256_packs_epi32(bits[2], bits[3]));
      codes = _mm256_packus_epi16(low, high) | (signs & all(0x80808080));
    } else {
      codes = _mm256_packus_epi16(_mm256_subs_epu16(low, floorLevels),
                                  _mm256_subs_epu16(high, floorLevels));
    }
    store(to.codes + k, _mm256_shuffle_epi8(codes, intoWords));
  }
}

// NOLINTEND(portability-simd-intrinsics)
#endif

template <bool kSigned>
void narrowAll(Block* to, const float* from, size_t blocks, const uint32_t* nudges,
               uint32_t ofLap) {
  [[maybe_unused]] const bool byAvx2 = activeIsa() == Isa::kAvx2;
  vectorised([=]() __attribute__((always_inline)) {
    // All of these come first, so that no block waits for its own.
    uint32_t largest[NoiseTables::kLap / Block::kSize];
    for (size_t b = 0; b < blocks; ++b) largest[b] = largestOf<kSigned>(from + b * Block::kSize);
    for (size_t b = 0; b < blocks; ++b) {
      const float* const x = from + b * Block::kSize;
      const uint32_t* const own = nudges + b * Block::kSize;
      if (largest[b] >= kInfinityBits) {
        narrowAny(to[b], x, kSigned, own, ofLap);
        continue;
      }
      const BlockScale scale = BlockScale::of(largest[b], kSigned, true);
      to[b].scale = scale.word;
#ifdef __x86_64__
      if (byAvx2) {
        narrowByAvx2<kSigned>(to[b], x, scale, own, ofLap);
        continue;
      }
#endif
      const auto code = [&](size_t i, unsigned byte) __attribute__((always_inline)) {
        i += byte * kWords;
        return scale.narrowFinite(x[i], own[i] ^ ofLap, byte, kSigned);
      };
#pragma omp simd
      for (size_t k = 0; k < kWords; ++k)
        to[b].codes[k] = code(k, 0) | code(k, 1) | code(k, 2) | code(k, 3);
    }
  });
}

struct NarrowWithNoise {
  using NeedsPosition = void;
  RoundingNoise noise;
  unsigned operand;

  void operator()(Position at, bfloat16& to, float from) const {
    to.bits = codecs::Stochastic::narrow(from, noise.of(at.col, operand)).bits;
  }
};

}  // namespace

void NoiseTables::fill(Form form) {
  vectorised([ form, noise = noise_, table = tables_[form] ]() __attribute__((always_inline)) {
    const uint32_t stretch = form == kNudges ? BlockScale::nudgeOf(1) : 1;
    for (uint32_t place = 0; place < kLap; ++place) table[place] = noise.ofPlace(place) * stretch;
  });
  filled_[form] = true;
}

void narrowStochastically(bfloat16* to, const float* from, size_t count, RoundingNoise noise,
                          size_t first, unsigned operand) {
  applyRun(NarrowWithNoise{noise, operand}, {0, first}, count, to, from);
}

void narrowStochastically(bfloat16* to, const float* from, size_t count, const uint32_t* places,
                          uint32_t ofLap) {
  const auto narrow = [ofLap](bfloat16& stored, float x, uint32_t ofPlace) {
    stored.bits = codecs::Stochastic::narrow(x, ofPlace ^ ofLap).bits;
  };
  size_t done = 0;
#ifdef __x86_64__
  if (activeIsa() == Isa::kAvx2) done = narrowByAvx2(to, from, count, places, ofLap);
#endif
  if (done < count) applyRun(narrow, {}, count - done, to + done, from + done, places + done);
}

void narrowBlocks(Block* to, const float* from, size_t blocks, bool isSigned,
                  const uint32_t* nudges, uint32_t ofLap) {
  const auto narrow = isSigned ? narrowAll<true> : narrowAll<false>;
  narrow(to, from, blocks, nudges, BlockScale::nudgeOf(ofLap));
}

void widenBlocks(float* to, const Block* from, size_t blocks) {
  vectorised([=]() __attribute__((always_inline)) {
    for (size_t b = 0; b < blocks; ++b) {
      prefetchElements<1>(from + b, kStreamingLead / 2);
      const BlockScale scale{from[b].scale};
      float* const x = to + b * Block::kSize;
      if (!scale.allFinite()) {
        widenAny(x, from[b]);
      } else {
        scale.isSigned() ? widenFinite<true>(x, from[b]) : widenFinite<false>(x, from[b]);
      }
    }
  });
}

}  // namespace gradstep::detail::cpu
