#pragma once

#include <Halide.h>

#include <bit>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>

// Float operations that keep IEEE semantics for NaN and infinity.
//
// Halide tells LLVM that the result of an ordinary float operation is finite. Hardware still propagates NaN through
// such arithmetic, but LLVM may fold or commute a comparison of the result. A compared value must therefore come from a
// load or from one of these functions. Unlike Halide::strict_float, they do not restrict the operands' own operations.
namespace hone::generators {

using Halide::cast, Halide::Expr, Halide::Func, Halide::RDom, Halide::Tuple;
using BinaryFunction = std::function<Expr(const Expr&, const Expr&)>;

// Returns function(x, y) with every float operation in `function` made strict. `y` may be undefined. Binding the
// operands to variables keeps strict_float out of them, and keeps a chain of calls linear in size.
inline Expr evaluate_strictly(const BinaryFunction& function, const Expr& x, const Expr& y = {}) {
  namespace ir = Halide::Internal;
  const std::string x_name = ir::unique_name('x');
  const std::string y_name = ir::unique_name('y');
  const Expr y_variable = y.defined() ? ir::Variable::make(y.type(), y_name) : Expr();
  Expr body = Halide::strict_float(function(ir::Variable::make(x.type(), x_name), y_variable));
  if (y.defined()) body = ir::Let::make(y_name, y, body);
  return ir::Let::make(x_name, x, body);
}

inline Expr add_strictly(const Expr& x, const Expr& y) { return evaluate_strictly(std::plus<Expr>{}, x, y); }
inline Expr subtract_strictly(const Expr& x, const Expr& y) { return evaluate_strictly(std::minus<Expr>{}, x, y); }
inline Expr multiply_strictly(const Expr& x, const Expr& y) { return evaluate_strictly(std::multiplies<Expr>{}, x, y); }
inline Expr divide_strictly(const Expr& x, const Expr& y) { return evaluate_strictly(std::divides<Expr>{}, x, y); }

inline Expr is_nan_strictly(const Expr& x) { return evaluate_strictly(std::not_equal_to<>{}, x, x); }

// Both clamps return NaN if `x` is NaN. `bound` must not be NaN.
inline Expr clamp_below(const Expr& x, const Expr& bound) {
  return evaluate_strictly([](const Expr& a, const Expr& b) { return select(a < b, b, a); }, x, bound);
}
inline Expr clamp_above(const Expr& x, const Expr& bound) {
  return evaluate_strictly([](const Expr& a, const Expr& b) { return select(b < a, b, a); }, x, bound);
}

// The minimum and the maximum are NaN if either operand is NaN.
inline Expr compute_minimum(const Expr& x, const Expr& y) {
  return evaluate_strictly(
      [](const Expr& a, const Expr& b) { return select(is_nan_strictly(b), b, clamp_above(a, b)); }, x, y);
}
inline Expr compute_maximum(const Expr& x, const Expr& y) {
  return evaluate_strictly(
      [](const Expr& a, const Expr& b) { return select(is_nan_strictly(b), b, clamp_below(a, b)); }, x, y);
}

// Halide's non-strict max and min as reduction operators, for operands whose NaN need not propagate.
inline Expr fold_max(const Expr& a, const Expr& b) { return max(a, b); }
inline Expr fold_min(const Expr& a, const Expr& b) { return min(a, b); }

// Returns the bits of |x| as an int32, which compare in the same order as the floats, with NaN above infinity.
inline Expr get_magnitude_bits(const Expr& x) { return Halide::reinterpret<std::int32_t>(x) & 0x7FFFFFFF; }
inline constexpr auto kInfinityBits = std::bit_cast<std::int32_t>(std::numeric_limits<float>::infinity());

}  // namespace hone::generators
