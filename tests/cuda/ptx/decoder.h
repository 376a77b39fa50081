#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tests/cuda/ptx/interpreter.h"
#include "tests/cuda/ptx/parser.h"

namespace hone::ptx {

// Decodes an entry's statements into instructions. An unconsumed modifier or operand is an error, so an unsupported
// instruction is never executed as a simpler one.
class Decoder {
 public:
  explicit Decoder(const KernelEntry& entry);
  Kernel decode() &&;

  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] const Operand& get_operand(std::size_t index) const;
  [[nodiscard]] std::size_t get_operand_count() const { return statement_->operands.size(); }
  Instruction& instruction() { return kernel_.instructions.back(); }

  // Consumes all modifiers, if the statement's whole opcode is `opcode`.
  bool take_opcode(std::string_view opcode);
  bool take_modifier(std::string_view modifier);
  // Consumes the first of `modifiers` that the statement has, and returns its index in that list.
  std::optional<std::size_t> take_any_modifier(std::initializer_list<std::string_view> modifiers);
  // Consumes one of the comparison `operators`, whose index plus 1 is its mask for compare_operands.
  bool take_comparison(std::initializer_list<std::string_view> operators);

  // The next four functions consume operands, and assign them to the instruction's next slots.
  void take_scalars(std::size_t count);
  void take_lanes(std::size_t index, std::size_t count);
  void take_address(std::size_t index);
  void take_label();

  // Throws unless the module's .target and .version, each in units of 0.1, are at least these.
  void require_target(int compute_capability, int version) const;
  void mark_non_coherent_load() { has_non_coherent_load_ = true; }
  void mark_dependency_wait() { kernel_.has_dependency_wait = true; }

  [[noreturn]] void throw_error(const std::string& reason = "is not supported") const;

 private:
  void allocate_variable(const Variable& variable);
  void decode(const Statement& statement);
  RegisterSlot get_slot(const std::string& word);

  const KernelEntry& entry_;
  Kernel kernel_;
  std::map<std::string, std::uint64_t> addresses_;
  std::unordered_map<std::string, RegisterSlot> slots_;

  bool has_non_coherent_load_ = false;

  const Statement* statement_ = nullptr;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  std::size_t taken_slot_count_ = 0;
  std::size_t taken_operand_count_ = 0;
};

// Each decoder returns null if the current instruction is not in its family.
ExecuteFunction decode_asynchronous(Decoder& decoder);
ExecuteFunction decode_warp_level(Decoder& decoder);
ExecuteFunction decode_narrow_float(Decoder& decoder);
ExecuteFunction decode_data_movement(Decoder& decoder);
ExecuteFunction decode_float(Decoder& decoder);
ExecuteFunction decode_integer(Decoder& decoder);

StateSpace take_space(Decoder& decoder);

// Returns the value of the float16 in the low half of `bits`.
float widen_float16(std::uint64_t bits);

// A comparison operator is encoded in `immediate` as the bit mask of the outcomes for which it is true.
template <class T>
bool compare_operands(const Instruction& instruction, T a, T b) {
  enum Outcome : std::uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
  return (instruction.immediate & (a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered)) != 0;
}

}  // namespace hone::ptx
