#pragma once

#include "gradstep/matrix/detail/Operands.h"
#include "gradstep/utils/cuda/Runtime.cuh"

namespace gradstep::detail::cuda {

/// An operand as a kernel takes it. One that is broadcast as a row has a stride of 0.
template <class T>
struct Rows {
  using Element = T;
  Element* data;
  size_t stride;
  bool isColumn;  ///< whether it is broadcast as one

  /// For a checked operand, and the matrix whose shape it has or is broadcast to.
  static Rows of(const View& operand, const View& first) {
    return {static_cast<Element*>(operand.data), operand.height > 1 ? operand.stride : 0,
            operand.width != first.width};
  }

  /// Only an operand that is read can be broadcast, so the others need not look.
  __device__ bool repeats() const { return std::is_const_v<Element> && isColumn; }
  __device__ Element* at(Position position) const {
    return data + position.row * stride + (repeats() ? 0 : position.col);
  }
};

}  // namespace gradstep::detail::cuda
