#pragma once

#include "gradstep/optimizers/step/Step.h"

// Pass::kTransform, for an algorithm that must see a whole matrix at once. Its opening rule fills a
// workspace, its transform works on that, and its rule takes the result as one more operand.
namespace gradstep::detail {

/// Whether this process takes part in transforming the tensor.
bool isTransformed(const TensorEntry& tensor);
/// How many tensors like this one may share the workspace.
size_t mostStacked(const TensorEntry& tensor);
bool stackTogether(const TensorEntry& a, const TensorEntry& b);
/// Of the workspace for `count` tensors like this one.
size_t wholeMatrixBytes(const TensorEntry& tensor, size_t count);
/// Gives the tensor that place among the matrices in the workspace.
void bindWorkspace(TensorEntry& tensor, void* workspace, size_t place);

bool needsTransform(const Step& step, const Batch& stack);
void transform(const Step& step, const Batch& stack);

}  // namespace gradstep::detail
