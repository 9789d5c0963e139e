# An outside project, in plain C++, that gets gradstep installed or from a git URL.
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

# Its own search for a BLAS that is not there must neither reach gradstep nor be answered by it.
set(BLA_VENDOR Intel10_64ilp)
set(BLA_SIZEOF_INTEGER 8)
set(BLAS_LIBRARIES "the consumer's own")

if(GRADSTEP_URL)
  # [fetched]
  include(FetchContent)
  FetchContent_Declare(gradstep GIT_REPOSITORY ${GRADSTEP_URL} GIT_TAG main)
  FetchContent_MakeAvailable(gradstep)  # or add_subdirectory on a checkout
  add_executable(trainer trainer.cpp)
  target_link_libraries(trainer PRIVATE gradstep::gradstep)
  # [fetched]
else()
  # [installed]
  find_package(gradstep REQUIRED)
  add_executable(trainer trainer.cpp)
  target_link_libraries(trainer PRIVATE gradstep::gradstep)
  # [installed]
endif()

if(TARGET BLAS::BLAS OR NOT BLAS_LIBRARIES STREQUAL "the consumer's own" OR NOT BLA_SIZEOF_INTEGER EQUAL 8)
  message(FATAL_ERROR "gradstep has changed the consumer's BLAS")
endif()

if(WITH_MPI)
  set(CMAKE_DISABLE_FIND_PACKAGE_MPI OFF)
  configure_file(../../../examples/manual/mpi.cpp sharded.cpp COPYONLY)
  # [mpi]
  find_package(gradstep REQUIRED COMPONENTS mpi)
  add_executable(sharded sharded.cpp)
  target_link_libraries(sharded PRIVATE gradstep::mpi)
  # [mpi]
endif()

add_executable(own_algorithm OwnAlgorithm.cpp)
target_link_libraries(own_algorithm PRIVATE gradstep::gradstep)

# The same as a .cu file, if this gradstep has its CUDA back end.
if(CUDAToolkit_NVCC_EXECUTABLE)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  enable_language(CUDA)
  file(CONFIGURE OUTPUT OwnAlgorithm.cu CONTENT "#include \"${CMAKE_SOURCE_DIR}/OwnAlgorithm.cpp\"\n")
  add_executable(own_algorithm_cuda ${CMAKE_BINARY_DIR}/OwnAlgorithm.cu)
  target_link_libraries(own_algorithm_cuda PRIVATE gradstep::gradstep gradstep::same_bits)
endif()
