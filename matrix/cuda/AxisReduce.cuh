#pragma once

#include "gradstep/matrix/detail/Backend.h"

namespace gradstep::detail::cuda {

/// MatrixBackend::reduce.
void reduce(const Reduction& reduction, const Axis& axis, const View& x, const View& scale,
            const View& out);

}  // namespace gradstep::detail::cuda
