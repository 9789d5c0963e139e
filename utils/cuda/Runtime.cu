#include "gradstep/utils/cuda/Runtime.cuh"

#include <algorithm>
#include <climits>

#include "gradstep/utils/Error.h"

namespace gradstep::detail {
namespace cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the caller's next check would find our error again
  fail("CUDA", {"cannot ", action, ": ", cudaGetErrorString(status)});
}

cudaStream_t currentStream() {
  if (scopedStream() != nullptr) return scopedStream();
  // Any use of the legacy stream would spoil the capture of a stream that it waits for. Asking does
  // not.
  cudaStreamCaptureStatus ignored = cudaStreamCaptureStatusNone;
  const cudaError_t status = cudaStreamIsCapturing(cudaStreamLegacy, &ignored);
  check(status, status == cudaErrorStreamCaptureImplicit
                    ? "use the default stream while a blocking stream is being captured (name a "
                      "stream with StreamScope)"
                    : "query the default stream");
  // A null stream would mean another one in a file built with per-thread default streams.
  return cudaStreamLegacy;
}

DeviceScope::DeviceScope(Device device) : ours_(device.id()) {
  check(cudaGetDevice(&callers_), "find the current device");
  if (ours_ != callers_) check(cudaSetDevice(ours_), "select the device");
}

DeviceScope::~DeviceScope() {
  if (ours_ != callers_) cudaSetDevice(callers_);
}

void refuseIfCapturing(Device device, const char* action) {
  if (gpuMemory().capturing(device)) {
    fail("CUDA", {"cannot ", action, " while the stream is being captured into a graph"});
  }
}

void enqueueCopy(Device device, const Transfer& t) {
  const DeviceScope scope(device);
  if (t.rows > 1 && atLeast(t.toPitch, t.fromPitch) <= INT_MAX) {  // CUDA's limit on a pitch
    return check(cudaMemcpy2DAsync(t.to, t.toPitch, t.from, t.fromPitch, t.rowBytes, t.rows,
                                   cudaMemcpyDefault, currentStream()),
                 "copy");
  }
  for (size_t row = 0; row < t.rows; ++row) {
    check(cudaMemcpyAsync(static_cast<char*>(t.to) + row * t.toPitch,
                          static_cast<const char*>(t.from) + row * t.fromPitch, t.rowBytes,
                          cudaMemcpyDefault, currentStream()),
          "copy");
  }
}

cudaLaunchConfig_t launchConfig(Grid grid) {
  if (grid.x > INT_MAX) fail("CUDA", {"cannot launch a kernel of ", grid.x, " blocks"});
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y));
  config.blockDim = dim3(kBlockSize);
  config.stream = currentStream();
  return config;
}

namespace {

std::string whyNoDevices(cudaError_t status) {
  // CUDA gives this status for a missing driver too, whose version is then 0.
  int driver = 0;
  if (status == cudaErrorInsufficientDriver) cudaDriverGetVersion(&driver);
  if (driver == 0)
    return concat({"CUDA finds no driver or no GPU (", cudaGetErrorString(status), ")"});
  return concat({"the NVIDIA driver is too old: it supports CUDA ", driver / 1000, ".",
                 driver % 1000 / 10, ", but gradstep was built with CUDA ", CUDART_VERSION / 1000});
}

}  // namespace
}  // namespace cuda

std::string whyUnusable(Device gpu) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) {
    cudaGetLastError();
    return cuda::whyNoDevices(status);
  }
  if (gpu.id() < 0 || gpu.id() >= count)
    return concat({"the number of GPUs that CUDA finds is ", count});
  // Asking for an attribute, unlike asking for a kernel, makes no context on the device.
  int major = 0;
  int minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu.id());
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu.id());
  constexpr int kOldest = std::min({__CUDA_ARCH_LIST__}) / 10;
  if (major * 10 + minor >= kOldest) return {};
  return concat({"its compute capability is ", major, ".", minor, ", but gradstep was built for ",
                 kOldest / 10, ".", kOldest % 10, " and later"});
}

}  // namespace gradstep::detail
