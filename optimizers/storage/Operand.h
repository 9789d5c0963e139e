#pragma once

#include "gradstep/matrix/detail/View.h"
#include "gradstep/optimizers/storage/Blocks.h"

// The one description of an array that a step reads or writes. Rules never see it: they get
// numbers.
namespace gradstep::detail {

/// How numbers become elements of the view's type.
enum class Codec : uint8_t {
  kNearest,
  kStochastic,   ///< bfloat16
  kSplit,        ///< bfloat16 or float16, with a remainder for each element
  kSigned8Bit,   ///< bytes, with a scale for each block
  kUnsigned8Bit  ///< the same for numbers that are never negative
};

GRADSTEP_HD constexpr bool is8Bit(Codec codec) { return codec >= Codec::kSigned8Bit; }
GRADSTEP_HD constexpr bool takesNoise(Codec codec) {
  return codec == Codec::kStochastic || is8Bit(codec);
}

/// An element of a tensor: its index in row order, its row and its block.
struct Place {
  size_t index;
  size_t row;
  size_t block;
};

/// An operand from one element on, as the inner loops take it.
struct Cursor {
  /// Null if the operand is not kept. It then reads as zeros.
  void* data = nullptr;
  int16_t* side = nullptr;
  /// The unused elements between two rows.
  size_t gap = 0;
  ElementType type = ElementType::kFloat;
  Codec codec = Codec::kNearest;
};

/// Some or all elements of a tensor. Indices always count from the start of the whole tensor.
struct Operand {
  View view{};
  /// The index of the view's first element. It is 0 if the rows have gaps.
  size_t first = 0;
  Codec codec = Codec::kNearest;
  /// The remainders or the scales, and the element or the block that the first of them is for.
  int16_t* side = nullptr;
  size_t firstOfSide = 0;
  BlockGrid blocks{};

  GRADSTEP_HD bool isKept() const { return view.data != nullptr; }

  GRADSTEP_HD Cursor at(Place place) const {
    if (!isKept()) return {};
    const size_t gap = view.contiguous() ? 0 : view.stride - view.width;
    const size_t offset = place.index - first + place.row * gap;
    const size_t inSide = (is8Bit(codec) ? place.block : place.index) - firstOfSide;
    return {static_cast<char*>(view.data) + offset * sizeOf(view.type),
            side == nullptr ? nullptr : side + inSide, gap, view.type, codec};
  }

  /// The remainders or scales that go with these elements.
  Range sidesOf(Range elements) const {
    return is8Bit(codec) ? blocks.blocksOf(elements) : elements;
  }
};

}  // namespace gradstep::detail
