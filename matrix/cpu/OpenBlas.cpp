#include "gradstep/matrix/cpu/OpenBlas.h"

#include <dlfcn.h>

namespace gradstep::detail::cpu {
namespace {

/// The library that holds the OpenBLAS we are linked to. Null if that was linked statically, and
/// then no name can bind elsewhere.
void* sharedOpenBlas() {
  void* const linked = reinterpret_cast<void*>(&openblas_get_parallel);  // no other BLAS has it
  Dl_info info{};
  if (dladdr(linked, &info) == 0) return nullptr;
  void* const library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr &&
                 dlsym(library, GRADSTEP_BLAS_PREFIX "openblas_get_parallel") == linked
             ? library
             : nullptr;
}

OpenBlas findRoutines() {
  void* const library = sharedOpenBlas();
  const auto find = [library]<class Routine>(const char* name, Routine linked) {
    void* const own = library != nullptr ? dlsym(library, name) : nullptr;
    return own != nullptr ? reinterpret_cast<Routine>(own) : linked;
  };
#define GRADSTEP_FIND(routine) find(GRADSTEP_BLAS_PREFIX "cblas_" #routine, GRADSTEP_CBLAS(routine))
  return {GRADSTEP_FIND(sdot),  GRADSTEP_FIND(ddot),  GRADSTEP_FIND(sasum), GRADSTEP_FIND(dasum),
          GRADSTEP_FIND(sgemm), GRADSTEP_FIND(dgemm), GRADSTEP_FIND(ssyrk), GRADSTEP_FIND(dsyrk)};
#undef GRADSTEP_FIND
}

}  // namespace

const OpenBlas& openBlas() {
  static const OpenBlas routines = findRoutines();
  return routines;
}

}  // namespace gradstep::detail::cpu
