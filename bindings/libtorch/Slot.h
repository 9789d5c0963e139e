#pragma once

#include <ATen/ATen.h>

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/Optimizer.h"

// libtorch's tensors as matrices and parameters.
namespace gradstep::detail::libtorch {

inline constexpr std::string_view kName = "TorchOptimizer";

/// In ElementType's order.
inline constexpr std::array kTypes{at::kFloat, at::kDouble, at::kBFloat16, at::kHalf,
                                   at::kInt,   at::kLong,   at::kShort,    at::kByte};

/// The tensor has no gaps. A vector is one row.
inline AnyMatrix matrixOf(const at::Tensor& tensor) {
  const auto* const type = std::find(kTypes.begin(), kTypes.end(), tensor.scalar_type());
  if (type == kTypes.end() || !(tensor.is_cpu() || tensor.is_cuda()))
    fail(kName, {"it cannot step a ", tensor.toString()});
  const auto height = static_cast<size_t>(tensor.dim() > 1 ? tensor.size(0) : 1);
  const size_t width = static_cast<size_t>(tensor.numel()) / atLeast<size_t>(height, 1);
  return borrowMatrix({tensor.data_ptr(), height, width, width,
                       tensor.is_cuda() ? Device::gpu(tensor.get_device()) : Device::cpu(),
                       static_cast<ElementType>(type - kTypes.begin())});
}

/// A copy on the host of a matrix that has no gaps.
inline at::Tensor tensorOf(const AnyMatrix& matrix) {
  const View& view = viewOf(matrix);
  at::Tensor tensor =
      at::empty({static_cast<int64_t>(view.height), static_cast<int64_t>(view.width)},
                kTypes[static_cast<size_t>(view.type)]);
  copyMatrix(matrixOf(tensor), matrix);
  return tensor;
}

/// A parameter's state outside the optimizer. That per element has the parameter's own shape.
struct Saved {
  int64_t steps = 0;
  std::map<std::string, at::Tensor> states;
};

/// One parameter, as the optimizer knows it.
struct Slot {
  at::Tensor parameter;
  std::string name;
  Saved saved{};

  // The rest hold while it is added.
  std::string group{};
  at::ScalarType type{};
  at::Device device = at::kCPU;
  std::vector<int64_t> sizes{};
  std::vector<int64_t> strides{};
  /// Its axes, in the order in which the optimizer sees them.
  std::vector<int64_t> axes{};
  /// What is stepped in its place, if it does not lie as is needed.
  at::Tensor copy{};
  const void* address = nullptr;
  bool isTable = false;
  uint64_t seenAt = 0;

  bool isAdded() const { return !group.empty(); }
  /// Weights that are mapped from a file may start at any byte.
  bool isAligned() const {
    return reinterpret_cast<uintptr_t>(parameter.const_data_ptr()) % parameter.itemsize() == 0;
  }
  bool isAsAdded() const {
    const at::Tensor& grad = parameter.grad();
    if (isTable && grad.defined() && !grad.is_sparse()) return false;
    if (parameter.numel() > 0 && parameter.storage().nbytes() == 0) return false;  // freed
    return parameter.scalar_type() == type && parameter.device() == device &&
           parameter.sizes() == sizes && parameter.strides() == strides &&
           (copy.defined() || isAligned());
  }
  /// Any tensor of its shape, as the optimizer must see it.
  at::Tensor laidOut(const at::Tensor& tensor) const {
    if (tensor.is_contiguous() && std::is_sorted(axes.begin(), axes.end())) return tensor;
    return tensor.permute(axes).contiguous();
  }
  at::Tensor value() const { return copy.defined() ? copy : parameter.permute(axes); }
};

}  // namespace gradstep::detail::libtorch
