#include "gradstep/optimizers/model/NamedMatrices.h"

#include "gradstep/matrix/detail/Operands.h"
#include "gradstep/utils/detail/Buffer.h"
#include "gradstep/utils/detail/Utf8.h"

namespace gradstep::detail {

const std::string* NamedMatrices::nameAt(const View& view) const {
  if (entries_.empty()) return nullptr;
  const auto slot = index_.find(view, [&](size_t owner) {
    return slots_[owner] != nullptr && overlap(viewOf(slots_[owner]->second.matrix), view);
  });
  return slot ? &slots_[*slot]->first : nullptr;
}

void NamedMatrices::wait() const {
  Device latest;
  for (const auto& [name, entry] : entries_) {
    const Device device = entry.matrix.device();
    if (std::exchange(latest, device) != device) memoryOf(device).wait(device);
  }
}

void NamedMatrices::add(std::string_view function, std::string_view name, const AnyMatrix& matrix,
                        const TensorOptions& options) {
  checkUtf8(function, name);
  if (entries_.contains(name)) fail(function, {inQuotes(name), " has already been added"});
  FileLayout(matrix, options).check(function, name);
  if (const std::string* other = nameAt(viewOf(matrix))) {
    fail(function, {inQuotes(name), " overlaps ", inQuotes(*other),
                    "; add tied weights once, and give the other name as an alias"});
  }
  const size_t slot = slots_.size();
  makeRoom(slots_, slot + 1);
  index_.reserve(slot + 1);
  slots_.push_back(&*entries_.emplace(name, Entry{matrix, options, slot}).first);
  index_.insert(viewOf(matrix), slot);
}

bool NamedMatrices::remove(std::string_view name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return false;
  slots_[found->second.slot] = nullptr;
  entries_.erase(found);
  return true;
}

}  // namespace gradstep::detail
