#pragma once

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/matrix/detail/SumSquares.h"

// The sums that go to OpenBLAS.
namespace gradstep::detail::cpu {

/// The squares of elements `range`, on this thread.
SumSquares sumSquares(const View& view, Range range);

/// MatrixBackend::total, on all threads.
double blasTotal(Total kind, const View& a, const View& b);

}  // namespace gradstep::detail::cpu
