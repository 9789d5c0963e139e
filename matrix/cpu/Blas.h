#pragma once

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/matrix/detail/SumSquares.h"

// The work that goes to OpenBLAS.
namespace gradstep::detail::cpu {

/// The squares of elements `range`, on this thread.
SumSquares sumSquares(const View& view, Range range);

/// Any total but kAbsMax, on all threads.
double blasTotal(Total kind, const View& a, const View& b);

void gemm(const View& c, const View& a, const View& b, const MulOptions& options);

}  // namespace gradstep::detail::cpu
