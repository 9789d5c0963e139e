#pragma once

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/matrix/detail/PNormSlope.h"
#include "gradstep/matrix/detail/Products.h"

namespace gradstep::detail {

enum class Total { kSum, kAbsSum, kNorm2, kDot };

/// What a device does for matrices, beside element-wise ops. Operands arrive checked, and results
/// are never empty.
class MatrixBackend {
 public:
  virtual ~MatrixBackend() = default;

  /// Copies within the device, converting between floating-point types.
  virtual void convert(const View& to, const View& from) const = 0;
  virtual void transpose(const View& to, const View& from) const = 0;
  /// Only kDot looks at `b`.
  virtual double total(Total kind, const View& a, const View& b) const = 0;
  /// Writes one number per slice to `out`. `scale` may be `out` itself.
  virtual void reduce(const Reduction& reduction, const Axis& axis, const View& x,
                      const View& scale, const View& out) const = 0;
  virtual void pNormGrad(const PNormGradient& job) const = 0;

  /// Does what could fail, or not be captured, in this thread's first product.
  virtual void prepareProducts(Device device) const = 0;
  /// How many of our threads may each take products of their own.
  virtual size_t productThreads() const = 0;
  virtual void multiply(const Products& job) const = 0;
  /// For square results, of which only the lower triangles need be made.
  virtual void multiplyLower(const Products& job) const = 0;
  virtual void mirror(const Mirroring& job) const = 0;
};

const MatrixBackend& cpuBackend();
const MatrixBackend& gpuBackend();

inline const MatrixBackend& backendOf(Device device) {
  return device.isGpu() ? gpuBackend() : cpuBackend();
}

}  // namespace gradstep::detail
