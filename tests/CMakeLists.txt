find_package(GTest REQUIRED)
include(GoogleTest)
add_compile_definitions(HONE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
configure_file(.clang-tidy . COPYONLY) # clang-tidy looks for its configuration from the unity files' directories.

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH directory)
  add_subdirectory("${directory}")
endforeach()
