#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "gradstep/utils/HostDevice.h"

// Scalar helpers for both devices. None branches, so they vectorise, and none hides a NaN.
namespace gradstep::detail {

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
template <class T>
inline constexpr T kLargest = std::numeric_limits<T>::max();
template <class T>
inline constexpr T kSmallestNormal = std::numeric_limits<T>::min();
template <class T>
inline constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
/// The ends of a type's range: its infinities, if it has them.
template <class T>
inline constexpr T kTop = std::numeric_limits<T>::has_infinity ? kInfinity<T> : kLargest<T>;
template <class T>
inline constexpr T kBottom = std::numeric_limits<T>::has_infinity
                                 ? -kInfinity<T>
                                 : std::numeric_limits<T>::lowest();

template <class To, class From>
GRADSTEP_HD GRADSTEP_INLINE To bitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
GRADSTEP_HD GRADSTEP_INLINE bool isNan(T x) {
  return std::isnan(x);
}

template <class T>
GRADSTEP_HD GRADSTEP_INLINE bool isFinite(T x) {
  return std::fabs(x) < kInfinity<T>;
}

/// max(x, bound) for a bound that is not NaN.
template <class T>
GRADSTEP_HD GRADSTEP_INLINE constexpr T atLeast(T x, T bound) {
  return x < bound ? bound : x;
}

/// min(x, bound) for a bound that is not NaN.
template <class T>
GRADSTEP_HD GRADSTEP_INLINE constexpr T atMost(T x, T bound) {
  return x > bound ? bound : x;
}

/// The unsigned integer with as many bits as T, which has 32 or 64.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

/// x, or NaN if `other` is NaN. It sets bits, which keeps the scalar part of a fold free of
/// branches.
template <class T>
GRADSTEP_HD GRADSTEP_INLINE T nanIfNan(T x, [[maybe_unused]] T other) {
  if constexpr (std::is_integral_v<T>) {
    return x;
  } else {
    return bitCast<T>(bitCast<BitsOf<T>>(x) | -BitsOf<T>{isNan(other)});
  }
}

/// NaN if either is NaN, as is smaller().
template <class T>
GRADSTEP_HD GRADSTEP_INLINE T larger(T a, T b) {
  return isNan(b) ? b : atLeast(a, b);
}

template <class T>
GRADSTEP_HD GRADSTEP_INLINE T smaller(T a, T b) {
  return isNan(b) ? b : atMost(a, b);
}

template <class T>
GRADSTEP_HD GRADSTEP_INLINE T sign(T x) {
  const T unlessNegative = x > 0 ? T{1} : x;
  return x < 0 ? T{-1} : unlessNegative;
}

/// a / b, or 0 where b is 0. Dividing by infinity there lets a NaN in `a` through.
template <class T>
GRADSTEP_HD GRADSTEP_INLINE T divideOrZero(T a, T b) {
  return a / (b == 0 ? kInfinity<T> : b);
}

/// Moves x toward 0 by `amount`, stopping at 0.
template <class T>
GRADSTEP_HD GRADSTEP_INLINE T softThreshold(T x, T amount) {
  return std::copysign(atLeast(std::fabs(x) - amount, T{0}), x);
}

/// `flag ? a : b` for a flag that is set before a loop. GCC would not vectorise the plain form.
template <class T>
class Choice {
 public:
  explicit Choice(bool flag) : mask_(-BitsOf<T>{flag}) {}

  GRADSTEP_HD GRADSTEP_INLINE T operator()(T a, T b) const {
    return bitCast<T>((bitCast<BitsOf<T>>(a) & mask_) | (bitCast<BitsOf<T>>(b) & ~mask_));
  }

 private:
  BitsOf<T> mask_;
};

/// base^exponent by repeated squaring. Unlike pow, it gives the same bits on every device.
GRADSTEP_HD inline double wholePower(double base, int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) result *= exponent % 2 != 0 ? base : 1;
  return result;
}

/// e^x to about 1e-15, for x <= 0. Unlike exp, it gives the same bits on every device.
GRADSTEP_HD inline double expOfNegative(double x) {
  if (x < -700) return 0;
  int64_t parts = 1;
  for (; x < -0.5; x /= 2) parts *= 2;
  double series = 1;
  for (int k = 14; k > 0; --k) series = 1 + series * x / k;
  return wholePower(series, parts);
}

GRADSTEP_HD constexpr size_t ceilDiv(size_t a, size_t b) { return a / b + (a % b != 0 ? 1 : 0); }

/// A half-open range of indices.
struct Range {
  size_t begin = 0;
  size_t end = 0;

  GRADSTEP_HD size_t size() const { return end - begin; }
  GRADSTEP_HD bool contains(size_t i) const { return i >= begin && i < end; }
  GRADSTEP_HD Range shifted(size_t by) const { return {begin + by, end + by}; }
};

inline bool meet(Range a, Range b) { return a.begin < b.end && b.begin < a.end; }

/// The part of `b` that is also in `a`.
inline Range overlapOf(Range a, Range b) {
  return {atMost(atLeast(a.begin, b.begin), b.end), atMost(atLeast(a.end, b.begin), b.end)};
}

/// The smallest range that holds both.
inline Range hullOf(Range a, Range b) {
  if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
  return {atMost(a.begin, b.begin), atLeast(a.end, b.end)};
}

/// Calls body(tile) for consecutive pieces of `range` that hold at most `size` elements.
template <class Body>
void forEachTile(Range range, size_t size, const Body& body) {
  for (size_t i = range.begin; i < range.end; i += size)
    body(Range{i, atMost(i + size, range.end)});
}

/// Part `index` of [0, count) cut into `parts` ranges whose sizes differ by at most 1.
GRADSTEP_HD inline Range evenPart(size_t count, size_t parts, size_t index) {
  const size_t size = count / parts;
  const size_t longer = count % parts;
  const size_t begin = index * size + atMost(index, longer);
  return {begin, begin + size + (index < longer ? 1 : 0)};
}

}  // namespace gradstep::detail
