#include "gradstep/optimizers/step/RowList.h"

#include "gradstep/matrix/detail/Checks.h"

namespace gradstep::detail {

void RowList::put(std::string_view function, size_t kept, const View& indices) {
  checkIndices(function, indices.type);
  const size_t added = indices.size();
  if (indices.device.isGpu() && indices.device != device()) {
    fail(function,
         {"rows is on ", indices.device.name(), ", but the table is on ", device().name()});
  }
  for (size_t i = 0; !indices.device.isGpu() && i < added; ++i) {
    const int64_t row = indexAt(indices, i);
    if (row < 0 || static_cast<size_t>(row) >= height_) {
      fail(function, {"rows[", i, "] is ", row, ", but the table has ", height_, " rows"});
    }
  }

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
