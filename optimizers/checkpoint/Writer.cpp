#include "gradstep/optimizers/checkpoint/Writer.h"

#include <algorithm>

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/checkpoint/Seal.h"
#include "gradstep/optimizers/storage/Numbers.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep::detail {
namespace {

ElementType savedType(const Item& item) { return item.savedAs.value_or(item.part.type()); }

}  // namespace

Writer::Writer(std::string_view function, const std::filesystem::path& path, Contents contents,
               Ranks& ranks)
    : context_(contextOf(function, path)),
      contents_(std::move(contents)),
      ranks_(ranks),
      old_(path) {
  if (ranks.leads()) file_.emplace(context_, path);
  contents_.metadata["format"] = "pt";  // loaders built on PyTorch look for this

  places_.reserve(contents_.count);
  for (size_t i = 0; i < contents_.count; ++i) {
    const Item item = contents_.itemAt(i);
    const size_t unit = sizeOf(savedType(item));
    places_.push_back({i, unit, item.count * unit});  // its size, until the order is known
    if (item.transposition.moves()) whole_.fit(context_, item.count * sizeOf(item.part.type()));
  }
  // Wider types come first, which aligns every tensor to its elements.
  std::sort(places_.begin(), places_.end(), [](const Place& a, const Place& b) {
    return std::pair(b.unit, a.index) < std::pair(a.unit, b.index);
  });
  size_t end = 0;
  for (Place& place : places_) end += std::exchange(place.offset, end);
  dataStart_ = sizeof(uint64_t) + encode([](std::string_view /*text*/) {});
}

StoredTensor Writer::tensorAt(size_t place) const {
  const auto& [index, unit, offset, sum] = places_[place];
  Item item = contents_.itemAt(index);
  return {std::move(item.key), std::string(dtypeOf(savedType(item))), std::move(item.shape),
          Range{0, item.count * unit}.shifted(offset), sum};
}

size_t Writer::encode(FunctionRef<void(std::string_view)> put) {
  const auto at = [this](size_t place) { return tensorAt(place); };
  seal(contents_.metadata, places_.size(), at);
  return encodeHeader(context_, contents_.metadata, places_.size(), at, put);
}

void Writer::writeAll() {
  for (Place& place : places_) write(place);
  // The header comes last, since it holds the checksums.
  onLeader([this] {
    writeHeader();
    file_->commit();
  });
}

void Writer::write(Place& place) {
  Item item{};
  ranks_.together([&] { item = contents_.itemAt(place.index); });
  const ElementType type = item.part.type();
  const Range all{0, item.count};
  const bool staged = item.transposition.moves();
  if (staged)
    forEachTile(all, kPieceSize,
                [&](Range piece) { gather(item.part, piece, whole_.row(piece, type)); });
  forEachTile(all, kPieceSize, [&](Range piece) {
    View row = piece_.row(piece.size(), type);
    if (!staged) gather(item.part, piece, row);
    onLeader([&] {
      if (staged)
        transpose(Toward::kFile, item.transposition, row, piece.begin, whole_.row(all, type));
      if (old_.exists()) checkSound(item, row);
      if (savedType(item) != type) {
        checkRange(context_, item.key, row, savedType(item));
        const View converted = spare_.row(piece.size(), savedType(item));
        copyElements(converted, row);
        row = converted;
      }
      place.checksum = checksum(bytesOf(row), place.checksum);
      file_->write(dataStart_ + place.offset + piece.begin * place.unit, bytesOf(row));
    });
  });
}

void Writer::checkSound(Item& item, const View& row) {
  const Finiteness found = finitenessOf(row, item.holdsScales);
  // A tensor that had such numbers before, as a mask or a marker, may go on having them.
  if (found > item.sound)
    item.sound = std::max(item.sound, old_.finitenessOf(item.key, item.holdsScales));
  if (found <= item.sound) return;
  fail(context_,
       {"tensor ", inQuotes(item.key),
        found == Finiteness::kHasNan ? " holds NaN" : " is not finite",
        ", so the file that is there has been kept; to save a run that has diverged, use a new "
        "path"});
}

void Writer::writeHeader() {
  const uint64_t length = dataStart_ - sizeof(length);
  file_->write(0, std::as_bytes(std::span(&length, 1)));
  size_t offset = sizeof(length);
  std::string pending;
  const auto flush = [&](std::string_view text) {
    file_->write(std::exchange(offset, offset + text.size()), std::as_bytes(std::span(text)));
  };
  encode([&](std::string_view text) {
    if (pending.size() + text.size() <= kPieceSize) return void(pending += text);
    flush(std::exchange(pending, {}));
    flush(text);
  });
  flush(pending);
}

void Writer::gather(const Part& part, Range elements, const View& row) {
  const Range mine = overlapOf(part.held, elements);
  ranks_.together([&] {
    if (mine.size() == 0) return;
    const Operand from = part.computedBy != nullptr
                             ? Operand{part.computedBy->of(*part.computedFor, mine), mine.begin}
                             : part.numbers;
    copyNumbers({row, elements.begin}, mine.begin, from, mine);
  });
  const size_t unit = sizeOf(row.type);
  if (part.shared)
    ranks_.collect(bytesOf(row),
                   Range{0, mine.size() * unit}.shifted((mine.begin - elements.begin) * unit));
}

void Writer::onLeader(FunctionRef<void()> work) {
  ranks_.together([&] {
    if (file_) work();
  });
}

}  // namespace gradstep::detail
