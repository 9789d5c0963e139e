#pragma once

#include "gradstep/optimizers/step/Step.h"

namespace gradstep::detail {

/// Takes step number `step` on one checked tensor, with the tables in the device's scratch memory.
/// Returns where the tensor's factor is, until that memory is next used.
View stepSingle(const Algorithm& algorithm, const TensorEntry& tensor, int64_t step = 1,
                std::span<const SparseGrad> sparse = {});

/// In the same way, brings every row of one table up to date.
void catchUpSingle(const Algorithm& algorithm, const TensorEntry& table,
                   const TensorRecord& record);

}  // namespace gradstep::detail
