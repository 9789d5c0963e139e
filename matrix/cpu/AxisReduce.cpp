#include "gradstep/matrix/cpu/AxisReduce.h"

#include <algorithm>

#include "gradstep/matrix/cpu/Fold.h"
#include "gradstep/matrix/cpu/Staging.h"
#include "gradstep/matrix/cpu/VectorMath.h"
#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail::cpu {
namespace {

constexpr size_t kPanelWidth = 2048;

/// Slices that are reduced side by side: some columns under one outer index.
struct Panel {
  size_t firstElement;
  size_t firstSlice;
  size_t width;
};

/// How a reduction is cut into tasks. It depends on the shape alone, so the thread count cannot
/// change the bits.
struct Cut {
  Axis axis;
  size_t panelsPerOuter = ceilDiv(axis.inner, kPanelWidth);
  size_t panels = axis.outer * panelsPerOuter;
  size_t widest = atMost(axis.inner, kPanelWidth);
  // With few panels the axis itself is split, but not so finely that merging costs anything.
  size_t splits =
      std::max<size_t>(1, std::min({256 / panels, axis.length / 256, axis.length* widest / 16384,
                                    Memory::kScratchBytes / sizeof(double) / (panels * widest)}));

  Panel panel(size_t index) const {
    if (axis.inner == 1) return {index * axis.length, index, 1};
    const size_t outer = index / panelsPerOuter;
    const size_t col = index % panelsPerOuter * kPanelWidth;
    return {outer * axis.length * axis.inner + col, outer * axis.inner + col,
            atMost(axis.inner - col, kPanelWidth)};
  }
};

template <class Reducer, class T>
class AxisReduction {
 public:
  AxisReduction(const Reducer& reducer, const Axis& axis, const View& x, const View& scale,
                const View& out)
      : reducer_(reducer), cut_{axis}, x_(x), scale_(scale), out_(out) {}

  void run() const {
    if (cut_.splits > 1) return runSplit();
    parallelFor(cut_.panels, x_.bytes(), [this](size_t index) {
      const Panel panel = cut_.panel(index);
      Totals totals;
      fold(panel, {0, cut_.axis.length}, totals);
      finish(panel, totals.data());
    });
  }

 private:
  using Total = typename Reducer::Total;
  using Totals = std::array<Total, kPanelWidth>;
  using Tile = std::array<T, kPanelWidth>;

  void runSplit() const {
    const size_t tasks = cut_.panels * cut_.splits;
    const std::span parts(static_cast<Total*>(memoryOf(x_.device).scratch(x_.device)),
                          tasks * cut_.widest);
    const auto partOf = [&](size_t panel, size_t split) {
      return &parts[(panel * cut_.splits + split) * cut_.widest];
    };
    // Panels vary fastest, so that a thread reads whole rows.
    parallelFor(tasks, x_.bytes(), [&](size_t task) {
      const size_t index = task % cut_.panels;
      const size_t split = task / cut_.panels;
      const Panel panel = cut_.panel(index);
      Totals totals;
      fold(panel, evenPart(cut_.axis.length, cut_.splits, split), totals);
      std::copy_n(totals.begin(), panel.width, partOf(index, split));
    });
    parallelFor(cut_.panels, parts.size() * sizeof(Total), [&](size_t index) {
      const Panel panel = cut_.panel(index);
      for (size_t split = 1; split < cut_.splits; ++split) {
        merge(partOf(index, 0), partOf(index, split), panel.width);
      }
      finish(panel, partOf(index, 0));
    });
  }

  T scaleOf(size_t slice) const { return Reducer::kScaled ? scale_.load<T>(slice) : T{}; }

  static void merge(Total* totals, const Total* others, size_t count) {
    for (size_t i = 0; i < count; ++i) totals[i] = Reducer::combine(totals[i], others[i]);
  }

  void finish(const Panel& panel, const Total* totals) const {
    if (panel.width == 1) {
      return out_.store(panel.firstSlice, reducer_.finish(*totals, scaleOf(panel.firstSlice)));
    }
    const Range slices{panel.firstSlice, panel.firstSlice + panel.width};
    Tile buffer;
    const T* const scales = Reducer::kScaled ? stage(scale_, slices, buffer.data()) : nullptr;
    std::array<double, kPanelWidth> results;
    for (size_t i = 0; i < panel.width; ++i) {
      results[i] = reducer_.finish(totals[i], Reducer::kScaled ? scales[i] : 0);
    }
    scatter(out_, slices, results.data());
  }

  void fold(const Panel& panel, Range along, Totals& totals) const {
    if (cut_.axis.inner > 1) return foldColumns(panel, along, totals);
    const T scale = scaleOf(panel.firstSlice);
    Tile buffer;
    totals[0] = Reducer::identity();
    const Range slice{panel.firstElement + along.begin, panel.firstElement + along.end};
    forEachTile(slice, kPanelWidth, [&](Range tile) {
      const Total part = foldRun(reducer_, stage(x_, tile, buffer.data()), tile.size(), scale);
      totals[0] = Reducer::combine(totals[0], part);
    });
  }

  void foldColumns(const Panel& panel, Range along, Totals& totals) const {
    // Narrow rows would not fill a vector, so several consecutive ones make up a line.
    const size_t inner = cut_.axis.inner;
    const size_t rowsPerLine = std::max<size_t>(1, std::min(256 / inner, along.size() / 8));
    const size_t lineWidth = rowsPerLine * panel.width;
    std::fill_n(totals.begin(), lineWidth, Reducer::identity());
    Tile scales;
    for (size_t i = 0; Reducer::kScaled && i < lineWidth; ++i) {
      scales[i] = i < panel.width ? scaleOf(panel.firstSlice + i) : scales[i - panel.width];
    }

    std::array<Tile, 4> buffers;
    const auto line = [&](size_t row, size_t buffer, size_t width) -> const T* {
      const size_t first = panel.firstElement + row * inner;
      return stage(x_, {first, first + width}, buffers[buffer].data());
    };
    // Four lines at a time. Whole rows come one from each quarter, which makes four long streams.
    const size_t quarter = along.size() / rowsPerLine / 4 * rowsPerLine;
    const size_t gap = panel.width == inner ? quarter : 1;
    const size_t hop = panel.width == inner ? rowsPerLine : 4;
    for (size_t i = 0; i < quarter / rowsPerLine; ++i) {
      const size_t row = along.begin + i * hop;
      foldRows(reducer_, totals.data(), scales.data(), lineWidth, hop * inner,
               line(row, 0, lineWidth), line(row + gap, 1, lineWidth),
               line(row + 2 * gap, 2, lineWidth), line(row + 3 * gap, 3, lineWidth));
    }
    for (size_t row = along.begin + 4 * quarter; row < along.end; row += rowsPerLine) {
      const size_t width = atMost(along.end - row, rowsPerLine) * panel.width;
      foldRows(reducer_, totals.data(), scales.data(), width, width, line(row, 0, width));
    }
    for (size_t i = panel.width; i < lineWidth; i += panel.width) {
      merge(totals.data(), &totals[i], panel.width);
    }
  }

  Reducer reducer_;
  Cut cut_;
  View x_;
  View scale_;
  View out_;
};

}  // namespace

void reduce(const Reduction& reduction, const Axis& axis, const View& x, const View& scale,
            const View& out) {
  visitArithmetic(x.type, [&]<class T>(T) {
    visitReducer<T>(reduction, [&]<class Reducer>(const Reducer& reducer) {
      AxisReduction<Reducer, T>(reducer, axis, x, scale, out).run();
    });
  });
}

}  // namespace gradstep::detail::cpu
