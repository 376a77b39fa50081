#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "aot/library_text.h"
#include "aot/toolchain.h"

// The files that make an archive usable from CMake, from a dynamic loader and from Java.
namespace hone::aot {

inline bool is_android(const Target& target) { return target.platform.ends_with("android"); }

// Returns NAMEConfig.cmake, which defines NAME::NAME, and NAME::NAME_shared if there is a shared library.
std::string emit_cmake_package(const LibrarySpec& spec);

// Returns "libNAME.so".
std::string get_shared_library_name(const LibraryOptions& options);

// Links every member of `inputs` into the shared library `output`, without the target's C library.
void link_shared_library(std::span<const fs::path> inputs, const Target& target, const fs::path& output);

// The paths of a Java binding's files, relative to the library's directory.
struct JavaPaths {
  fs::path source;          // "java/PACKAGE/CLASS.java"
  fs::path native_library;  // "jniLibs/ABI/libNAME.so"
};

// The following functions require `spec.options.jni_class`.
JavaPaths get_java_paths(const LibrarySpec& spec);
std::string emit_java_class(const LibrarySpec& spec);
// Returns the C definitions of the class's native methods. They include NAME.h as "library.h".
std::string emit_jni_source(const LibrarySpec& spec);

}  // namespace hone::aot
