#include "gradstep/optimizers/checkpoint/Reader.h"

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/registry/StoredState.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep::detail {

uint32_t Reader::checksumOf(const Item& item, const Manifest* manifest) {
  const StoredTensor& stored = tensor(item.key);
  uint32_t sum = 0;
  forEachTile({0, stored.bytes.size()}, kPieceBytes,
              [&](Range piece) { sum = checksum(fetch(stored, piece), sum); });
  if (manifest == nullptr) return sum;
  const auto listed = manifest->checksums.find(item.key);
  if (listed == manifest->checksums.end() || listed->second != sum) {
    fail(context(), {"corrupt: tensor ", inQuotes(item.key), " fails its checksum"});
  }
  return sum;
}

void Reader::copyInto(const Item& item) {
  const StoredTensor& stored = tensor(item.key);
  const ElementType type = typeOfDtype(stored.dtype).value();
  if (item.recoding && type != item.view.type) return recodeInto(item, *item.recoding, type);
  const size_t unit = sizeOf(type);
  forEachTile(item.held, kPieceBytes / atLeast(unit, sizeOf(item.view.type)), [&](Range piece) {
    View from =
        rowView(fetch(stored, {piece.begin * unit, piece.end * unit}).data(), piece.size(), type);
    if (type != item.view.type) {
      // A converting copy to a GPU would allocate.
      const View converted = rowView(converted_.data(), piece.size(), item.view.type);
      copyElements(converted, from);
      from = converted;
    }
    unpackRange(item.view, {piece.begin - item.held.begin, piece.end - item.held.begin}, from);
  });
}

void Reader::recodeInto(const Item& item, const Recoding& state, ElementType type) {
  const ElementType ours = item.view.type;
  // A piece need not begin with one of the file's blocks, so there must be room for one more.
  forEachTile(state.held, kPieceBytes / sizeof(float) / 2, [&](Range piece) {
    const Range theirs = storedRange(type, piece);
    const Range bytes{theirs.begin * sizeOf(type), theirs.end * sizeOf(type)};
    const View from = rowView(fetch(tensor(item.key), bytes).data(), theirs.size(), type);
    const Range place =
        storedRange(ours, {piece.begin - state.held.begin, piece.end - state.held.begin});
    const View to = rowView(converted_.data(), place.size(), ours);
    const size_t skipped = holdsBlocks(from) ? piece.begin % Block::kSize : 0;
    recode(to, from, Range{0, piece.size()}.shifted(skipped), state.isSigned);
    unpackRange(item.view, place, to);
  });
}

void Reader::refuse(const Item& item) const {
  const StoredTensor& stored = tensor(item.key);
  fail(context(), {"tensor ", inQuotes(item.key), " is ", inQuotes(stored.dtype), " ",
                   textOf(stored.shape), " in the file, but \"", dtypeOf(item.view.type), "\" ",
                   textOf(item.shape), " in the optimizer"});
}

std::span<std::byte> Reader::fetch(const StoredTensor& stored, Range bytes) {
  const std::span piece(buffer_.data(), bytes.size());
  read(stored, bytes.begin, piece);
  return piece;
}

}  // namespace gradstep::detail
