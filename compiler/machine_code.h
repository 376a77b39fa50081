#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "targets/target.h"

namespace hone::compiler {

struct Instruction {
  std::size_t address = 0;  // Byte offset within the section.
  std::string text;         // The disassembly in Intel syntax, with jump targets as section offsets.
  std::string isa_set;      // Zydis's name for the ISA extension, such as "AVX512_VNNI_512".
  std::optional<std::size_t> jump_target;
};

// Disassembles the executable sections of an x86-64 ELF object.
std::vector<Instruction> disassemble_object(std::string_view object);

// Returns the first instruction that needs a feature outside `target.cpu_features`.
std::optional<Instruction> find_unsupported_instruction(std::string_view object, const Target& target);

}  // namespace hone::compiler
