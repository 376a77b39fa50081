#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "targets/multiply_instruction.h"

namespace hone {

enum class GpuApi : std::uint8_t { none, cuda, opencl };

// A core that is typical of those that select an ARM variant, and that llvm-mca has a model of.
struct ReferenceCore {
  std::string_view name;
  std::string_view llvm_name;
  std::array<std::size_t, 3> cache_kibibytes{};  // The sizes of the L1, L2 and L3 caches.
  double clock_hertz = 0;
  int float32_macs_per_cycle = 0;
  int int8_macs_per_cycle = 0;
};

// An instruction set that Hone generates code for, on one platform.
struct Target {
  std::string name;                       // The canonical Halide target string, such as "x86-64-linux-avx2".
  std::string halide_target;              // The Halide target string, without MultiplyInstruction::halide_feature.
  std::vector<std::string> cpu_features;  // The CPU features that generated code may use, by /proc/cpuinfo name.
  int vector_bytes = 0;
  int vector_registers = 0;
  Architecture architecture = Architecture::x86_64;
  std::string platform = "x86-64-linux";  // The platform, which is the prefix of `name`.
  GpuApi gpu = GpuApi::none;              // The API that runs the kernels, in which case `architecture` is the host's.
  std::vector<const MultiplyInstruction*> instructions{};  // The supported rows of kMultiplyInstructions.
  ReferenceCore reference_core{};

  [[nodiscard]] bool is_gpu() const { return gpu != GpuApi::none; }
  [[nodiscard]] int get_lane_count() const { return vector_bytes / 4; }
  // Returns the preferred instruction for `operand`, or nullptr if the target has none.
  [[nodiscard]] const MultiplyInstruction* find_instruction(OperandType operand) const;
  // Returns a CPU target's widest instruction for quantized layers.
  [[nodiscard]] const MultiplyInstruction& get_integer_instruction() const;
};

// Returns the CPU targets grouped by platform, and within a platform from the most to the least capable.
const std::vector<Target>& get_cpu_targets();

const Target& get_gpu_target(GpuApi api);

// Returns "CUDA" or "OpenCL".
std::string_view to_string(GpuApi api);

// Parses "host", "host-cuda", "host-opencl" or a Halide target string. Throws UserError if `text` is unsupported.
Target parse_target(std::string_view text);

// Parses comma-separated targets of one platform into a library's variants, the most capable first. A platform's
// name stands for its default variants. Throws UserError.
std::vector<Target> parse_variants(std::string_view text);

// Returns the shortest text that parse_variants parses into `variants`.
std::string format_variants(std::span<const Target> variants);

}  // namespace hone
