#include "gradstep/matrix/cpu/Transpose.h"

#include "gradstep/utils/Threads.h"
#include "gradstep/utils/detail/Isa.h"

namespace gradstep::detail::cpu {
namespace {

template <class Word>
constexpr size_t kTileSide = sizeof(Word) == 8 ? 64 : 128;

/// A tile turns in a buffer, so that both matrices are walked along their rows. Down a column, a
/// stride of a power of 2 would put every element in the same few sets of the cache.
template <class Word>
void transposeTile(const View& to, const View& from, Range rows, Range columns) {
  constexpr size_t kLine = 64 / sizeof(Word);
  constexpr size_t kPitch = kTileSide<Word> + kLine;
  alignas(64) Word turned[kTileSide<Word> * kPitch];
  const size_t height = rows.size();
  const size_t width = columns.size();
  const size_t stride = from.stride;
  const Word* const source =
      static_cast<const Word*>(from.data) + rows.begin * stride + columns.begin;

  for (size_t row = 0; row < height / 4 * 4; row += 4) {
    for (size_t col = 0; col < width / 4 * 4; col += 4) {
      const Word* const block = source + row * stride + col;
      // Four blocks make up a line of floats, so each prefetches one row of the next tile.
      prefetchLine(block + col / 4 % 4 * stride + width);
      transposeFour(turned + col * kPitch + row, kPitch, block, stride);
    }
  }
  for (size_t row = 0; row < height; ++row) {
    for (size_t col = row < height / 4 * 4 ? width / 4 * 4 : 0; col < width; ++col)
      turned[col * kPitch + row] = source[row * stride + col];
  }
  for (size_t col = 0; col < width; ++col) {
    Word* const target =
        static_cast<Word*>(to.data) + (columns.begin + col) * to.stride + rows.begin;
    for (size_t row = 0; row < height; row += kLine) prefetchLine(target + 8 * to.stride + row);
    std::memcpy(target, turned + col * kPitch, height * sizeof(Word));
  }
}

}  // namespace

void transpose(const View& to, const View& from) {
  visitWord(to.type, [&]<class Word>(Word) {
    constexpr size_t kSide = kTileSide<Word>;
    const size_t across = ceilDiv(from.width, kSide);
    parallelFor(ceilDiv(from.height, kSide) * across, 2 * to.bytes(), [&](size_t tile) {
      const size_t top = tile / across * kSide;
      const size_t left = tile % across * kSide;
      transposeTile<Word>(to, from, {top, atMost(top + kSide, from.height)},
                          {left, atMost(left + kSide, from.width)});
    });
  });
}

}  // namespace gradstep::detail::cpu
