find_package(GTest REQUIRED)
find_package(Boost REQUIRED COMPONENTS context)
find_package(Threads REQUIRED)

# The library's CUDA sources, compiled for the host against the stand-ins in emulator/.
function(gradstep_emulated_sources result)
  foreach(source IN LISTS ARGN)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/emulated/${name}.cpp)
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"${source}\"  // NOLINT\n")
    if(name IN_LIST rule_kernels)
      set_source_files_properties(${wrapper} PROPERTIES COMPILE_DEFINITIONS EMULATE_FTZ)
    endif()
    list(APPEND wrappers ${wrapper})
  endforeach()
  set(${result} ${wrappers} PARENT_SCOPE)
endfunction()

gradstep_emulated_sources(emulated_sources ${cuda_sources})
gradstep_add_library(gradstep_emulated ${emulated_sources}
  emulator/Blas.cpp emulator/Grid.cpp emulator/Heap.cpp emulator/Runtime.cpp)
target_include_directories(gradstep_emulated PUBLIC emulator/include PRIVATE ${GRADSTEP_CBLAS_DIR})
target_compile_definitions(gradstep_emulated
  INTERFACE GRADSTEP_BUILDS_KERNELS PRIVATE GRADSTEP_CUDA_LIBRARY_DIR="")
# A GPU faults on a vector access that is not aligned, so the emulated one must too.
target_compile_options(gradstep_emulated
  PUBLIC -Wno-unknown-pragmas -fno-strict-aliasing -fsanitize=alignment
         -fsanitize-undefined-trap-on-error
  PRIVATE -O1 ${never_fuse})
target_link_libraries(gradstep_emulated PRIVATE Boost::context)

# Tests are not optimised: they would take far longer to compile than they take to run.
function(gradstep_test_flags target)
  gradstep_warnings(${target})
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O0;-fopenmp-simd>")
  target_include_directories(${target} PRIVATE ${include_root} ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_link_libraries(${target} PRIVATE GTest::gtest Threads::Threads OpenMP::OpenMP_CXX)
endfunction()

add_library(test_support OBJECT support/Support.cpp support/TestModel.cpp)
gradstep_test_flags(test_support)
target_compile_options(test_support PRIVATE -O1)
target_link_options(test_support INTERFACE -Wl,--wrap=calloc)
target_compile_definitions(test_support PRIVATE GRADSTEP_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

# One suite, compiled once, and linked against the real back end and the emulated one.
file(GLOB suite_sources CONFIGURE_DEPENDS
  utils/*.cpp matrix/*.cpp optimizers/*.cpp model/*.cpp checkpoint/*.cpp manual/*.cpp)
add_library(test_suite OBJECT ${suite_sources} support/Specs.cpp)
gradstep_test_flags(test_suite)
target_precompile_headers(test_suite PRIVATE support/Specs.h)

file(GLOB cuda_tests CONFIGURE_DEPENDS gpu/*.cu)
set(own_algorithms ${CMAKE_CURRENT_SOURCE_DIR}/support/OwnAlgorithms.cu)
gradstep_emulated_sources(own_algorithms_on_host ${own_algorithms})
if(GRADSTEP_HAS_CUDA)
  add_executable(gradstep_tests ${cuda_tests} ${own_algorithms})
  add_test(NAME cublas_is_not_linked COMMAND ${CMAKE_READELF} -d $<TARGET_FILE:gradstep_tests>)
  set_tests_properties(cublas_is_not_linked PROPERTIES
    PASS_REGULAR_EXPRESSION "NEEDED" FAIL_REGULAR_EXPRESSION "libcu")
else()
  add_executable(gradstep_tests ${own_algorithms_on_host})
endif()
gradstep_test_flags(gradstep_tests)
target_link_libraries(gradstep_tests
  PRIVATE test_suite test_support gradstep gradstep::same_bits GTest::gtest_main)

add_library(own_algorithms_emulated OBJECT ${own_algorithms_on_host})
gradstep_test_flags(own_algorithms_emulated)
target_link_libraries(own_algorithms_emulated PRIVATE gradstep_emulated gradstep::same_bits)

gradstep_emulated_sources(emulated_tests ${cuda_tests})
file(GLOB emulator_tests CONFIGURE_DEPENDS emulator/tests/*.cpp)
add_executable(gradstep_tests_emulated ${emulated_tests} ${emulator_tests})
gradstep_test_flags(gradstep_tests_emulated)
target_link_libraries(gradstep_tests_emulated
  PRIVATE test_suite test_support own_algorithms_emulated gradstep_emulated GTest::gtest_main)

add_test(NAME cpu COMMAND gradstep_tests --gtest_brief=1 --gtest_filter=-*Gpu*:Huge*)
add_test(NAME gpu COMMAND gradstep_tests --gtest_brief=1 --gtest_filter=*Gpu*:-Huge*)
set_tests_properties(gpu PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")
add_test(NAME gpu_emulated
  COMMAND gradstep_tests_emulated --gtest_brief=1 --gtest_filter=*Gpu*:-Huge*)
# The longest tests start first.
set_tests_properties(gpu_emulated PROPERTIES COST 100)
# Debian's serial build of OpenBLAS is not safe for several callers by itself.
find_file(GRADSTEP_SERIAL_OPENBLAS libopenblas.so.0
  PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openblas-serial NO_DEFAULT_PATH)
if(GRADSTEP_SERIAL_OPENBLAS)
  add_test(NAME serial_openblas COMMAND gradstep_tests --gtest_brief=1 --gtest_filter=Threads.*)
  set_tests_properties(serial_openblas PROPERTIES
    ENVIRONMENT LD_PRELOAD=${GRADSTEP_SERIAL_OPENBLAS} RUN_SERIAL ON)
endif()
# A pthread build that is limited to one thread, as in the Python package, has us cut up its products.
find_file(GRADSTEP_PTHREAD_OPENBLAS libopenblas.so.0
  PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openblas-pthread NO_DEFAULT_PATH)
if(GRADSTEP_PTHREAD_OPENBLAS)
  add_test(NAME openblas_without_threads
    COMMAND gradstep_tests --gtest_brief=1 --gtest_filter=Threads.*:Orthogonalize*:*Product*:-*Gpu*)
  set_tests_properties(openblas_without_threads PROPERTIES
    ENVIRONMENT "LD_PRELOAD=${GRADSTEP_PTHREAD_OPENBLAS};OPENBLAS_NUM_THREADS=1")
endif()
# CTest runs this one only when asked, with `-C Huge`.
add_test(NAME huge CONFIGURATIONS Huge COMMAND gradstep_tests --gtest_filter=Huge*)

# Ranks on this machine alone, over shared memory, however few cores it has.
set(mpi_environment OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
  OMP_NUM_THREADS=1)

if(GRADSTEP_HAS_MPI)
  add_executable(gradstep_mpi_tests mpi/ShardedOptimizerTest.cpp $<TARGET_OBJECTS:gradstep_mpi>)
  gradstep_test_flags(gradstep_mpi_tests)
  target_link_libraries(gradstep_mpi_tests
    PRIVATE test_support own_algorithms_emulated gradstep_emulated MPI::MPI_CXX)
  foreach(ranks 1 2 3)
    add_test(NAME mpi_${ranks} COMMAND
      ${MPIEXEC_EXECUTABLE} -n ${ranks} $<TARGET_FILE:gradstep_mpi_tests> --gtest_brief=1)
    set_tests_properties(mpi_${ranks} PROPERTIES
      ENVIRONMENT "${mpi_environment}" PROCESSORS ${ranks} TIMEOUT 600)
  endforeach()
  add_test(NAME mpi_without_threads COMMAND
    ${MPIEXEC_EXECUTABLE} -n 2 $<TARGET_FILE:gradstep_mpi_tests> --single --gtest_filter=*OneThread*)
  set_tests_properties(mpi_without_threads PROPERTIES ENVIRONMENT "${mpi_environment}" PROCESSORS 2)
endif()

find_package(Python3 REQUIRED)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  add_test(NAME vectorised COMMAND
    Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/packaging/check_vectorised.py $<TARGET_FILE:gradstep>)
endif()

if(GRADSTEP_EXAMPLES)
  # The embedding example with its one type name changed, as a user would change it.
  set(embedding ${PROJECT_SOURCE_DIR}/examples/embedding.cpp)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${embedding})
  file(READ ${embedding} text)
  string(REPLACE "gradstep::CpuMatrixT" "gradstep::GpuMatrixT" text "${text}")
  file(GENERATE OUTPUT embedding_gpu.cpp CONTENT "${text}")
  add_executable(embedding_emulated ${CMAKE_CURRENT_BINARY_DIR}/embedding_gpu.cpp)
  target_link_libraries(embedding_emulated PRIVATE gradstep_emulated)
  set_target_properties(embedding_emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

  add_test(NAME examples COMMAND_EXPAND_LISTS COMMAND
    Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/packaging/test_examples.py
    $<TARGET_FILE_DIR:fashion_mnist> $<$<BOOL:${GRADSTEP_HAS_MPI}>:${MPIEXEC_EXECUTABLE}>)
  set_tests_properties(examples PROPERTIES ENVIRONMENT "${mpi_environment}" COST 100)

  add_subdirectory(manual)
endif()

add_test(NAME headers COMMAND
  ${CMAKE_CURRENT_SOURCE_DIR}/packaging/headers.sh ${include_root} ${CMAKE_CXX_COMPILER})

if(GRADSTEP_HAS_CUDA)
  add_test(NAME device_functors COMMAND
    ${CMAKE_CURRENT_SOURCE_DIR}/packaging/device_functors.sh ${include_root} ${CMAKE_CUDA_COMPILER})
endif()

foreach(way installed fetched)
  add_test(NAME consumer_${way} COMMAND
    ${CMAKE_CURRENT_SOURCE_DIR}/packaging/consume.sh ${way} ${PROJECT_BINARY_DIR}
    -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DGRADSTEP_CUDA=OFF)
  set_tests_properties(consumer_${way} PROPERTIES ENVIRONMENT "${mpi_environment}")
endforeach()

if(GRADSTEP_HAS_C)
  add_test(NAME outside_c COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/bindings/outside.sh ${PROJECT_BINARY_DIR})
  # For the GPU bundle: the C library, with all of the C++ one in sight for the libtorch test.
  add_library(gradstep_whole SHARED EXCLUDE_FROM_ALL $<TARGET_OBJECTS:gradstep_c_objects>)
  target_link_libraries(gradstep_whole PRIVATE -Wl,--whole-archive gradstep -Wl,--no-whole-archive)
  set_target_properties(gradstep_whole PROPERTIES NO_SONAME ON)
endif()

if(GRADSTEP_TORCH_PREFIX)
  add_executable(gradstep_libtorch_tests EXCLUDE_FROM_ALL bindings/TorchOptimizerTest.cpp
    bindings/TorchRecipesTest.cpp)
  gradstep_test_flags(gradstep_libtorch_tests)
  target_compile_definitions(gradstep_libtorch_tests PRIVATE GRADSTEP_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
  target_link_libraries(gradstep_libtorch_tests PRIVATE gradstep gradstep_libtorch GTest::gtest_main)
endif()

if(GRADSTEP_FUZZ)
  add_executable(gradstep_fuzz fuzz/CheckpointFuzzer.cpp)
  gradstep_test_flags(gradstep_fuzz)
  target_link_libraries(gradstep_fuzz PRIVATE gradstep -fsanitize=fuzzer)
endif()
