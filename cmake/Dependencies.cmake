# Finds every dependency first, so that one message lists all missing packages.
set(missing_packages)

# hone_find(DEBIAN-PACKAGE NAME [FIND-PACKAGE-OPTION...])
macro(hone_find debian_package name)
  find_package(${name} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

# hone_find_module(DEBIAN-PACKAGE NAME PKG-CONFIG-MODULE) makes the target PkgConfig::NAME.
macro(hone_find_module debian_package name module)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
hone_find(pkgconf PkgConfig)
hone_find(libbenchmark-dev benchmark)
hone_find(libboost-dev Boost CONFIG)
hone_find(libcli11-dev CLI11)
hone_find(libfmt-dev fmt)
hone_find(libprotobuf-dev Protobuf)
hone_find(libonnx-dev ONNX)
hone_find(libsqlite3-dev SQLite3)
if(SQLite3_FOUND)
  hone_find(libsqlitecpp-dev SQLiteCpp)
  if(SQLiteCpp_FOUND)
    # Debian's headers use the fixed-width integer types without including their header.
    target_compile_options(SQLiteCpp INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include cstdint>")
  endif()
  # Debian's SQLiteCpp links SQLite by a name that recent CMake warns about.
  set_property(TARGET SQLite::SQLite3 PROPERTY DEPRECATION)
else()
  list(APPEND missing_packages libsqlitecpp-dev)
endif()
hone_find(libzydis-dev zydis)
hone_find(nlohmann-json3-dev nlohmann_json)
hone_find_module(coinor-libcbc-dev cbc cbc)
hone_find_module(libcpuinfo-dev cpuinfo libcpuinfo)
hone_find_module(libstb-dev stb stb)
hone_find_module(libxxhash-dev xxhash libxxhash)

find_path(HONE_LLVM_BIN llvm-objcopy HINTS ENV HONE_LLVM_BIN /usr/lib/llvm-22/bin DOC "The directory of LLVM 22's programs")
if(NOT EXISTS "${HONE_LLVM_BIN}/llvm-objcopy" OR NOT EXISTS "${HONE_LLVM_BIN}/ld.lld")
  unset(HONE_LLVM_BIN CACHE)
  list(APPEND missing_packages lld-22 llvm-22)
endif()

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "Hone needs more packages. On Debian 12, run as root:\n  apt-get install ${missing_packages}")
endif()

# Halide's wheel is in pip's build environment, or in .tools after scripts/setup. Halide_ROOT can name another copy.
if(SKBUILD)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "from importlib.metadata import distribution as d; print(d('halide').locate_file(''))"
    OUTPUT_VARIABLE site_packages OUTPUT_STRIP_TRAILING_WHITESPACE)
else()
  file(GLOB site_packages "${PROJECT_SOURCE_DIR}/.tools/lib/python3*/site-packages")
endif()
list(TRANSFORM site_packages APPEND /halide/lib64/cmake OUTPUT_VARIABLE halide_wheel)
list(APPEND CMAKE_PREFIX_PATH ${halide_wheel})
set(CMAKE_DISABLE_FIND_PACKAGE_Halide_Python ON) # It would warn that Python has no headers.
find_package(Halide 21.0.0 EXACT QUIET)
if(NOT Halide_FOUND)
  message(FATAL_ERROR "Hone needs Halide 21.0.0. Run scripts/setup, or set Halide_ROOT to a copy of it.")
endif()
