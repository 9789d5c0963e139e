#pragma once

#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/optimizers/step/Step.h"

// Steps on one tensor that no optimizer holds. They walk the same passes as Optimizer::step.
namespace gradstep::detail {

/// For the caller's own matrices, which have been checked: the value, the gradient, and as many of
/// the algorithm's states per element as are kept.
TensorEntry tensorOf(const Algorithm& algorithm, std::span<const Argument> matrices);

/// Takes step number `step`. Returns where the tensor's factor is, until this thread's next call.
View stepSingle(const Algorithm& algorithm, const TensorEntry& tensor, int64_t step = 1,
                std::span<const SparseGrad> sparse = {});

/// Makes up the idle steps of all rows of a table.
void catchUpSingle(const Algorithm& algorithm, const TensorEntry& table,
                   const TensorRecord& record);

}  // namespace gradstep::detail
