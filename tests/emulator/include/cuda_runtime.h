#pragma once

// A stand-in for the parts of the CUDA runtime that gradstep uses, so that its real kernels and
// launch code can be compiled for the host and run there. docs/gpu-testing.md has its checks.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>

#include "../../support/Allocations.h"

#define CUDART_VERSION 13000

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another

struct dim3 {
  unsigned x;
  unsigned y;
  unsigned z;
  dim3(unsigned nx = 1, unsigned ny = 1, unsigned nz = 1) : x(nx), y(ny), z(nz) {}
};

extern dim3 threadIdx;
extern dim3 blockIdx;
extern dim3 gridDim;

void __syncthreads();
int __syncthreads_or(int predicate);
void __syncwarp();
double __shfl_down_sync(unsigned mask, double value, unsigned distance);
inline float __shfl_down_sync(unsigned mask, float value, unsigned distance) {
  return static_cast<float>(__shfl_down_sync(mask, double{value}, distance));
}
inline int64_t __shfl_down_sync(unsigned mask, int64_t value, unsigned distance) {
  return std::bit_cast<int64_t>(__shfl_down_sync(mask, std::bit_cast<double>(value), distance));
}
unsigned __shfl_xor_sync(unsigned mask, unsigned value, int lanes);

#define CUDART_VERSION 13000
#define __CUDA_ARCH_LIST__ 750, 900

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidDevice,
  cudaErrorInvalidResourceHandle,
  cudaErrorStreamCaptureUnsupported,
  cudaErrorStreamCaptureInvalidated,
  cudaErrorStreamCaptureImplicit,
  cudaErrorInsufficientDriver,
};
enum cudaDeviceAttr { cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor };
enum cudaMemcpyKind { cudaMemcpyDefault };
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
inline constexpr unsigned cudaStreamDefault = 0;
inline constexpr unsigned cudaStreamNonBlocking = 1;

struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
};

using cudaStream_t = struct CUstream_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = struct CUgraph_st*;
extern CUstream_st* const cudaStreamLegacy;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceSynchronize();

cudaError_t cudaMalloc(void** data, size_t bytes);
cudaError_t cudaFree(void* data);
cudaError_t cudaMallocHost(void** data, size_t bytes);
cudaError_t cudaFreeHost(void* data);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data);
cudaError_t cudaMemsetAsync(void* data, int byte, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemcpy2DAsync(void* to, size_t toPitch, const void* from, size_t fromPitch,
                              size_t rowBytes, size_t rows, cudaMemcpyKind kind,
                              cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph,
                                 unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph);

namespace emulator {

using Work = std::function<void()>;

/// Puts work on a stream as one launch. It runs, with device memory unlocked, only once the host
/// waits for that stream; so a missing wait shows.
cudaError_t enqueue(cudaStream_t stream, Work work);
cudaError_t launchGrid(const cudaLaunchConfig_t& config, size_t argumentBytes, bool flushes,
                       Work thread);

struct Counts {
  size_t launches = 0;
  size_t waits = 0;
  size_t allocations = 0;
  size_t blasCalls = 0;
  size_t onTensorCores = 0;
};
Counts& counts();

/// What the machine claims to have.
struct Installed {
  int driver = CUDART_VERSION;
  int capability = 90;
};
inline Installed installed;

/// kFlushes stands for nvcc's -ftz, though here it reaches doubles too.
template <bool kFlushes, class... Parameters, class... Arguments>
cudaError_t launchKernel(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                         const Arguments&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "arguments travel as bytes");
  const gradstep::test::ExcusedAllocations excused;
  const auto bind = [kernel](Parameters... copies) { return [=] { kernel(copies...); }; };
  return launchGrid(*config, sizeof(std::tuple<Parameters...>), kFlushes, bind(arguments...));
}

}  // namespace emulator

#ifdef EMULATE_FTZ
#define cudaLaunchKernelEx emulator::launchKernel<true>
// The library's launch() then differs from other files', so the linker must not merge the two.
#define launch launchFlushing
#else
#define cudaLaunchKernelEx emulator::launchKernel<false>
#endif
