#include "gradstep/optimizers/checkpoint/Finiteness.h"

#include "gradstep/matrix/detail/Reduce.h"
#include "gradstep/optimizers/checkpoint/Pieces.h"
#include "gradstep/optimizers/step/Blocks.h"

namespace gradstep::detail {

Finiteness finitenessOf(double number) {
  return isNan(number)      ? Finiteness::kHasNan
         : isFinite(number) ? Finiteness::kAllFinite
                            : Finiteness::kHasInfinity;
}

Finiteness finitenessOf(const View& row, std::optional<size_t> firstWord) {
  if (isFloating(row.type)) return finitenessOf(total(Total::kAbsMax, AnyMatrix(row, nullptr)));
  if (!firstWord || !holdsBlocks(row)) return Finiteness::kAllFinite;
  // Each block's last word has one flag for infinity and NaN alike.
  for (size_t i = Block::kWords - *firstWord % kBlockWidth; i < row.size(); i += kBlockWidth) {
    if (!BlockScale{static_cast<const uint32_t*>(row.data)[i]}.allFinite())
      return Finiteness::kHasInfinity;
  }
  return Finiteness::kAllFinite;
}

OldFile::OldFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code absent;
  exists_ = std::filesystem::file_size(path_, absent) > 0 && !absent;
}

Finiteness OldFile::finitenessOf(std::string_view key, bool isState) {
  constexpr std::string_view kName = "save";
  const Room room = Room::forPiece(kName);
  Finiteness worst = Finiteness::kAllFinite;
  try {
    if (!file_) file_.emplace(kName, path_);
    const StoredTensor& tensor = file_->tensor(key);
    const ElementType type = tensor.type().value_or(ElementType::kInt64);
    forEachTile({0, tensor.bytes.size() / sizeOf(type)}, kPieceSize, [&](Range piece) {
      const View row = room.row(piece.size(), type);
      file_->read(tensor, piece.begin * sizeOf(type), bytesOf(row));
      worst = std::max(
          worst, detail::finitenessOf(row, isState ? std::optional(piece.begin) : std::nullopt));
    });
  } catch (const Error&) {
    return Finiteness::kAllFinite;
  }
  return worst;
}

}  // namespace gradstep::detail
