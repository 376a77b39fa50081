#pragma once

#include <algorithm>
#include <array>

#include "graph/ir/elementwise.h"

namespace hone {

// Whether operand y of `kind` is a bool that selects between x and alpha.
constexpr bool is_masking(ElementwiseOp kind) {
  return kind == ElementwiseOp::masked_fill || kind == ElementwiseOp::masked_keep;
}

// Whether `kind` accepts int32 and int64 operands. Integer results wrap on overflow, div truncates toward zero, and a
// zero divisor gives 0. An exponent outside [0, 63] acts as 62 or 63, whichever has its parity, except that a negative
// exponent gives 0 unless the base is 1 or -1.
constexpr bool has_integer_form(ElementwiseOp kind) {
  using enum ElementwiseOp;
  constexpr std::array kKinds{identity, relu, clip, wrap, add, sub,  mul,   div,  min,
                              max,      pow,  abs,  sign, mod, fmod, equal, less, less_equal};
  return std::ranges::contains(kKinds, kind) || is_masking(kind);
}

}  // namespace hone
