#include <numeric>
#include <vector>

#include "gradstep/matrix/cuda/AxisReduce.cuh"
#include "gradstep/matrix/cuda/Blas.cuh"
#include "gradstep/matrix/cuda/BlockSum.cuh"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/matrix/detail/Reduce.h"

namespace gradstep::detail {
namespace cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kBlockSize) convertKernel(const View to, const View from) {
  const size_t i = threadInGrid();
  if (i < to.size()) to.store(i, from.load<T>(i));
}

__global__ void __launch_bounds__(kBlockSize) dotKernel(const View a, const View b, double* parts) {
  double sum = 0;
  for (size_t i = threadInGrid(); i < a.size(); i += size_t{gridDim.x} * kBlockSize) {
    sum += a.load<double>(i) * b.load<double>(i);
  }
  sum = sumInBlock(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

template <class T, class Op>
__global__ void __launch_bounds__(kBlockSize)
    pNormGradKernel(const Op op, const PNormGradient job) {
  const size_t i = threadInGrid();
  if (i >= job.x.size()) return;
  const size_t slice = job.axis.sliceOf(i);
  T dx = 0;
  op(dx, job.x.load<T>(i), job.y.load<T>(slice), upstreamOf<T>(job, slice));
  job.dx.store(i, dx);
}

template <class T>
struct PNormGradLauncher {
  const PNormGradient& job;

  template <class Op>
  void operator()(const Op& op) const {
    launch(job.x.device, gridFor(job.x.size()), pNormGradKernel<T, Op>, op, job);
  }
};

class Backend final : public MatrixBackend {
 public:
  void convert(const View& to, const View& from) const override {
    if (to.type == from.type) return enqueueCopy(to.device, transferOf(to, from));
    const bool wide = from.type == ElementType::kDouble;
    launch(to.device, gridFor(to.size()), wide ? convertKernel<double> : convertKernel<float>, to,
           from);
  }

  double total(Total kind, const View& a, const View& b) const override {
    const Device device = a.device;
    refuseIfCapturing(device, "return a number to the host");
    if (const std::optional<double> fromBlas = blasTotal(kind, a, b)) return *fromBlas;

    constexpr size_t kMostParts = 1024;
    auto* const results =
        static_cast<double*>(gpuMemory().scratch(device)) + kReduceScratchBytes / sizeof(double);
    const View out = rowView(results, 1, ElementType::kDouble, device);
    const Axis all{1, a.size(), 1};
    std::vector<double> parts(kind == Total::kDot ? atMost(gridFor(a.size()).x, kMostParts) : 1);
    switch (kind) {
      case Total::kSum: reduce({Fold::kSum}, all, a, {}, out); break;
      case Total::kAbsSum: reduceNorm(1, all, a, out); break;
      case Total::kAbsMax: reduceNorm(kInfinity<double>, all, a, out); break;
      case Total::kNorm2: reduceNorm(2, all, a, out); break;
      case Total::kDot: launch(device, {parts.size()}, dotKernel, a, b, results); break;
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

  void gemm(const View& c, const View& a, const View& b, const MulOptions& options) const override {
    cuda::gemm(c, a, b, options);
  }
};

}  // namespace
}  // namespace cuda

const MatrixBackend& gpuBackend() {
  static const cuda::Backend backend;
  return backend;
}

}  // namespace gradstep::detail
