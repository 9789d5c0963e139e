#pragma once

#include "gradstep/matrix/detail/Reducers.h"
#include "gradstep/matrix/detail/View.h"

// The maths of the p-norm's gradient, for both devices.
namespace gradstep::detail {

/// The operands of pNormGrad, checked.
struct PNormGradient {
  View dx;
  View x;
  View y;
  View dy;
  View ties;  // for infinite p: how many elements of each slice reach y
  Axis axis;
  double p;
  double epsilon;
};

namespace slopes {

// A slope gives dy * (size / y)^(p - 1), for a size that is not 0.

struct Flat {
  GRADSTEP_HD static double of(double /*size*/, double /*y*/, double /*dy*/) { return 0; }
};

struct One {
  GRADSTEP_HD static double of(double /*size*/, double /*y*/, double dy) { return dy; }
};

/// For infinite p, where dy has been divided among the ties.
struct Peak {
  GRADSTEP_HD static double of(double size, double y, double dy) { return size == y ? dy : 0; }
};

/// For p = 2 on floats, whose ratios all fit in a double.
struct Linear {
  GRADSTEP_HD static double of(double size, double y, double dy) { return dy * size / y; }
};

template <class T>
struct Power {
  double exponent;

  GRADSTEP_HD double of(double size, double y, double dy) const {
    const double ratio = size / y;
    if constexpr (std::is_same_v<T, float>) {
      return dy * std::exp(exponent * std::log(ratio));
    } else {
      const double power = exponent == 1 ? ratio : std::pow(ratio, exponent);
      const bool inRange = smaller(ratio, power) >= kSmallestNormal<double> && isFinite(power);
      if (inRange) return dy * power;
      const double logRatio = std::log(size) - std::log(y);
      return sign(dy) * std::exp(std::log(std::fabs(dy)) + exponent * logRatio);
    }
  }
};

}  // namespace slopes

/// One element of dx.
template <class T, class Slope>
struct PNormGradOp {
  Slope slope;
  T deadZone;  // a slice whose norm is at most this has no gradient
  T largestY;  // and one whose norm is above this is NaN

  GRADSTEP_HD void operator()(T& dx, T x, T y, T dy) const {
    const auto size = static_cast<T>(slope.of(std::fabs(x), y, dy));
    const T live = y <= deadZone ? T{0} : size * sign(x);
    const T gradient = x == 0 ? T{0} : live;
    const T unlessUndefined = y <= largestY ? gradient : kNan<T>;
    dx = isNan(dy) ? dy : unlessUndefined;
  }
};

/// Calls `visitor` with the op for elements of type T.
template <class T, class Visitor>
void visitPNormGradOp(const PNormGradient& job, const Visitor& visitor) {
  const bool finiteP = isFinite(job.p);
  const T deadZone = finiteP && job.p > 0 ? static_cast<T>(job.epsilon) : T{-1};
  const T largestY = finiteP ? std::numeric_limits<T>::max() : kInfinity<T>;
  const auto with = [&]<class Slope>(Slope slope) {
    visitor(PNormGradOp<T, Slope>{slope, deadZone, largestY});
  };
  if (!finiteP) return with(slopes::Peak{});
  if (job.p == 0) return with(slopes::Flat{});
  if (job.p == 1) return with(slopes::One{});
  if constexpr (std::is_same_v<T, float>) {
    if (job.p == 2) return with(slopes::Linear{});
  }
  with(slopes::Power<T>{job.p - 1});
}

/// What each element of a slice receives of dy.
template <class T>
GRADSTEP_HD T upstreamOf(const PNormGradient& job, size_t slice) {
  const T dy = job.dy.load<T>(slice);
  return job.ties.data == nullptr ? dy : dy / job.ties.load<T>(slice);
}

}  // namespace gradstep::detail
