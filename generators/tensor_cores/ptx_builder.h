#pragma once

#include <fmt/format.h>

#include <array>
#include <bit>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "graph/ir/size.h"

// A builder of PTX text. It only names registers: ptxas allocates them, and removes repeated and unused values.
namespace hone::generators {

class PtxBuilder;

// A register, or a 32-bit integer constant.
struct PtxValue {
  PtxValue(int value = 0) : text(std::to_string(value)), constant(value) {}
  PtxValue(PtxBuilder& owner, std::string name) : builder(&owner), text(std::move(name)) {}

  PtxBuilder* builder = nullptr;
  std::string text;
  std::optional<int> constant;
};

}  // namespace hone::generators

template <>
struct fmt::formatter<hone::generators::PtxValue> : fmt::formatter<fmt::string_view> {
  auto format(const hone::generators::PtxValue& value, auto& context) const {
    return fmt::formatter<fmt::string_view>::format(value.text, context);
  }
};

namespace hone::generators {

// These operators emit unsigned 32-bit arithmetic, which wraps, and fold constants.
PtxValue operator+(const PtxValue& a, const PtxValue& b);
PtxValue operator*(const PtxValue& a, const PtxValue& b);
PtxValue operator/(const PtxValue& a, const PtxValue& b);
PtxValue operator%(const PtxValue& a, const PtxValue& b);
PtxValue operator^(const PtxValue& a, const PtxValue& b);

using PtxVector = std::array<PtxValue, 4>;
// Formats `values` as a vector operand, such as "{%a, %b}".
std::string format_vector(std::span<const PtxValue> values);

// A predicate register. An empty condition is always true.
using PtxCondition = std::optional<PtxValue>;
// Returns the prefix that makes an instruction depend on `condition`.
std::string format_guard(const PtxCondition& condition);

class PtxBuilder {
 public:
  PtxValue make_register() { return {*this, fmt::format("%word{}", word_count_++)}; }
  PtxValue make_pointer() { return {*this, fmt::format("%pointer{}", pointer_count_++)}; }
  PtxValue make_predicate() { return {*this, fmt::format("%predicate{}", predicate_count_++)}; }
  PtxVector make_vector() { return {make_register(), make_register(), make_register(), make_register()}; }
  std::string make_label() { return fmt::format("$label{}", label_count_++); }

  template <class... Arguments>
  void emit_instruction(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    body_ += fmt::format("\t{};\n", fmt::format(format, std::forward<Arguments>(arguments)...));
  }
  void emit_line(std::string_view line) { body_ += fmt::format("{}\n", line); }

  // Emits `opcode` with a new 32-bit register as its destination, and returns that register.
  PtxValue emit_operation(std::string_view opcode, const auto& first, const auto&... others) {
    PtxValue result = make_register();
    emit_instruction("{} {}, {}", opcode, result, (fmt::to_string(first) + ... + fmt::format(", {}", others)));
    return result;
  }
  // Returns a new register that holds `value`, and that later instructions may assign to.
  PtxValue make_variable(const PtxValue& value) { return emit_operation("mov.b32", value); }
  PtxValue make_float(float value) { return make_variable(std::bit_cast<int>(value)); }
  void assign_variable(const PtxValue& variable, const PtxValue& value) {
    emit_instruction("mov.b32 {}, {}", variable, value);
  }
  // Returns the result of the binary `opcode` on all of `values`, from left to right.
  PtxValue reduce_values(std::string_view opcode, std::span<const PtxValue> values);
  // Makes the instructions of `emit_body` depend on `condition`.
  void emit_if(const PtxValue& condition, const std::function<void()>& emit_body);
  // Emits a loop of `count` iterations, which ptxas does not unroll. `count` must be positive.
  void emit_loop(const PtxValue& count, const std::function<void(const PtxValue& index)>& emit_body);

  // Returns the condition that `a` is less than `b` as unsigned integers, and that `other` holds.
  PtxValue test_less(const PtxValue& a, const PtxValue& b, const PtxCondition& other = std::nullopt);
  // Returns the condition that `a` and `b` satisfy `comparison`, such as "lt". It is false if either is NaN.
  PtxValue compare_floats(std::string_view comparison, const PtxValue& a, const PtxValue& b);
  // Returns `a` if `condition` holds, and otherwise `b`.
  PtxValue select_value(const PtxCondition& condition, const PtxValue& a, const PtxValue& b);
  // Returns the address of element `index` of the array at `pointer`.
  PtxValue locate_element(const PtxValue& pointer, const PtxValue& index, int element_bytes);
  // Returns the value of `size`, given the value of each of its symbols.
  PtxValue evaluate_size(const Size& size, std::span<const PtxValue> symbols);

  // Returns the instructions as a block that declares its own registers.
  [[nodiscard]] std::string format_block() const;

 private:
  PtxValue evaluate_factor(const SizeFactor& factor, std::span<const PtxValue> symbols);

  std::string body_;
  int word_count_ = 0;
  int pointer_count_ = 0;
  int predicate_count_ = 0;
  int label_count_ = 0;
};

}  // namespace hone::generators
