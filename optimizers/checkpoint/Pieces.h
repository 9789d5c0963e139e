#pragma once

#include "gradstep/optimizers/registry/Form.h"
#include "gradstep/utils/detail/Buffer.h"

// A tensor goes to or from a file a piece at a time, so that no second copy of the model is held.
// This is the work on a piece. All views are rows on the host.
namespace gradstep::detail {

inline constexpr size_t kPieceSize = size_t{1} << 16;

/// Room for a row of numbers of any type.
class Room {
 public:
  static Room forPiece(std::string_view function);

  /// It keeps no numbers.
  void fit(std::string_view function, size_t bytes);
  View row(Range numbers, ElementType type) const {
    return rowView(bytes_.data() + numbers.begin * sizeOf(type), numbers.size(), type);
  }
  View row(size_t count, ElementType type) const { return row({0, count}, type); }

 private:
  Buffer<std::byte> bytes_;
};

inline std::span<std::byte> bytesOf(const View& row) {
  return {static_cast<std::byte*>(row.data), row.bytes()};
}

/// Whether `to` makes any finite number of `from` infinite. As `to`, kInt32 stands for blocks.
bool canOverflow(ElementType from, ElementType to);
/// Refuses such a number.
void checkRange(std::string_view context, std::string_view key, const View& numbers,
                ElementType type);

/// Makes each float in `finer` its 16-bit number, unless that number is its rounding.
void refine(const View& finer, const View& numbers);

enum class Toward { kMemory, kFile };
/// Copies between a piece, which starts at the file's element `first`, and the whole tensor as it
/// lies in memory.
void transpose(Toward direction, Transposition transposition, const View& piece, size_t first,
               const View& whole);

}  // namespace gradstep::detail
