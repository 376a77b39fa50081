#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hone::aot {

// The per-thread resource usage of one kernel.
struct KernelResources {
  std::string entry;
  int register_count = 0;
  int spill_bytes = 0;  // Sum of the spill stores and spill loads.
  int stack_bytes = 0;
};

// Assembles a PTX file for an `architecture` such as "sm_80", with the ptxas on PATH or in /usr/local/cuda/bin. Entries
// are in ptxas's order, not the file's. Returns nullopt if no ptxas supports the architecture and the PTX version.
// Throws CheckError if ptxas rejects the file, and EnvironmentError if it is killed.
std::optional<std::vector<KernelResources>> assemble_ptx(const std::filesystem::path& ptx,
                                                         std::string_view architecture);

}  // namespace hone::aot
