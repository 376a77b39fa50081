cmake_minimum_required(VERSION 4.4)
project(Hone VERSION 0.3.0 LANGUAGES C CXX)

include(cmake/Compilers.cmake)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

option(HONE_TESTS "Build the tests" ON)
option(HONE_UNITY_BUILD "Compile the C++ sources of a directory as one translation unit" ON)

include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)
include(cmake/Modules.cmake)

foreach(directory support graph io models importer rewrite targets schedules generators compiler runtime aot db harness
                  search bundles session reports nightly cli)
  add_subdirectory(${directory})
endforeach()

include(cmake/Install.cmake)

if(HONE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
