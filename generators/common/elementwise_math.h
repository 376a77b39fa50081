#pragma once

#include "generators/common/transcendental.h"
#include "graph/ir/elementwise.h"

namespace hone::generators {

// Applies any `op` except lookup to dequantized floats, integers or bools. A predicate returns a bool. NaN propagates
// if x and y come from loads or strict operations (see strict_math.h), and the result is safe to compare in the same
// way.
Expr apply_elementwise(ElementwiseOp op, const Expr& x, const Expr& y, const Expr& alpha, const Expr& beta);

}  // namespace hone::generators
