#pragma once

#include <algorithm>
#include <array>
#include <tuple>

#include "gradstep/matrix/cpu/AxisReduce.h"
#include "gradstep/matrix/cpu/Elementwise.h"

// The vector loops of a reducer.
namespace gradstep::detail::cpu {

#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpass-failed"  // a user's term need not be vectorisable
#endif

/// Totals side by side, one for each lane of a few vectors.
template <class Reducer, size_t kCount>
struct Lanes {
  typename Reducer::Total totals[kCount];

  GRADSTEP_INLINE explicit Lanes(const Reducer& reducer) {
    for (auto& total : totals) total = reducer.identity();
  }

  template <class TermAt>
  GRADSTEP_INLINE void add(const Reducer& reducer, const TermAt& termAt) {
#pragma omp simd
    for (size_t k = 0; k < kCount; ++k) totals[k] = reducer.combine(totals[k], termAt(k));
  }

  /// Leaves the total of them all in the first kLeft.
  template <size_t kLeft, size_t kHalf = kCount / 2>
  GRADSTEP_INLINE void merge(const Reducer& reducer) {
#pragma omp simd
    for (size_t k = 0; k < kHalf; ++k) totals[k] = reducer.combine(totals[k], totals[k + kHalf]);
    if constexpr (kHalf > kLeft) merge<kLeft, kHalf / 2>(reducer);
  }
};

struct NoPrefetch {
  void operator()(size_t /*i*/) const {}
};

/// Combines termAt(0) to termAt(count - 1), and may ask for a term twice. It is for the inside of
/// vectorised(). The order depends on `count` alone. It calls prefetch(i) for every 16th term.
template <class Reducer, class TermAt, class Prefetch = NoPrefetch>
GRADSTEP_INLINE auto foldTerms(const Reducer& reducer, size_t count, const TermAt& termAt,
                               const Prefetch& prefetch = {}) {
  using Total = typename Reducer::Total;
  constexpr size_t kMany = 32;  // enough vectors to hide the latency of combining
  constexpr size_t kFew = 8;
  if (count < kFew) {
    Total total = reducer.identity();
    for (size_t i = 0; i < count; ++i) total = reducer.combine(total, termAt(i));
    return total;
  }
  Lanes<Reducer, kFew> few(reducer);
  size_t i = 0;
  if (count >= kMany) {
    Lanes<Reducer, kMany> many(reducer);
    for (; i + kMany <= count; i += kMany) {
      prefetch(i);
      prefetch(i + 16);
      many.add(reducer, [&](size_t k) { return termAt(i + k); });
    }
    many.template merge<kFew>(reducer);
    few.add(reducer, [&](size_t k) { return many.totals[k]; });
  }
  // The last window moves back to stay inside, and leaves out the terms that are counted already.
  for (; i < count; i += kFew) {
    const size_t first = atMost(i, count - kFew);
    const int counted = int(i - first);
    few.add(reducer, [&](size_t k) {
      const Total term = termAt(first + k);
      return !IgnoresRepeats<Reducer> && int(k) < counted ? reducer.identity() : term;
    });
  }
  few.template merge<1>(reducer);
  return few.totals[0];
}

/// Combines the terms of `count` consecutive elements.
template <class Reducer, class T>
auto foldRun(const Reducer& shared, const T* x, size_t count) {
  return vectorised([&]() __attribute__((always_inline)) {
    const Reducer reducer = shared;
    return foldTerms(reducer, count, [&](size_t i) { return reducer.term(x[i]); });
  });
}

/// The loops of a fold, for one reducer and the types of its operands. A subclass adds finish().
template <class Reducer, class... Elements>
class LoopsOf : public FoldLoops {
 public:
  using Total = typename Reducer::Total;

  LoopsOf(const Reducer& reducer, std::span<const View> operands)
      : FoldLoops(sizeof(Total)), reducer_(reducer), operands_(operands) {}

  void start(void* totals, size_t count) const final {
    std::fill_n(static_cast<Total*>(totals), count, reducer_.identity());
  }

  void merge(void* totals, const void* others, size_t count) const final {
    auto* const own = static_cast<Total*>(totals);
    for (size_t i = 0; i < count; ++i)
      own[i] = reducer_.combine(own[i], static_cast<const Total*>(others)[i]);
  }

  void foldRuns(const Partials& partials, size_t first, size_t length) const final {
    stage({first, first + partials.count * length}, [&](const auto& line) {
      vectorised([&]() __attribute__((always_inline)) {
        const LocalCopy<Reducer> reducer = reducer_;
        auto* const totals = static_cast<Total*>(partials.totals);
        for (size_t run = 0; run < partials.count; ++run) {
          const Scale scale = scaleAt(partials.scales, run);
          const auto termAt = [&](size_t i) { return line.term(reducer, scale, run * length + i); };
          const auto prefetch = [&](size_t i) {
            line.prefetch(run * length + i + kStreamingLead / sizeof(float));
          };
          totals[run] = reducer.combine(totals[run], foldTerms(reducer, length, termAt, prefetch));
        }
      });
    });
  }

  void foldLine(const Partials& partials, size_t first) const final {
    foldLinesAt(partials, partials.count, std::array{first});
  }

  void foldFourLines(const Partials& partials, const std::array<size_t, 4>& firsts,
                     size_t ahead) const final {
    foldLinesAt(partials, ahead, firsts);
  }

 protected:
  using Scale = std::tuple_element_t<0, std::tuple<Elements...>>;

  const Reducer& reducer() const { return reducer_; }

  GRADSTEP_INLINE static Scale scaleAt(const void* scales, size_t i) {
    return Reducer::kScaled ? static_cast<const Scale*>(scales)[i] : Scale{};
  }

 private:
  /// Consecutive elements of each operand.
  struct Line {
    std::tuple<const Elements*...> data;

    GRADSTEP_INLINE Total term(const Reducer& reducer, Scale scale, size_t i) const {
      return std::apply([&](auto*... x) { return termOf(reducer, scale, x[i]...); }, data);
    }
    GRADSTEP_INLINE void prefetch(size_t i) const {
      std::apply([i](auto*... x) { (prefetchLine(x + i), ...); }, data);
    }
  };

  /// Calls body(the Line of those elements).
  template <class Body>
  void stage(Range elements, const Body& body) const {
    size_t next = 0;
    body(Line{{Stager<Elements>()(operands_[next++], operands_.front().width, elements)...}});
  }

  /// Stages one more line at each call, and then folds them side by side.
  template <size_t kLines, class... Lines>
  void foldLinesAt(const Partials& partials, size_t ahead, const std::array<size_t, kLines>& firsts,
                   const Lines&... lines) const {
    if constexpr (sizeof...(Lines) < kLines) {
      const size_t first = firsts[sizeof...(Lines)];
      stage({first, first + partials.count},
            [&](const Line& line) { foldLinesAt(partials, ahead, firsts, lines..., line); });
    } else {
      vectorised([&]() __attribute__((always_inline)) {
        foldSideBySide(reducer_, partials, ahead, lines...);
      });
    }
  }

  template <class... Lines>
  GRADSTEP_INLINE static void foldSideBySide(const LocalCopy<Reducer> reducer,
                                             const Partials partials, size_t ahead,
                                             const Lines... lines) {
    constexpr size_t kCacheLine = 64 / std::max({sizeof(Elements)...});
    auto* const totals = static_cast<Total*>(partials.totals);
    const auto foldColumns = [&](size_t first, size_t columns) __attribute__((always_inline)) {
#pragma omp simd
      for (size_t k = 0; k < columns; ++k) {
        const size_t i = first + k;
        Total total = totals[i];
        ((total = reducer.combine(total, lines.term(reducer, scaleAt(partials.scales, i), i))),
         ...);
        totals[i] = total;
      }
    };
    size_t i = 0;
    for (; sizeof...(Lines) > 1 && i + kCacheLine <= partials.count; i += kCacheLine) {
      (lines.prefetch(i + ahead), ...);
      foldColumns(i, kCacheLine);
    }
    foldColumns(i, partials.count - i);
  }

  const Reducer& reducer_;
  std::span<const View> operands_;
};

#ifdef __clang__
#pragma clang diagnostic pop
#endif

/// A user's fold of checked operands. `out` holds elements of type Out.
template <class Out, class... Elements, class Reducer>
void foldOperands(const Reducer& reducer, const Axis& axis, std::span<const View> views,
                  const View& out) {
  struct Loops final : LoopsOf<Reducer, Elements...> {
    View out;

    Loops(const Reducer& of, std::span<const View> operands, const View& results)
        : LoopsOf<Reducer, Elements...>(of, operands), out(results) {}

    void finish(const Partials& partials, size_t firstSlice) const override {
      for (size_t i = 0; i < partials.count; ++i) {
        *static_cast<Out*>(out.addressOf(firstSlice + i)) =
            resultAs<Out>(static_cast<const typename Reducer::Total*>(partials.totals)[i]);
      }
    }
  };
  fold(Loops(reducer, views, out), axis, views.front(), {});
}

}  // namespace gradstep::detail::cpu
