#pragma once

#ifdef __x86_64__

#include <immintrin.h>

#include "gradstep/optimizers/storage/Blocks.h"
#include "gradstep/optimizers/storage/Codecs.h"
#include "gradstep/utils/detail/Isa.h"

// The codecs of storage/ for 16 elements at a time, with the same bits. They work on the halves of
// floats in 16-bit lanes, which takes half of the instructions that a compiler finds.
//
// AVX2 interleaves within each half of a vector. So either the floats are *in order*, and the lanes
// hold elements 0-3, 8-11, 4-7 and 12-15; or the lanes are in order, and the floats are not.
namespace gradstep::detail::cpu::avx2 {

struct Halves {
  __m256i high;
  __m256i low;
};

[[GRADSTEP_AVX2]] inline __m256i all(uint32_t x) {
  return _mm256_set1_epi16(static_cast<int16_t>(x));
}

template <bool kFloatsInOrder = false>
[[GRADSTEP_AVX2]] __m256i loadLanes(const void* from) {
  const __m256i x = _mm256_loadu_si256(static_cast<const __m256i*>(from));
  return kFloatsInOrder ? _mm256_permute4x64_epi64(x, 0xd8) : x;
}

template <bool kFloatsInOrder = false>
[[GRADSTEP_AVX2]] void storeLanes(void* to, __m256i x) {
  _mm256_storeu_si256(static_cast<__m256i*>(to),
                      kFloatsInOrder ? _mm256_permute4x64_epi64(x, 0xd8) : x);
}

[[GRADSTEP_AVX2]] inline void storeFloats(float* to, const Halves& x) {
  storeLanes(to, _mm256_unpacklo_epi16(x.low, x.high));
  storeLanes(to + 8, _mm256_unpackhi_epi16(x.low, x.high));
}

[[GRADSTEP_AVX2]] inline Halves halvesOf(const void* words) {
  const __m256i lowsFirst = _mm256_set_epi64x(0x0f0e0b0a07060302, 0x0d0c090805040100,
                                              0x0f0e0b0a07060302, 0x0d0c090805040100);
  const __m256i a = _mm256_shuffle_epi8(loadLanes(words), lowsFirst);
  const __m256i b =
      _mm256_shuffle_epi8(loadLanes(static_cast<const __m256i*>(words) + 1), lowsFirst);
  return {_mm256_unpackhi_epi64(a, b), _mm256_unpacklo_epi64(a, b)};
}

/// 1 where `fraction` exceeds `noise`, and otherwise 0.
[[GRADSTEP_AVX2]] inline __m256i roundsUp(__m256i fraction, __m256i noise) {
  return _mm256_min_epu16(_mm256_subs_epu16(fraction, noise), all(1));
}

/// Adds 0 or 1, but never carries out of a NaN.
[[GRADSTEP_AVX2]] inline __m256i raised(__m256i x, __m256i by) {
  return _mm256_max_epu16(_mm256_adds_epi16(x, by), x);
}

/// roundStochastically().
[[GRADSTEP_AVX2]] inline __m256i rounded(const Halves& x, __m256i noise) {
  return raised(x.high, roundsUp(x.low, noise));
}

/// Split::valueOf().
[[GRADSTEP_AVX2]] inline __m256i valueOf(const Halves& word) {
  return raised(word.high, _mm256_srli_epi16(word.low, 15));
}

/// Split::wordFrom().
template <class Value>
[[GRADSTEP_AVX2]] Halves wordFrom(__m256i value, __m256i remainder) {
  const __m256i high = _mm256_add_epi16(value, _mm256_srai_epi16(remainder, 15));
  const __m256i beyond =
      _mm256_cmpgt_epi16(_mm256_and_si256(high, all(0x7fff)), all(Split<Value>::kInfinity - 1));
  return {_mm256_blendv_epi8(high, value, beyond), _mm256_andnot_si256(beyond, remainder)};
}

/// Whether each magnitude lies from `least` to below `bound`.
[[GRADSTEP_AVX2]] inline bool allWithin(__m256i x, uint32_t least, uint32_t bound) {
  const __m256i above = _mm256_sub_epi16(_mm256_and_si256(x, all(0x7fff)), all(least));
  const __m256i excess = _mm256_subs_epu16(above, all(bound - least - 1));
  return _mm256_testz_si256(excess, excess) != 0;
}

/// Split<float16>::floatOf(), or false unless all are normal numbers.
[[GRADSTEP_AVX2]] inline bool storeNormalFloat16(float* to, const Halves& word) {
  if (!allWithin(word.high, 0x0400, 0x7c00)) return false;
  const __m256i high = _mm256_and_si256(_mm256_srai_epi16(word.high, 3), all(0x8fff));
  storeFloats(to,
              {_mm256_add_epi16(high, all(Float16Format::kRebias >> 16)),
               _mm256_or_si256(_mm256_slli_epi16(word.high, 13), _mm256_srli_epi16(word.low, 3))});
  return true;
}

/// Split<float16>::wordOf(), likewise.
[[GRADSTEP_AVX2]] inline bool toNormalFloat16(Halves& x) {
  if (!allWithin(x.high, 0x3880, 0x4780)) return false;
  const __m256i size =
      _mm256_slli_epi16(_mm256_sub_epi16(x.high, all(Float16Format::kRebias >> 16)), 3);
  x = {_mm256_or_si256(_mm256_or_si256(size, _mm256_srli_epi16(x.low, 13)),
                       _mm256_and_si256(x.high, all(0x8000))),
       _mm256_slli_epi16(x.low, 3)};
  return true;
}

/// BlockCode::widenFinite(), into floats in order.
template <bool kSigned>
[[GRADSTEP_AVX2]] void widenCodes(float* to, const uint8_t* codes, uint32_t floor) {
  const __m256i bytes =
      _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(codes)));
  // Each code goes to the high byte of its lane.
  const __m256i lanes =
      _mm256_shuffle_epi8(bytes, _mm256_set_epi64x(0x0f800e800d800c80, 0x0780068005800480,
                                                   0x0b800a8009800880, 0x0380028001800080));
  const __m256i sign = kSigned ? _mm256_and_si256(lanes, all(0x8000)) : all(0);
  const __m256i base = _mm256_or_si256(all(floor), sign);
  storeFloats(
      to, {_mm256_add_epi16(base, _mm256_srli_epi16(_mm256_xor_si256(lanes, sign), 4)), all(0)});
  if constexpr (kSigned) {
    float floors[16];
    storeFloats(floors, {base, all(0)});
    for (size_t i = 0; i < 16; i += 8)
      _mm256_storeu_ps(to + i, _mm256_sub_ps(_mm256_loadu_ps(to + i), _mm256_loadu_ps(floors + i)));
  }
}

/// BlockCode::narrowFinite(), of floats in order, into lanes.
template <bool kSigned>
[[GRADSTEP_AVX2]] __m256i codesOf(const float* x, uint32_t floor, __m256i noise) {
  float lifted[16];
  for (size_t i = 0; kSigned && i < 16; i += 8) {
    const __m256 size = _mm256_andnot_ps(_mm256_set1_ps(-0.0F), _mm256_loadu_ps(x + i));
    _mm256_storeu_ps(lifted + i, _mm256_add_ps(size, _mm256_set1_ps(bitCast<float>(floor << 16))));
  }
  const auto [high, low] = halvesOf(kSigned ? lifted : x);
  const __m256i up =
      roundsUp(_mm256_or_si256(_mm256_slli_epi16(high, 12), _mm256_srli_epi16(low, 4)), noise);
  if constexpr (!kSigned)
    return _mm256_subs_epu16(_mm256_add_epi16(_mm256_srli_epi16(high, 4), up), all(floor >> 4));
  const __m256i above = _mm256_sub_epi16(high, all(floor));
  const __m256i sign = _mm256_srli_epi16(_mm256_packs_epi32(loadLanes(x), loadLanes(x + 8)), 8);
  const __m256i size = _mm256_add_epi16(_mm256_srli_epi16(above, 4),
                                        _mm256_min_epu16(up, _mm256_srli_epi16(above, 3)));
  return _mm256_or_si256(size, _mm256_and_si256(sign, all(0x80)));
}

/// Of 32 elements.
[[GRADSTEP_AVX2]] inline void storeCodes(uint8_t* to, __m256i first, __m256i second) {
  storeLanes(to, _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second),
                                             _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

}  // namespace gradstep::detail::cpu::avx2

#endif
