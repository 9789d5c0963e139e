# The manual's programs. Each must print what its comments say.
set(programs ${PROJECT_SOURCE_DIR}/examples/manual)
set(prints ${CMAKE_CURRENT_SOURCE_DIR}/prints.sh)

# gradstep_manual_program(NAME SOURCE LIBRARY [LAUNCHER...])
function(gradstep_manual_program name source library)
  add_executable(manual_${name} ${source})
  gradstep_warnings(manual_${name})
  target_compile_options(manual_${name} PRIVATE -O0)  # builds faster
  target_link_libraries(manual_${name} PRIVATE ${library})
  add_test(NAME manual_${name} COMMAND ${prints} ${source} ${ARGN} $<TARGET_FILE:manual_${name}>)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS ${programs}/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  if(NOT name MATCHES "^(mpi|teams|libtorch)$")
    gradstep_manual_program(${name} ${source} gradstep)
  elseif(GRADSTEP_HAS_MPI AND NOT name STREQUAL "libtorch")
    gradstep_manual_program(${name} ${source} gradstep_mpi ${MPIEXEC_EXECUTABLE} -n 2)
    set_tests_properties(manual_${name} PROPERTIES ENVIRONMENT "${mpi_environment}")
  endif()
endforeach()
gradstep_manual_program(gpu_emulated ${programs}/gpu.cpp gradstep_emulated)

# `./dev bindings` builds and runs this one.
if(GRADSTEP_TORCH_PREFIX)
  add_executable(manual_libtorch EXCLUDE_FROM_ALL ${programs}/libtorch.cpp)
  gradstep_warnings(manual_libtorch)
  target_compile_options(manual_libtorch PRIVATE -O0)
  target_link_libraries(manual_libtorch PRIVATE gradstep gradstep_libtorch)
endif()

add_test(NAME manual_is_current COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/snippets.py)
