#pragma once

#include "gradstep/matrix/detail/Builtin.h"
#include "gradstep/optimizers/step/Job.h"
#include "gradstep/utils/detail/Buffer.h"

namespace gradstep::detail {

/// Row indices being sorted, and room to do it in.
struct RowSort {
  Buffer<int64_t> rows;
  Buffer<int64_t> order;
  Buffer<int64_t> spareRows;
  Buffer<int64_t> spareOrder;
  Buffer<std::byte> scratch;

  explicit RowSort(Device device)
      : rows(device), order(device), spareRows(device), spareOrder(device), scratch(device) {}

  void reserve(std::string_view function, size_t count) {
    for (Buffer<int64_t>* buffer : {&rows, &order, &spareRows, &spareOrder}) {
      buffer->reserve(function, count);
    }
  }
};

GRADSTEP_HD inline int64_t indexAt(const View& indices, size_t i) {
  const void* address = indices.addressOf(i);
  return indices.type == ElementType::kInt32 ? *static_cast<const int32_t*>(address)
                                             : *static_cast<const int64_t*>(address);
}

/// What a device does for optimizers. On a GPU nothing here waits.
class StepBackend {
 public:
  virtual ~StepBackend() = default;

  virtual void step(const Job& job) const = 0;
  /// Brings the rows of one sparse tensor up to the last step taken.
  virtual void catchUp(const Job& job, const SparseGrad& rows) const = 0;
  /// Fills sort.rows and sort.order, stably. On a GPU an index out of range becomes `height`.
  virtual void sortRows(std::string_view function, const View& indices, size_t height,
                        RowSort& sort) const = 0;
  /// Copies at most kMostPostedBytes from the host, in stream order.
  virtual void post(Device device, void* to, const void* from, size_t bytes) const = 0;
  /// How many chunks a sparse tensor's rows are spread over.
  virtual size_t sparseChunks() const = 0;

  static constexpr size_t kMostPostedBytes = 1024;
};

const StepBackend& cpuStepBackend();
const StepBackend& gpuStepBackend();

inline const StepBackend& stepBackendOf(Device device) {
  return device.isGpu() ? gpuStepBackend() : cpuStepBackend();
}

/// The launcher for the rule of a one-pass *Apply function.
GpuLauncher ruleLauncher(std::type_index rule);

/// Large enough that starting on a chunk costs nothing, small enough to share out evenly.
inline constexpr size_t kChunkSize = 8192;

/// Cuts a tensor into chunks of `size` elements, numbered from `first`.
inline void assignChunks(Tensor& tensor, size_t first, size_t size) {
  const size_t count = tensor.sparse ? stepBackendOf(tensor.value.device).sparseChunks()
                                     : ceilDiv(tensor.range.size(), size);
  tensor.chunkSize = size;
  tensor.chunks = {first, first + count};
}

}  // namespace gradstep::detail
