#pragma once

#include <cblas.h>

// The OpenBLAS that pip installs has a prefix on every name.
#ifdef GRADSTEP_SCIPY_OPENBLAS
// NOLINTBEGIN(readability-identifier-naming)
#define openblas_get_parallel scipy_openblas_get_parallel
#define openblas_get_num_threads scipy_openblas_get_num_threads
// NOLINTEND(readability-identifier-naming)
#define GRADSTEP_CBLAS(routine) scipy_cblas_##routine
#define GRADSTEP_BLAS_PREFIX "scipy_"
#else
#define GRADSTEP_CBLAS(routine) cblas_##routine
#define GRADSTEP_BLAS_PREFIX ""
#endif

namespace gradstep::detail::cpu {

/// Pointers to OpenBLAS's own routines. In a process with another BLAS, such as PyTorch's MKL, the
/// plain names may bind to that one, which rounds and uses threads in other ways.
struct OpenBlas {
  decltype(&GRADSTEP_CBLAS(sdot)) sdot;
  decltype(&GRADSTEP_CBLAS(ddot)) ddot;
  decltype(&GRADSTEP_CBLAS(sasum)) sasum;
  decltype(&GRADSTEP_CBLAS(dasum)) dasum;
  decltype(&GRADSTEP_CBLAS(sgemm)) sgemm;
  decltype(&GRADSTEP_CBLAS(dgemm)) dgemm;
  decltype(&GRADSTEP_CBLAS(ssyrk)) ssyrk;
  decltype(&GRADSTEP_CBLAS(dsyrk)) dsyrk;
};

const OpenBlas& openBlas();

}  // namespace gradstep::detail::cpu
