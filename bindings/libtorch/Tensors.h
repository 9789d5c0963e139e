#pragma once

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/version.h>

#include "gradstep/optimizers/Optimizer.h"

static_assert(TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11,
              "TorchOptimizer needs libtorch 2.11 or later");

// libtorch's tensors as matrices.
namespace gradstep::detail::libtorch {

inline constexpr std::string_view kName = "TorchOptimizer";

/// libtorch's scalar type for each ElementType, in that enum's order.
inline constexpr std::array kTypes{at::kFloat, at::kDouble, at::kBFloat16, at::kHalf,
                                   at::kInt,   at::kLong,   at::kShort,    at::kByte};

/// Signed 8-bit codes are int8 tensors and unsigned ones uint8. The library takes both as uint8.
inline ElementType elementTypeOf(const at::Tensor& tensor) {
  const at::ScalarType own = tensor.scalar_type() == at::kChar ? at::kByte : tensor.scalar_type();
  const auto* const type = std::find(kTypes.begin(), kTypes.end(), own);
  if (type == kTypes.end() || !(tensor.is_cpu() || tensor.is_cuda()))
    fail(kName, {"it cannot step a ", tensor.toString()});
  return static_cast<ElementType>(type - kTypes.begin());
}

/// Views a contiguous tensor as a matrix whose height is its first axis. A vector is one row.
inline View viewOfTensor(const at::Tensor& tensor) {
  const auto height = static_cast<size_t>(tensor.dim() > 1 ? tensor.size(0) : 1);
  const size_t width = static_cast<size_t>(tensor.numel()) / atLeast<size_t>(height, 1);
  const ElementType type = elementTypeOf(tensor);
  return {tensor.data_ptr(),
          height,
          width,
          width,
          tensor.is_cuda() ? Device::gpu(tensor.get_device()) : Device::cpu(),
          type};
}

inline AnyMatrix matrixOf(const at::Tensor& tensor) { return borrowMatrix(viewOfTensor(tensor)); }

/// Whether the library can use the tensor's memory directly. Weights that are mapped from a file
/// may be misaligned.
inline bool isUsable(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_neg() &&
         reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % tensor.itemsize() == 0;
}

inline at::Tensor usable(const at::Tensor& tensor) {
  return isUsable(tensor) ? tensor : tensor.clone(at::MemoryFormat::Contiguous);
}

/// libtorch's current stream on the tensor's device, or null.
inline CUstream_st* streamFor(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cuda()) return nullptr;
  const c10::Stream stream = c10::impl::VirtualGuardImpl(at::kCUDA).getStream(tensor.device());
  return static_cast<CUstream_st*>(stream.native_handle());
}

/// Plain numbers, 8-bit codes with their scales, or 16-bit values with their remainders.
struct StoredTensors {
  at::Tensor array;
  at::Tensor side{};

  StoredNumbers asMatrices() const {
    return {matrixOf(array), side.defined() ? std::optional(matrixOf(side)) : std::nullopt,
            array.scalar_type() == at::kByte};
  }
};

inline void convert(const StoredTensors& to, const StoredTensors& from) {
  const StreamScope scope(streamFor(from.array.is_cuda() ? from.array : to.array));
  const StoredTensors source{usable(from.array), from.side.defined()
                                                     ? usable(from.side.to(from.array.device()))
                                                     : from.side};
  convertNumbers(to.asMatrices(), source.asMatrices());
}

}  // namespace gradstep::detail::libtorch
