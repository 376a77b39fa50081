# The code version is a hash of the sources that determine a kernel's code.
hone_glob(kernel_sources ../compiler/* ../generators/* ../graph/ir/* ../schedules/* ../targets/*)
# These only choose among schedules.
list(FILTER kernel_sources EXCLUDE REGEX "(_space|cost_model|enumeration|device_info)\\.[a-z]+$")
list(FILTER kernel_sources INCLUDE REGEX "\\.(h|cpp)$")
set(version_header "${CMAKE_CURRENT_BINARY_DIR}/code_version.h")
add_custom_command(
  OUTPUT "${version_header}"
  COMMAND "${CMAKE_COMMAND}" "-Dfiles=${kernel_sources}" "-Dhalide=${Halide_VERSION}" "-Doutput=${version_header}"
          -P "${PROJECT_SOURCE_DIR}/cmake/CodeVersion.cmake"
  DEPENDS ${kernel_sources}
  VERBATIM)

hone_module(aot PUBLIC hone_constants hone_runtime PRIVATE Boost::headers)
target_sources(hone_aot PRIVATE "${version_header}")
target_include_directories(hone_aot PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_definitions(hone_aot PRIVATE HONE_VERSION="${PROJECT_VERSION}")
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize=address")
  target_compile_definitions(hone_aot PRIVATE HONE_ASAN)
endif()
add_dependencies(hone_aot hone-compile)
hone_embed(hone_aot get_binding_templates bindings/*.in)
hone_embed(hone_aot get_runtime_sources ../runtime/*.[ch] ../support/cores/*.[ch])
