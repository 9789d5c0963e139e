#include "gradstep/optimizers/step/RowList.h"

#include "gradstep/matrix/detail/Checks.h"

namespace gradstep::detail {

void RowList::put(std::string_view function, size_t kept, const View& indices) {
  checkIndices(function, indices.type);
  const size_t added = indices.size();
  const Argument argument{"rows", &indices, false};
  checkIndexDevice(function, argument, device());
  if (!indices.device.isGpu()) checkRowsExist(function, argument, height_);

  const size_t count = kept + added;
  const StepBackend& backend = stepBackendOf(device());
  listed_.reserve(function, count);
  sorted_.reserve(function, count);
  scratch_.reserve(function, backend.sortScratchBytes(device(), count, height_));
  if (indices.device == device()) {
    backend.listRows(indices, height_, kept, listed_);
  } else {
    onHost_.reserve(function, count);
    cpuStepBackend().listRows(indices, height_, kept, onHost_);
    listed_.rows.write(kept, {onHost_.rows.data() + kept, added});
    listed_.order.write(kept, {onHost_.order.data() + kept, added});
  }
  count_ = count;
}

SparseGrad RowList::sort(size_t tensor, const View& grad, bool keeps) {
  const size_t count = std::exchange(count_, keeps ? count_ : 0);
  if (count > 0)
    stepBackendOf(device()).sortRows(count, height_, listed_, sorted_, scratch_.data());
  // The CPU's sort overwrites the list. The sorted pairs will do in its place.
  if (keeps && !device().isGpu()) {
    listed_.rows.write(0, {sorted_.rows.data(), count});
    listed_.order.write(0, {sorted_.order.data(), count});
  }
  return {tensor, count, sorted_.rows.data(), sorted_.order.data(), grad};
}

}  // namespace gradstep::detail
