#include "gradstep/optimizers/checkpoint/Pieces.h"

#include "gradstep/matrix/detail/Operands.h"
#include "gradstep/optimizers/storage/Codecs.h"

namespace gradstep::detail {
namespace {

/// The least magnitude that rounds to infinity.
double overflowOf(ElementType type) {
  switch (type) {
    case ElementType::kFloat: return 0x1.ffffffp127;
    // A double comes by way of float, so half of float's last place is taken off these two.
    case ElementType::kBfloat16: return 0x1.feffffp127;
    case ElementType::kFloat16: return 0x1.ffdfffp15;
    case ElementType::kUint8: return 0x1.efp127;  // likewise for the floor that a block adds
    default: return kInfinity<double>;
  }
}

}  // namespace

HostBuffer HostBuffer::forPiece(std::string_view function) {
  HostBuffer room;
  room.fit(function, kPieceSize * sizeof(double));
  return room;
}

void HostBuffer::fit(std::string_view function, size_t bytes) {
  if (bytes <= bytes_.capacity()) return;
  bytes_ = {};
  bytes_.reserve(function, bytes);
}

bool canOverflow(ElementType from, ElementType to) {
  return isFloating(from) && overflowOf(to) < overflowOf(from);
}

void checkRange(std::string_view context, std::string_view key, const View& numbers,
                ElementType type) {
  if (!canOverflow(numbers.type, type)) return;
  const double limit = overflowOf(type);
  visitFloating(numbers.type, [&]<class T>(T) {
    for (const T number : std::span(static_cast<const T*>(numbers.data), numbers.size())) {
      const double x = number;
      if (std::abs(x) < limit || !isFinite(x)) continue;
      fail(context, {"tensor ", inQuotes(key), " holds ", x, ", which would be infinite as ",
                     isFloating(type) ? nameOf(type) : "8-bit state"});
    }
  });
}

void refine(const View& floats, const View& digits, const View& numbers, bool forSplit) {
  const auto refineAll = [&]<class Narrow>(Narrow) {
    using Parts = Split<Narrow>;
    for (size_t i = 0; i < numbers.size(); ++i) {
      const Narrow value = static_cast<const Narrow*>(numbers.data)[i];
      float& x = static_cast<float*>(floats.data)[i];
      if (digits.type == ElementType::kInt16) {
        x = Parts::join(value.bits, static_cast<const int16_t*>(digits.data)[i]);
        continue;
      }
      x = static_cast<const float*>(digits.data)[i];
      if (Narrow(x).bits != value.bits) x = value;
      // A tie was rounded to even, and would now be rounded away from zero.
      if (forSplit && Parts::valueOf(Parts::wordOf(x)) != value.bits)
        x = Parts::join(value.bits, INT16_MAX);
    }
  };
  numbers.type == ElementType::kBfloat16 ? refineAll(bfloat16{}) : refineAll(float16{});
}

void transpose(Toward direction, Transposition transposition, const View& piece, size_t first,
               const View& whole) {
  const size_t rows = transposition.rows;
  const size_t columns = transposition.columns;
  const auto copyAll = [&]<class Word>(Word) {
    for (size_t i = 0; i < piece.size();) {
      const size_t line = (first + i) / columns;
      const size_t column = (first + i) % columns;
      size_t place = (line / rows * columns + column) * rows + line % rows;
      for (const size_t end = atMost(i + columns - column, piece.size()); i < end; ++i) {
        void* const inFile = static_cast<Word*>(piece.data) + i;
        void* const inMemory = static_cast<Word*>(whole.data) + place;
        direction == Toward::kFile ? std::memcpy(inFile, inMemory, sizeof(Word))
                                   : std::memcpy(inMemory, inFile, sizeof(Word));
        place += rows;
      }
    }
  };
  const size_t unit = sizeOf(piece.type);
  if (unit == 1) return copyAll(uint8_t{});
  unit == 2 ? copyAll(uint16_t{}) : unit == 4 ? copyAll(uint32_t{}) : copyAll(uint64_t{});
}

}  // namespace gradstep::detail
