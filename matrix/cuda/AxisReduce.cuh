#pragma once

#include "gradstep/matrix/detail/Backend.h"

namespace gradstep::detail::cuda {

/// reduce() keeps its partial results in this many bytes at the start of the scratch memory.
inline constexpr size_t kReduceScratchBytes = size_t{1} << 20;

/// MatrixBackend::reduce.
void reduce(const Reduction& reduction, const Axis& axis, const View& x, const View& scale,
            const View& out);

}  // namespace gradstep::detail::cuda
