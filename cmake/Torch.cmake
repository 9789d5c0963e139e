# The tests' and benchmarks' libtorch.
set(GRADSTEP_TORCH_PREFIX "" CACHE PATH "A conda prefix with pytorch-cpu, or the folder of pip's torch")
if(GRADSTEP_TORCH_PREFIX)
  add_library(gradstep_libtorch INTERFACE)
  target_include_directories(gradstep_libtorch SYSTEM INTERFACE
    ${GRADSTEP_TORCH_PREFIX}/include ${GRADSTEP_TORCH_PREFIX}/include/torch/csrc/api/include)
  # conda's needs the newer libstdc++ that comes with it.
  set(lib ${GRADSTEP_TORCH_PREFIX}/lib)
  file(GLOB libraries ${lib}/libtorch_cpu.so ${lib}/libc10.so ${lib}/libstdc++.so.6)
  # As flags, or CMake would warn that its OpenMP runtime hides the system's, which is the intent.
  target_link_libraries(gradstep_libtorch INTERFACE -Wl,-rpath,${lib})
  list(TRANSFORM libraries PREPEND -Wl,)
  target_link_libraries(gradstep_libtorch INTERFACE ${libraries})
endif()
