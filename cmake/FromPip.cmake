# The libraries for a build by pip. They are the build requirements in pyproject.toml, which lie in
# the site-packages that scikit-build-core puts on CMAKE_PREFIX_PATH. pip installs them in a new
# folder for each build, so no path is cached.
function(gradstep_from_pip variable file)
  find_path(${variable} ${file} PATHS ${CMAKE_PREFIX_PATH} NO_DEFAULT_PATH NO_CACHE REQUIRED)
  set(${variable} ${${variable}}/${file} PARENT_SCOPE)
endfunction()

gradstep_from_pip(openblas_package scipy_openblas32)
gradstep_from_pip(json_include nlohmann_json/include)
gradstep_from_pip(GRADSTEP_DLPACK_DIR tvm_ffi/3rdparty/dlpack/include)

set(GRADSTEP_CBLAS_DIR ${openblas_package}/include)
set(GRADSTEP_OPENBLAS ${openblas_package}/lib/libscipy_openblas.so)
add_compile_definitions(GRADSTEP_SCIPY_OPENBLAS)

add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
target_include_directories(nlohmann_json::nlohmann_json INTERFACE ${json_include})

# Python itself needs this library, so it is there even where its header is not.
find_library(GRADSTEP_ZLIB NAMES z libz.so.1 REQUIRED)
add_library(ZLIB::ZLIB UNKNOWN IMPORTED)
set_target_properties(ZLIB::ZLIB PROPERTIES IMPORTED_LOCATION ${GRADSTEP_ZLIB})

install(PROGRAMS ${GRADSTEP_OPENBLAS} DESTINATION gradstep COMPONENT python)
foreach(package scipy_openblas32 nlohmann_json apache_tvm_ffi)
  file(GLOB licenses ${openblas_package}/../${package}-*.dist-info/licenses/*)
  install(FILES ${licenses} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${package} COMPONENT python)
endforeach()
