#include "importer/ops/common/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "graph/ir/integer_ops.h"
#include "graph/reference/scalar_functions.h"
#include "importer/dynamic/size_arithmetic.h"

namespace hone::importer {
namespace {

bool is_float(ElementType type) { return type == ElementType::f32 || type == ElementType::f64; }

void check_same_type(const Operand& x, const Operand& y) {
  if (x.type == y.type) return;
  reject_model("its inputs must have one type, but are {} and {}", get_type_name(x.type), get_type_name(y.type));
}

// Returns whether `predicate` holds for every element of `x`, which is false unless they are static constants.
bool is_constant_with(const Operand& x, const auto& predicate) {
  if (!x.is_constant()) return false;
  const Operand distinct = x.remove_broadcast();
  if (!distinct.is_static_constant()) return false;
  for (std::int64_t i = 0; i < distinct.size().require_constant(); ++i) {
    if (!predicate(get_element(distinct, i))) return false;
  }
  return true;
}

std::int64_t to_int64(Scalar value) {
  if (value > std::numeric_limits<std::int64_t>::max()) reject_model("Hone cannot fold a uint64 above 2^63 - 1");
  return static_cast<std::int64_t>(value);
}

using ElementFunction = std::function<SymbolicElement(std::span<const SymbolicElement>)>;

// Returns the constant of `type` that applies `function` to the corresponding elements of the constant `operands`.
// Returns nullopt if they depend on symbols in a way that only the library can compute.
std::optional<Operand> try_map_elements(GraphBuilder& builder, ElementType type, std::vector<Operand> operands,
                                        const ElementFunction& function) {
  SymbolicShape shape;
  for (const Operand& x : operands) shape = builder.broadcast_shapes(shape, x.shape());
  const bool is_static = std::ranges::all_of(operands, &Operand::is_static_constant);
  SymbolicShape distinct_shape;
  for (Operand& x : operands) {
    if (!is_static) x = x.remove_broadcast();
    if (!x.view.is_static()) return std::nullopt;
    distinct_shape = builder.broadcast_shapes(distinct_shape, x.shape());
  }
  for (Operand& x : operands) x = builder.broadcast_view(x, distinct_shape);
  std::vector<SymbolicElement> elements(operands.size());
  const auto compute_element = [&](std::int64_t i) {
    for (std::size_t k = 0; k < operands.size(); ++k) elements[k] = get_symbolic_element(operands[k], i);
    return function(elements);
  };
  try {
    return builder.broadcast_view(make_symbolic_constant(type, distinct_shape, compute_element), shape);
  } catch (const UserError&) {
    if (is_static) throw;
    return std::nullopt;
  }
}

std::optional<Operand> try_fold_op(GraphBuilder& builder, const Elementwise& op, const Operand& x, const Operand& y) {
  if (!x.is_constant() || !y.is_constant()) return std::nullopt;
  const bool is_integral = !is_float(x.type) && !is_float(y.type) && has_integer_form(op.kind);
  const ElementType type = get_traits(op.kind).is_predicate ? ElementType::boolean : x.type;
  return try_map_elements(builder, type, {x, y}, [&](std::span<const SymbolicElement> elements) -> SymbolicElement {
    const auto* left = std::get_if<Scalar>(elements.data());
    const auto* right = std::get_if<Scalar>(&elements[1]);
    if (left == nullptr || right == nullptr) return apply_to_sizes(builder, op.kind, x.type, elements[0], elements[1]);
    if (is_integral) return static_cast<Scalar>(reference::evaluate_scalar(op, to_int64(*left), to_int64(*right)));
    if (x.type == ElementType::f32)
      return Scalar{reference::evaluate_scalar(op, static_cast<float>(*left), static_cast<float>(*right))};
    return Scalar{reference::evaluate_scalar(op, static_cast<double>(*left), static_cast<double>(*right))};
  });
}

std::optional<Operand> try_cast_constant(GraphBuilder& builder, const Operand& x, ElementType type) {
  // A conversion from float to int32 or int64 saturates, as in the kernels.
  const Scalar limit = is_float(x.type) && is_integer(type)
                           ? std::ldexp(1.0L, (8 * static_cast<int>(get_type_size(type))) - 1)
                           : std::numeric_limits<Scalar>::infinity();
  return try_map_elements(builder, type, {x}, [&](std::span<const SymbolicElement> elements) -> SymbolicElement {
    if (const auto* dynamic = std::get_if<DynamicElement>(elements.data())) return cast_size(builder, *dynamic, type);
    return std::clamp(std::get<Scalar>(elements[0]), -limit, limit - 1);
  });
}

// Converts an 8-bit activation's integers to float32. Returns any other operand unchanged.
Operand widen_operand(GraphBuilder& builder, const Operand& x) {
  return x.is_constant() || !is_8_bit(x.type) ? x : builder.dequantize_operand(x, make_unit_quantization(x.type));
}

// Converts the activation `x`, whose values are whole numbers, to the 8-bit `type`, wrapping on overflow.
Operand narrow_operand(GraphBuilder& builder, Operand x, ElementType type) {
  x = builder.apply_elementwise({ElementwiseOp::wrap, static_cast<float>(-get_uint8_offset(type))}, x);
  return reinterpret_type(builder.to_quantized_storage(x, make_unit_quantization(type)), type);
}

// Throws ImportError unless a kernel can apply `op` to operands of `type`.
void check_operand_type(const Elementwise& op, ElementType type) {
  const bool is_logical = get_traits(op.kind).is_predicate || is_masking(op.kind);
  const bool is_supported_integer = (is_integer(type) || is_8_bit(type)) && has_integer_form(op.kind);
  if (type == ElementType::f32 || is_supported_integer || (type == ElementType::boolean && is_logical)) return;
  reject_model("its input must be float32{}, but is {}",
               has_integer_form(op.kind) ? ", uint8, int8, int32 or int64" : "", get_type_name(type));
}

// Converts `result`, which `op` computed from widened operands of `type`, back to that type.
Operand restore_type(GraphBuilder& builder, const Elementwise& op, Operand result, ElementType type) {
  if (!is_8_bit(type) || get_traits(op.kind).is_predicate) return result;
  if (op.kind == ElementwiseOp::div) result = builder.apply_elementwise({ElementwiseOp::truncate}, result);
  return narrow_operand(builder, result, type);
}

// Returns whether `kind` returns its other operand when one is `x`, apart from the sign of a zero.
bool is_neutral_operand(ElementwiseOp kind, const Operand& x) {
  using enum ElementwiseOp;
  if (kind == add || kind == sub || kind == masked_fill) return find_uniform_value(x) == 0;
  return (kind == mul || kind == div || kind == pow || kind == masked_keep) && find_uniform_value(x) == 1;
}

// Returns x^exponent by cheaper operations than pow, if there are any.
std::optional<Operand> reduce_power(GraphBuilder& builder, const Operand& x, Scalar exponent) {
  if (exponent == 2) return apply_op(builder, kMul, x, x);
  if (exponent == 3) return apply_op(builder, kMul, apply_op(builder, kMul, x, x), x);
  if (x.type != ElementType::f32 || (std::abs(exponent) != 0.5 && exponent != -1)) return std::nullopt;
  const Operand root = exponent == -1 ? x : apply_op(builder, {ElementwiseOp::sqrt}, x);
  return exponent > 0 ? root : apply_op(builder, {ElementwiseOp::div}, make_scalar(1), root);
}

Operand apply_power(GraphBuilder& builder, const Operand& x, const Operand& y, const SymbolicShape& shape) {
  if (const std::optional<Scalar> exponent = find_uniform_value(y)) {
    if (const auto power = reduce_power(builder, x, *exponent)) return builder.broadcast_view(*power, shape);
  }
  if (x.type != ElementType::f32 && !is_integer(x.type))
    reject_model("its base must be float32, int32 or int64, not {}", get_type_name(x.type));
  const auto is_whole_number = [](Scalar value) { return value == std::trunc(value); };
  if (is_integer(x.type) && is_float(y.type) && !is_constant_with(y, is_whole_number))
    reject_model("its base is an integer, so its float exponent must be a constant of whole numbers");
  const auto is_float32 = [](Scalar value) { return static_cast<float>(value) == value; };
  if (x.type == ElementType::f32 && y.is_constant() && is_integer(y.type) && !is_constant_with(y, is_float32))
    reject_model("its integer exponent has no exact float32 value");
  return builder.apply_elementwise({ElementwiseOp::pow}, x, cast_operand(builder, y, x.type));
}

}  // namespace

std::optional<Scalar> find_uniform_value(const Operand& x) {
  if (!x.is_constant() || x.size() == 0 || !x.remove_broadcast().is_static_constant()) return std::nullopt;
  const Scalar first = get_element(x.remove_broadcast(), 0);
  const auto is_identical = [first](Scalar y) { return y == first && std::signbit(y) == std::signbit(first); };
  return is_constant_with(x, is_identical) ? std::optional(first) : std::nullopt;
}

Operand make_scalar_like(const Operand& x, Scalar value) {
  return make_constant(x.type, {}, [&](std::int64_t) { return value; });
}

Operand apply_op(GraphBuilder& builder, Elementwise op, const Operand& x) {
  if (x.is_constant()) {
    const std::optional<Operand> folded = try_fold_op(builder, op, x, make_scalar_like(x, 0));
    return folded ? *folded : apply_op(builder, op, builder.to_activation(x));
  }
  check_operand_type(op, x.type);
  return restore_type(builder, op, builder.apply_elementwise(op, widen_operand(builder, x)), x.type);
}

Operand apply_op(GraphBuilder& builder, Elementwise op, const Operand& x, const Operand& y) {
  if (op.is_reversed) return apply_op(builder, {op.kind, op.alpha, op.beta}, y, x);
  if (op.kind != ElementwiseOp::pow && !is_masking(op.kind)) check_same_type(x, y);
  if (const std::optional<Operand> folded = try_fold_op(builder, op, x, y)) return *folded;
  if (x.is_constant() && y.is_constant()) return apply_op(builder, op, builder.to_activation(x), y);
  check_operand_type(op, x.type);
  const SymbolicShape shape = builder.broadcast_shapes(x.shape(), y.shape());
  if (is_neutral_operand(op.kind, y)) return builder.broadcast_view(x, shape);
  if (get_traits(op.kind).is_commutative && is_neutral_operand(op.kind, x)) return builder.broadcast_view(y, shape);
  if (op.kind == ElementwiseOp::pow) return apply_power(builder, x, y, shape);
  const Operand result = builder.apply_elementwise(op, widen_operand(builder, x), widen_operand(builder, y));
  return restore_type(builder, op, result, x.type);
}

Operand cast_operand(GraphBuilder& builder, const Operand& x, ElementType type) {
  if (type == ElementType::f16) type = ElementType::f32;
  if (x.type == type) return x;
  if (x.is_constant()) {
    const std::optional<Operand> folded = try_cast_constant(builder, x, type);
    return folded ? *folded : cast_operand(builder, builder.to_activation(x), type);
  }
  if (!to_dtype(type)) {
    reject_model("its result is {}, but Hone computes in float32, uint8, int8, int32, int64 and bool",
                 get_type_name(type));
  }
  // The integers of a 4-bit or 16-bit activation are stored as float32.
  Operand source = to_dtype(x.type) ? widen_operand(builder, x) : reinterpret_type(x, ElementType::f32);
  if (!is_8_bit(type)) return source.type == type ? source : builder.convert_type(source, type);
  if (x.type == ElementType::f32) source = builder.apply_elementwise({ElementwiseOp::truncate}, source);
  return narrow_operand(builder, source, type);
}

Operand select_operand(GraphBuilder& builder, const Operand& mask, const Operand& if_true, const Operand& if_false) {
  if (mask.type != ElementType::boolean)
    reject_model("its condition must be bool, but is {}", get_type_name(mask.type));
  check_same_type(if_true, if_false);
  const SymbolicShape shape =
      builder.broadcast_shapes(mask.shape(), builder.broadcast_shapes(if_true.shape(), if_false.shape()));
  if (const std::optional<Scalar> condition = find_uniform_value(mask))
    return builder.broadcast_view(*condition != 0 ? if_true : if_false, shape);
  if (mask.is_constant() && if_true.is_constant() && if_false.is_constant()) {
    const auto select_element = [](std::span<const SymbolicElement> x) {
      return x[to_size(x[0]).require_constant() != 0 ? 1 : 2];
    };
    if (const auto folded = try_map_elements(builder, if_true.type, {mask, if_true, if_false}, select_element))
      return *folded;
  }

  const auto apply_mask = [&](ElementwiseOp kind, const Operand& x, Scalar fill) {
    return apply_op(builder, {kind, static_cast<float>(fill)}, x, mask);
  };
  const auto is_float32 = [](Scalar value) { return static_cast<float>(value) == value; };
  if (const auto fill = find_uniform_value(if_false); fill && is_float32(*fill))
    return builder.broadcast_view(apply_mask(ElementwiseOp::masked_keep, if_true, *fill), shape);
  if (const auto fill = find_uniform_value(if_true); fill && is_float32(*fill))
    return builder.broadcast_view(apply_mask(ElementwiseOp::masked_fill, if_false, *fill), shape);
  // Adding -0 changes no value, not even a zero.
  const Elementwise merge{if_true.type == ElementType::boolean ? ElementwiseOp::logical_or : ElementwiseOp::add};
  const Operand kept = apply_mask(ElementwiseOp::masked_keep, if_true, -0.0L);
  return apply_op(builder, merge, kept, apply_mask(ElementwiseOp::masked_fill, if_false, -0.0L));
}

}  // namespace hone::importer
