#include <numeric>
#include <vector>

#include "gradstep/matrix/cuda/AxisReduce.cuh"
#include "gradstep/matrix/cuda/Blas.cuh"
#include "gradstep/matrix/cuda/Fold.cuh"
#include "gradstep/matrix/cuda/PackAccess.cuh"
#include "gradstep/matrix/cuda/Transpose.cuh"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/matrix/detail/Reduce.h"

namespace gradstep::detail {
namespace cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kBlockSize, 3) convertKernel(const View to, const View from) {
  PackGrid<T>::forEach(from, [&](size_t i, const Pack<T>& pack) { writePack(to, i, pack); });
}

template <class T>
__global__ void __launch_bounds__(kBlockSize, 3)
    dotKernel(const View a, const View b, double* parts) {
  constexpr size_t kLanes = Pack<T>::kSize;
  const size_t hop = size_t{gridDim.x} * kBlockSize * kLanes;
  double sum = 0;
  for (size_t i = threadInGrid() * kLanes; i < a.size();) {
    PackQueue<T> left{};
    PackQueue<T> right{};
    readPacks(a, i, hop, a.size(), left.packs);
    readPacks(b, i, hop, a.size(), right.packs);
#pragma unroll
    for (size_t p = 0; p < kPacksInFlight; ++p, i += hop) {
#pragma unroll
      for (size_t k = 0; k < kLanes; ++k) {
        if (i < a.size()) sum += double{left.packs[p].lane[k]} * right.packs[p].lane[k];
      }
    }
  }
  sum = sumInBlock(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

/// Of a matrix with a number for each slice, those of the pack of elements at `i`.
template <class T>
GRADSTEP_OUTLINED Pack<T> ofSlices(const View perSlice, const Axis axis, size_t i) {
  constexpr size_t kLanes = Pack<T>::kSize;
  Pack<T> pack[1];
  if (axis.inner % kLanes == 0) {
    readPacks(perSlice, axis.sliceOf(i), 0, perSlice.size(), pack);
    return pack[0];
  }
  const bool oneSlice = axis.inner == 1 && i % axis.length + kLanes <= axis.length;
#pragma unroll
  for (size_t k = 0; k < kLanes; ++k) {
    pack[0].lane[k] = k > 0 && oneSlice
                          ? pack[0].lane[0]
                          : perSlice.load<T>(atMost(axis.sliceOf(i + k), perSlice.size() - 1));
  }
  return pack[0];
}

template <class T, class Op>
__global__ void __launch_bounds__(kBlockSize, 2)
    pNormGradKernel(const Op op, const PNormGradient job) {
  PackGrid<T>::forEach(job.x, [&](size_t i, const Pack<T>& x) {
    const Pack<T> y = ofSlices<T>(job.y, job.axis, i);
    Pack<T> dy = ofSlices<T>(job.dy, job.axis, i);
    if (job.ties.data != nullptr) {
      const Pack<T> ties = ofSlices<T>(job.ties, job.axis, i);
#pragma unroll
      for (size_t k = 0; k < Pack<T>::kSize; ++k) dy.lane[k] /= ties.lane[k];
    }
    Pack<T> dx{};
#pragma unroll
    for (size_t k = 0; k < Pack<T>::kSize; ++k) op(dx.lane[k], x.lane[k], y.lane[k], dy.lane[k]);
    writePack(job.dx, i, dx);
  });
}

template <class T>
struct PNormGradLauncher {
  const PNormGradient& job;

  template <class Op>
  void operator()(const Op& op) const {
    launch(job.x.device, PackGrid<T>::over(job.x.size()), pNormGradKernel<T, Op>, op, job);
  }
};

class Backend final : public MatrixBackend {
 public:
  void convert(const View& to, const View& from) const override {
    if (to.type == from.type) return enqueueCopy(to.device, transferOf(to, from));
    visitArithmetic(from.type, [&](auto wide) {
      using T = decltype(wide);
      launch(to.device, PackGrid<T>::over(to.size()), convertKernel<T>, to, from);
    });
  }

  void transpose(const View& to, const View& from) const override { cuda::transpose(to, from); }

  double total(Total kind, const View& a, const View& b) const override {
    const Device device = a.device;
    refuseIfCapturing(device, "return a number to the host");
    if (const std::optional<double> fromBlas = blasTotal(kind, a, b)) return *fromBlas;

    constexpr size_t kMostParts = 1024;
    auto* const results =
        static_cast<double*>(gpuMemory().scratch(device)) + kReduceScratchBytes / sizeof(double);
    const View out = rowView(results, 1, ElementType::kDouble, device);
    const Axis all = Axis::ofAll(a);
    std::vector<double> parts(
        kind == Total::kDot ? atMost(PackGrid<float>::over(a.size()).x, kMostParts) : 1);
    switch (kind) {
      case Total::kSum: reduce({Fold::kSum}, all, a, {}, out); break;
      case Total::kAbsSum: reduceNorm(1, all, a, out); break;
      case Total::kNorm2: reduceNorm(2, all, a, out); break;
      case Total::kDot:
        launch(device, {parts.size()},
               a.type == ElementType::kDouble ? dotKernel<double> : dotKernel<float>, a, b,
               results);
        break;
    }
    gpuMemory().copyAndWait(device, {parts.data(), results, parts.size() * sizeof(double)});
    return std::accumulate(parts.begin(), parts.end(), 0.0);
  }

  void reduce(const Reduction& reduction, const Axis& axis, const View& x, const View& scale,
              const View& out) const override {
    cuda::reduce(reduction, axis, x, scale, out);
  }

  void pNormGrad(const PNormGradient& job) const override {
    if (job.x.type == ElementType::kDouble) {
      return visitPNormGradOp<double>(job, PNormGradLauncher<double>{job});
    }
    visitPNormGradOp<float>(job, PNormGradLauncher<float>{job});
  }

  void prepareProducts(Device device) const override { cuda::prepareProducts(device); }
  size_t productThreads() const override { return 1; }
  void multiply(const Products& job) const override { cuda::multiply(job); }
  void multiplyLower(const Products& job) const override { cuda::multiplyLower(job); }
  void mirror(const Mirroring& job) const override { cuda::mirror(job); }
};

}  // namespace
}  // namespace cuda

const MatrixBackend& gpuBackend() {
  static const cuda::Backend backend;
  return backend;
}

}  // namespace gradstep::detail
