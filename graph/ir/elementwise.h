#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace hone {

// A scalar function of the operand x and, if it is binary, the operand y.
enum class ElementwiseOp : std::uint8_t {
  identity,  // Converts x to the type and quantization of the result.
  relu,
  clip,          // Computes min(max(x, alpha), beta).
  leaky_relu,    // Computes x < 0 ? alpha * x : x.
  hard_sigmoid,  // Computes min(max(alpha * x + beta, 0), 1).
  hard_swish,    // Computes x * hard_sigmoid(x).
  sigmoid,
  silu,  // Computes x * sigmoid(x).
  tanh,
  elu,  // Computes x < 0 ? alpha * (e^x - 1) : x.
  sqrt,
  truncate,  // Rounds x toward zero.
  wrap,      // Reduces the integer x modulo 256, into the range [alpha, alpha + 256).
  lookup,    // Computes y[x], where x is a stored uint8 value and y a constant table of 256 stored results.
  add,
  sub,
  mul,
  div,
  min,
  max,
  pow,
  prelu,  // Computes x < 0 ? y * x : x.
  gelu,
  gelu_tanh,  // The tanh approximation of gelu.
  erf,
  exp,
  log,
  sin,
  cos,
  softplus,  // Computes log(1 + e^x).
  mish,      // Computes x * tanh(softplus(x)).
  swish,     // Computes x * sigmoid(alpha * x).
  selu,      // Computes beta * elu(x).
  abs,
  sign,
  round,  // Rounds x half to even.
  floor,
  ceil,
  mod,   // Computes the remainder that has the sign of y.
  fmod,  // Computes the remainder that has the sign of x.
  is_nan,
  equal,
  less,
  less_equal,
  logical_not,
  logical_and,
  logical_or,
  logical_xor,
  masked_fill,  // Computes y ? alpha : x, where y is a bool.
  masked_keep,  // Computes y ? x : alpha.
};

struct ElementwiseTraits {
  std::string_view name;
  std::size_t operand_count = 1;
  // Whether every float32 operation in the function is correctly rounded, so all targets give the same bits. Only an
  // exact function can have an 8-bit result; the others need a lookup table or a float result.
  bool is_exact = true;
  bool is_commutative = false;
  bool is_partial = false;        // Whether some finite operands have no finite result.
  bool is_discontinuous = false;  // Whether a rounding error in an operand can change the result by a large step.
  bool is_predicate = false;      // Whether the result is a bool.
};

// The traits of each ElementwiseOp, in enumerator order.
inline constexpr auto kElementwiseTraits = std::to_array<ElementwiseTraits>({
    {"identity"},
    {"relu"},
    {"clip"},
    {"leaky_relu"},
    {"hard_sigmoid"},
    {"hard_swish"},
    {.name = "sigmoid", .is_exact = false},
    {.name = "silu", .is_exact = false},
    {.name = "tanh", .is_exact = false},
    {.name = "elu", .is_exact = false},
    {.name = "sqrt", .is_exact = false, .is_partial = true},
    {.name = "truncate", .is_discontinuous = true},
    {.name = "wrap", .is_discontinuous = true},
    {"lookup", 2},
    {.name = "add", .operand_count = 2, .is_commutative = true},
    {"sub", 2},
    {.name = "mul", .operand_count = 2, .is_commutative = true},
    {.name = "div", .operand_count = 2, .is_partial = true},
    {.name = "min", .operand_count = 2, .is_commutative = true},
    {.name = "max", .operand_count = 2, .is_commutative = true},
    {.name = "pow", .operand_count = 2, .is_exact = false, .is_partial = true},
    {"prelu", 2},
    {.name = "gelu", .is_exact = false},
    {.name = "gelu_tanh", .is_exact = false},
    {.name = "erf", .is_exact = false},
    {.name = "exp", .is_exact = false},
    {.name = "log", .is_exact = false, .is_partial = true},
    {.name = "sin", .is_exact = false},
    {.name = "cos", .is_exact = false},
    {.name = "softplus", .is_exact = false},
    {.name = "mish", .is_exact = false},
    {.name = "swish", .is_exact = false},
    {.name = "selu", .is_exact = false},
    {"abs"},
    {.name = "sign", .is_discontinuous = true},
    {.name = "round", .is_discontinuous = true},
    {.name = "floor", .is_discontinuous = true},
    {.name = "ceil", .is_discontinuous = true},
    {.name = "mod", .operand_count = 2, .is_partial = true, .is_discontinuous = true},
    {.name = "fmod", .operand_count = 2, .is_partial = true, .is_discontinuous = true},
    {.name = "is_nan", .is_predicate = true},
    {.name = "equal", .operand_count = 2, .is_commutative = true, .is_discontinuous = true, .is_predicate = true},
    {.name = "less", .operand_count = 2, .is_discontinuous = true, .is_predicate = true},
    {.name = "less_equal", .operand_count = 2, .is_discontinuous = true, .is_predicate = true},
    {.name = "not", .is_predicate = true},
    {.name = "and", .operand_count = 2, .is_commutative = true, .is_predicate = true},
    {.name = "or", .operand_count = 2, .is_commutative = true, .is_predicate = true},
    {.name = "xor", .operand_count = 2, .is_commutative = true, .is_predicate = true},
    {"masked_fill", 2},
    {"masked_keep", 2},
});

constexpr const ElementwiseTraits& get_traits(ElementwiseOp kind) {
  return kElementwiseTraits.at(static_cast<std::size_t>(kind));
}

// Applies an ElementwiseOp. One operand is an activation with the result's shape. The other, an activation or a
// constant of up to four axes, is broadcast as in NumPy. If x is int32 or int64, the arithmetic is in that type, and y
// has the same type unless it is a mask. Otherwise it is in float32, on dequantized values, and a bool is 0 or 1. The
// result is then converted to its own type: to an integer by truncation, and to a bool by comparison with 0.
struct Elementwise {
  ElementwiseOp kind = ElementwiseOp::identity;
  float alpha = 0;
  float beta = 0;
  bool is_reversed = false;  // Whether the node's first input is y.

  // Returns the equivalent operator for swapped inputs.
  [[nodiscard]] constexpr Elementwise swap_operands() const {
    return {kind, alpha, beta, !is_reversed && !get_traits(kind).is_commutative};
  }
  bool operator==(const Elementwise&) const = default;
};

inline constexpr Elementwise kIdentity{};
inline constexpr Elementwise kAdd{ElementwiseOp::add};
inline constexpr Elementwise kMul{ElementwiseOp::mul};
inline constexpr Elementwise kRelu{ElementwiseOp::relu};

}  // namespace hone
