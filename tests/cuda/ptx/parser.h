#pragma once

#include <cstddef>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace hone::ptx {

// The error for text that is not valid PTX, or that uses a feature that the interpreter does not support.
struct ParseError : std::runtime_error {
  ParseError(int line, const std::string& what) : runtime_error("line " + std::to_string(line) + ": " + what) {}
};

// An operand of the form "x", "{x, y}", "[x]" or "[x+offset]", where x is a name or a number.
struct Operand {
  std::vector<std::string> words;
  bool is_address = false;
};

struct Statement {
  int line = 0;
  std::string guard;
  bool is_guard_negated = false;
  std::string opcode;  // The opcode with its modifiers, such as "ld.global.v4.b32".
  std::vector<Operand> operands;
};

struct Variable {
  std::string space;  // The state space, such as ".reg", ".param" or ".shared".
  std::string name;
  std::size_t bytes = 0;  // The variable's size, or 0 for an array of unspecified size.
  std::size_t alignment = 1;
  std::size_t register_count = 0;  // The number of registers, which is N in the declaration "%r<N>".
  bool is_pointer = false;

  // Whether `word` names this variable, or one of its registers.
  [[nodiscard]] bool has_name(std::string_view word) const;
};

// A name that a nested scope declares has a prefix that identifies the scope.
struct KernelEntry {
  std::string name;
  int version = 0;                                         // The module's .version, such as 78 for 7.8.
  int compute_capability = 0;                              // The module's .target, such as 80 for sm_80.
  std::vector<Variable> variables;                         // Module variables, then parameters, then body variables.
  std::map<std::string, std::vector<std::size_t>> limits;  // Launch limits, keyed by directive, such as ".maxntid".
  std::vector<Statement> statements;
  std::map<std::string, std::size_t> labels;
};

std::vector<KernelEntry> parse_entries(std::string_view text);

}  // namespace hone::ptx
