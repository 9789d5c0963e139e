#include "gradstep/optimizers/checkpoint/Reader.h"

#include <algorithm>

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/storage/Numbers.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep::detail {
namespace {

ElementType typeOf(const StoredTensor& tensor) { return tensor.type().value(); }
size_t elementsIn(const StoredTensor& tensor) {
  return tensor.bytes.size() / sizeOf(typeOf(tensor));
}
/// That of fetchBest().
ElementType bestTypeOf(const Origin& origin) {
  return origin.side != nullptr && is16Bit(typeOf(*origin.tensor)) ? ElementType::kFloat
                                                                   : typeOf(*origin.tensor);
}

/// Format 2 cuts a whole tensor into blocks, and keeps each as 33 words of int32. Element 32 j + k
/// is byte j of word k. The last word is the floor's bits, plus 2 unless all elements are finite.
constexpr size_t kOldCodeWords = BlockGrid::kSize / 4;
constexpr size_t kOldBlockWords = kOldCodeWords + 1;

void unpackOldBlock(const uint32_t* words, uint8_t* codes, int16_t& scale) {
  for (size_t i = 0; i < BlockGrid::kSize; ++i)
    codes[i] = static_cast<uint8_t>(words[i % kOldCodeWords] >> i / kOldCodeWords * 8);
  const uint32_t last = words[kOldCodeWords];
  scale = static_cast<int16_t>((last >> 16 & 0x7ff0U) | (last >> 1 & 1U));
}

}  // namespace

Origin Origin::refinedBy(std::string_view key) const {
  const StoredTensor* const other = file->find(key);
  const bool serves =
      other != nullptr && is16Bit(typeOf(*tensor)) && other->shape == tensor->shape &&
      (other->type() == ElementType::kFloat || other->type() == ElementType::kInt16);
  return {file, tensor, serves ? other : nullptr};
}

bool Origin::holdsCodes(size_t count) const {
  if (tensor->type() == ElementType::kInt32)
    return tensor->shape == Shape{ceilDiv(count, BlockGrid::kSize), kOldBlockWords};
  if (tensor->type() != ElementType::kUint8 || !holds(tensor->shape, count) || count == 0)
    return false;
  if (side == nullptr || side->type() != ElementType::kInt16 || side->shape.size() != 2)
    return false;
  const size_t height = side->shape[0];
  return height > 0 && count % height == 0 && side->shape[1] == BlockGrid{count / height}.perRow();
}

void Origin::refuse(const Item& item, std::string_view advice) const {
  fail(file->context(),
       {"tensor ", inQuotes(tensor->key), " is ", inQuotes(tensor->dtype), " ",
        textOf(tensor->shape), " in the file, but \"", dtypeOf(item.part.numbers.view.type), "\" ",
        textOf(item.shape), " here", advice});
}

void refuseForeignNames(std::string_view context, const std::string* ours,
                        std::span<const std::string> theirs) {
  if (ours == nullptr) fail(context, {"there is nothing to load into; add the tensors first"});
  // A name that only adds or drops a prefix shows best what is wrong.
  const auto alike = std::find_if(theirs.begin(), theirs.end(), [ours](std::string_view name) {
    return name.ends_with(*ours) || ours->ends_with(name);
  });
  fail(context,
       {"tensor ", inQuotes(*ours), " is missing, and no other name matches either; the file has ",
        theirs.empty()
            ? "no tensors"
            : "names such as " + inQuotes(alike != theirs.end() ? *alike : theirs.front())});
}

uint32_t Reader::check(const Origin& origin, ElementType type) {
  const std::string& context = origin.file->context();
  const StoredTensor& tensor = *origin.tensor;
  const Range all{0, elementsIn(tensor)};
  uint32_t sum = 0;
  forEachTile(all, kPieceSize, [&](Range piece) {
    sum = checksum(bytesOf(fetch(fetched_, origin, tensor, piece)), sum);
  });
  if (tensor.checksum.value_or(sum) != sum)
    fail(context, {"corrupt: tensor ", inQuotes(tensor.key), " fails its checksum"});
  identity_ = checksum(std::as_bytes(std::span(&sum, 1)), identity_);

  if (origin.side != nullptr) check({origin.file, origin.side});
  if (typeOf(tensor) != type && canOverflow(bestTypeOf(origin), type)) {
    forEachTile(all, kPieceSize, [&](Range piece) {
      checkRange(context, tensor.key, fetchBest(origin, piece, false), type);
    });
  }
  return sum;
}

uint32_t Reader::plan(const Origin& origin, const Item& item) {
  const Operand& to = item.part.numbers;
  const uint32_t sum = check(origin, to.view.type);
  Copy& job = copies_.emplace_back(Copy{origin, to, item.part.held, item.transposition, {}});
  if (item.signedState && !isFloating(typeOf(*origin.tensor))) {
    job.codec = *item.signedState ? Codec::kSigned8Bit : Codec::kUnsigned8Bit;
    job.transposition = {};
  }
  if (job.transposition.moves()) whole_.fit(function_, item.count * sizeOf(bestTypeOf(origin)));
  return sum;
}

void Reader::copyAll() {
  for (const Copy& job : copies_) copy(job);
}

void Reader::copy(const Copy& job) {
  const Range all{0, elementsIn(*job.origin.tensor)};
  const bool isSplit = job.to.codec == Codec::kSplit;
  const auto source = [&](Range piece) -> Operand {
    if (job.codec) return fetchCodes(job.origin, *job.codec, piece);
    return {fetchBest(job.origin, piece, isSplit), piece.begin};
  };
  std::optional<Operand> staged;
  if (job.transposition.moves()) {
    staged = {whole_.row(all, bestTypeOf(job.origin))};
    forEachTile(all, kPieceSize, [&](Range piece) {
      transpose(Toward::kMemory, job.transposition, source(piece).view, piece.begin, staged->view);
    });
  }
  job.to.blocks.forEachRun(isSplit ? all : job.held, kPieceSize,
                           [&](Range piece) { put(job, staged ? *staged : source(piece), piece); });
}

void Reader::put(const Copy& job, const Operand& from, Range elements) {
  const Operand& to = job.to;
  if (to.side == nullptr && to.view.type == from.view.type)
    return copyNumbers(to, elements.begin, from, elements);
  const View sides = converted_.row({3 * kPieceSize, 4 * kPieceSize}, ElementType::kInt16);
  const Operand stored = onHostLike(to, elements, converted_.row(0, to.view.type).data,
                                    static_cast<int16_t*>(sides.data));
  copyNumbers(stored, elements.begin, from, elements);
  const Range mine = overlapOf(job.held, elements);
  copyNumbers(to, mine.begin, stored, mine);
  if (mine.size() < elements.size())
    copyNumbers({to.view}, elements.begin, {stored.view, stored.first}, elements);
}

View Reader::fetch(const HostBuffer& room, const Origin& origin, const StoredTensor& tensor,
                   Range elements) {
  const View row = room.row(elements.size(), typeOf(tensor));
  origin.file->read(tensor, elements.begin * sizeOf(row.type), bytesOf(row));
  return row;
}

View Reader::fetchBest(const Origin& origin, Range elements, bool forSplit) {
  const View numbers = fetch(fetched_, origin, *origin.tensor, elements);
  if (origin.side == nullptr) return numbers;
  const View floats = decoded_.row(elements.size(), ElementType::kFloat);
  refine(floats, fetch(sides_, origin, *origin.side, elements), numbers, forSplit);
  return floats;
}

Operand Reader::fetchCodes(const Origin& origin, Codec codec, Range elements) {
  if (typeOf(*origin.tensor) == ElementType::kUint8) {
    const BlockGrid grid{elementsIn(*origin.tensor) / origin.side->shape[0]};
    const Range blocks = grid.blocksOf(elements);
    return {fetch(fetched_, origin, *origin.tensor, elements),
            elements.begin,
            codec,
            static_cast<int16_t*>(fetch(sides_, origin, *origin.side, blocks).data),
            blocks.begin,
            grid};
  }
  const Range blocks = BlockGrid{}.blocksOf(elements);
  const View words = fetch(fetched_, origin, *origin.tensor,
                           {blocks.begin * kOldBlockWords, blocks.end * kOldBlockWords});
  const View codes = decoded_.row(blocks.size() * BlockGrid::kSize, ElementType::kUint8);
  auto* const scales = static_cast<int16_t*>(sides_.row(0, ElementType::kInt16).data);
  for (size_t i = 0; i < blocks.size(); ++i) {
    unpackOldBlock(static_cast<const uint32_t*>(words.data) + i * kOldBlockWords,
                   static_cast<uint8_t*>(codes.data) + i * BlockGrid::kSize, scales[i]);
  }
  return {codes, blocks.begin * BlockGrid::kSize, codec, scales, blocks.begin};
}

}  // namespace gradstep::detail
