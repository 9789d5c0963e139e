#include "gradstep/optimizers/checkpoint/Reader.h"

#include <algorithm>

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/registry/StoredState.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep::detail {
namespace {

ElementType typeOf(const StoredTensor& tensor) { return tensor.type().value(); }
size_t countOf(const StoredTensor& tensor) { return tensor.bytes.size() / sizeOf(typeOf(tensor)); }
const StoredTensor& bestOf(const Origin& origin) {
  return origin.finer != nullptr ? *origin.finer : *origin.tensor;
}

}  // namespace

Origin Origin::refinedBy(std::string_view key) const {
  const StoredTensor* const other = file->find(key);
  const bool serves = other != nullptr && is16Bit(typeOf(*tensor)) &&
                      other->type() == ElementType::kFloat && other->shape == tensor->shape;
  return {file, tensor, serves ? other : nullptr};
}

void Origin::refuse(const Item& item) const {
  fail(file->context(), {"tensor ", inQuotes(tensor->key), " is ", inQuotes(tensor->dtype), " ",
                         textOf(tensor->shape), " in the file, but \"",
                         dtypeOf(item.part.view.type), "\" ", textOf(item.shape), " here"});
}

void refuseForeignNames(std::string_view context, std::string_view ours,
                        std::span<const std::string> theirs) {
  // A name that only adds or drops a prefix shows best what is wrong.
  const auto alike = std::find_if(theirs.begin(), theirs.end(), [ours](std::string_view name) {
    return name.ends_with(ours) || ours.ends_with(name);
  });
  fail(context,
       {"tensor ", inQuotes(ours), " is missing, and no other name matches either; the file has ",
        theirs.empty()
            ? "no tensors"
            : "names such as " + inQuotes(alike != theirs.end() ? *alike : theirs.front())});
}

uint32_t Reader::check(const Origin& origin, ElementType type) {
  const std::string& context = origin.file->context();
  const StoredTensor& tensor = *origin.tensor;
  const Range all{0, countOf(tensor)};
  uint32_t sum = 0;
  forEachTile(all, kPieceSize, [&](Range piece) {
    sum = checksum(bytesOf(fetch(fetched_, origin, tensor, piece)), sum);
  });
  if (tensor.checksum.value_or(sum) != sum)
    fail(context, {"corrupt: tensor ", inQuotes(tensor.key), " fails its checksum"});
  identity_ = checksum(std::as_bytes(std::span(&sum, 1)), identity_);

  if (origin.finer != nullptr) check({origin.file, origin.finer});
  if (canOverflow(typeOf(bestOf(origin)), type)) {
    forEachTile(all, kPieceSize, [&](Range piece) {
      checkRange(context, tensor.key, fetchBest(origin, piece), type);
    });
  }
  return sum;
}

uint32_t Reader::plan(const Origin& origin, const Item& item) {
  const View& view = item.part.view;
  const uint32_t sum = check(origin, view.type);
  Copy& job = copies_.emplace_back(
      Copy{origin, view, item.part.held, item.transposition, item.signedState.value_or(false)});
  if (item.signedState && typeOf(*origin.tensor) == kBlocksType) {
    job.transposition = {};  // blocks are saved as they lie
    if (holdsBlocks(view) && job.held.size() > 0) job.held = wordsOfBlocks(job.held);
  }
  if (job.transposition.moves()) whole_.fit(function_, bestOf(origin).bytes.size());
  return sum;
}

void Reader::planMaster(const Part& master) {
  Copy& job = copies_.emplace_back(copies_.back());
  job.view = master.view;
  job.held = master.held;
}

void Reader::copyAll() {
  for (const Copy& job : copies_) copy(job);
}

void Reader::copy(const Copy& job) {
  const ElementType theirs = typeOf(bestOf(job.origin));
  const ElementType ours = job.view.type;
  const bool staged = job.transposition.moves();
  if (staged) {
    const size_t count = countOf(*job.origin.tensor);
    forEachTile({0, count}, kPieceSize, [&](Range piece) {
      transpose(Toward::kMemory, job.transposition, fetchBest(job.origin, piece), piece.begin,
                whole_.row(count, theirs));
    });
  }
  const auto source = [&](Range elements) {
    return staged ? whole_.row(elements, theirs) : fetchBest(job.origin, elements);
  };
  forEachTile(job.held, kPieceSize, [&](Range piece) {
    const Range place{piece.begin - job.held.begin, piece.end - job.held.begin};
    if (theirs == ours) return unpackRange(job.view, place, source(piece));
    // On the host, since a converting copy to a GPU would allocate. Whole numbers are never
    // converted, so here int32 stands for blocks.
    const View from = source(storedRange(theirs, piece));
    const size_t skipped = holdsBlocks(from) ? piece.begin % Block::kSize : 0;
    const View to = converted_.row(storedRange(ours, place).size(), ours);
    recode(to, from, Range{0, piece.size()}.shifted(skipped), job.isSigned);
    unpackRange(job.view, storedRange(ours, place), to);
  });
}

View Reader::fetch(const Room& room, const Origin& origin, const StoredTensor& tensor,
                   Range elements) {
  const View row = room.row(elements.size(), typeOf(tensor));
  origin.file->read(tensor, elements.begin * sizeOf(row.type), bytesOf(row));
  return row;
}

View Reader::fetchBest(const Origin& origin, Range elements) {
  const View numbers = fetch(fetched_, origin, *origin.tensor, elements);
  if (origin.finer == nullptr) return numbers;
  const View finer = fetch(finer_, origin, *origin.finer, elements);
  refine(finer, numbers);
  return finer;
}

}  // namespace gradstep::detail
