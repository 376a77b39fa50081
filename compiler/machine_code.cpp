#include "compiler/machine_code.h"

#include <Zydis/Zydis.h>
#include <elf.h>

#include <map>
#include <stdexcept>

#include "runtime/cpu_features.h"
#include "support/bytes.h"

namespace hone::compiler {
namespace {

void disassemble_section(std::string_view code, std::vector<Instruction>& instructions) {
  for (std::size_t address = 0; address < code.size();) {
    ZydisDisassembledInstruction decoded;
    if (ZYAN_FAILED(ZydisDisassembleIntel(ZYDIS_MACHINE_MODE_LONG_64, address, &code[address], code.size() - address,
                                          &decoded))) {
      throw std::logic_error("cannot decode the instruction at offset " + std::to_string(address));
    }
    Instruction instruction{address, static_cast<const char*>(decoded.text),
                            ZydisISASetGetString(decoded.info.meta.isa_set)};
    address += decoded.info.length;
    if (decoded.info.meta.category == ZYDIS_CATEGORY_COND_BR) {
      instruction.jump_target = address + decoded.operands[0].imm.value.s;
    }
    instructions.push_back(instruction);
  }
}

// Returns whether the x86-64 baseline or one of the target's CPU features includes the Zydis ISA set `isa_set`.
bool is_isa_set_supported(std::string isa_set, const Target& target) {
  // The name of an AVX-512 set ends in a vector width. Narrow widths need VL, which every AVX-512 target has.
  if (isa_set.starts_with("AVX512")) isa_set.erase(isa_set.rfind('_'));
  std::string supported = " I86 I186 I386 I486REAL PENTIUMREAL PPRO CMOV FAT_NOP LONGMODE PAUSE SSE SSE2 SSE_PREFETCH ";
#define HONE_ISA_SETS(name, status, leaf, subleaf, reg, bit, state, isa_sets) {#name, isa_sets},
  static const std::map<std::string, std::string> feature_sets{HONE_X86_FEATURES(HONE_ISA_SETS)};
  for (const std::string& feature : target.cpu_features) supported += feature_sets.at(feature) + " ";
  return supported.contains(" " + isa_set + " ");
}

}  // namespace

std::vector<Instruction> disassemble_object(std::string_view object) {
  std::vector<Instruction> instructions;
  const auto header = read_struct<Elf64_Ehdr>(object, 0);
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const auto section = read_struct<Elf64_Shdr>(object, header.e_shoff + (i * header.e_shentsize));
    if ((section.sh_flags & SHF_EXECINSTR) != 0) {
      disassemble_section(object.substr(section.sh_offset, section.sh_size), instructions);
    }
  }
  return instructions;
}

std::optional<Instruction> find_unsupported_instruction(std::string_view object, const Target& target) {
  // ARM code needs no audit, because Halide enables exactly the requested ARM features.
  if (target.architecture != Architecture::x86_64) return std::nullopt;
  for (const Instruction& instruction : disassemble_object(object)) {
    if (!is_isa_set_supported(instruction.isa_set, target)) return instruction;
  }
  return std::nullopt;
}

}  // namespace hone::compiler
