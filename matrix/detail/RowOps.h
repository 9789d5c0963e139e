#pragma once

#include "gradstep/matrix/detail/Exponential.h"
#include "gradstep/matrix/detail/Reducers.h"

// The methods of BaseMatrixT that work row by row, as ops for both devices. A row op is called with
// some `rows`: on the CPU a few that fit in the cache, and on a GPU one that some threads share.
// With r a row and c a column, they offer:
//
//   forEachRow(body)       calls body(r)
//   forEachColumn(body)    calls body(c), and gives a column to the same thread each time
//   perRow(valueOf)        returns x, where x[r] = valueOf(r)
//   fold(reducer, termAt)  returns x, where x[r] combines termAt(r, c) over the columns
//   find(valueAt, wanted)  returns x, where x[r] is the first c at which valueAt(r, c) is
//                          wanted[r] or NaN
//   once(body)             calls body(r) on one thread alone
//   prefetch(row)          says that the row at this address will soon be wanted
namespace gradstep::detail::ops {

/// A matrix, as m[r][c].
template <class T>
struct Table {
  T* data;
  size_t stride;

  Table(const View& view) : data(static_cast<T*>(view.data)), stride(view.stride) {}
  GRADSTEP_HD T* operator[](size_t row) const { return data + row * stride; }
};

/// Sets out[r][c] = valueAt(r, c).
template <class Rows, class T, class ValueAt>
GRADSTEP_HD GRADSTEP_INLINE void fill(const Rows& rows, Table<T> out, const ValueAt& valueAt) {
  rows.forEachRow(
      [&](size_t r) { rows.forEachColumn([&](size_t c) { out[r][c] = valueAt(r, c); }); });
}

template <class Rows, class Stored>
GRADSTEP_HD GRADSTEP_INLINE auto largestOf(const Rows& rows, Table<const Stored> x) {
  using T = std::conditional_t<Real<Stored>, Stored, float>;
  return rows.fold(reducers::Keeping<T, aggregate::Max>{},
                   [&](size_t r, size_t c) { return T(x[r][c]); });
}

/// A row's largest logit is subtracted from all of them, so that no exponential overflows.
template <class T>
struct Softmax {
  Table<T> y;
  Table<const T> x;

  template <class Rows>
  GRADSTEP_HD GRADSTEP_INLINE void operator()(const Rows& rows) const {
    const auto top = largestOf(rows, x);
    fill(rows, y, [&](size_t r, size_t c) { return Exponential<T>(x[r][c] - top[r]).value(); });
    const auto sum = rows.fold(reducers::Adding{}, [&](size_t r, size_t c) { return y[r][c]; });
    const auto inverse = rows.perRow([&](size_t r) { return 1 / T(sum[r]); });
    fill(rows, y, [&](size_t r, size_t c) { return y[r][c] * inverse[r]; });
  }
};

template <class T>
struct LogSoftmax {
  Table<T> y;
  Table<const T> x;

  template <class Rows>
  GRADSTEP_HD GRADSTEP_INLINE void operator()(const Rows& rows) const {
    const auto top = largestOf(rows, x);
    const auto sum = rows.fold(reducers::Adding{}, [&](size_t r, size_t c) {
      return Exponential<T>(x[r][c] - top[r]).value();
    });
    const auto logSum = rows.perRow([&](size_t r) { return std::log(T(sum[r])); });
    fill(rows, y, [&](size_t r, size_t c) { return (x[r][c] - top[r]) - logSum[r]; });
  }
};

template <class Stored>
struct ArgMax {
  View indices;
  Table<const Stored> x;

  template <class Rows>
  GRADSTEP_HD GRADSTEP_INLINE void operator()(const Rows& rows) const {
    const auto first = rows.find([&](size_t r, size_t c) { return +x[r][c]; }, largestOf(rows, x));
    rows.once([&](size_t r) { setIndex(indices, r, static_cast<int64_t>(first[r])); });
  }
};

/// How many indices ahead an op prefetches a table's row.
inline constexpr size_t kIndicesAhead = 8;

template <class Word>
struct SelectRows {
  Table<Word> out;
  Table<const Word> table;
  const size_t* indices;
  size_t count;

  template <class Rows>
  GRADSTEP_HD GRADSTEP_INLINE void operator()(const Rows& rows) const {
    rows.forEachRow([&](size_t r) {
      rows.prefetch(table[indices[atMost(r + kIndicesAhead, count - 1)]]);
      rows.forEachColumn([to = out[r], from = table[indices[r]]](size_t c) { to[c] = from[c]; });
    });
  }
};

/// Row `from` of the addends goes to row `to` of the table.
struct RowMove {
  size_t to;
  size_t from;
};

/// Each of this op's "rows" g is a group of moves, from starts[g] to starts[g + 1], which it makes
/// in order. All the moves to one row of the table are in one group.
template <class T>
struct AddToRows {
  Table<T> table;
  Table<const T> addends;
  const RowMove* moves;
  const uint32_t* starts;

  template <class Rows>
  GRADSTEP_HD GRADSTEP_INLINE void operator()(const Rows& groups) const {
    groups.forEachRow([&](size_t g) {
      for (size_t m = starts[g], end = starts[g + 1]; m < end; ++m) {
        const RowMove later = moves[atMost(m + kIndicesAhead, end - 1)];
        groups.prefetch(table[later.to]);
        groups.prefetch(addends[later.from]);
        groups.forEachColumn([to = table[moves[m].to], from = addends[moves[m].from]](size_t c) {
          to[c] += from[c];
        });
      }
    });
  }
};

}  // namespace gradstep::detail::ops
