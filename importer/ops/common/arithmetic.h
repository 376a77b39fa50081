#pragma once

#include <optional>

#include "importer/graph_builder.h"

// Elementwise arithmetic with ONNX's semantics, on constants and activations of any element type. Operands are
// broadcast, and a result whose operands are all constants is a constant.
namespace hone::importer {

Operand apply_op(GraphBuilder& builder, Elementwise op, const Operand& x);
// `x` and `y` must have one type, unless `y` is a mask or an exponent.
Operand apply_op(GraphBuilder& builder, Elementwise op, const Operand& x, const Operand& y);

// Converts `x` to `type`, as Cast does. A float16 is a float32.
Operand cast_operand(GraphBuilder& builder, const Operand& x, ElementType type);

// Returns `if_true` where the bool `mask` is true, and `if_false` elsewhere.
Operand select_operand(GraphBuilder& builder, const Operand& mask, const Operand& if_true, const Operand& if_false);

// Returns the value of a constant whose elements are all identical.
std::optional<Scalar> find_uniform_value(const Operand& x);

// Returns a scalar constant with the element type of `x`.
Operand make_scalar_like(const Operand& x, Scalar value);

}  // namespace hone::importer
