cmake_minimum_required(VERSION 3.22)
project(gradstep VERSION 0.2.0 LANGUAGES CXX DESCRIPTION "Fused optimizer steps for C++ trainers")

option(GRADSTEP_CUDA "Build the CUDA back end if a toolkit is found" ON)
option(GRADSTEP_MPI "Build gradstep::mpi if MPI is found" ON)
option(GRADSTEP_C "Build the C library if DLPack's header is found" ${PROJECT_IS_TOP_LEVEL})
option(GRADSTEP_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(GRADSTEP_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(GRADSTEP_BENCHMARKS "Build the benchmarks" OFF)
option(GRADSTEP_FUZZ "Build the fuzzer, with Clang" OFF)
option(GRADSTEP_UNITY "Compile neighbouring sources together, which is quicker" ON)
option(GRADSTEP_RELOCATABLE "Do not record the path of the CUDA toolkit, as for a wheel" OFF)
option(GRADSTEP_WERROR "Treat warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Flags.cmake)
include(cmake/Unity.cmake)

# Users write <gradstep/...>, and no bare utils/ or matrix/ may land on their include path.
set(include_root ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${include_root}/gradstep)
foreach(path utils matrix optimizers bindings optimizers/gradstep.h optimizers/Rule.h
    optimizers/mpi/ShardedOptimizer.h bindings/c/gradstep_c.h bindings/libtorch/TorchOptimizer.h)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${path} ${include_root}/gradstep/${name} SYMBOLIC)
endforeach()

file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS utils/*.cpp matrix/*.cpp optimizers/*.cpp)
list(FILTER host_sources EXCLUDE REGEX "/(cuda|mpi)/[^/]*$")
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS utils/*.cu matrix/*.cu optimizers/*.cu)

file(GLOB_RECURSE optimizer_sources optimizers/*.cpp optimizers/*.cu)
set_property(SOURCE ${optimizer_sources} PROPERTY COMPILE_OPTIONS ${never_fuse})
set_property(SOURCE ${rule_kernels} APPEND PROPERTY COMPILE_OPTIONS ${flush_on_gpu})

# Checkpoints and bookkeeping are not hot code, so -O1 builds them sooner.
set(briefly $<$<NOT:$<CONFIG:Debug>>:-O1>)
gradstep_join(host_sources Checkpoint.cpp
  "/(optimizers/checkpoint/[^/]*|utils/detail/(Checksum|File|Json).cpp)$" ${never_fuse} ${briefly})
gradstep_join(host_sources Model.cpp
  "/optimizers/((model|sharding)/[^/]*|algorithm/Declaration.cpp|[^U/][^/]*)$" ${never_fuse} ${briefly})
gradstep_join(host_sources Matrix.cpp "/(utils(/detail)?|matrix(/detail)?)/[^/]*$")
gradstep_join(host_sources MatrixCpu.cpp "/matrix/cpu/[^/]*$")
gradstep_join(host_sources Step.cpp "/optimizers/((cpu|step|storage)/[^/]*|Updates.cpp)$" ${never_fuse})

# Everything but the GPU back end. The tests link it to an emulated GPU as well.
add_library(gradstep_host OBJECT ${host_sources})
gradstep_library_flags(gradstep_host)
target_include_directories(gradstep_host SYSTEM PRIVATE ${GRADSTEP_CBLAS_DIR})
target_link_libraries(gradstep_host PRIVATE OpenMP::OpenMP_CXX ZLIB::ZLIB nlohmann_json::nlohmann_json)

function(gradstep_add_library name)
  add_library(${name} STATIC $<TARGET_OBJECTS:gradstep_host> ${ARGN})
  gradstep_library_flags(${name})
  target_link_libraries(${name} PRIVATE OpenMP::OpenMP_CXX gradstep::openblas ZLIB::ZLIB m ${CMAKE_DL_LIBS})
endfunction()

if(GRADSTEP_HAS_CUDA)
  gradstep_add_library(gradstep ${cuda_sources})
  target_compile_definitions(gradstep PRIVATE
    GRADSTEP_CUDA_LIBRARY_DIR="$<$<NOT:$<BOOL:${GRADSTEP_RELOCATABLE}>>:${CUDAToolkit_LIBRARY_DIR}>")
  target_link_libraries(gradstep PRIVATE CUDA::cudart_static)
else()
  gradstep_add_library(gradstep optimizers/cuda/Absent.cpp)
endif()
add_library(gradstep::gradstep ALIAS gradstep)

# The flags that make our updates give the same bits everywhere, for a user's own rule. They reach
# all of a target's code, so gradstep::gradstep does not impose them.
add_library(gradstep_same_bits INTERFACE)
target_compile_options(gradstep_same_bits INTERFACE ${never_fuse} ${flush_on_gpu})
set_target_properties(gradstep_same_bits PROPERTIES EXPORT_NAME same_bits)
add_library(gradstep::same_bits ALIAS gradstep_same_bits)

if(GRADSTEP_HAS_MPI)
  file(GLOB mpi_sources CONFIGURE_DEPENDS optimizers/mpi/*.cpp)
  add_library(gradstep_mpi STATIC ${mpi_sources})
  gradstep_library_flags(gradstep_mpi)
  target_link_libraries(gradstep_mpi PUBLIC gradstep MPI::MPI_CXX)
  set_target_properties(gradstep_mpi PROPERTIES EXPORT_NAME mpi)
  add_library(gradstep::mpi ALIAS gradstep_mpi)
endif()

if(GRADSTEP_HAS_C)
  add_subdirectory(bindings/c)
endif()

include(cmake/Install.cmake)

if(GRADSTEP_EXAMPLES)
  add_subdirectory(examples)
endif()
if(GRADSTEP_TESTS OR GRADSTEP_BENCHMARKS)
  include(cmake/Torch.cmake)
endif()
if(GRADSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(GRADSTEP_BENCHMARKS)
  add_subdirectory(tests/benchmarks)
endif()
