// Stands in for the CUDA back end in a build without it. No GPU matrix can then be made, so only
// the first two functions are ever reached.

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/optimizers/algorithm/BuiltIn.h"
#include "gradstep/optimizers/model/EvalOps.h"
#include "gradstep/optimizers/step/Backend.h"

namespace gradstep::detail {
namespace {

constexpr const char* kReason = "gradstep was built without CUDA";

[[noreturn]] void absent() { fail("GpuMatrix", {kReason}); }

}  // namespace

std::string whyUnusable(Device /*gpu*/) { return kReason; }
const cuda::Stages* builtInKernels(size_t /*index*/) { return nullptr; }
const Memory& gpuMemory() { absent(); }
const MatrixBackend& gpuBackend() { absent(); }
const StepBackend& gpuStepBackend() { absent(); }
GpuLauncher matrixOpLauncher(std::type_index /*op*/) { absent(); }
GpuLauncher evalOpLauncher(std::type_index /*op*/) { absent(); }

}  // namespace gradstep::detail
