#include "generators/tensor_cores/ptx_builder.h"

#include <bit>
#include <cstdint>
#include <functional>
#include <stdexcept>

namespace hone::generators {
namespace {

PtxValue apply_operator(std::string_view opcode, const PtxValue& a, const PtxValue& b, const auto& fold) {
  if (a.constant && b.constant)
    return static_cast<int>(fold(static_cast<std::uint32_t>(*a.constant), static_cast<std::uint32_t>(*b.constant)));
  return (a.constant ? b : a).builder->emit_operation(opcode, a, b);
}

// Returns the base-2 logarithm of `value`, if it is a constant power of two.
std::optional<int> find_exponent(const PtxValue& value) {
  const auto bits = static_cast<std::uint32_t>(value.constant.value_or(0));
  return std::has_single_bit(bits) ? std::optional(std::countr_zero(bits)) : std::nullopt;
}

}  // namespace

PtxValue operator+(const PtxValue& a, const PtxValue& b) {
  if (a.constant == 0) return b;
  return b.constant == 0 ? a : apply_operator("add.s32", a, b, std::plus{});
}

PtxValue operator*(const PtxValue& a, const PtxValue& b) {
  if (a.constant == 0 || b.constant == 1) return a;
  return b.constant == 0 || a.constant == 1 ? b : apply_operator("mul.lo.s32", a, b, std::multiplies{});
}

PtxValue operator/(const PtxValue& a, const PtxValue& b) {
  const std::optional<int> exponent = find_exponent(b);
  if (!exponent) return apply_operator("div.u32", a, b, std::divides{});
  return *exponent == 0 ? a : apply_operator("shr.u32", a, *exponent, [](auto x, auto y) { return x >> y; });
}

PtxValue operator%(const PtxValue& a, const PtxValue& b) {
  const std::optional<int> exponent = find_exponent(b);
  if (!exponent) return apply_operator("rem.u32", a, b, std::modulus{});
  return *exponent == 0 ? 0 : apply_operator("and.b32", a, (1 << *exponent) - 1, std::bit_and{});
}

PtxValue operator^(const PtxValue& a, const PtxValue& b) {
  return b.constant == 0 ? a : apply_operator("xor.b32", a, b, std::bit_xor{});
}

std::string format_vector(std::span<const PtxValue> values) { return fmt::format("{{{}}}", fmt::join(values, ", ")); }

std::string format_guard(const PtxCondition& condition) { return condition ? fmt::format("@{} ", *condition) : ""; }

PtxValue PtxBuilder::reduce_values(std::string_view opcode, std::span<const PtxValue> values) {
  PtxValue result = values.front();
  for (const PtxValue& value : values.subspan(1)) result = emit_operation(opcode, result, value);
  return result;
}

void PtxBuilder::emit_if(const PtxValue& condition, const std::function<void()>& emit_body) {
  const std::string end = make_label();
  emit_instruction("@!{} bra {}", condition, end);
  emit_body();
  emit_line(end + ":");
}

void PtxBuilder::emit_loop(const PtxValue& count, const std::function<void(const PtxValue& index)>& emit_body) {
  const PtxValue index = make_variable(0);
  const std::string start = make_label();
  emit_line(start + ":");
  emit_instruction(".pragma \"nounroll\"");
  emit_body(index);
  assign_variable(index, index + 1);
  emit_instruction("@{} bra {}", test_less(index, count), start);
}

PtxValue PtxBuilder::compare_floats(std::string_view comparison, const PtxValue& a, const PtxValue& b) {
  PtxValue result = make_predicate();
  emit_instruction("setp.{}.f32 {}, {}, {}", comparison, result, a, b);
  return result;
}

PtxValue PtxBuilder::test_less(const PtxValue& a, const PtxValue& b, const PtxCondition& other) {
  PtxValue result = make_predicate();
  emit_instruction("setp.lt.u32 {}, {}, {}", result, a, b);
  if (other) emit_instruction("and.pred {0}, {0}, {1}", result, *other);
  return result;
}

PtxValue PtxBuilder::select_value(const PtxCondition& condition, const PtxValue& a, const PtxValue& b) {
  return condition && a.text != b.text ? emit_operation("selp.b32", a, b, *condition) : a;
}

PtxValue PtxBuilder::locate_element(const PtxValue& pointer, const PtxValue& index, int element_bytes) {
  PtxValue address = make_pointer();
  emit_instruction("mad.wide.u32 {}, {}, {}, {}", address, index, element_bytes, pointer);
  return address;
}

PtxValue PtxBuilder::evaluate_size(const Size& size, std::span<const PtxValue> symbols) {
  PtxValue sum = 0;
  for (const auto& [coefficient, factors] : size.get_terms()) {
    PtxValue product = static_cast<int>(coefficient);
    for (const SizeFactor& factor : factors) product = product * evaluate_factor(factor, symbols);
    sum = sum + product;
  }
  return sum;
}

PtxValue PtxBuilder::evaluate_factor(const SizeFactor& factor, std::span<const PtxValue> symbols) {
  if (factor.op == SizeOp::symbol) return symbols[factor.left.nominal()];
  const PtxValue left = evaluate_size(factor.left, symbols);
  const PtxValue right = evaluate_size(factor.right, symbols);
  if (factor.op == SizeOp::minimum) return emit_operation("min.s32", left, right);
  if (factor.op == SizeOp::maximum) return emit_operation("max.s32", left, right);
  if (factor.op != SizeOp::divide || factor.right.get_bounds().min < 1)
    throw std::logic_error("a main loop's sizes have no scale, and no divisor below 1");
  // div.s32 rounds toward zero, so the quotient is one too high if the remainder is negative.
  const PtxValue correction = emit_operation("shr.s32", emit_operation("rem.s32", left, right), 31);
  return emit_operation("div.s32", left, right) + correction;
}

std::string PtxBuilder::format_block() const {
  return fmt::format("{{\n\t.reg .b32 %word<{}>;\n\t.reg .b64 %pointer<{}>;\n\t.reg .pred %predicate<{}>;\n{}}}\n",
                     word_count_, pointer_count_, predicate_count_, body_);
}

}  // namespace hone::generators
