#include "gradstep/optimizers/registry/StoredState.h"

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/cpu/Codecs.h"
#include "gradstep/utils/detail/FloatMode.h"

namespace gradstep::detail {
namespace {

AnyMatrix allocateState(std::string_view function, Extent extent, ElementType type, Device device) {
  if (type == ElementType::kInt32) extent = {blocksFor(extent.height * extent.width), kBlockWidth};
  return allocateMatrix(function, extent.height, extent.width, type, device);
}

/// `to` has room for the blocks that hold them. Returns the first of the numbers.
float* widen(float* to, const View& from, Range numbers) {
  if (!holdsBlocks(from)) {
    packRange(rowView(to, numbers.size(), ElementType::kFloat), from, numbers);
    return to;
  }
  const size_t first = numbers.begin / Block::kSize;
  cpu::widenBlocks(to, static_cast<const Block*>(from.data) + first,
                   blocksFor(numbers.end) - first);
  return to + numbers.begin % Block::kSize;
}

/// Fills the block up with zeros.
void narrowToNearest(Block& to, float* from, size_t count, bool isSigned) {
  static constexpr uint32_t kNoNudges[Block::kSize]{};
  std::fill(from + count, from + Block::kSize, 0);
  cpu::narrowBlocks(&to, from, 1, isSigned, kNoNudges, kHalfway);
}

}  // namespace

void recode(const View& to, const View& from, Range numbers, bool isSigned) {
  if (!holdsBlocks(to) && !holdsBlocks(from)) return packRange(to, from, numbers);
  const FloatMode mode(Subnormals::kFlush);  // as in a step
  forEachTile({0, numbers.size()}, Block::kSize, [&](Range tile) {
    float buffer[2 * Block::kSize];
    float* const x = widen(buffer, from, tile.shifted(numbers.begin));
    if (!holdsBlocks(to))
      return unpackRange(to, tile, rowView(x, tile.size(), ElementType::kFloat));
    narrowToNearest(static_cast<Block*>(to.data)[tile.begin / Block::kSize], x, tile.size(),
                    isSigned);
  });
}

AnyMatrix converted(std::string_view function, const State& state, const AnyMatrix& from,
                    Extent extent, ElementType type, Device device) {
  const AnyMatrix to = allocateState(function, extent, type, Device::cpu());
  recode(viewOf(to), viewOf(copyOn(function, Device::cpu(), from)),
         {0, extent.height * extent.width}, !state.nonNegative);
  return copyOn(function, device, to);
}

AnyMatrix copyOn(std::string_view function, Device device, const AnyMatrix& matrix) {
  if (matrix.device() == device) return matrix;
  const View& view = viewOf(matrix);
  AnyMatrix copy = allocateMatrix(function, view.height, view.width, view.type, device);
  copyElements(viewOf(copy), view);
  return copy;
}

AnyMatrix freshState(std::string_view function, const State& state, double start, Extent extent,
                     ElementType type, Device device) {
  if (start != 0 && type == ElementType::kInt32) {
    const AnyMatrix floats =
        freshState(function, state, start, extent, ElementType::kFloat, Device::cpu());
    return converted(function, state, floats, extent, type, device);
  }
  AnyMatrix matrix = allocateState(function, extent, type, device);
  if (start != 0) fillState(matrix, start);
  return matrix;
}

void fillState(const AnyMatrix& state, double x) {
  visitFloating(viewOf(state).type,
                [&]<class T>(T) { BaseMatrixT<T>(state).assign(roundTo<T>(x)); });
}

}  // namespace gradstep::detail
