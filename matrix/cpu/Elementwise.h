#pragma once

#include <array>
#include <span>

#include "gradstep/matrix/cpu/Staging.h"
#include "gradstep/matrix/detail/Operands.h"
#include "gradstep/utils/Threads.h"
#include "gradstep/utils/detail/Isa.h"

// The one CPU loop behind every element-wise method, update and user lambda.
namespace gradstep::detail::cpu {

/// An element held in a register while the op works on it. The op then sees no aliasing, and its
/// conditional stores become selects.
template <class Element>
struct Held {
  Element* home;
  Element value;

  GRADSTEP_INLINE void putBack() const {
    if constexpr (!std::is_const_v<Element>) *home = value;
  }
};

template <class Op, class... Elements>
GRADSTEP_INLINE void applyHeld(const Op& op, [[maybe_unused]] Position position,
                               Held<Elements>... held) {
  if constexpr (Positional<Op>) {
    op(position, held.value...);
  } else {
    op(held.value...);
  }
  (held.putBack(), ...);
}

template <class Op, class... Elements>
GRADSTEP_INLINE void applyAt(const Op& op, size_t row, size_t col, Elements*... elements) {
  applyHeld(op, {row, col}, Held<Elements>{elements, *elements}...);
}

#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpass-failed"  // a user's op need not be vectorisable
#endif

/// A loop's own copy of a small op. No store can reach it, so its scalars stay in registers.
template <class Op>
using LocalCopy =
    std::conditional_t<std::is_trivially_copyable_v<Op> && sizeof(std::decay_t<Op>) <= 256, Op,
                       const Op&>;

/// How far ahead a loop asks for its operands, in bytes, for them to come from memory in time.
inline constexpr size_t kStreamingLead = 2048;

template <size_t kCount, class Element>
GRADSTEP_INLINE void prefetchElements(Element* data, size_t lead) {
  for (size_t i = 0; i < kCount * sizeof(Element); i += 64) {
    __builtin_prefetch(reinterpret_cast<const char*>(data) + lead + i);
  }
}

template <bool kStreams, class Op, class... Elements>
GRADSTEP_INLINE void vectorLoop(const Op& shared, Position start, size_t count, size_t lead,
                                Elements*... data) {
  const LocalCopy<Op> op = shared;
  size_t done = 0;
  if constexpr (kStreams) {
    constexpr size_t kBlock = 32;
    for (; done + kBlock <= count; done += kBlock) {
      (prefetchElements<kBlock>(data + done, lead), ...);
#pragma omp simd
      for (size_t k = 0; k < kBlock; ++k)
        applyAt(op, start.row, start.col + done + k, (data + done + k)...);
    }
  }
#pragma omp simd
  for (size_t i = done; i < count; ++i) applyAt(op, start.row, start.col + i, (data + i)...);
}

#ifdef __clang__
#pragma clang diagnostic pop
#endif

/// Applies the op to `count` consecutive elements of each operand, on this thread.
template <class Op, class... Elements>
void applyRun(const Op& op, Position start, size_t count, Elements*... data) {
  vectorised([&]() __attribute__((always_inline)) {
    vectorLoop<false>(op, start, count, 0, data...);
  });
}

/// The same, but it prefetches `lead` bytes ahead. The more instructions an op has, the fewer loads
/// a core sees coming, and its own prefetcher does not make up for that.
template <class Op, class... Elements>
void streamRun(const Op& op, size_t count, size_t lead, Elements*... data) {
  // A second loop takes long to compile, and few train in double.
  constexpr bool kStreams = ((sizeof(Elements) < sizeof(double)) && ...);
  vectorised([&]() __attribute__((always_inline)) {
    vectorLoop<kStreams>(op, {}, count, lead, data...);
  });
}

/// Cuts checked operands into runs of consecutive elements, and spreads the runs over threads.
void forEachRun(std::span<const View> views, bool positional, Subnormals subnormals,
                FunctionRef<void(Position, size_t)> run);

/// Finds one operand's elements for a run.
template <class Element>
struct RunOf {
  Element* operator()(const View& operand, const View& /*first*/, Position at, size_t /*count*/) {
    return static_cast<Element*>(operand.data) + at.row * operand.stride + at.col;
  }
};

/// An operand that is only read may be broadcast. It is then written out in a buffer, so one loop
/// serves an op however its operands are broadcast.
template <class T>
struct RunOf<const T> {
  Stager<T> stager;

  const T* operator()(const View& operand, const View& first, Position at, size_t count) {
    if (!isBroadcast(operand, first)) return RunOf<T>{}(operand, first, at, count);
    const size_t begin = at.row * first.width + at.col;
    return stager(operand, first.width, {begin, begin + count});
  }
};

/// Calls run(start, count, pointers...) over all the elements of checked operands.
template <class... Elements, class Run>
void forEachRun(Operands<Elements...> /*operands*/, std::span<const View> views, bool positional,
                Subnormals subnormals, const Run& run) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    forEachRun(views, positional, subnormals, [&](Position at, size_t count) {
      run(at, count, RunOf<Elements>{}(views[kIndex], views.front(), at, count)...);
    });
  }
  (std::index_sequence_for<Elements...>{});
}

/// An op with this tag has enough arithmetic that streamRun() serves it better. Others lose by it.
template <class Op>
concept Prefetching = requires {
  typename Op::NeedsPrefetch;
};

template <class Op, class Types>
void apply(const Op& op, Types operands, std::span<const View> views, Subnormals subnormals) {
  forEachRun(operands, views, Positional<Op>, subnormals,
             [&op]([[maybe_unused]] Position at, size_t count, auto*... data) {
               if constexpr (Prefetching<Op>) {
                 streamRun(op, count, kStreamingLead, data...);
               } else {
                 applyRun(op, at, count, data...);
               }
             });
}

/// The slow form for writesAliases().
template <class Op, class Types>
void applyInPlace(const Op& op, Types operands, std::span<const View> views) {
  forEachRun(operands, views, false, Subnormals::kKeep,
             [&op](Position /*at*/, size_t count, auto*... data) {
               for (size_t i = 0; i < count; ++i) op(data[i]...);
             });
}

}  // namespace gradstep::detail::cpu
