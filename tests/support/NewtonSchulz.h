#pragma once

#include "support/Specs.h"

namespace gradstep::test {

/// Polar Express as a list, for plainNewtonSchulz, which does not know it.
inline constexpr OrthogonalizeOptions kPolarExpress{.coefficients = {{8.2051, -22.9019, 16.4607},
                                                                     {4.0664, -2.8612, 0.5184},
                                                                     {3.9096, -2.8234, 0.5250},
                                                                     {3.2856, -2.4153, 0.4853},
                                                                     {2.2779, -1.6198, 0.3985}}};

/// The iteration as it is published, in doubles, with one plain product at a time.
inline Values plainNewtonSchulz(Values x, size_t width, const OrthogonalizeOptions& options = {}) {
  if (x.empty()) return x;
  using Matrix = CpuMatrixT<double>;
  const size_t height = x.size() / width;
  const double norm = std::max(norm2(x), options.epsilon);
  for (double& each : x) each /= norm;
  Matrix now(x.data(), height, width), gram(height, height), polynomial(height, height);
  Coefficients own{options.a, options.b, options.c};
  for (size_t i = 0; std::cmp_less(i, options.iterations); ++i) {
    if (i < kMostCoefficients && options.coefficients[i].a != 0) own = options.coefficients[i];
    gram.mul(now, now, {.transposeB = true});
    polynomial.copyFrom(gram);
    polynomial.mul(gram, gram, {.scaleAB = own.c, .scaleThis = own.b});
    now.mul(polynomial, now.clone(), {.scaleThis = own.a});
  }
  return x;
}

/// A matrix with these singular values, whose singular vectors are cosines.
inline Values withSpectrum(const Values& spectrum, size_t height, size_t width) {
  const auto wave = [](size_t k, size_t i, size_t n) {
    const auto length = static_cast<double>(n);
    return std::sqrt((k == 0 ? 1 : 2) / length) *
           std::cos(M_PI * static_cast<double>(k * (2 * i + 1)) / (2 * length));
  };
  Values x(height * width);
  for (size_t k = 0; k < spectrum.size(); ++k) {
    for (size_t i = 0; i < x.size(); ++i)
      x[i] += spectrum[k] * wave(k, i / width, height) * wave(k, i % width, width);
  }
  return x;
}

/// The 2-norm of the difference, over that of `expected`.
inline double distance(Values actual, const Values& expected) {
  for (size_t i = 0; i < actual.size(); ++i) actual[i] -= expected.at(i);
  return norm2(actual) / norm2(expected);
}

}  // namespace gradstep::test
