#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "generators/cpu/microkernels/microkernel.h"

namespace hone::generators {

// Writes the source of the function kMicrokernelSymbol.
class AssemblyWriter {
 public:
  AssemblyWriter() { begin_function(kMicrokernelSymbol); }

  void begin_function(std::string_view symbol) {
    emit_line(".text\n.globl {0}\n.type {0}, %function\n.p2align 6\n{0}:", symbol);
  }

  void emit_line(std::string_view format, auto... values) {
    text_ += fmt::format(fmt::runtime(format), values...) + '\n';
  }

  // Returns the source, with the return instruction appended.
  [[nodiscard]] std::string get_source() const { return text_ + "ret\n.section .note.GNU-stack,\"\",%progbits\n"; }

 private:
  std::string text_;
};

// Writes an AArch64 function whose body may use every vector register.
class ArmAssemblyWriter : public AssemblyWriter {
 public:
  // `extension` is the assembler's name of the architecture extension that the body needs.
  explicit ArmAssemblyWriter(std::string_view extension) {
    emit_line(".arch armv8.2-a+{}", extension);
    emit_line("sub sp, sp, #64");
    transfer_saved_registers("stp");
  }

  // Sets the general register x`index` to the non-negative `value`.
  void emit_constant(int index, int value) {
    emit_line("movz x{}, #{}", index, value & 0xFFFF);
    emit_line("movk x{}, #{}, lsl #16", index, value >> 16);
  }

  std::string finish_function() {
    transfer_saved_registers("ldp");
    emit_line("add sp, sp, #64");
    return get_source();
  }

 private:
  void transfer_saved_registers(std::string_view instruction) {
    for (int d = 8; d < 16; d += 2) emit_line("{} d{}, d{}, [sp, #{}]", instruction, d, d + 1, 8 * (d - 8));
  }
};

}  // namespace hone::generators
