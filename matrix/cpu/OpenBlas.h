#pragma once

#include <cblas.h>

namespace gradstep::detail::cpu {

/// OpenBLAS's own routines. In a process with another BLAS, such as PyTorch's MKL, the plain names
/// may bind to that one, whose bits and threads are not those that openblas_get_parallel() tells
/// of.
struct OpenBlas {
  decltype(&cblas_sdot) sdot;
  decltype(&cblas_ddot) ddot;
  decltype(&cblas_sasum) sasum;
  decltype(&cblas_dasum) dasum;
  decltype(&cblas_sgemm) sgemm;
  decltype(&cblas_dgemm) dgemm;
  decltype(&cblas_ssyrk) ssyrk;
  decltype(&cblas_dsyrk) dsyrk;
};

const OpenBlas& openBlas();

}  // namespace gradstep::detail::cpu
