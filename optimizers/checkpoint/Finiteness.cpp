#include "gradstep/optimizers/checkpoint/Finiteness.h"

#include "gradstep/matrix/detail/Reduce.h"
#include "gradstep/optimizers/checkpoint/Pieces.h"
#include "gradstep/optimizers/storage/Blocks.h"

namespace gradstep::detail {

Finiteness finitenessOf(double number) {
  return isNan(number)      ? Finiteness::kHasNan
         : isFinite(number) ? Finiteness::kAllFinite
                            : Finiteness::kHasInfinity;
}

Finiteness finitenessOf(const View& row, bool holdsScales) {
  if (isFloating(row.type))
    return finitenessOf(reduceWhole(Fold::kLargestMagnitude, AnyMatrix(row, nullptr)));
  // A scale has one flag for infinity and NaN alike.
  for (size_t i = 0; holdsScales && row.type == ElementType::kInt16 && i < row.size(); ++i) {
    if (!BlockCode<true>(static_cast<const uint16_t*>(row.data)[i]).allFinite())
      return Finiteness::kHasInfinity;
  }
  return Finiteness::kAllFinite;
}

OldFile::OldFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code absent;
  exists_ = std::filesystem::file_size(path_, absent) > 0 && !absent;
}

Finiteness OldFile::finitenessOf(std::string_view key, bool holdsScales) {
  constexpr std::string_view kName = "save";
  const HostBuffer room = HostBuffer::forPiece(kName);
  Finiteness worst = Finiteness::kAllFinite;
  try {
    if (!file_) file_.emplace(kName, path_);
    const StoredTensor& tensor = file_->tensor(key);
    const ElementType type = tensor.type().value_or(ElementType::kInt64);
    forEachTile({0, tensor.bytes.size() / sizeOf(type)}, kPieceSize, [&](Range piece) {
      const View row = room.row(piece.size(), type);
      file_->read(tensor, piece.begin * sizeOf(type), bytesOf(row));
      worst = std::max(worst, detail::finitenessOf(row, holdsScales));
    });
  } catch (const Error&) {
    return Finiteness::kAllFinite;
  }
  return worst;
}

}  // namespace gradstep::detail
