#pragma once

#include <cmath>
#include <concepts>
#include <limits>

#include "graph/ir/elementwise.h"

// The definition of each ElementwiseOp on scalars. The evaluator and the importer's constant folding both use it.
namespace hone::reference {

// Truncates `value` toward zero and saturates it. NaN becomes 0.
template <std::signed_integral T>
T convert_to_integer(float value) {
  constexpr auto kLowest = static_cast<float>(std::numeric_limits<T>::min());
  if (std::isnan(value)) return 0;
  if (value >= -kLowest) return std::numeric_limits<T>::max();
  return value <= kLowest ? std::numeric_limits<T>::min() : static_cast<T>(value);
}

// Both overloads ignore `op.is_reversed`, and return 0 or 1 for a predicate. T is float, double, int32 or int64.
template <std::floating_point T>
T evaluate_scalar(const Elementwise& op, T x, T y);
template <std::signed_integral T>
T evaluate_scalar(const Elementwise& op, T x, T y);

}  // namespace hone::reference
