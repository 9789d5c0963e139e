#pragma once

#include "gradstep/optimizers/step/Step.h"

// The stage of an algorithm that must see a whole matrix at once: its opening rule fills a
// workspace, its transform works on that, and its rule takes the result as one more operand.
namespace gradstep::detail {

/// 0 for a tensor without such a stage.
size_t workBytesFor(const TensorEntry& tensor);

/// Runs the three on one tensor, after takeStep(). `lines` is its state per row and per column.
void stepWholeMatrix(const Step& step, size_t index, const Algorithm& algorithm,
                     std::span<const View> lines);

}  // namespace gradstep::detail
