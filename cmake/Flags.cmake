# Compilers fuse a product and a sum differently in a loop's body and its tail, and for each
# instruction set. So they may not in optimizers/. Rules also flush float subnormals on a GPU, as
# they do on the CPU.
set(never_fuse $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>
  $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-ffp-contract=off> $<$<COMPILE_LANGUAGE:CUDA>:-fmad=false>)
set(flush_on_gpu $<$<COMPILE_LANGUAGE:CUDA>:-ftz=true>)
set(rule_kernels optimizers/cuda/BuiltIn.cu optimizers/cuda/Average.cu)

# For all of the project's own targets, and none of a user's.
function(gradstep_warnings target)
  set(warnings -Wall -Wextra -Wshadow)
  if(GRADSTEP_WERROR)
    list(APPEND warnings -Werror)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
  endif()
  # Under a sanitizer, for one, Clang cannot vectorise every `omp simd` loop.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed>)
  list(JOIN warnings "," for_nvcc)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>" "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${for_nvcc}>")
endfunction()

function(gradstep_library_flags target)
  gradstep_warnings(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # CMake learned nvcc's C++20 only in 3.25.2.
  target_compile_options(${target} PUBLIC $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${include_root}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

  # A user's functor is compiled with the user's flags, so these travel with the target. Without
  # them a square root or a guarded division keeps its loop scalar. They change no result.
  set(vector_flags -fopenmp-simd -fno-math-errno -fno-trapping-math)
  list(JOIN vector_flags "," for_nvcc)
  target_compile_options(${target} PUBLIC
    "$<$<COMPILE_LANGUAGE:CXX>:${vector_flags}>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${for_nvcc}>")

  # Clang would otherwise fuse a product and a sum only within one expression.
  target_compile_options(${target} PRIVATE
    $<$<NOT:$<CONFIG:Debug>>:-O3> $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=fast>)
  # GCC would clear and copy a step's tables by `rep`, whose start takes longer than a small update.
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fveclib=libmvec>
      $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-mstringop-strategy=libcall>)
  endif()
endfunction()
