#pragma once

#include "gradstep/matrix/Aggregate.h"
#include "gradstep/matrix/detail/Axis.h"
#include "gradstep/matrix/detail/PowerOfRatio.h"

// The library's own reducers, as Axis.h describes them. Each has one operand, and a finish() that
// turns a slice's total and scale into its result.
namespace gradstep::detail {

enum class Fold {
  kSum,
  kAbsSum,
  kNonZeros,
  kTies,
  kMax,
  kMin,
  kLargestMagnitude,
  kSmallestMagnitude,
  kSquares,
  kLowPowers,
  kHalfPowers,
  kPowers,
  kSmallPowers,
};

struct Reduction {
  Fold fold;
  double p = 0;
};

namespace reducers {

/// Terms are added in double, so long axes do not drift.
struct Adding {
  using Total = double;
  static constexpr bool kScaled = false;

  GRADSTEP_HD static double identity() { return 0; }
  GRADSTEP_HD static double combine(double a, double b) { return a + b; }
  GRADSTEP_HD static double finish(double total, double /*scale*/) { return total; }
};

template <class T>
struct Sum : Adding {
  GRADSTEP_HD static double term(T x) { return x; }
};

template <class T>
struct AbsSum : Adding {
  GRADSTEP_HD static double term(T x) { return std::fabs(x); }
};

template <class T>
struct NonZeros : Adding {
  GRADSTEP_HD static double term(T x) { return std::fabs(sign(x)); }
};

/// Counts the elements whose magnitude is the scale.
template <class T>
struct Ties : Adding {
  static constexpr bool kScaled = true;
  GRADSTEP_HD static double term(T x, T scale) { return std::fabs(x) == scale ? T{1} : T{0}; }
};

/// Combines terms by aggregate::Max or aggregate::Min.
template <class T, class Combiner>
struct Keeping {
  using Total = T;
  static constexpr bool kScaled = false;
  static constexpr bool kIgnoresRepeats = true;

  GRADSTEP_HD static T identity() { return Combiner::template identity<T>(); }
  GRADSTEP_HD static T combine(T a, T b) { return Combiner{}(a, b); }
};

/// The largest element, or with a direction of -1 the smallest. One loop serves both.
template <class T>
struct Extreme : Keeping<T, aggregate::Max> {
  T direction;

  explicit Extreme(bool largest) : direction(largest ? 1 : -1) {}

  GRADSTEP_HD T term(T x) const { return direction * x; }
  GRADSTEP_HD double finish(T total, double /*scale*/) const { return direction * total; }
};

template <class T>
struct ExtremeMagnitude : Extreme<T> {
  using Extreme<T>::Extreme;

  GRADSTEP_HD T identity() const { return this->direction > 0 ? 0 : kBottom<T>; }
  GRADSTEP_HD T term(T x) const { return this->direction * std::fabs(x); }
};

/// The p-norm from the sum of (|x| / scale)^p. The scale is the slice's largest magnitude, or its
/// smallest for p < 0, so each term is at most 1 and nothing overflows.
GRADSTEP_HD inline double scaledRoot(double total, double scale, double p) {
  if (scale == 0 || !isFinite(scale)) return scale;
  const double root = p == 2 ? std::sqrt(total) : std::pow(total, 1 / p);
  if (isFinite(root) && root >= kSmallestNormal<double>) return scale * root;
  return std::exp(std::log(scale) + std::log(total) / p);
}

/// The square of any float fits in a double, so floats need no scale.
template <class T>
struct Squares : Adding {
  static constexpr bool kScaled = std::is_same_v<T, double>;

  GRADSTEP_HD static double term(T x, T scale = 1) {
    const double scaled = kScaled ? x / scale : x;
    return scaled * scaled;
  }
  GRADSTEP_HD static double finish(double total, double scale) {
    return kScaled ? scaledRoot(total, scale, 2) : std::sqrt(total);
  }
};

/// The third and fourth powers of any float fit in a double too.
struct LowPowers : Adding {
  bool fourth;

  explicit LowPowers(double p) : fourth(p == 4) {}

  GRADSTEP_HD double term(float x) const {
    const double size = std::fabs(x);
    return size * size * (fourth ? size * size : size);
  }
  GRADSTEP_HD double finish(double total, double /*scale*/) const {
    return fourth ? std::sqrt(std::sqrt(total)) : std::cbrt(total);
  }
};

/// So do the powers 0.5, 1.5, 2.5 and 3.5, which are a root times a whole power.
struct HalfPowers : Adding {
  double p;
  Choice<double> once;
  Choice<double> twice;

  explicit HalfPowers(double order) : p(order), once(p == 1.5 || p == 3.5), twice(p > 2) {}

  GRADSTEP_HD double term(float x) const {
    const double size = std::fabs(x);
    return double{std::sqrt(std::fabs(x))} * once(size, 1) * twice(size * size, 1);
  }
  GRADSTEP_HD double finish(double total, double /*scale*/) const { return std::pow(total, 1 / p); }
};

/// Powers serves |p| of at least this, for which a ratio that underflows adds nothing.
inline constexpr double kSmallestOrdinaryPower = 0.5;

template <class T>
struct Powers : Adding {
  static constexpr bool kScaled = true;
  double p;
  T power;  // |p|

  explicit Powers(double order) : p(order), power(static_cast<T>(atMost(std::fabs(order), 1e30))) {}

  /// A NaN may give any term: it has made the scale NaN, and so the norm.
  GRADSTEP_HD double term(T x, T scale) const {
    const T size = std::fabs(x);
    return powerOfRatio(atMost(size, scale) / atLeast(size, scale), power);
  }
  GRADSTEP_HD double finish(double total, double scale) const {
    return scaledRoot(total, scale, p);
  }
};

/// For p near 0 even a ratio too small to represent counts, and the root magnifies every error.
template <class T>
struct SmallPowers : Adding {
  static constexpr bool kScaled = true;
  double p;

  explicit SmallPowers(double order) : p(order) {}

  GRADSTEP_HD double term(double x, double scale) const {
    return std::exp(p * (std::log(std::fabs(x)) - std::log(scale)));
  }
  GRADSTEP_HD double finish(double total, double scale) const {
    return scaledRoot(total, scale, p);
  }
};

}  // namespace reducers

/// Calls `visitor` with the reducer for elements of type T.
template <class T, class Visitor>
void visitReducer(const Reduction& reduction, const Visitor& visitor) {
  switch (reduction.fold) {
    case Fold::kSum: return visitor(reducers::Sum<T>{});
    case Fold::kAbsSum: return visitor(reducers::AbsSum<T>{});
    case Fold::kNonZeros: return visitor(reducers::NonZeros<T>{});
    case Fold::kTies: return visitor(reducers::Ties<T>{});
    case Fold::kMax: return visitor(reducers::Extreme<T>(true));
    case Fold::kMin: return visitor(reducers::Extreme<T>(false));
    case Fold::kLargestMagnitude: return visitor(reducers::ExtremeMagnitude<T>(true));
    case Fold::kSmallestMagnitude: return visitor(reducers::ExtremeMagnitude<T>(false));
    case Fold::kSquares: return visitor(reducers::Squares<T>{});
    case Fold::kLowPowers:
    case Fold::kHalfPowers:
      if constexpr (std::is_same_v<T, float>) {
        return reduction.fold == Fold::kLowPowers ? visitor(reducers::LowPowers(reduction.p))
                                                  : visitor(reducers::HalfPowers(reduction.p));
      }
      [[fallthrough]];
    case Fold::kPowers: return visitor(reducers::Powers<T>(reduction.p));
    case Fold::kSmallPowers: return visitor(reducers::SmallPowers<T>(reduction.p));
  }
}

}  // namespace gradstep::detail
