#pragma once

/// @file
/// The header for a file that defines its own algorithm, or passes one to an Optimizer. Include it
/// as `<gradstep/Rule.h>`. docs/own-algorithm.md is the tutorial.

#include "gradstep/optimizers/Definition.h"
#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/algorithm/Declare.h"
#include "gradstep/optimizers/algorithm/Refusals.h"

#if defined(__CUDACC__) || defined(GRADSTEP_BUILDS_KERNELS)
#include "gradstep/optimizers/cuda/Stages.cuh"
#endif

namespace gradstep::detail {

namespace cuda {
template <class S>
const Stages* stagesOf();
}  // namespace cuda

template <class Settings, class Compiler>
const Declaration& declarationOf() {
  static const Declaration declaration = [] {
    checkDefinition<Settings>();
    const cuda::Stages* onGpu = nullptr;
    if constexpr (std::is_same_v<Compiler, CudaCompiler>) onGpu = cuda::stagesOf<Settings>();
    return declare<Settings>(onGpu);
  }();
  return declaration;
}

}  // namespace gradstep::detail
