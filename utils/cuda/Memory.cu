#include <utility>

#include "gradstep/utils/Error.h"
#include "gradstep/utils/cuda/PerThread.cuh"
#include "gradstep/utils/cuda/Runtime.cuh"

namespace gradstep::detail {
namespace cuda {
namespace {

using Block = std::shared_ptr<void>;

/// Null if there is no room.
Block acquire(Device device, size_t bytes, cudaError_t (*take)(void**, size_t),
              cudaError_t (*release)(void*)) {
  const DeviceScope scope(device);
  const RelaxedCapture relaxed;
  void* data = nullptr;
  const cudaError_t status = take(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "allocate memory");
  // A destructor has no one to tell; at exit the runtime may well be gone before the matrix.
  return {data, [release](void* block) {
            const RelaxedCapture alsoRelaxed;
            if (release(block) != cudaSuccess) cudaGetLastError();
          }};
}

class GpuMemory final : public Memory {
 public:
  Block allocate(Device device, size_t bytes) const override {
    refuseIfCapturing(device, "allocate memory");
    Block block = acquire(device, bytes, cudaMalloc, cudaFree);
    if (!block) return nullptr;
    const DeviceScope scope(device);
    check(cudaMemsetAsync(block.get(), 0, bytes, currentStream()), "clear new memory");
    waitForStream();  // the block may next be used on another stream
    return block;
  }

  Block allocateStaging(Device device, size_t bytes) const override {
    return acquire(device, bytes, cudaMallocHost, cudaFreeHost);
  }

  void* scratch(Device device) const override { return keptForStream(device, kScratchBytes); }

  bool reaches(Device device, const void* data) const override {
    const DeviceScope scope(device);
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, data), "look up a pointer");
    if (attributes.type == cudaMemoryTypeDevice) return attributes.device == device.id();
    return attributes.type != cudaMemoryTypeUnregistered;
  }

  Device homeOf(const void* data) const override {
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, data), "look up a pointer");
    return Device::gpu(atLeast(attributes.device, 0));
  }

  void copyAndWait(Device device, const Transfer& transfer) const override {
    refuseIfCapturing(device, "copy to or from the host");
    const DeviceScope scope(device);
    const RelaxedCapture relaxed;  // a copy with pageable memory may wait by itself
    enqueueCopy(device, transfer);
    waitForStream();
  }

  void wait(Device device) const override {
    refuseIfCapturing(device, "wait for the device");
    const DeviceScope scope(device);
    check(cudaDeviceSynchronize(), "finish the device's work");
  }

  bool capturing(Device device) const override {
    const DeviceScope scope(device);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(currentStream(), &status), "query the stream");
    return status != cudaStreamCaptureStatusNone;
  }

 private:
  static void waitForStream() {
    const RelaxedCapture relaxed;
    check(cudaStreamSynchronize(currentStream()), "finish the stream's work");
  }
};

}  // namespace

void* keptForStream(Device device, size_t bytes) {
  const DeviceScope scope(device);
  thread_local PerThread<std::tuple<int, cudaStream_t, size_t>, Block> blocks;
  const auto make = [&] {
    Block block = acquire(device, bytes, cudaMalloc, cudaFree);
    if (!block) throw OutOfMemory("CUDA", {" on ", device.name(), " for ", bytes, " bytes"});
    return block;
  };
  return blocks.get({device.id(), currentStream(), bytes}, make).get();
}

}  // namespace cuda

const Memory& gpuMemory() {
  static const cuda::GpuMemory memory;
  return memory;
}

}  // namespace gradstep::detail
