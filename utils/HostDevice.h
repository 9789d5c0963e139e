#pragma once

/// Marks a function that both the CPU and GPU kernels may call.
#ifdef __CUDACC__
#define GRADSTEP_HD __host__ __device__
#else
#define GRADSTEP_HD
#endif

/// Marks a function that must melt into its caller's loop, or the loop would not be vectorised.
#define GRADSTEP_INLINE __attribute__((always_inline)) inline

// Goes before a GRADSTEP_HD template that calls a user's functor. A plain lambda is for the host
// alone, which nvcc would refuse even though only the host calls that instance.
// This turns that check off, so a kernel must also name the functor itself.
#ifdef __CUDACC__
#define GRADSTEP_CALLS_USER_CODE _Pragma("nv_exec_check_disable")
#else
#define GRADSTEP_CALLS_USER_CODE
#endif
