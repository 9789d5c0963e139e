#pragma once

#include <array>

#include "gradstep/matrix/detail/Reducers.h"
#include "gradstep/utils/detail/Isa.h"

// The vector loops of a reducer.
namespace gradstep::detail::cpu {

/// Combines the terms of `count` consecutive elements.
template <class Reducer, class T>
auto foldRun(const Reducer& shared, const T* x, size_t count, T scale) {
  using Total = typename Reducer::Total;
  return vectorised([&]() __attribute__((always_inline)) {
    // Several vectors of totals hide the latency of combining, and fix its order.
    constexpr size_t kPartials = 32;
    const Reducer reducer = shared;
    Total total = Reducer::identity();
    size_t i = 0;
    if (count >= kPartials) {
      Total lanes[kPartials];
      for (Total& lane : lanes) lane = total;
      for (; i + kPartials <= count; i += kPartials) {
#pragma omp simd
        for (size_t k = 0; k < kPartials; ++k) {
          lanes[k] = Reducer::combine(lanes[k], reducer.term(x[i + k], scale));
        }
      }
      const auto halve = [&lanes](size_t half) __attribute__((always_inline)) {
#pragma omp simd
        for (size_t k = 0; k < half; ++k) lanes[k] = Reducer::combine(lanes[k], lanes[k + half]);
      };
      halve(16);
      halve(8);
      halve(4);
      halve(2);
      total = Reducer::combine(lanes[0], lanes[1]);
    }
    for (; i < count; ++i) total = Reducer::combine(total, reducer.term(x[i], scale));
    return total;
  });
}

/// Combines the terms of some rows into `count` totals, one per column. It prefetches the elements
/// that lie `ahead` of them.
template <class Reducer, class T, class... Rows>
void foldRows(const Reducer& shared, typename Reducer::Total* totals, const T* scales, size_t count,
              size_t ahead, const Rows*... rows) {
  vectorised([&]() __attribute__((always_inline)) {
    constexpr size_t kLine = 64 / sizeof(T);
    const Reducer reducer = shared;
    const auto foldColumns = [=](size_t first, size_t columns) __attribute__((always_inline)) {
#pragma omp simd
      for (size_t k = 0; k < columns; ++k) {
        const size_t i = first + k;
        auto total = totals[i];
        ((total = Reducer::combine(total, reducer.term(rows[i], scales[i]))), ...);
        totals[i] = total;
      }
    };
    const size_t distance = ahead;
    size_t i = 0;
    for (; i + kLine <= count; i += kLine) {
      (prefetchLine(rows + i + distance), ...);
      foldColumns(i, kLine);
    }
    foldColumns(i, count - i);
  });
}

}  // namespace gradstep::detail::cpu
