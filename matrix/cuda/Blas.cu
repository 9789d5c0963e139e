#include "gradstep/matrix/cuda/Blas.cuh"

#include <numeric>
#include <vector>

#include "gradstep/matrix/cuda/Cublas.cuh"
#include "gradstep/matrix/detail/SumSquares.h"
#include "gradstep/utils/cuda/PerThread.cuh"
#include "gradstep/utils/cuda/Runtime.cuh"

namespace gradstep::detail::cuda {
namespace {

// cuBLAS sums in the elements' own type, so it gets blocks, whose sums are added in double. One
// this long leaves each of a large GPU's threads a few dozen terms.
constexpr size_t kBlock = size_t{1} << 22;

void checkBlas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  cudaGetLastError();
  fail("cuBLAS", {"cannot ", action, ": ", cublas().statusString(status)});
}

/// This thread's handle for the current device, set to the current stream.
cublasHandle_t handleFor(Device device, cublasPointerMode_t scalars) {
  thread_local PerThread<int, cublasHandle_t> handles;
  cublasHandle_t handle = handles.get(device.id(), [device] {
    refuseIfCapturing(device, "start cuBLAS (take one product on this thread beforehand)");
    cublasHandle_t created = nullptr;
    const RelaxedCapture relaxed;  // it allocates
    checkBlas(cublas().create(&created), "start");
    return created;
  });
  checkBlas(cublas().setStream(handle, currentStream()), "select the stream");
  checkBlas(cublas().setPointerMode(handle, scalars), "set the pointer mode");
  return handle;
}

template <class T>
const Cublas::Routines<T>& routines() {
  if constexpr (std::is_same_v<T, float>) {
    return cublas().floats;
  } else {
    return cublas().doubles;
  }
}

template <class T>
std::optional<double> totalOf(Total kind, const View& a, const View& b) {
  const Device device = a.device;
  std::vector<T> sums(ceilDiv(a.size(), kBlock));
  if (sums.size() * sizeof(T) > Memory::kScratchBytes) return std::nullopt;

  const DeviceScope scope(device);
  cublasHandle_t handle = handleFor(device, CUBLAS_POINTER_MODE_DEVICE);  // so as to wait just once
  T* const onDevice = static_cast<T*>(gpuMemory().scratch(device));
  forEachTile({0, a.size()}, kBlock, [&](Range block) {
    const auto count = static_cast<int64_t>(block.size());
    const T* const x = static_cast<const T*>(a.data) + block.begin;
    const T* const y = static_cast<const T*>(b.data) + block.begin;
    T* const sum = onDevice + block.begin / kBlock;
    checkBlas(kind == Total::kAbsSum ? routines<T>().absSum(handle, count, x, 1, sum)
                                     : routines<T>().dot(handle, count, x, 1, y, 1, sum),
              "take a sum");
  });
  gpuMemory().copyAndWait(device, {sums.data(), onDevice, sums.size() * sizeof(T)});

  const double total = std::accumulate(sums.begin(), sums.end(), 0.0);
  if (!isSound<T>(total, a.size())) return std::nullopt;
  return kind == Total::kNorm2 ? std::sqrt(total) : total;
}

template <class T>
void gemmOf(const View& c, const View& a, const View& b, const MulOptions& options) {
  const auto transpose = [](bool yes) { return yes ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const auto count = [](size_t n) { return static_cast<int64_t>(n); };
  const auto alpha = static_cast<T>(options.scaleAB);
  const auto beta = static_cast<T>(options.scaleThis);
  const DeviceScope scope(c.device);
  // cuBLAS is column-major, so it sees each matrix transposed, and is asked for B' A' = (A B)'.
  checkBlas(routines<T>().gemm(
                handleFor(c.device, CUBLAS_POINTER_MODE_HOST), transpose(options.transposeB),
                transpose(options.transposeA), count(c.width), count(c.height),
                count(options.transposeA ? a.height : a.width), &alpha,
                static_cast<const T*>(b.data), count(b.stride), static_cast<const T*>(a.data),
                count(a.stride), &beta, static_cast<T*>(c.data), count(c.stride)),
            "multiply");
}

}  // namespace

std::optional<double> blasTotal(Total kind, const View& a, const View& b) {
  const bool inBlas = kind == Total::kDot || kind == Total::kNorm2 || kind == Total::kAbsSum;
  if (!inBlas || is16Bit(a.type) || !a.contiguous() || !b.contiguous()) return std::nullopt;
  return a.type == ElementType::kDouble ? totalOf<double>(kind, a, b) : totalOf<float>(kind, a, b);
}

void gemm(const View& c, const View& a, const View& b, const MulOptions& options) {
  (c.type == ElementType::kDouble ? gemmOf<double> : gemmOf<float>)(c, a, b, options);
}

}  // namespace gradstep::detail::cuda
