find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)

add_executable(gradstep_benchmarks
  AlgorithmContests.cpp Contest.cpp LayoutContests.cpp Main.cpp MethodContests.cpp ModelContests.cpp
  NormContests.cpp RecipeContests.cpp ScalingContests.cpp ThreadContests.cpp UpdateContests.cpp)
gradstep_warnings(gradstep_benchmarks)
target_compile_options(gradstep_benchmarks PRIVATE -O3)
target_link_libraries(gradstep_benchmarks
  PRIVATE gradstep benchmark::benchmark CLI11::CLI11 OpenMP::OpenMP_CXX)
set_source_files_properties(Main.cpp PROPERTIES COMPILE_OPTIONS -O0)  # builds faster
set_source_files_properties(Main.cpp PROPERTIES COMPILE_DEFINITIONS
  "GRADSTEP_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")

if(GRADSTEP_TORCH_PREFIX)
  set(prefix ${GRADSTEP_TORCH_PREFIX})
  target_sources(gradstep_benchmarks PRIVATE TorchMethods.cpp TorchPeer.cpp)
  # The first shared BLAS takes the products of both. So ours is static, and libtorch's MKL is first.
  cmake_path(REPLACE_FILENAME GRADSTEP_OPENBLAS libopenblas.a OUTPUT_VARIABLE static_openblas)
  file(GLOB mkl ${prefix}/lib/libmkl_intel_lp64.so.* ${prefix}/lib/libmkl_gnu_thread.so.*
    ${prefix}/lib/libmkl_core.so.*)
  target_link_libraries(gradstep_benchmarks PRIVATE gradstep ${static_openblas} ${mkl})
  target_link_options(gradstep_benchmarks PRIVATE LINKER:--no-as-needed,--exclude-libs,libopenblas.a)
  target_link_libraries(gradstep_benchmarks PRIVATE gradstep_libtorch)
else()
  target_sources(gradstep_benchmarks PRIVATE NoPeer.cpp)
endif()

if(GRADSTEP_HAS_MPI)
  add_executable(gradstep_mpi_traffic MpiTraffic.cpp)
  gradstep_warnings(gradstep_mpi_traffic)
  target_link_libraries(gradstep_mpi_traffic PRIVATE gradstep::mpi)
  add_executable(gradstep_mpi_times MpiTimes.cpp)
  gradstep_warnings(gradstep_mpi_times)
  target_link_libraries(gradstep_mpi_times PRIVATE gradstep::mpi)
endif()
