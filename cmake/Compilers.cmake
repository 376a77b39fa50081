# Hone is built with GCC 16 or later. The sanitizer build uses Clang 22 or later, with that GCC's C++ library.
set(minimum_version_GNU 16)
set(minimum_version_Clang 22)
foreach(language C CXX)
  set(id "${CMAKE_${language}_COMPILER_ID}")
  set(version "${CMAKE_${language}_COMPILER_VERSION}")
  if(NOT DEFINED minimum_version_${id} OR version VERSION_LESS minimum_version_${id})
    set(compiler "${CMAKE_${language}_COMPILER}")
    # Without this entry scripts/build reconfigures from scratch, and so reads CC and CXX again.
    unset(CMAKE_HOME_DIRECTORY CACHE)
    message(FATAL_ERROR "Hone needs GCC 16 or later, but '${compiler}' is ${id} ${version}.\n"
                        "Put GCC 16 first on the PATH, or set CC and CXX to it. See docs/install.md.")
  endif()
endforeach()
