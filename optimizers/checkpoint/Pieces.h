#pragma once

#include "gradstep/optimizers/model/FileLayout.h"
#include "gradstep/utils/detail/Buffer.h"

// A tensor goes to or from a file a piece at a time, so that no second copy of the model is held.
// This is the work on a piece. All views are rows on the host.
namespace gradstep::detail {

inline constexpr size_t kPieceSize = size_t{1} << 16;

/// Room for a row of numbers of any type.
class HostBuffer {
 public:
  static HostBuffer forPiece(std::string_view function);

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

/// Whether `to` makes any finite number of `from` infinite. As `to`, kUint8 stands for 8-bit state.
bool canOverflow(ElementType from, ElementType to);
/// Refuses such a number.
void checkRange(std::string_view context, std::string_view key, const View& numbers,
                ElementType type);

/// Gives 16-bit numbers more digits. Those are their remainders, or else floats, which count where
/// the number is their rounding. With `forSplit`, splitting a result gives back its number.
void refine(const View& floats, const View& digits, const View& numbers, bool forSplit);

enum class Toward { kMemory, kFile };
/// Copies between a piece, which starts at the file's element `first`, and the whole tensor as it
/// lies in memory.
void transpose(Toward direction, Transposition transposition, const View& piece, size_t first,
               const View& whole);

}  // namespace gradstep::detail
