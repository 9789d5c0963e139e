#pragma once

/// @file
/// Macros for code that is compiled for both the CPU and the GPU.

/// @def GRADSTEP_HD
/// Marks a function that both CPU code and GPU kernels may call.
#ifdef __CUDACC__
#define GRADSTEP_HD __host__ __device__
#else
#define GRADSTEP_HD
#endif

/// Forces a function to be inlined, so that the loop that calls it can be vectorised.
#define GRADSTEP_INLINE __attribute__((always_inline)) inline

/// @def GRADSTEP_CALLS_USER_CODE
/// Turns off nvcc's host/device call check for the GRADSTEP_HD template that follows. Without it,
/// nvcc would reject a host-only functor, such as a plain lambda, even where only the host calls
/// it. A kernel that uses the template must also name the functor itself, so that nvcc still checks
/// it.
#ifdef __CUDACC__
#define GRADSTEP_CALLS_USER_CODE _Pragma("nv_exec_check_disable")
#else
#define GRADSTEP_CALLS_USER_CODE
#endif
