#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

// Static performance analysis of ARM kernels. Both functions throw EnvironmentError if an LLVM tool fails.
namespace hone::aot {

struct HotLoop {
  std::vector<std::string> instructions;  // The loop's assembly text, with every address replaced by ".".
  int multiply_count = 0;                 // Number of vector multiply instructions.
  int mac_count = 0;                      // Number of scalar multiply-accumulates that those instructions perform.
  int stack_access_count = 0;             // Number of spills and reloads.
};

// Finds the innermost loop with the most multiplies, preferring loops that store no results, which excludes the
// Winograd transforms. Returns nullopt if no loop has a multiply.
std::optional<HotLoop> find_hot_loop(const std::filesystem::path& object);

// Simulates `loop` with llvm-mca, assuming that all loads hit L1. `core` is an LLVM CPU name, such as "neoverse-n1".
double estimate_cycles_per_iteration(const HotLoop& loop, const std::string& core);

}  // namespace hone::aot
