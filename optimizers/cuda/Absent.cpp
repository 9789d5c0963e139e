// Stands in for the CUDA back end in a build without it. No GPU matrix can then be made, so only
// the first two functions are ever reached.

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/optimizers/algorithm/BuiltIn.h"
#include "gradstep/optimizers/model/EvalOps.h"
#include "gradstep/optimizers/step/Backend.h"

namespace gradstep::detail {
namespace {

constexpr const char* kReason =
    "gradstep was built without CUDA. Put nvcc from CUDA 12 or later on the PATH, and build it "
    "again with GRADSTEP_CUDA=ON; in Python, run pip install --force-reinstall on the checkout, "
    "or on a wheel from ./dev wheel";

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
