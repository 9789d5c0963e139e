include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gradstep)
set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/gradstep)

install(TARGETS gradstep gradstep_same_bits EXPORT gradstepTargets)
install(EXPORT gradstepTargets NAMESPACE gradstep:: DESTINATION ${package_dir})
install(DIRECTORY utils matrix optimizers DESTINATION ${header_dir}
  FILES_MATCHING PATTERN *.h PATTERN *.cuh)
install(FILES optimizers/gradstep.h optimizers/Rule.h bindings/libtorch/TorchOptimizer.h
  DESTINATION ${header_dir})
install(DIRECTORY bindings/libtorch DESTINATION ${header_dir}/bindings
  PATTERN TorchOptimizer.h EXCLUDE)

if(GRADSTEP_HAS_MPI)
  install(TARGETS gradstep_mpi EXPORT gradstepMpiTargets)
  install(EXPORT gradstepMpiTargets NAMESPACE gradstep:: DESTINATION ${package_dir})
  install(FILES optimizers/mpi/ShardedOptimizer.h DESTINATION ${header_dir})
endif()

configure_file(cmake/gradstepConfig.cmake.in gradstepConfig.cmake @ONLY)
write_basic_package_version_file(gradstepConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/gradstepConfig.cmake
  ${PROJECT_BINARY_DIR}/gradstepConfigVersion.cmake cmake/OpenBlas.cmake DESTINATION ${package_dir})
