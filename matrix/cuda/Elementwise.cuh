#pragma once

#include <algorithm>
#include <span>

#include "gradstep/matrix/cuda/Pack.cuh"
#include "gradstep/matrix/detail/Operands.h"

// The one kernel behind every element-wise method, one-pass update and user functor.
namespace gradstep::detail::cuda {

template <class T>
struct Rows {
  using Element = T;
  Element* data;
  size_t stride;

  __device__ Element* at(Position position) const {
    return data + position.row * stride + position.col;
  }
};

/// Each thread takes `step` elements of a row: a pack, or one element if packs are not aligned.
struct Walk {
  Extent extent;
  size_t step;
  size_t threadsPerRow;
};

template <class Element, size_t kLanes>
struct HeldPack {
  using Lanes = Pack<std::remove_const_t<Element>, kLanes>;
  Element* home;
  Lanes pack;

  __device__ explicit HeldPack(Element* at) : home(at), pack(*reinterpret_cast<const Lanes*>(at)) {}
  __device__ Element& operator[](size_t lane) { return pack.lane[lane]; }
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
    applyToPacks<kLanes>(op, at, HeldPack<typename Operand::Element, kLanes>(rows.at(at))...);
    return;
  }
#pragma unroll 1
  for (; at.col < end; ++at.col) {
    applyToElement<Op, typename Operand::Element...>(op, at, *rows.at(at)...);
  }
}

template <size_t kLanes, class Op, class... Elements, size_t... kIndex>
void launchElementwise(const Op& op, const Walk& walk, std::span<const View> views,
                       Operands<Elements...> /*operands*/, std::index_sequence<kIndex...> /*all*/) {
  launch(views.front().device, gridFor(walk.extent.height * walk.threadsPerRow),
         elementwiseKernel<kLanes, Op, Rows<Elements>...>, op, walk,
         Rows<Elements>{static_cast<Elements*>(views[kIndex].data), views[kIndex].stride}...);
}

template <class Op, class... Elements>
void apply(const Op& op, Operands<Elements...> operands, std::span<const View> views) {
  constexpr size_t kLanes = kPackBytes / std::max({sizeof(Elements)...});
  const Extent extent = extentOf(views, Positional<Op>);
  bool packed = !writesAliases(operands, views);
  for (const View& view : views) {
    packed = packed && isAligned(view.data, kLanes * sizeOf(view.type)) &&
             (extent.height == 1 || view.stride % kLanes == 0);
  }
  const size_t step = packed ? kLanes : 1;
  launchElementwise<kLanes>(op, {extent, step, ceilDiv(extent.width, step)}, views, operands,
                            std::index_sequence_for<Elements...>{});
}

}  // namespace gradstep::detail::cuda
