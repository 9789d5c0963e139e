// Two devices, their streams, and copies. Streams never wait for one another.

#include <array>
#include <climits>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "Emulator.h"
#include "gradstep/utils/detail/FloatMode.h"

struct CUgraph_st {
  std::vector<emulator::Work> work;
  bool spoiled = false;
};

struct CUstream_st {
  int device = 0;
  std::vector<emulator::Work> pending{};
  CUgraph_st* capture = nullptr;
  /// Whether the legacy stream would wait for it.
  bool blocking = false;
};

namespace emulator {
namespace {

constexpr int kDevices = 2;

struct Machine {
  std::recursive_mutex mutex;
  Heap heap;
  CUstream_st legacyTag;
  std::array<CUstream_st, kDevices> defaultStreams{{{0}, {1}}};
  std::vector<CUstream_st*> streams{defaultStreams.data(), &defaultStreams[1]};
};

Machine& machine() {
  static Machine& only = *new Machine;  // outlives matrices with static or thread storage
  return only;
}

struct Lock : std::scoped_lock<std::recursive_mutex>, gradstep::test::ExcusedAllocations {
  Lock() : scoped_lock(machine().mutex) {}
};

thread_local int currentDevice = 0;
thread_local cudaError_t lastError = cudaSuccess;
thread_local cudaStreamCaptureMode captureMode = cudaStreamCaptureModeGlobal;

cudaError_t refuse(cudaError_t error) { return lastError = error; }

/// For a call that is illegal while a stream that passes the test is being captured. It fails, and
/// so do those captures.
template <class Test>
bool spoilsCaptures(const Test& test) {
  bool any = false;
  for (CUstream_st* stream : machine().streams) {
    if (stream->capture != nullptr && test(*stream)) any = stream->capture->spoiled = true;
  }
  return any;
}

/// Every capture is taken to be in the global mode.
bool forbiddenByCapture() {
  return spoilsCaptures(
      [](const CUstream_st&) { return captureMode != cudaStreamCaptureModeRelaxed; });
}

bool isLegacy(const CUstream_st& stream) {
  return &stream == &machine().defaultStreams[static_cast<size_t>(stream.device)];
}

bool waitsFor(const CUstream_st& user, const CUstream_st& other) {
  return isLegacy(user) && other.blocking && other.device == user.device;
}

bool waitsForACapture(const CUstream_st& stream) {
  return spoilsCaptures([&](const CUstream_st& other) { return waitsFor(stream, other); });
}

CUstream_st& resolve(cudaStream_t stream) {
  const bool isDefault = stream == nullptr || stream == cudaStreamLegacy;
  return isDefault ? machine().defaultStreams[static_cast<size_t>(currentDevice)] : *stream;
}

void drain(CUstream_st& stream) {
  if (stream.pending.empty()) return;
  const gradstep::detail::FloatMode mode(gradstep::detail::Subnormals::kKeep);
  machine().heap.withDevice(stream.device, [&] {
    for (const Work& work : std::exchange(stream.pending, {})) work();
  });
}

void drainDevice(int device) {
  for (CUstream_st* stream : machine().streams) {
    if (stream->device == device) drain(*stream);
  }
}

cudaError_t push(CUstream_st& stream, Work work) {
  if (stream.device != currentDevice) return refuse(cudaErrorInvalidResourceHandle);
  if (waitsForACapture(stream)) return refuse(cudaErrorStreamCaptureImplicit);
  (stream.capture != nullptr ? stream.capture->work : stream.pending).push_back(std::move(work));
  if (stream.pending.size() >= 1024) drain(stream);
  return cudaSuccess;
}

/// On an idle stream a copy runs at once, which spares unlocking every block for it.
cudaError_t pushCopy(cudaStream_t handle, void* to, const void* from, Work work) {
  CUstream_st& stream = resolve(handle);
  if (!stream.pending.empty() || stream.capture != nullptr) return push(stream, std::move(work));
  if (waitsForACapture(stream)) return refuse(cudaErrorStreamCaptureImplicit);
  machine().heap.withBlocksAt(to, from, work);
  return cudaSuccess;
}

}  // namespace

Counts& counts() {
  thread_local Counts ofThisThread;
  return ofThisThread;
}

cudaError_t enqueue(cudaStream_t stream, Work work) {
  const Lock lock;
  ++counts().launches;
  return push(resolve(stream), std::move(work));
}

cudaError_t launchGrid(const cudaLaunchConfig_t& config, size_t argumentBytes, bool flushes,
                       Work thread) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (grid.z != 1 || block.y != 1 || block.z != 1) crash("this shape of grid is not emulated");
  if (grid.x == 0 || grid.x > INT_MAX || grid.y == 0 || grid.y > 65535 || block.x == 0 ||
      block.x > 1024 || argumentBytes > 32764) {
    return refuse(cudaErrorInvalidConfiguration);
  }
  return enqueue(config.stream, [=, body = std::move(thread)] {
    using gradstep::detail::Subnormals;
    runGrid(grid, block.x, [&] {
      std::optional<gradstep::detail::FloatMode>
          mode;  // for each thread, since each has a stack of its own
      if (flushes) mode.emplace(Subnormals::kFlush);
      body();
    });
  });
}

}  // namespace emulator

using namespace emulator;

CUstream_st* const cudaStreamLegacy = &machine().legacyTag;

const char* cudaGetErrorString(cudaError_t error) {
  constexpr std::array kTexts{"no error",
                              "invalid argument",
                              "out of memory",
                              "invalid configuration argument",
                              "invalid device ordinal",
                              "invalid resource handle",
                              "operation not permitted when stream is capturing",
                              "the capture has been invalidated",
                              "the legacy stream would depend on a capturing stream",
                              "the driver is insufficient for the runtime"};
  return kTexts.at(error);
}

cudaError_t cudaGetLastError() { return std::exchange(lastError, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDevices;
  return emulator::installed.driver < CUDART_VERSION ? refuse(cudaErrorInsufficientDriver)
                                                     : cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = emulator::installed.driver;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  const int capability = emulator::installed.capability;
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? capability / 10 : capability % 10;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = currentDevice;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return refuse(cudaErrorInvalidDevice);
  currentDevice = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const Lock lock;
  if (spoilsCaptures([](const CUstream_st&) { return true; }))
    return refuse(cudaErrorStreamCaptureUnsupported);
  ++counts().waits;
  drainDevice(currentDevice);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  if (!gradstep::test::Allocations::grant()) return refuse(cudaErrorMemoryAllocation);
  const Lock lock;
  if (forbiddenByCapture()) return refuse(cudaErrorStreamCaptureUnsupported);
  ++counts().allocations;
  *data = machine().heap.allocate(currentDevice, bytes);
  return *data != nullptr ? cudaSuccess : refuse(cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void* data) {
  const Lock lock;
  if (forbiddenByCapture()) return refuse(cudaErrorStreamCaptureUnsupported);
  ++counts().waits;
  if (const Heap::Block* block = machine().heap.find(data)) drainDevice(block->device);
  return machine().heap.release(data) ? cudaSuccess : refuse(cudaErrorInvalidValue);
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  *data = std::malloc(bytes);
  return *data != nullptr ? cudaSuccess : refuse(cudaErrorMemoryAllocation);
}

cudaError_t cudaFreeHost(void* data) {
  std::free(data);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  const Lock lock;
  const Heap::Block* const block = machine().heap.find(data);
  *attributes = block != nullptr ? cudaPointerAttributes{cudaMemoryTypeDevice, block->device}
                                 : cudaPointerAttributes{cudaMemoryTypeUnregistered, -2};
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int byte, size_t bytes, cudaStream_t stream) {
  const Lock lock;
  const Heap& heap = machine().heap;
  if (heap.find(data) == nullptr || !heap.inBounds(data, bytes))
    return refuse(cudaErrorInvalidValue);
  return pushCopy(stream, data, nullptr, [=] { std::memset(data, byte, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t toPitch, const void* from, size_t fromPitch,
                              size_t rowBytes, size_t rows, cudaMemcpyKind /*kind*/,
                              cudaStream_t stream) {
  const Lock lock;
  const auto valid = [&](const void* data, size_t pitch) {
    return pitch >= rowBytes && pitch <= INT_MAX &&
           machine().heap.inBounds(data, (rows - 1) * pitch + rowBytes);
  };
  if (!valid(to, toPitch) || !valid(from, fromPitch)) return refuse(cudaErrorInvalidValue);
  return pushCopy(stream, to, from, [=] {
    for (size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<char*>(to) + row * toPitch,
                  static_cast<const char*>(from) + row * fromPitch, rowBytes);
    }
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const Lock lock;
  *stream = machine().streams.emplace_back(
      new CUstream_st{.device = currentDevice, .blocking = flags == cudaStreamDefault});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock;
  drain(*stream);
  std::erase(machine().streams, stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Lock lock;
  const auto isThis = [&](const CUstream_st& other) { return &other == &resolve(stream); };
  if (spoilsCaptures(isThis) || forbiddenByCapture())
    return refuse(cudaErrorStreamCaptureUnsupported);
  if (waitsForACapture(resolve(stream))) return refuse(cudaErrorStreamCaptureImplicit);
  ++counts().waits;
  drain(resolve(stream));
  return cudaSuccess;
}

// A graph is the recorded list of launches, with their arguments as they were.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, captureMode);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const Lock lock;
  for (const CUstream_st* other : machine().streams) {
    if (other->capture != nullptr && waitsFor(resolve(stream), *other))
      return refuse(cudaErrorStreamCaptureImplicit);
  }
  const bool active = resolve(stream).capture != nullptr;
  *status = active ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const Lock lock;
  stream->capture = new CUgraph_st;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Lock lock;
  *graph = std::exchange(stream->capture, nullptr);
  if (!(*graph)->spoiled) return cudaSuccess;
  delete std::exchange(*graph, nullptr);
  return refuse(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *ready = new CUgraph_st(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return enqueue(stream, [all = graph->work] {
    for (const Work& work : all) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy(graph); }
