#pragma once

#include "gradstep/matrix/detail/Products.h"

namespace gradstep::detail::cuda {

/// For MatrixBackend.
void transpose(const View& to, const View& from);
void mirror(const Mirroring& job);

}  // namespace gradstep::detail::cuda
