# The build directory, an installation and a Python environment share one layout, and each can be moved:
#   bin/tune, and hone-compile beside it
#   share/cmake/Hone, for find_package(Hone)
#   lib/*/*/hone, the Python package, which finds `tune` by its relative path
include(CMakePackageConfigHelpers)
set(package "${PROJECT_BINARY_DIR}/share/cmake/Hone")
configure_file(cmake/HoneConfig.cmake "${package}/HoneConfig.cmake" COPYONLY)
write_basic_package_version_file("${package}/HoneConfigVersion.cmake" COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
set(python_packages lib/hone/python)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/${python_packages}")
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/python/hone" "${PROJECT_BINARY_DIR}/${python_packages}/hone" SYMBOLIC)

if(SKBUILD)
  set(python_packages "${SKBUILD_PLATLIB_DIR}")
  set(bin "${SKBUILD_SCRIPTS_DIR}")
  set(share "${SKBUILD_DATA_DIR}/share")
  # Halide comes from its own wheel. These are pip's package directories, relative to its install prefix.
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(python "python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")
  set(halide_directories lib/${python}/site-packages lib64/${python}/site-packages lib/${python}/dist-packages .)
  list(TRANSFORM halide_directories APPEND /halide/lib64)
else()
  set(bin bin)
  set(share share)
  # The build's copy of Halide may be deleted with the checkout.
  set(halide_directories lib/hone)
  install(IMPORTED_RUNTIME_ARTIFACTS Halide::Halide DESTINATION ${halide_directories})
endif()

list(TRANSFORM halide_directories PREPEND "$ORIGIN/../")
set_target_properties(hone-compile PROPERTIES INSTALL_RPATH "${halide_directories}")
install(TARGETS tune hone-compile DESTINATION "${bin}")
install(DIRECTORY "${package}" DESTINATION "${share}/cmake")
install(DIRECTORY python/hone DESTINATION "${python_packages}" PATTERN __pycache__ EXCLUDE)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION "${share}/doc/hone")
install(DIRECTORY docs examples DESTINATION "${share}/doc/hone" PATTERN *.db EXCLUDE)
# A copy keeps the time of its original, so libraries that an earlier Hone built since then would look up to date.
install(CODE [[file(TOUCH_NOCREATE "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/bin/tune")]])
