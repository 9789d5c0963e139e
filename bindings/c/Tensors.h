#pragma once

#include "gradstep/bindings/c/Boundary.h"

// DLPack's tensors as matrices, and back.
namespace gradstep::detail::c {

struct Tensor {
  AnyMatrix matrix;
  TensorOptions options;
};

/// As it is described, with no look at its memory.
std::pair<View, TensorOptions> describedBy(const Caller& caller, const DLTensor* pointer,
                                           std::string_view argument);
Tensor anyTensor(const Caller& caller, const DLTensor* pointer, std::string_view argument);
Tensor floatingTensor(const Caller& caller, const DLTensor* tensor, std::string_view argument);
/// A tensor that must lie as a parameter's value does. It allocates nothing.
AnyMatrix matrixLike(const Caller& caller, const Shape& shape, Order order, const DLTensor* tensor,
                     std::string_view argument, std::string_view name);
Tensor rowMajorTensor(const Caller& caller, const DLTensor* tensor, std::string_view argument);
AnyMatrix indices(const Caller& caller, const DLTensor* rows);
ElementType typeOf(const Caller& caller, DLDataType type, std::string_view argument);
DLDataType dlTypeOf(ElementType type);

/// It keeps the matrix, which has no gaps, alive.
DLManagedTensor* exported(const AnyMatrix& matrix, const Shape& shape);

}  // namespace gradstep::detail::c
