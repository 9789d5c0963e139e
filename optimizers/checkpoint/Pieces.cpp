#include "gradstep/optimizers/checkpoint/Pieces.h"

#include "gradstep/matrix/detail/Operands.h"
#include "gradstep/optimizers/updates/Ops.h"

namespace gradstep::detail {
namespace {

/// The least magnitude that rounds to infinity.
double overflowOf(ElementType type) {
  switch (type) {
    case ElementType::kFloat: return 0x1.ffffffp127;
    // A double comes by way of float, so half of float's last place is taken off these two.
    case ElementType::kBfloat16: return 0x1.feffffp127;
    case ElementType::kFloat16: return 0x1.ffdfffp15;
    case ElementType::kInt32: return 0x1.efp127;  // likewise for the floor that a block adds
    default: return kInfinity<double>;
  }
}

}  // namespace

Room Room::forPiece(std::string_view function) {
  Room room;
  room.fit(function, kPieceSize * sizeof(double));
  return room;
}

void Room::fit(std::string_view function, size_t bytes) {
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

void refine(const View& finer, const View& numbers) {
  const auto follow = [&]<class Narrow>(Narrow) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      FollowValue<Narrow>{}(static_cast<float*>(finer.data)[i],
                            static_cast<const Narrow*>(numbers.data)[i]);
    }
  };
  numbers.type == ElementType::kBfloat16 ? follow(bfloat16{}) : follow(float16{});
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
  unit == 2 ? copyAll(uint16_t{}) : unit == 4 ? copyAll(uint32_t{}) : copyAll(uint64_t{});
}

}  // namespace gradstep::detail
