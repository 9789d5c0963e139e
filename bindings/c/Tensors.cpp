#include "gradstep/bindings/c/Tensors.h"

#include <algorithm>
#include <numeric>

#include "gradstep/matrix/detail/Operands.h"
#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail::c {
namespace {

/// In ElementType's order.
constexpr std::array<DLDataType, 8> kTypes{{{kDLFloat, 32, 1},
                                            {kDLFloat, 64, 1},
                                            {kDLBfloat, 16, 1},
                                            {kDLFloat, 16, 1},
                                            {kDLInt, 32, 1},
                                            {kDLInt, 64, 1},
                                            {kDLInt, 16, 1},
                                            {kDLUInt, 8, 1}}};

Device deviceOf(const Caller& caller, const DLTensor& tensor, std::string_view argument) {
  // Another language may have put any number there.
  int32_t kind = 0;
  std::memcpy(&kind, &tensor.device.device_type, sizeof(kind));
  if (kind == kDLCPU || kind == kDLCUDAHost) return Device::cpu();
  if (kind == kDLCUDA) return Device::gpu(tensor.device.device_id);
  // DLPack fixes the id of managed memory at 0, so only CUDA knows its GPU.
  if (kind == kDLCUDAManaged) {
    checkDevice(caller.function(), Device::gpu());
    return gpuMemory().homeOf(tensor.data);
  }
  caller.refuse(
      {argument, " is on a device of type ", kind, ", which is neither the CPU nor CUDA"});
}

/// Whether the elements have no gaps if the axes lie in that order, the slowest first.
template <class AxisAt>
bool liesAs(const DLTensor& tensor, const AxisAt& axisAt) {
  int64_t stride = 1;
  for (int place = tensor.ndim - 1; place >= 0; --place) {
    const int axis = axisAt(place);
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

}  // namespace

ElementType typeOf(const Caller& caller, DLDataType type, std::string_view argument) {
  const auto* const found = std::find_if(kTypes.begin(), kTypes.end(), [type](DLDataType each) {
    return each.code == type.code && each.bits == type.bits && each.lanes == type.lanes;
  });
  if (found == kTypes.end()) {
    caller.refuse({argument, " has a type that no matrix has: code ", unsigned{type.code}, ", ",
                   unsigned{type.bits}, " bits, ", unsigned{type.lanes}, " lanes"});
  }
  return static_cast<ElementType>(found - kTypes.begin());
}

DLDataType dlTypeOf(ElementType type) { return kTypes[static_cast<size_t>(type)]; }

namespace {

std::pair<View, Order> layoutOf(const Caller& caller, const DLTensor* pointer,
                                std::string_view argument) {
  const DLTensor& tensor = caller.at(pointer, argument);
  const int rank = tensor.ndim;
  if (rank < 0 || (rank > 0 && tensor.shape == nullptr)) caller.refuse({argument, " has no shape"});
  Order order = Order::kRowMajor;
  View view{
      tensor.data != nullptr ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr,
      1,
      1,
      0,
      deviceOf(caller, tensor, argument),
      typeOf(caller, tensor.dtype, argument)};
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = tensor.shape[axis];
    if (size < 0 || __builtin_mul_overflow(count, atLeast<int64_t>(size, 1), &count))
      caller.refuse({argument, " has a size that is negative or too large: ", size});
    (axis == 0 && rank > 1 ? view.height : view.width) *= static_cast<size_t>(size);
  }
  view.stride = view.width;

  const auto rowMajor = [](int place) { return place; };
  const auto channelsLast = [rank](int place) { return place == 0 ? 0 : place % (rank - 1) + 1; };
  if (tensor.strides == nullptr || view.size() == 0 || liesAs(tensor, rowMajor)) {
    order = Order::kRowMajor;
  } else if (rank > 2 && liesAs(tensor, channelsLast)) {
    order = Order::kChannelsLast;
  } else if (rank == 2 && (view.width == 1 || tensor.strides[1] == 1) &&
             tensor.strides[0] >= tensor.shape[1]) {
    view.stride = static_cast<size_t>(tensor.strides[0]);
  } else if (rank == 2 && tensor.strides[0] == 1 && tensor.strides[1] >= tensor.shape[0]) {
    order = Order::kTransposed;
    std::swap(view.height, view.width);
    view.stride = static_cast<size_t>(tensor.strides[1]);
  } else {
    caller.refuse({argument, " has strides that no matrix has; pass a row-major copy"});
  }
  return {view, order};
}

}  // namespace

std::pair<View, TensorOptions> describedBy(const Caller& caller, const DLTensor* pointer,
                                           std::string_view argument) {
  const auto [view, order] = layoutOf(caller, pointer, argument);
  return {view, {Shape(pointer->shape, pointer->shape + pointer->ndim), pointer->ndim == 0, order}};
}

// A matrix knows nothing of shapes or orders, so only here can these be seen to differ.
AnyMatrix matrixLike(const Caller& caller, const Shape& shape, Order order, const DLTensor* tensor,
                     std::string_view argument, std::string_view name) {
  const auto [view, ownOrder] = layoutOf(caller, tensor, argument);
  if (!isFloating(view.type))
    caller.refuse({argument, " must hold floating-point numbers, but is ", nameOf(view.type)});
  const auto isEqual = [](size_t a, int64_t b) { return std::cmp_equal(a, b); };
  if (ownOrder != order || !std::equal(shape.begin(), shape.end(), tensor->shape,
                                       tensor->shape + tensor->ndim, isEqual)) {
    caller.refuse({argument, " of ", inQuotes(name), " must have the shape ", textOf(shape),
                   ", with its axes in the order of the value's"});
  }
  return borrowMatrix(view);
}

Tensor anyTensor(const Caller& caller, const DLTensor* pointer, std::string_view argument) {
  auto [view, options] = describedBy(caller, pointer, argument);
  return {borrowMatrix(view), std::move(options)};
}

Tensor floatingTensor(const Caller& caller, const DLTensor* tensor, std::string_view argument) {
  Tensor result = anyTensor(caller, tensor, argument);
  if (const ElementType type = viewOf(result.matrix).type; !isFloating(type))
    caller.refuse({argument, " must hold floating-point numbers, but is ", nameOf(type)});
  return result;
}

Tensor rowMajorTensor(const Caller& caller, const DLTensor* tensor, std::string_view argument) {
  Tensor result = anyTensor(caller, tensor, argument);
  if (result.options.order != Order::kRowMajor) caller.refuse({argument, " must be row-major"});
  return result;
}

AnyMatrix indices(const Caller& caller, const DLTensor* rows) {
  return rowMajorTensor(caller, rows, "rows").matrix;
}

DLManagedTensor* exported(const AnyMatrix& matrix, const Shape& shape) {
  struct Owner {
    AnyMatrix matrix;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    DLManagedTensor managed{};
  };
  const View& view = viewOf(matrix);
  std::vector<int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), size_t{1}, std::multiplies());
  auto* const owner = new Owner{matrix, {shape.begin(), shape.end()}, std::move(strides)};
  owner->managed = {{view.data,
                     {view.device.isGpu() ? kDLCUDA : kDLCPU, view.device.id()},
                     static_cast<int>(shape.size()),
                     dlTypeOf(view.type),
                     owner->shape.data(),
                     owner->strides.data(),
                     0},
                    owner,
                    [](DLManagedTensor* self) { delete static_cast<Owner*>(self->manager_ctx); }};
  return &owner->managed;
}

}  // namespace gradstep::detail::c
