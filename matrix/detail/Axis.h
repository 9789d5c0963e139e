#pragma once

#include "gradstep/matrix/detail/View.h"

// What the folds of both devices share. A fold turns each element of its operands into a term,
// and combines the terms of each slice. A *reducer* says how, with these members:
//
//   Total           the type of a term, of at most 8 bytes
//   identity()      the total of no terms
//   combine(a, b)   of two terms or totals, in any order
//   term(x...)      of one element of each operand
//   kScaled         if true, term() also takes a number for its slice, from an earlier fold
//   kIgnoresRepeats optional; true if a term may be combined twice, as in a maximum
namespace gradstep::detail {

/// A tensor seen as outer x length x inner, to be reduced along the middle.
struct Axis {
  size_t outer;
  size_t length;
  size_t inner;

  static Axis ofRows(const View& x) { return {x.height, x.width, 1}; }
  static Axis ofColumns(const View& x) { return {1, x.height, x.width}; }
  static Axis ofAll(const View& x) { return {1, x.size(), 1}; }

  GRADSTEP_HD size_t slices() const { return outer * inner; }
  GRADSTEP_HD size_t sliceOf(size_t i) const { return i / inner / length * inner + i % inner; }
};

/// A total as a matrix holds it. A whole number that does not fit becomes the nearest that does.
template <class Out, class Total>
GRADSTEP_HD Out resultAs(Total total) {
  if constexpr (std::is_integral_v<Out>)
    total = atMost<Total>(atLeast<Total>(total, kBottom<Out>), kTop<Out>);
  return roundTo<Out>(total);
}

template <class Reducer>
concept IgnoresRepeats = Reducer::kIgnoresRepeats;

GRADSTEP_CALLS_USER_CODE
template <class Reducer, class Scale, class... Elements>
GRADSTEP_HD GRADSTEP_INLINE typename Reducer::Total termOf(const Reducer& reducer,
                                                           [[maybe_unused]] Scale scale,
                                                           Elements... x) {
  if constexpr (Reducer::kScaled) {
    return reducer.term(x..., scale);
  } else {
    return reducer.term(x...);
  }
}

}  // namespace gradstep::detail
