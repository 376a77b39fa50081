#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace hone {

enum class Architecture : std::uint8_t { x86_64, arm64 };

// The element type of a multiply's operands. Floats give float32 sums, and integers give int32 sums.
enum class OperandType : std::uint8_t { f32, f16, i16, bytes };

// A multiply-accumulate instruction that a register tile is built from. One instruction multiplies an m x k block of
// the LHS by a k x n block of the RHS, where n is the vector's count of 32-bit lanes divided by m.
struct MultiplyInstruction {
  std::string_view mnemonic;
  Architecture architecture = Architecture::x86_64;
  OperandType operand = OperandType::f32;
  int m = 1;
  int k = 1;
  int weight_offset = 0;            // Offset subtracted from a uint8 weight: 128 for signed-weight instructions.
  int temporary_registers = 0;      // Vector registers that a tile needs besides its accumulators and held operands.
  bool has_separate_add = false;    // Whether a second instruction accumulates the products.
  bool holds_lhs = false;           // Whether the LHS stays in registers, indexed by lane, instead of being broadcast.
  bool has_microkernel = false;     // Whether a micro-kernel is needed because Halide cannot emit the instruction.
  std::string_view cpu_feature;     // The feature that the instruction needs beyond its architecture's baseline.
  std::string_view halide_feature;  // The Halide feature that kernels enable where the target has it.
};

// For each architecture and operand type, a target uses the first instruction whose `cpu_feature` it has.
// clang-format off
inline constexpr std::array<MultiplyInstruction, 9> kMultiplyInstructions{{
    {.mnemonic = "vfmadd231ps", .temporary_registers = 1},
    {.mnemonic = "vpdpwssd", .operand = OperandType::i16, .k = 2, .temporary_registers = 1,
     .cpu_feature = "avx512_vnni"},
    {.mnemonic = "vpmaddwd", .operand = OperandType::i16, .k = 2, .temporary_registers = 2, .has_separate_add = true},
    {.mnemonic = "vpdpbusd", .operand = OperandType::bytes, .k = 4, .weight_offset = 128, .temporary_registers = 1,
     .cpu_feature = "avx512_vnni", .halide_feature = "avx512_zen4"},
    {.mnemonic = "fmla", .architecture = Architecture::arm64, .holds_lhs = true},
    {.mnemonic = "fmla", .architecture = Architecture::arm64, .operand = OperandType::f16, .temporary_registers = 4,
     .holds_lhs = true, .has_microkernel = true, .cpu_feature = "asimddp", .halide_feature = "arm_fp16"},
    {.mnemonic = "smlal", .architecture = Architecture::arm64, .operand = OperandType::i16, .holds_lhs = true},
    {.mnemonic = "ummla", .architecture = Architecture::arm64, .operand = OperandType::bytes, .m = 2, .k = 8,
     .temporary_registers = 2, .holds_lhs = true, .has_microkernel = true, .cpu_feature = "i8mm",
     .halide_feature = "arm_dot_prod"},
    {.mnemonic = "udot", .architecture = Architecture::arm64, .operand = OperandType::bytes, .k = 4, .holds_lhs = true,
     .cpu_feature = "asimddp", .halide_feature = "arm_dot_prod"},
}};
// clang-format on

// Returns the first instruction that has the given mnemonic, or nullptr if the table has none.
inline const MultiplyInstruction* find_multiply_instruction(std::string_view mnemonic) {
  const auto* found = std::ranges::find(kMultiplyInstructions, mnemonic, &MultiplyInstruction::mnemonic);
  return found == kMultiplyInstructions.end() ? nullptr : found;
}

}  // namespace hone
