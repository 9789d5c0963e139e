#pragma once

#include <cmath>
#include <limits>
#include <string_view>

#include "gradstep/utils/Error.h"

namespace gradstep::detail {

/// The values that a scalar argument may take. NaN is in no domain.
struct Domain {
  double low;
  double high;
  const char* description;

  constexpr bool contains(double value) const { return value >= low && value <= high; }
};

inline constexpr double kLargestDouble = std::numeric_limits<double>::max();
inline constexpr double kAboveZero = std::numeric_limits<double>::min();
inline constexpr double kBelowOne = 1 - std::numeric_limits<double>::epsilon() / 2;

inline constexpr Domain kFinite{-kLargestDouble, kLargestDouble, "finite"};
inline constexpr Domain kNonNegative{0, kLargestDouble, "finite and at least 0"};
inline constexpr Domain kPositive{kAboveZero, kLargestDouble, "finite and above 0"};
inline constexpr Domain kAtLeastOne{1, kLargestDouble, "finite and at least 1"};
inline constexpr Domain kFraction{0, kBelowOne, "in [0, 1)"};
inline constexpr Domain kUnitInterval{0, 1, "in [0, 1]"};

[[noreturn, gnu::cold, gnu::noinline]] inline void refuseScalar(std::string_view function,
                                                                std::string_view name, double value,
                                                                const Domain& domain) {
  if (domain.contains(value))
    fail(function, {name, " is ", value, ", which is too large for float"});
  fail(function, {name, " must be ", domain.description, ", but is ", value});
}

template <class T>
bool fitsIn(double value, const Domain& domain) {
  return domain.contains(value) && std::abs(value) <= std::numeric_limits<T>::max();
}

/// Refuses a scalar outside its domain, or one that turns infinite in the arithmetic's type T.
template <class T = double>
inline void checkScalar(std::string_view function, std::string_view name, double value,
                        const Domain& domain) {
  if (!fitsIn<T>(value, domain)) refuseScalar(function, name, value, domain);
}

}  // namespace gradstep::detail
