#pragma once

#include "generators/common/strict_math.h"
#include "graph/ir/elementwise.h"

// The integer forms of the elementwise operators, and the conversions between element types.
namespace hone::generators {

// Applies an arithmetic `op` that has an integer form to int32 or int64 operands. `alpha` and `beta` are floats.
Expr apply_integer_op(ElementwiseOp op, const Expr& x, const Expr& y, const Expr& alpha, const Expr& beta);

// Converts a bool, a float or an integer to the signed integer `type`. An integer wraps. A float is truncated and
// saturated, and NaN becomes 0.
Expr convert_to_integer(Halide::Type type, const Expr& x);
// Converts a bool, a float or an integer to float32.
Expr convert_to_float(const Expr& x);
// Returns whether a bool, a float or an integer is nonzero. NaN is nonzero.
Expr convert_to_bool(const Expr& x);

// These functions convert between a float32 and the bits of a float16, which are a uint16. They round half to even and
// keep subnormal numbers on every target.
Expr decode_float16(const Expr& bits);
Expr encode_float16(const Expr& x);

}  // namespace hone::generators
