#pragma once

#include "gradstep/matrix/detail/Products.h"

// Matrix products on the CPU. MatrixBackend describes each of these functions.
namespace gradstep::detail::cpu {

size_t productThreads();
void multiply(const Products& job);
void multiplyLower(const Products& job);
void mirror(const Mirroring& job);

}  // namespace gradstep::detail::cpu
