#include "gradstep/matrix/cpu/OpenBlas.h"

#include <dlfcn.h>

namespace gradstep::detail::cpu {
namespace {

/// Null if OpenBLAS was linked statically, and then no name can bind elsewhere.
void* sharedOpenBlas() {
  Dl_info info{};
  const void* const onlyInOpenBlas = dlsym(RTLD_DEFAULT, "openblas_get_parallel");
  if (onlyInOpenBlas == nullptr || dladdr(onlyInOpenBlas, &info) == 0) return nullptr;
  return dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

OpenBlas findRoutines() {
  void* const library = sharedOpenBlas();
  const auto find = [library]<class Routine>(const char* name, Routine linked) {
    void* const own = library != nullptr ? dlsym(library, name) : nullptr;
    return own != nullptr ? reinterpret_cast<Routine>(own) : linked;
  };
  return {find("cblas_sdot", cblas_sdot),   find("cblas_ddot", cblas_ddot),
          find("cblas_sasum", cblas_sasum), find("cblas_dasum", cblas_dasum),
          find("cblas_sgemm", cblas_sgemm), find("cblas_dgemm", cblas_dgemm),
          find("cblas_ssyrk", cblas_ssyrk), find("cblas_dsyrk", cblas_dsyrk)};
}

}  // namespace

const OpenBlas& openBlas() {
  static const OpenBlas routines = findRoutines();
  return routines;
}

}  // namespace gradstep::detail::cpu
