#pragma once

#include "gradstep/optimizers/step/Step.h"
#include "gradstep/utils/detail/Buffer.h"

namespace gradstep::detail {

/// Row indices, each with its place in the order they came in.
struct RowPairs {
  Buffer<int64_t> rows;
  Buffer<int64_t> order;

  explicit RowPairs(Device device) : rows(device), order(device) {}

  void reserve(std::string_view function, size_t count) {
    rows.reserve(function, count);
    order.reserve(function, count);
  }
};

/// What a device does for optimizers. Nothing here allocates, and on a GPU nothing waits.
class StepBackend {
 public:
  virtual ~StepBackend() = default;

  /// Has walk() take it through the step's passes.
  virtual void run(const Step& step) const = 0;
  /// Copies between contiguous views of one size and type, if the step updates that tensor.
  virtual void copyUnlessSkipped(const Step& step, size_t tensor, const View& to,
                                 const View& from) const = 0;
  /// How many chunks a sparse tensor's rows are spread over.
  virtual size_t sparseChunks() const = 0;

  /// Puts the indices in `list`, from `first` on. On a GPU one out of range becomes `height`.
  virtual void listRows(const View& indices, size_t height, size_t first, RowPairs& list) const = 0;
  virtual size_t sortScratchBytes(Device device, size_t count, size_t height) const = 0;
  /// Sorts stably. A GPU leaves `list` as it is, for the next replay of a graph.
  virtual void sortRows(size_t count, size_t height, RowPairs& list, RowPairs& sorted,
                        std::byte* scratch) const = 0;

  /// Copies at most kMostUploadBytes from the host, in stream order.
  virtual void uploadAsync(Device device, void* to, const void* from, size_t bytes) const = 0;
  /// Gives entries on the device the gradients of their copies on the host, in stream order.
  virtual void uploadGradients(Device device, TensorEntry* to,
                               std::span<const TensorEntry> from) const = 0;
  /// Does to a copy of an entry on the device what has been done on the host, in stream order.
  virtual void isolate(Device device, TensorEntry* to, const TensorEntry* from,
                       const Isolation& isolation) const = 0;

  static constexpr size_t kMostUploadBytes = 2048;
};

const StepBackend& cpuStepBackend();
const StepBackend& gpuStepBackend();

inline const StepBackend& stepBackendOf(Device device) {
  return device.isGpu() ? gpuStepBackend() : cpuStepBackend();
}

/// Large enough that starting on a chunk costs nothing, small enough to share out evenly.
inline constexpr size_t kChunkSize = 8192;

inline size_t chunksOf(const TensorEntry& tensor) {
  if (tensor.sparse) return stepBackendOf(tensor.value().device).sparseChunks();
  // Even an empty part keeps the state of the crossing lines.
  return atLeast<size_t>(ceilDiv(tensor.range.size(), tensor.chunkSize),
                         tensor.hasCrossingLines() ? 1 : 0);
}

}  // namespace gradstep::detail
