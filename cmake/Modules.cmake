add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)

# hone_glob(VARIABLE PATTERN...) lists the matching files under the current directory, at any depth.
macro(hone_glob variable)
  file(GLOB_RECURSE ${variable} CONFIGURE_DEPENDS ${ARGN})
endmacro()

# hone_unify_sources(TARGET) compiles the C++ sources of each of TARGET's directories as one translation unit, because
# most of a source's compile time is spent on its headers. CMake leaves out a source that has its own compile options.
# Clang's static analyzer follows an included source only if the includer's name contains "UnifiedSource".
function(hone_unify_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HONE_UNITY_BUILD} UNITY_BUILD_MODE GROUP
                                             UNITY_BUILD_FILENAME_PREFIX UnifiedSource_)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "[.]cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE directory)
    cmake_path(REMOVE_FILENAME directory)
    cmake_path(RELATIVE_PATH directory BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
    string(MAKE_C_IDENTIFIER "${directory}" group)
    set_property(SOURCE "${source}" PROPERTY UNITY_GROUP ${group})
  endforeach()
endfunction()

# hone_module(NAME [SOURCES PATTERN...] [EXCLUDE REGEX] [PUBLIC ...] [PRIVATE ...]) makes the library hone_NAME, by
# default from every C++ source under the current directory. Its include path holds a link to that directory alone,
# so a module can include only what it links.
function(hone_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCLUDE" "SOURCES;PUBLIC;PRIVATE")
  if(NOT arg_SOURCES)
    set(arg_SOURCES *.cpp)
  endif()
  hone_glob(sources ${arg_SOURCES})
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "/(${arg_EXCLUDE})$")
  endif()
  get_filename_component(directory "${CMAKE_CURRENT_SOURCE_DIR}" NAME)
  set(include_root "${PROJECT_BINARY_DIR}/include/${directory}")
  file(MAKE_DIRECTORY "${include_root}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${include_root}/${directory}" SYMBOLIC)
  add_library(hone_${name} STATIC ${sources})
  hone_unify_sources(hone_${name})
  target_include_directories(hone_${name} PUBLIC "${include_root}")
  target_link_libraries(hone_${name} PUBLIC ${arg_PUBLIC} PRIVATE fmt::fmt ${arg_PRIVATE})
endfunction()

# hone_test(NAME [SOURCES FILE...] LINK ...) makes the GoogleTest program NAME_test, by default from every C++ source
# under the current directory.
function(hone_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  if(NOT arg_SOURCES)
    hone_glob(arg_SOURCES *.cpp)
  endif()
  add_executable(${name}_test ${arg_SOURCES})
  hone_unify_sources(${name}_test)
  target_include_directories(${name}_test PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_test PRIVATE ${arg_LINK} fmt::fmt GTest::gmock GTest::gtest_main)
  target_compile_options(${name}_test PRIVATE -O0)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST
                       PROPERTIES ENVIRONMENT "HONE_CACHE=${PROJECT_BINARY_DIR}/test-cache"
                                  ENVIRONMENT_MODIFICATION HONE_TURNS=set:off)
endfunction()

# hone_python_test(NAME SCRIPT [ARGUMENT...]) registers a unittest script of the current directory as the test NAME.
function(hone_python_test name script)
  add_test(NAME ${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/${script}" ${ARGN})
  # unittest exits with 0 after a skip, so only its summary line shows one.
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "\nOK \\(skipped=")
endfunction()
