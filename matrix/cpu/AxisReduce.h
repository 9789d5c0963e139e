#pragma once

#include <array>

#include "gradstep/matrix/detail/Axis.h"

// Sharing a fold among threads. This part is compiled once, and reaches a reducer's own loops
// through FoldLoops.
namespace gradstep::detail::cpu {

/// Running totals, and for a scaled reducer the scale of each.
struct Partials {
  void* totals;
  const void* scales;
  size_t count;
};

/// Elements are counted in row order, and a call reads at most kMostStaged consecutive ones.
class FoldLoops {
 public:
  explicit FoldLoops(size_t totalBytes) : totalBytes_(totalBytes) {}
  virtual ~FoldLoops() = default;

  size_t totalBytes() const { return totalBytes_; }

  /// Sets totals to the identity.
  virtual void start(void* totals, size_t count) const = 0;
  virtual void merge(void* totals, const void* others, size_t count) const = 0;
  /// Gives the first total `length` elements from `first` on, the second the next, and so on.
  virtual void foldRuns(const Partials& partials, size_t first, size_t length) const = 0;
  /// Gives total i the element `first + i`.
  virtual void foldLine(const Partials& partials, size_t first) const = 0;
  /// The same for four lines. It prefetches the elements that lie `ahead` of them.
  virtual void foldFourLines(const Partials& partials, const std::array<size_t, 4>& firsts,
                             size_t ahead) const = 0;
  /// Writes the results of consecutive slices.
  virtual void finish(const Partials& partials, size_t firstSlice) const = 0;

 private:
  size_t totalBytes_;
};

/// `x` is the first operand. `scale` has a number for each slice, or else no data.
void fold(const FoldLoops& loops, const Axis& axis, const View& x, const View& scale);

}  // namespace gradstep::detail::cpu
