file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(gradstep_c_objects OBJECT ${sources})
gradstep_warnings(gradstep_c_objects)
set_target_properties(gradstep_c_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(gradstep_c_objects PRIVATE GRADSTEP_VERSION="${PROJECT_VERSION}")
target_include_directories(gradstep_c_objects SYSTEM PRIVATE ${GRADSTEP_DLPACK_DIR})
target_link_libraries(gradstep_c_objects PRIVATE gradstep)

add_library(gradstep_c SHARED $<TARGET_OBJECTS:gradstep_c_objects>)
add_library(gradstep::c ALIAS gradstep_c)
target_link_libraries(gradstep_c PRIVATE gradstep)
target_link_options(gradstep_c PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
target_include_directories(gradstep_c INTERFACE $<BUILD_INTERFACE:${include_root}>
  $<BUILD_INTERFACE:${GRADSTEP_DLPACK_DIR}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(gradstep_c PROPERTIES EXPORT_NAME c)

if(SKBUILD)
  # The Python package holds its own OpenBLAS, in the same folder as this library.
  set_target_properties(gradstep_c PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS gradstep_c DESTINATION gradstep COMPONENT python)
  return()
endif()

# The run path makes the installed library load the build of OpenBLAS that it was linked to.
set_target_properties(gradstep_c PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
# Raise this whenever a function is removed or changed.
set_target_properties(gradstep_c PROPERTIES SOVERSION 1)
install(TARGETS gradstep_c EXPORT gradstepTargets)
install(FILES gradstep_c.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gradstep)

# Relative paths, so that an installed tree can be moved.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(gradstep.pc.in gradstep.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gradstep.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
