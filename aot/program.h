#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aot/constants.h"
#include "aot/layout_spec.h"
#include "graph/model.h"

// The memory plan. All addresses are offsets into a few regions whose base addresses the
// runtime supplies, so inference allocates nothing:
//
//   Region          Instances        Contents
//   constants       one per library  padding | every layer's parameters | unpacked weights | padding
//   packed          one per library  each layer's packed weights, which the pack steps write once
//   arena           one per context  padding | activations, and scratch on a GPU | padding | error flags
//   scratch         one per thread   one CPU kernel's temporaries; sized for the largest
//   inputs, outputs one per call     the caller's tensors
//
// runtime/layout/ assigns the arena offsets. A Program has those for whole tensors at the nominal shapes. A context
// that runs in bands, or at other shapes, computes its own from the Program's LayoutSpec.
//
// Kernels may read up to `overread_bytes` outside a tensor, but never write outside one. Overreads into a neighboring
// tensor are harmless, so only the two ends of a region need padding.
namespace hone::aot {

// A byte offset into a hone_region. The fields correspond to hone_argument in runtime/step.h.
struct RegionAddress {
  int region = 0;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  bool is_written = false;
};

struct ProgramStep {
  CompiledFunction function;
  std::vector<RegionAddress> arguments;
  bool needs_exact_division = false;  // Whether a GPU step's quantized output depends on a float division.
};

struct PackStep {
  ProgramStep step;
  ByteRange releasable;
};

// A plan with an address for every tensor. The fields correspond to hone_program in runtime/program.h.
struct Program {
  std::vector<PackStep> pack_steps;
  std::vector<ProgramStep> run_steps;
  // The address of every activation that a layer reads or writes. Later layers overwrite activations in the arena.
  std::map<ValueId, RegionAddress> addresses;
  int io_count = 0;
  std::size_t constants_padding = 0;
  std::size_t packed_bytes = 0;
  std::size_t arena_bytes = 0;
  std::size_t scratch_bytes = 0;
  bool has_error_flags = false;
  std::size_t error_flags_offset = 0;
  LayoutSpec layout_spec;
  bool needs_layout = false;  // Whether the program is dynamic or has chains, so that its source has `layout_spec`.
};

Program make_program(const Model& model, const ConstantPool& constants, const Plan& plan,
                     ShapeMode mode = ShapeMode::nominal);

// Returns C source that defines `const hone_program SYMBOL`. Sources for several symbols can be concatenated.
std::string emit_program_source(const Program& program, std::string_view symbol);

// Returns a C string literal for any `text`.
std::string format_string_literal(std::string_view text);

// Returns the distinct object files that define the programs' functions. A GPU object holds source text and launches.
std::vector<std::filesystem::path> get_kernel_objects(std::span<const Program> programs, const Target& target);

}  // namespace hone::aot
