#pragma once

#include <cmath>

// glibc's libmvec has exp, log and pow for every vector width, but announces them only under
// -ffast-math. These declarations tell GCC about them; Clang is told by -fveclib.
#if defined(__x86_64__) && !defined(__clang__)
extern "C" {
[[gnu::simd("notinbranch")]] float expf(float) noexcept;
[[gnu::simd("notinbranch")]] float logf(float) noexcept;
[[gnu::simd("notinbranch")]] float powf(float, float) noexcept;
[[gnu::simd("notinbranch")]] double pow(double, double) noexcept;
[[gnu::simd("notinbranch")]] double exp(double) noexcept;
[[gnu::simd("notinbranch")]] double log(double) noexcept;
}
#endif
