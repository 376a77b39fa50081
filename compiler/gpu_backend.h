#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "compiler/lowering.h"

namespace hone::compiler {

inline constexpr const char* kSharedMemory = "shared";   // The name of a kernel's only shared-memory buffer.
inline constexpr const char* kSymbolBuffer = "symbols";  // The buffer with the values of a workload's symbols.

struct GpuKernel {
  Stmt body;            // The block and thread loops, on raw pointers.
  KernelLaunch launch;  // The launch dimensions. `launch.entry` is empty.
};

// Converts a single-thread pipeline (see schedules/gpu/loop_nest.h) into a kernel. `lowered` must have assertions.
GpuKernel make_gpu_kernel(const Stmt& lowered, const KernelGenerator& generator);

// A Halide GPU code generator, with the passes that implement exact arithmetic and KernelSignature's entry points.
struct GpuBackend {
  std::unique_ptr<ir::CodeGen_GPU_Dev> (*make_codegen)();
  Stmt (*lower_operations)(const Stmt& kernel);
  std::string (*patch_source)(std::string text, const KernelSignature& signature);
};

extern const GpuBackend kPtxBackend;
extern const GpuBackend kOpenClBackend;

inline Halide::Target make_device_target(std::vector<Halide::Target::Feature> features) {
  features.push_back(Halide::Target::StrictFloat);
  return {Halide::Target::OSUnknown, Halide::Target::ArchUnknown, 64, features};
}

// Returns the offset of `marker`, a string that the back end always emits, searching `text` from `start`.
inline std::size_t find_marker(const std::string& text, const std::string& marker, std::size_t start = 0) {
  const std::size_t offset = text.find(marker, start);
  if (offset == std::string::npos) throw std::logic_error("the generated source does not contain '" + marker + "'");
  return offset;
}

}  // namespace hone::compiler
