#pragma once

#include <algorithm>
#include <span>

#include "gradstep/matrix/cuda/KernelOperand.cuh"
#include "gradstep/matrix/cuda/Pack.cuh"

// The kernels behind every element-wise method, one-pass update and user functor.
namespace gradstep::detail::cuda {

/// It is for the device alone, so that nvcc refuses an op that lacks GRADSTEP_HD.
template <class Op, class... Elements>
__device__ void callOp(const Op& op, [[maybe_unused]] Position position, Elements&... elements) {
  if constexpr (Positional<Op>) {
    op(position, elements...);
  } else {
    op(elements...);
  }
}

/// Each thread takes `step` elements of a row: a pack, or one element if operands are aliases.
struct Walk {
  Extent extent;
  size_t step;
  size_t threadsPerRow;
};

template <class Element, size_t kLanes>
struct HeldPack {
  using Lanes = Pack<std::remove_const_t<Element>, kLanes>;
  Element* home;
  bool repeats;
  Lanes pack{};

  __device__ HeldPack(Rows<Element> rows, Position at)
      : home(rows.at(at)), repeats(rows.repeats()) {
    if (repeats) pack.lane[0] = *home;
    if (!repeats) pack = *reinterpret_cast<const Lanes*>(home);
  }
  /// A column's number is spread only here, so that the next operand's load need not wait for it.
  __device__ Element& operator[](size_t lane) {
    if (repeats) pack.lane[lane] = pack.lane[0];
    return pack.lane[lane];
  }
  __device__ void putBack() const {
    if constexpr (!std::is_const_v<Element>) *reinterpret_cast<Lanes*>(home) = pack;
  }
};

template <size_t kLanes, class Op, class... Elements>
__device__ void applyToPacks(const Op& op, Position at, HeldPack<Elements, kLanes>... held) {
#pragma unroll
  for (size_t lane = 0; lane < kLanes; ++lane) callOp(op, {at.row, at.col + lane}, held[lane]...);
  (held.putBack(), ...);
}

/// Read operands are copied first, as on the CPU, in case one is also written under another name.
template <class Op, class... Elements>
__device__ void applyToElement(const Op& op, Position at, ParameterFor<Elements>... elements) {
  callOp(op, at, static_cast<Elements&>(elements)...);
}

/// Each Operand is a Rows. nvcc garbles a pack of const types in a kernel's own template arguments.
template <size_t kLanes, class Op, class... Operand>
__global__ void __launch_bounds__(kBlockSize)
    elementwiseKernel(const Op op, const Walk walk, Operand... rows) {
  const size_t thread = threadInGrid();
  const size_t row = walk.extent.height == 1 ? 0 : thread / walk.threadsPerRow;
  Position at{row, (thread - row * walk.threadsPerRow) * walk.step};
  if (row >= walk.extent.height) return;

  const size_t end = atMost(at.col + walk.step, walk.extent.width);
  if (at.col + kLanes == end) {
    applyToPacks<kLanes>(op, at, HeldPack<typename Operand::Element, kLanes>(rows, at)...);
    return;
  }
#pragma unroll 1
  for (; at.col < end; ++at.col) {
    applyToElement<Op, typename Operand::Element...>(op, at, *rows.at(at)...);
  }
}

/// A thread's elements of an operand that packs do not suit. They are loaded at once.
template <class Element, size_t kCount>
struct HeldElements {
  Rows<Element> rows;
  std::remove_const_t<Element> elements[kCount];

  __device__ HeldElements(Rows<Element> from, const Position (&at)[kCount]) : rows(from) {
#pragma unroll
    for (size_t k = 0; k < kCount; ++k) elements[k] = *rows.at(at[k]);
  }
  __device__ Element& operator[](size_t k) { return elements[k]; }
  __device__ void putBack(size_t k, Position at) const {
    if constexpr (!std::is_const_v<Element>) *rows.at(at) = elements[k];
  }
};

/// For operands at any alignment and stride. A thread takes kCount elements, a block's width apart.
/// Unless it is told how few blocks will do, the compiler saves registers by putting loads off.
template <size_t kCount, class Op, class... Operand>
__global__ void __launch_bounds__(kBlockSize,
                                  (sizeof(typename Operand::Element) + ...) * kCount <= 64 ? 4 : 2)
    scatteredKernel(const Op op, const Walk walk, Operand... rows) {
  const Extent extent = walk.extent;
  const size_t size = extent.height * extent.width;
  const size_t first = blockIdx.x * kCount * kBlockSize + threadIdx.x;
  if (first >= size) return;
  Position at[kCount];
#pragma unroll
  for (size_t k = 0; k < kCount; ++k) {
    // One past the end loads the thread's first again, which spares a branch among the loads.
    const size_t i = first + k * kBlockSize < size ? first + k * kBlockSize : first;
    const size_t row = extent.height > 1 ? i / extent.width : 0;
    at[k] = {row, i - row * extent.width};
  }
  const auto run = [&](auto... held) {
#pragma unroll
    for (size_t k = 0; k < kCount; ++k) {
      if (first + k * kBlockSize >= size) break;
      callOp(op, at[k], held[k]...);
      (held.putBack(k, at[k]), ...);
    }
  };
  run(HeldElements<typename Operand::Element, kCount>(rows, at)...);
}

template <size_t kLanes, class Op, class... Elements, size_t... kIndex>
void launchElementwise(const Op& op, const Walk& walk, bool scattered, std::span<const View> views,
                       Operands<Elements...> /*operands*/, std::index_sequence<kIndex...> /*all*/) {
  constexpr size_t kCount = std::min<size_t>(kLanes, 4);
  const auto [height, width] = walk.extent;
  launch(views.front().device,
         gridFor(scattered ? ceilDiv(height * width, kCount) : height * walk.threadsPerRow),
         scattered ? scatteredKernel<kCount, Op, Rows<Elements>...>
                   : elementwiseKernel<kLanes, Op, Rows<Elements>...>,
         op, walk, Rows<Elements>::of(views[kIndex], views.front())...);
}

template <class Op, class... Elements>
void apply(const Op& op, Operands<Elements...> operands, std::span<const View> views) {
  constexpr size_t kLanes = kPackBytes / std::max({sizeof(Elements)...});
  const Extent extent = extentOf(views, Positional<Op> || anyBroadcast(views));
  const bool aliases = writesAliases(operands, views);
  bool packed = !aliases;
  for (const View& view : views) {
    if (view.width != views.front().width) continue;  // a column is read one number at a time
    packed = packed && isAligned(view.data, kLanes * sizeOf(view.type)) &&
             (extent.height == 1 || view.height == 1 || view.stride % kLanes == 0);
  }
  const size_t step = packed ? kLanes : 1;
  launchElementwise<kLanes>(op, {extent, step, ceilDiv(extent.width, step)}, !packed && !aliases,
                            views, operands, std::index_sequence_for<Elements...>{});
}

}  // namespace gradstep::detail::cuda
