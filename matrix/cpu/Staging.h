#pragma once

#include <array>

#include "gradstep/matrix/detail/View.h"

// Loops want consecutive floats or doubles. Elements that are 16-bit, split over rows or broadcast
// pass through a small buffer, which stays in L1, so no loop is compiled once per storage type.
namespace gradstep::detail::cpu {

/// Copies elements `range` of `view`, counted in row order, into consecutive elements. A
/// caller that goes on through the view has it prefetch `lead` bytes ahead.
template <Real T>
void gather(const View& view, Range range, T* to, size_t lead = 0);

/// The reverse, rounding to nearest.
template <Real T>
void scatter(const View& view, Range range, const T* from, size_t lead = 0);

/// The elements themselves if they are consecutive and of type T, or else null.
template <Real T>
T* inPlace(const View& view, Range range) {
  const bool consecutive =
      view.contiguous() || range.begin % view.width + range.size() <= view.width;
  if (view.type != kTypeOf<T> || !consecutive) return nullptr;
  return static_cast<T*>(view.data) + view.offsetOf(range.begin);
}

/// The elements in place, or else copied into `buffer`.
template <Real T>
T* stage(const View& view, Range range, T* buffer, size_t lead = 0) {
  if (T* elements = inPlace<T>(view, range)) return elements;
  gather(view, range, buffer, lead);
  return buffer;
}

inline constexpr size_t kMostStaged = 2048;
/// stageOperand() may write this many bytes past the elements, which spares its loops a tail.
inline constexpr size_t kStagingSlack = 64;

/// stage() for an operand of any type, which may be a row or a column that is broadcast over a
/// matrix of that `width`. `type` is the operand's own, or the one that its arithmetic is done in.
const void* stageOperand(const View& operand, size_t width, Range range, ElementType type,
                         void* buffer);

/// A buffer for stageOperand().
template <class T>
class Stager {
 public:
  /// `range` holds at most kMostStaged elements.
  const T* operator()(const View& operand, size_t width, Range range) {
    return static_cast<const T*>(stageOperand(operand, width, range, kTypeOf<T>, buffer_.data()));
  }

  Stager() {}  // with `= default`, Stager() would clear the buffer

 private:
  alignas(64) std::array<T, kMostStaged + kStagingSlack / sizeof(T)> buffer_;
};

/// Calls run(first element, count, how many came before) for each row's part of `range`.
template <class Run>
void forEachRow(const View& view, Range range, const Run& run) {
  for (size_t i = range.begin; i < range.end;) {
    const size_t left = range.end - i;
    const size_t count = view.contiguous() ? left : atMost(left, view.width - i % view.width);
    run(view.addressOf(i), count, i - range.begin);
    i += count;
  }
}

}  // namespace gradstep::detail::cpu
