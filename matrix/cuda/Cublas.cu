#include "gradstep/matrix/cuda/Cublas.cuh"

#include <dlfcn.h>

#include <array>

#include "gradstep/utils/Error.h"

// cuBLAS's header maps its names to versioned ones by macros, which must be expanded first.
#define GRADSTEP_QUOTE(symbol) #symbol
#define GRADSTEP_FIND(function) \
  reinterpret_cast<std::decay_t<decltype(function)>>(find(GRADSTEP_QUOTE(function)))

namespace gradstep::detail::cuda {
namespace {

/// The calls that we use are the same in these releases. Each has its own CUDA runtime inside, so
/// it need not be of the release that we were built with.
constexpr std::array kReleases{CUBLAS_VER_MAJOR, 13, 12};

/// Opens cuBLAS, preferring a copy that the process has loaded already, such as PyTorch's.
void* openCublas() {
  const auto nameOf = [](int release) { return concat({"libcublas.so.", release}); };
  std::string reason;
  for (const int mode : {RTLD_LAZY | RTLD_NOLOAD, RTLD_LAZY}) {
    for (const int release : kReleases) {
      if (void* const library = dlopen(nameOf(release).c_str(), mode)) return library;
      if (mode == RTLD_LAZY && reason.empty()) reason = dlerror();
    }
  }
  // Last, try the toolkit that gradstep was built with, as a linked program's run path would.
  const std::string inToolkit = GRADSTEP_CUDA_LIBRARY_DIR "/" + nameOf(CUBLAS_VER_MAJOR);
  if (void* const library = dlopen(inToolkit.c_str(), RTLD_LAZY)) return library;
  fail("cuBLAS", {"dot, getNorm2, getAbsSum and matrix products on a GPU need libcublas.so.12 or "
                  "libcublas.so.13; install one, or put its folder in LD_LIBRARY_PATH (",
                  reason, ")"});
}

}  // namespace

Cublas Cublas::load() {
  void* const library = openCublas();
  const auto find = [&](const char* symbol) {
    void* const address = dlsym(library, symbol);
    if (address == nullptr) fail("cuBLAS", {"the library lacks ", symbol});
    return address;
  };
  return {GRADSTEP_FIND(cublasGetStatusString),
          GRADSTEP_FIND(cublasCreate),
          GRADSTEP_FIND(cublasSetStream),
          GRADSTEP_FIND(cublasSetPointerMode),
          GRADSTEP_FIND(cublasSetWorkspace),
          GRADSTEP_FIND(cublasGemmStridedBatchedEx_64),
          {GRADSTEP_FIND(cublasSdot_64), GRADSTEP_FIND(cublasSasum_64)},
          {GRADSTEP_FIND(cublasDdot_64), GRADSTEP_FIND(cublasDasum_64)}};
}

const Cublas& cublas() {
  static const Cublas loaded = Cublas::load();
  return loaded;
}

}  // namespace gradstep::detail::cuda
