#include "gradstep/optimizers/checkpoint/Writer.h"

#include <algorithm>

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/checkpoint/Seal.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep::detail {
namespace {

ElementType savedType(const Item& item) { return item.savedAs.value_or(item.part.view.type); }
ElementType gatheredType(const Item& item) { return item.finer.value_or(item.part).view.type; }

}  // namespace

Writer::Writer(std::string_view function, const std::filesystem::path& path, Contents contents,
               Transport* transport)
    : context_(contextOf(function, path)),
      contents_(std::move(contents)),
      transport_(transport),
      old_(path) {
  if (transport == nullptr || transport->rank() == 0) file_.emplace(context_, path);
  contents_.metadata["format"] = "pt";  // loaders built on PyTorch look for this

  places_.reserve(contents_.count);
  for (size_t i = 0; i < contents_.count; ++i) {
    const Item item = itemAt(i);
    const size_t unit = sizeOf(savedType(item));
    places_.push_back({i, unit, item.count * unit});  // its size, until the order is known
    if (item.transposition.moves()) whole_.fit(context_, item.count * sizeOf(gatheredType(item)));
  }
  // Wider types come first, which aligns every tensor to its elements.
  std::sort(places_.begin(), places_.end(), [](const Place& a, const Place& b) {
    return std::pair(b.unit, a.index) < std::pair(a.unit, b.index);
  });
  size_t end = 0;
  for (Place& place : places_) end += std::exchange(place.offset, end);
  dataStart_ = sizeof(uint64_t) + encode([](std::string_view /*text*/) {});
}

Item Writer::itemAt(size_t index) const {
  Item item = contents_.itemAt(index);
  if (item.signedState && holdsBlocks(item.part.view)) {
    item.shape = shapeOfBlocks(item.count);
    item.count = wordsOfBlocks({0, item.count}).size();
    item.part.held = item.part.held.size() > 0 ? wordsOfBlocks(item.part.held) : Range{};
    item.transposition = {};
  }
  return item;
}

StoredTensor Writer::tensorAt(size_t place) const {
  const auto& [index, unit, offset, sum] = places_[place];
  Item item = itemAt(index);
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
  together([&] { item = itemAt(place.index); });
  const ElementType type = gatheredType(item);
  const Range all{0, item.count};
  const bool staged = item.transposition.moves();
  if (staged)
    forEachTile(all, kPieceSize,
                [&](Range piece) { gather(item, piece, whole_.row(piece, type)); });
  forEachTile(all, kPieceSize, [&](Range piece) {
    View row = piece_.row(piece.size(), type);
    if (!staged) gather(item, piece, row);
    onLeader([&] {
      if (staged)
        transpose(Toward::kFile, item.transposition, row, piece.begin, whole_.row(all, type));
      if (old_.exists()) checkSound(item, row, piece.begin);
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

void Writer::checkSound(Item& item, const View& row, size_t first) {
  const bool isState = item.signedState.has_value();
  const Finiteness found = finitenessOf(row, isState ? std::optional(first) : std::nullopt);
  // A tensor that had such numbers before, as a mask or a marker, may go on having them.
  if (found > item.sound) item.sound = std::max(item.sound, old_.finitenessOf(item.key, isState));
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

void Writer::gather(const Item& item, Range elements, const View& row) {
  if (!item.finer) return gather(item.part, elements, row);
  const View numbers = spare_.row(elements.size(), item.part.view.type);
  gather(item.part, elements, numbers);
  gather(*item.finer, elements, row);
  refine(row, numbers);
}

void Writer::gather(const Part& part, Range elements, const View& row) {
  const size_t first = std::clamp(part.held.begin, elements.begin, elements.end);
  const size_t count = std::clamp(part.held.end, elements.begin, elements.end) - first;
  const Range mine{0, count};
  together([&] {
    if (count == 0) return;
    const View to = rowView(row.addressOf(first - elements.begin), count, row.type);
    const Range from = mine.shifted(first - part.held.begin);
    part.computedBy != nullptr ? copyElements(to, part.computedBy->of(*part.computedFor, from))
                               : packRange(to, part.view, from);
  });
  const size_t unit = sizeOf(row.type);
  if (part.shared)
    transport_->collect(bytesOf(row),
                        Range{0, count * unit}.shifted((first - elements.begin) * unit));
}

void Writer::together(FunctionRef<void()> work) {
  transport_ != nullptr ? transport_->together(work, {}) : work();
}

void Writer::onLeader(FunctionRef<void()> work) {
  together([&] {
    if (file_) work();
  });
}

}  // namespace gradstep::detail
