#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"
#include "support/process.h"
#include "targets/target.h"

// Wrappers of the C compiler and the linker. Each throws EnvironmentError if a tool is missing or fails.
namespace hone::aot {

// File contents keyed by repository path, as hone_embed in cmake/Embed.cmake generates them.
using SourceFiles = std::map<std::string, std::string>;

// Compiles C23 with _GNU_SOURCE for the baseline of the target's architecture, and returns the cached object's path.
// `source` may include "runtime/NAME.h" and any of `headers`.
fs::path compile_c_source(std::string_view source, const Target& target, const SourceFiles& headers = {});

// Compiles each .c file in `files` as compile_c_source does. The other files are available as headers.
std::vector<fs::path> compile_c_files(const SourceFiles& files, const Target& target);

// Throws unless the target's C compiler and the headers of its C library are installed.
void check_c_compiler(const Target& target);

// Compiles the runtime for `target`: contexts, with the thread pool for a CPU or the driver interface for a GPU.
std::vector<fs::path> compile_runtime(const Target& target);

// Links objects and archives with the C library. An ARM executable is static and supports any page size, so it runs on
// Android, on any Linux distribution and under qemu.
void link_executable(std::span<const fs::path> inputs, const Target& target, const fs::path& executable);

// Links an executable for a machine with an older or different C library. A CPU executable is static. A GPU
// executable must load the driver, so it needs glibc, but it requires no symbol versions.
void link_portable_executable(std::span<const fs::path> inputs, const Target& target, const fs::path& executable);

}  // namespace hone::aot
