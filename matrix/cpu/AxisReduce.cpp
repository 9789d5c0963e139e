#include "gradstep/matrix/cpu/AxisReduce.h"

#include <algorithm>

#include "gradstep/matrix/cpu/Staging.h"
#include "gradstep/utils/Threads.h"
#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail::cpu {
namespace {

constexpr size_t kPanelWidth = kMostStaged;

/// Consecutive slices that are reduced together: some columns under one outer index, or along the
/// last axis as many short slices as can be staged at once.
struct Panel {
  size_t firstElement;
  size_t firstSlice;
  size_t width;
};

/// How a reduction is cut into tasks. It depends on the shape alone, so the thread count cannot
/// change the bits.
struct Cut {
  Axis axis;
  bool lastAxis = axis.inner == 1;
  size_t widest = lastAxis ? std::max<size_t>(1, kPanelWidth / std::max<size_t>(1, axis.length))
                           : atMost(axis.inner, kPanelWidth);
  size_t panelsPerOuter = ceilDiv(axis.inner, kPanelWidth);
  size_t panels = lastAxis ? ceilDiv(axis.outer, widest) : axis.outer * panelsPerOuter;
  // With few panels the axis itself is split, but not so finely that merging costs anything.
  size_t splits =
      std::max<size_t>(1, std::min({256 / panels, axis.length / 256, axis.length* widest / 16384,
                                    Memory::kScratchBytes / sizeof(double) / (panels * widest)}));

  Panel panel(size_t index) const {
    if (lastAxis) {
      const size_t outer = index * widest;
      return {outer * axis.length, outer, atMost(axis.outer - outer, widest)};
    }
    const size_t outer = index / panelsPerOuter;
    const size_t col = index % panelsPerOuter * kPanelWidth;
    return {outer * axis.length * axis.inner + col, outer * axis.inner + col,
            atMost(axis.inner - col, kPanelWidth)};
  }
};

class AxisReduction {
 public:
  AxisReduction(const FoldLoops& loops, const Axis& axis, const View& x, const View& scale)
      : loops_(loops),
        cut_{axis},
        bytes_(x.bytes()),
        scale_(scale),
        arithmetic_(arithmeticType(x.type)) {}

  void run() const {
    if (cut_.splits > 1) return runSplit();
    parallelFor(cut_.panels, bytes_, [this](size_t index) {
      const Panel panel = cut_.panel(index);
      PanelBytes totals;
      PanelBytes scales;
      const Partials partials{totals.data(), scalesOf(panel, scales), panel.width};
      fold(panel, {0, cut_.axis.length}, partials, scales);
      loops_.finish(partials, panel.firstSlice);
    });
  }

 private:
  /// Room for a panel's totals or scales.
  struct alignas(64) PanelBytes : std::array<std::byte, kPanelWidth * sizeof(double)> {};

  void runSplit() const {
    const size_t tasks = cut_.panels * cut_.splits;
    const size_t partBytes = cut_.widest * loops_.totalBytes();
    auto* const parts = static_cast<std::byte*>(memoryOf(Device::cpu()).scratch(Device::cpu()));
    const auto partOf = [&](size_t panel, size_t split) {
      return parts + (panel * cut_.splits + split) * partBytes;
    };
    // Panels vary fastest, so that a thread reads whole rows.
    parallelFor(tasks, bytes_, [&](size_t task) {
      const size_t index = task % cut_.panels;
      const size_t split = task / cut_.panels;
      const Panel panel = cut_.panel(index);
      PanelBytes totals;
      PanelBytes scales;
      fold(panel, evenPart(cut_.axis.length, cut_.splits, split),
           {totals.data(), scalesOf(panel, scales), panel.width}, scales);
      std::memcpy(partOf(index, split), totals.data(), panel.width * loops_.totalBytes());
    });
    parallelFor(cut_.panels, tasks * partBytes, [&](size_t index) {
      const Panel panel = cut_.panel(index);
      for (size_t split = 1; split < cut_.splits; ++split) {
        loops_.merge(partOf(index, 0), partOf(index, split), panel.width);
      }
      PanelBytes scales;
      loops_.finish({partOf(index, 0), scalesOf(panel, scales), panel.width}, panel.firstSlice);
    });
  }

  /// Copies them into `buffer`, since the results may be written over them.
  const void* scalesOf(const Panel& panel, PanelBytes& buffer) const {
    if (scale_.data == nullptr) return nullptr;
    visitArithmetic(arithmetic_, [&]<class T>(T) {
      gather(scale_, Range{0, panel.width}.shifted(panel.firstSlice),
             reinterpret_cast<T*>(buffer.data()));
    });
    return buffer.data();
  }

  void fold(const Panel& panel, Range along, const Partials& partials, PanelBytes& scales) const {
    if (!cut_.lastAxis) return foldColumns(panel, along, partials, scales);
    loops_.start(partials.totals, partials.count);
    forEachTile(along.shifted(panel.firstElement), kPanelWidth,
                [&](Range tile) { loops_.foldRuns(partials, tile.begin, tile.size()); });
  }

  void foldColumns(const Panel& panel, Range along, Partials partials, PanelBytes& scales) const {
    // Narrow rows would not fill a vector, so several consecutive ones make up a line.
    const size_t inner = cut_.axis.inner;
    const size_t rowsPerLine = std::max<size_t>(1, std::min(256 / inner, along.size() / 8));
    const size_t lineWidth = rowsPerLine * panel.width;
    loops_.start(partials.totals, lineWidth);
    const size_t scaleBytes = partials.scales != nullptr ? panel.width * sizeOf(arithmetic_) : 0;
    for (size_t row = 1; scaleBytes > 0 && row < rowsPerLine; ++row)
      std::memcpy(&scales[row * scaleBytes], scales.data(), scaleBytes);

    // Four lines at a time. Whole rows come one from each quarter, which makes four long streams.
    const size_t quarter = along.size() / rowsPerLine / 4 * rowsPerLine;
    const size_t gap = (panel.width == inner ? quarter : 1) * inner;
    const size_t hop = (panel.width == inner ? rowsPerLine : 4) * inner;
    partials.count = lineWidth;
    for (size_t i = 0; i < quarter / rowsPerLine; ++i) {
      const size_t first = panel.firstElement + along.begin * inner + i * hop;
      loops_.foldFourLines(partials, {first, first + gap, first + 2 * gap, first + 3 * gap}, hop);
    }
    for (size_t row = along.begin + 4 * quarter; row < along.end; row += rowsPerLine) {
      partials.count = atMost(along.end - row, rowsPerLine) * panel.width;
      loops_.foldLine(partials, panel.firstElement + row * inner);
    }
    auto* const totals = static_cast<std::byte*>(partials.totals);
    for (size_t i = panel.width; i < lineWidth; i += panel.width) {
      loops_.merge(totals, totals + i * loops_.totalBytes(), panel.width);
    }
  }

  const FoldLoops& loops_;
  Cut cut_;
  size_t bytes_;
  View scale_;
  ElementType arithmetic_;
};

}  // namespace

void fold(const FoldLoops& loops, const Axis& axis, const View& x, const View& scale) {
  if (axis.slices() > 0) AxisReduction(loops, axis, x, scale).run();
}

}  // namespace gradstep::detail::cpu
