#include "gradstep/matrix/cpu/Staging.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "gradstep/matrix/cpu/Elementwise.h"

namespace gradstep::detail::cpu {
namespace {

#ifdef __x86_64__
// Compilers do not find the float16 instructions by themselves. Each returns how many it did.

[[GRADSTEP_AVX2]] size_t convertByF16c(float* to, const float16* from, size_t count) {
  size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
  return i;
}

[[GRADSTEP_AVX2]] size_t convertByF16c(float16* to, const float* from, size_t count) {
  size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
  return i;
}
#endif

template <class To, class From>
struct Convert {
  void operator()(To& to, From from) const { to = roundTo<To>(from); }
};

template <class To, class From>
void convertRun(To* to, const From* from, size_t count) {
  size_t done = 0;
#ifdef __x86_64__
  if constexpr (requires { convertByF16c(to, from, count); }) {
    if (activeIsa() != Isa::kBaseline) done = convertByF16c(to, from, count);
  }
#endif
  if (done < count) applyRun(Convert<To, From>{}, {}, count - done, to + done, from + done);
}

}  // namespace

template <Real T>
void gather(const View& view, Range range, T* to) {
  visitFloating(view.type, [&]<class Stored>(Stored) {
    forEachRow(view, range, [to](const void* from, size_t count, size_t done) {
      convertRun(to + done, static_cast<const Stored*>(from), count);
    });
  });
}

template <Real T>
void scatter(const View& view, Range range, const T* from) {
  visitFloating(view.type, [&]<class Stored>(Stored) {
    forEachRow(view, range, [from](void* to, size_t count, size_t done) {
      convertRun(static_cast<Stored*>(to), from + done, count);
    });
  });
}

template void gather(const View&, Range, float*);
template void gather(const View&, Range, double*);
template void scatter(const View&, Range, const float*);
template void scatter(const View&, Range, const double*);

}  // namespace gradstep::detail::cpu
