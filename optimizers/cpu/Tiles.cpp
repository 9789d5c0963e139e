#include "gradstep/optimizers/cpu/Tiles.h"

#include <bit>

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/optimizers/cpu/Codecs.h"

namespace gradstep::detail::cpu {
namespace {

/// Where operands are converted, tiles are short. Each loop prefetches only its own arrays, and a
/// long tile would leave the others' memory idle for too long.
constexpr size_t kConverted = 256;

template <class Body>
GRADSTEP_INLINE void forEachBit(unsigned mask, const Body& body) {
  for (; mask != 0; mask &= mask - 1) body(static_cast<unsigned>(std::countr_zero(mask)));
}

/// Moves a cursor on within its row.
GRADSTEP_INLINE void advance(Cursor& cursor, size_t count) {
  if (cursor.data != nullptr)
    cursor.data = static_cast<char*>(cursor.data) + count * sizeOf(cursor.type);
  if (cursor.side != nullptr)
    cursor.side += is8Bit(cursor.codec) ? count / BlockGrid::kSize : count;
}

/// A tile's noise, for each stream whose bit is set. It starts at the even element before the tile,
/// if that starts at an odd one.
using TileNoise = uint16_t[kMostOperands][kConverted + 2 * kLanes];

void makeNoise(TileNoise& halves, Noise noise, Range tile, unsigned streams) {
  using Word [[gnu::may_alias]] = uint32_t;
  vectorised([halves = &halves[0], noise, tile, streams] {
    const auto firstPair = static_cast<uint32_t>(tile.begin / 2);
    const size_t pairs = ceilDiv(tile.begin % 2 + tile.size(), size_t{2});
    const Noise own = noise;
    for (size_t first = 0; first < pairs; first += kLanes) {
      uint32_t hashes[kLanes];
#pragma omp simd
      for (uint32_t k = 0; k < kLanes; ++k)
        hashes[k] = own.hashOf(firstPair + static_cast<uint32_t>(first) + k);
      forEachBit(streams, [&](unsigned stream) {
        Word* const words = reinterpret_cast<Word*>(halves[stream]) + first;
#pragma omp simd
        for (size_t k = 0; k < kLanes; ++k) words[k] = Noise::ofPair(hashes[k], stream);
      });
    }
  });
}

}  // namespace

template <class T>
void Tiles<T>::forEach(const TensorEntry& tensor, Range elements, const Use& given,
                       FunctionRef<void(Range, Run<T>&)> body) {
  Use use = given;
  use.read &= (1U << tensor.algorithm->operands) - 1;
  use.written &= use.read & tensor.summary.kept;
  const unsigned inPlace = use.read & tensor.summary.plain;
  const size_t grain = use.forSums ? kConverted : kLanes;
  const bool byRows = tensor.summary.hasGaps || !tensor.blocks.isRegular();

  const size_t width = tensor.value().width;
  for (size_t first = elements.begin; first < elements.end;) {
    // A stretch lies without gaps in every operand.
    const size_t row = byRows ? first / width : 0;
    const Range stretch{first, byRows ? atMost((row + 1) * width, elements.end) : elements.end};
    const Place place{first, row, tensor.blocks.blockOf(first)};
    forEachBit(use.read, [&](unsigned i) { cursors_[i] = tensor.operands[i].at(place); });
    const size_t direct = inPlace == use.read ? stretch.size() / grain * grain : 0;
    if (direct > 0) useInPlace({first, first + direct}, use, stretch.end == tensor.range.end, body);
    if (direct < stretch.size()) convert(tensor, {first + direct, stretch.end}, use, inPlace, body);
    first = stretch.end;
  }
}

template <class T>
GRADSTEP_INLINE void Tiles<T>::point(unsigned operands) {
  forEachBit(operands, [&](unsigned i) {
    run_.operands[i] = static_cast<T*>(cursors_[i].data);
    run_.ahead[i] = run_.operands[i] + kStreamingLead / sizeof(T);
    cursors_[i].data = run_.operands[i] + run_.count;
  });
}

template <class T>
void Tiles<T>::useInPlace(Range stretch, const Use& use, bool endsTensor,
                          FunctionRef<void(Range, Run<T>&)> body) {
  // What lies beyond the tensor is of no use, so its last elements prefetch the next one's first.
  const size_t last = endsTensor && use.next != nullptr ? kMostElements : 0;
  const size_t turn = stretch.end - atMost(last, stretch.size());
  for (Range tile{0, stretch.begin}; tile.end < stretch.end;) {
    tile = {tile.end, tile.end < turn ? atMost(tile.end + use.longest, turn) : stretch.end};
    run_.count = tile.size();
    point(use.read);
    forEachBit(tile.begin == turn ? use.read : 0, [&](unsigned i) {
      const Operand& next = use.next->operands[i];
      if (next.isKept()) run_.ahead[i] = static_cast<const T*>(next.view.data);
    });
    body(tile, run_);
  }
}

template <class T>
void Tiles<T>::convert(const TensorEntry& tensor, Range stretch, const Use& use, unsigned inPlace,
                       FunctionRef<void(Range, Run<T>&)> body) {
  unsigned streams = 0;
  forEachBit(use.written, [&](unsigned i) {
    streams |= takesNoise(cursors_[i].codec) ? 1U << Noise::streamOf(i) : 0;
  });
  const Noise noise = step_.noiseOf(tensor);
  alignas(64) TileNoise halves;
  forEachTile(stretch, kConverted, [&](Range tile) {
    // A rule's loop would run past the end of an odd tile, so that is never used in place.
    const unsigned buffered = use.read & ~(tile.size() % kLanes == 0 ? inPlace : 0);
    run_.count = tile.size();
    point(use.read & ~buffered);
    forEachBit(buffered, [&](unsigned i) { widen(lend(run_, i), cursors_[i], tile.size()); });
    body(tile, run_);
    if (streams != 0) makeNoise(halves, noise, tile, streams);
    forEachBit(buffered, [&](unsigned i) {
      if ((use.written >> i & 1U) != 0)
        narrow(cursors_[i], buffers_[i], tile.size(), halves[Noise::streamOf(i)] + tile.begin % 2);
      advance(cursors_[i], tile.size());
    });
  });
}

template class Tiles<float>;
template class Tiles<double>;

}  // namespace gradstep::detail::cpu
