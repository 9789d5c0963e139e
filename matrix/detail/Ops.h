#pragma once

#include "gradstep/matrix/detail/Exponential.h"
#include "gradstep/matrix/detail/Operands.h"
#include "gradstep/utils/detail/Random.h"

// The element-wise methods of BaseMatrixT, as ops for both devices.
namespace gradstep::detail::ops {

template <class T>
struct Fill {
  T value;
  GRADSTEP_HD void operator()(T& a) const { a = value; }
};

template <class T>
struct Uniform {
  using NeedsPosition = void;
  uint64_t key;
  size_t width;
  double low;
  double high;
  T highest;  // rounding to T could otherwise reach `high`

  GRADSTEP_HD void operator()(Position at, T& a) const {
    const double unit = randomUnit(key, at.row * width + at.col);
    a = atMost(static_cast<T>((1 - unit) * low + unit * high), highest);
  }
};

/// The Box-Muller transform.
template <class T>
struct Normal {
  using NeedsPosition = void;
  uint64_t key;
  size_t width;
  double mean;
  double stddev;

  GRADSTEP_HD void operator()(Position at, T& a) const {
    const uint64_t counter = 2 * (at.row * width + at.col);
    const double radius = std::sqrt(-2 * std::log(1 - randomUnit(key, counter)));
    const double angle = 2 * M_PI * randomUnit(key, counter + 1);
    a = static_cast<T>(mean + stddev * radius * std::cos(angle));
  }
};

template <class T>
struct AddScalar {
  T x;
  GRADSTEP_HD void operator()(T& a) const { a += x; }
};

template <class T>
struct MulScalar {
  T x;
  GRADSTEP_HD void operator()(T& a) const { a *= x; }
};

template <class T>
struct WeightedSum {
  T scaleB;
  T scaleC;
  GRADSTEP_HD void operator()(T& a, T b, T c) const { a = scaleB * b + scaleC * c; }
};

template <class T>
struct Multiply {
  GRADSTEP_HD void operator()(T& a, T b, T c) const { a = b * c; }
};

template <class T>
struct Divide {
  using NeedsPrefetch = void;
  GRADSTEP_HD void operator()(T& a, T b, T c) const { a = b / c; }
};

template <class T>
struct Sqrt {
  GRADSTEP_HD void operator()(T& a, T b) const { a = std::sqrt(b); }
};

template <class T>
struct Exp {
  GRADSTEP_HD void operator()(T& a, T b) const { a = std::exp(b); }
};

template <class T>
struct Log {
  GRADSTEP_HD void operator()(T& a, T b) const { a = std::log(b); }
};

template <class T>
struct Abs {
  GRADSTEP_HD void operator()(T& a, T b) const { a = std::fabs(b); }
};

template <class T>
struct Sign {
  GRADSTEP_HD void operator()(T& a, T b) const { a = sign(b); }
};

template <class T>
struct Larger {
  GRADSTEP_HD void operator()(T& a, T b, T c) const { a = larger(b, c); }
};

template <class T>
struct Smaller {
  GRADSTEP_HD void operator()(T& a, T b, T c) const { a = smaller(b, c); }
};

template <class T>
struct Clip {
  T low;
  T high;
  GRADSTEP_HD void operator()(T& a, T b) const { a = atMost(atLeast(b, low), high); }
};

/// b^p where |p| is 0.5, 1, 2 or 3. It needs no logarithm.
template <class T>
struct LowPower {
  using NeedsPrefetch = void;
  Choice<T> root;
  Choice<T> inverse;
  Choice<T> second;
  Choice<T> third;

  static bool serves(double p) {
    const double size = std::fabs(p);
    return size == 0.5 || size == 1 || size == 2 || size == 3;
  }

  explicit LowPower(double p)
      : root(p != std::trunc(p)),
        inverse(p < 0),
        second(std::fabs(p) > 1),
        third(std::fabs(p) == 3) {}

  GRADSTEP_HD void operator()(T& a, T b) const {
    const T rooted = root(std::sqrt(b), b);
    const T base = inverse(1 / rooted, rooted);
    a = base * second(base, 1) * third(base, 1);
  }
};

/// The C library's vector pow turns scalar for a negative base, so whole powers take its size.
template <class T>
struct Power {
  T p;
  Choice<T> whole;
  Choice<T> odd;

  explicit Power(T power)
      : p(power), whole(p == std::trunc(p)), odd(std::fabs(std::fmod(p, T{2})) == 1) {}

  GRADSTEP_HD void operator()(T& a, T b) const {
    const T size = std::pow(whole(std::fabs(b), b), p);
    a = odd(std::copysign(size, b), size);
  }
};

template <class T>
struct Sigmoid {
  using NeedsPrefetch = void;
  GRADSTEP_HD void operator()(T& a, T b) const {
    const T small = Exponential<T>(-std::fabs(b)).value();
    a = (b < 0 ? small : 1) / (1 + small);
  }
};

template <class T>
struct Tanh {
  using NeedsPrefetch = void;
  GRADSTEP_HD void operator()(T& a, T b) const {
    const T fall = Exponential<T>(-2 * std::fabs(b)).minusOne();
    a = std::copysign(fall / (2 + fall), b);
  }
};

template <class T>
struct ReluDerivative {
  GRADSTEP_HD void operator()(T& grad, T y) const { grad = y <= 0 ? 0 : grad; }
};

template <class T>
struct SigmoidDerivative {
  GRADSTEP_HD void operator()(T& grad, T y) const { grad *= y * (1 - y); }
};

template <class T>
struct TanhDerivative {
  GRADSTEP_HD void operator()(T& grad, T y) const { grad *= (1 - y) * (1 + y); }
};

template <class T>
struct SoftThreshold {
  T amount;
  GRADSTEP_HD void operator()(T& a) const { a = softThreshold(a, amount); }
};

template <class T>
struct SoftThresholdByRate {
  T amount;
  GRADSTEP_HD void operator()(T& a, T rate) const { a = softThreshold(a, amount * rate); }
};

template <class T>
struct ShrinkByRate {
  T amount;
  GRADSTEP_HD void operator()(T& a, T rate) const { a /= 1 + amount * rate; }
};

/// scale / max(a, bound), but finite.
struct BoundedInverse {
  double scale;
  double bound;
  GRADSTEP_HD void operator()(double& a) const {
    a = atMost(scale / atLeast(a, bound), kLargest<double>);
  }
};

/// Scales row i by factors[i * hop], to a norm of about 1. What is then too small to count becomes
/// 0, since its products would be subnormal, and on many CPUs slow.
template <class T>
struct Normalize {
  using NeedsPosition = void;
  static constexpr T kNegligible = kEpsilon<T> * kEpsilon<T>;
  const double* factors;
  size_t hop;

  GRADSTEP_HD void operator()(Position at, T& a, T b) const {
    const auto scaled = T(b * factors[at.row * hop]);
    a = std::fabs(scaled) < kNegligible ? 0 : scaled;
  }
};

}  // namespace gradstep::detail::ops
