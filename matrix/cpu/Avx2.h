#pragma once

#ifdef __x86_64__
#include <immintrin.h>

#include "gradstep/matrix/cpu/Elementwise.h"

// Conversions to and from 16 bits, written out. Compilers do not find the float16 instructions, and
// under AVX2 they spend more on moving bfloat16 between lanes than on converting it.
namespace gradstep::detail::cpu::avx2 {

// NOLINTBEGIN(portability-simd-intrinsics): callers have a portable way too

[[GRADSTEP_AVX2]] inline __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

[[GRADSTEP_AVX2]] inline void store(void* to, __m256i bits) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), bits);
}

[[GRADSTEP_AVX2]] inline __m256i all(uint32_t word) {
  return _mm256_set1_epi32(static_cast<int>(word));
}

// Each of these converts 16 elements.

[[GRADSTEP_AVX2]] inline void convert(float* to, const bfloat16* from) {
  const __m256i halves = _mm256_permute4x64_epi64(load(from), 0xd8);
  store(to, _mm256_unpacklo_epi16(all(0), halves));
  store(to + 8, _mm256_unpackhi_epi16(all(0), halves));
}

/// As Bfloat16Format::narrow(), with the nudges of the first eight and of the last.
[[GRADSTEP_AVX2]] inline void narrow(bfloat16* to, const float* from, __m256i low, __m256i high) {
  const __m256i a = load(from);
  const __m256i b = load(from + 8);
  const __m256i halves = _mm256_packus_epi32(_mm256_srli_epi32(_mm256_add_epi32(a, low), 16),
                                             _mm256_srli_epi32(_mm256_add_epi32(b, high), 16));
  store(to, _mm256_permute4x64_epi64(halves, 0xd8));
  const __m256 nans = _mm256_cmp_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), _CMP_UNORD_Q);
  if (_mm256_movemask_ps(nans) == 0) [[likely]]
    return;
  for (size_t i = 0; i < 16; ++i) {
    if (isNan(from[i])) to[i] = from[i];
  }
}

[[GRADSTEP_AVX2]] inline __m256i nudgeToEven(const float* x) {
  return _mm256_add_epi32(_mm256_and_si256(_mm256_srli_epi32(load(x), 16), all(1)), all(0x7fff));
}

[[GRADSTEP_AVX2]] inline void convert(bfloat16* to, const float* from) {
  narrow(to, from, nudgeToEven(from), nudgeToEven(from + 8));
}

[[GRADSTEP_AVX2]] inline void convert(float* to, const float16* from) {
  for (size_t i = 0; i < 16; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
}

[[GRADSTEP_AVX2]] inline void convert(float16* to, const float* from) {
  for (size_t i = 0; i < 16; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
}

/// The sum in float of the squares of a multiple of 32 elements.
[[GRADSTEP_AVX2]] inline float squaresOf(const bfloat16* x, size_t count) {
  __m256 sums[4]{};
  for (size_t i = 0; i < count; i += 32) {
    prefetchElements<32>(x + i, 2 * kStreamingLead);
    for (size_t k = 0; k < 4; ++k) {
      const __m256i pairs = load(x + i + k / 2 * 16);
      const __m256 some =
          _mm256_castsi256_ps(k % 2 == 0 ? _mm256_slli_epi32(pairs, 16) : pairs & all(0xffff0000));
      sums[k] = _mm256_fmadd_ps(some, some, sums[k]);
    }
  }
  const __m256 sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  const __m128 half = _mm256_castps256_ps128(sum) + _mm256_extractf128_ps(sum, 1);
  return (half[0] + half[2]) + (half[1] + half[3]);
}

// NOLINTEND(portability-simd-intrinsics)

}  // namespace gradstep::detail::cpu::avx2
#endif
