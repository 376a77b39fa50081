#pragma once

#include <optional>

#include "importer/ops/handlers.h"

// Products of 8-bit operands whose result is the exact int32 sum. See Conv in graph/ir/operators.h.
namespace hone::importer {

// Selects an int32 result. Both operands must then be dequantized 8-bit tensors, and the second a constant.
struct IntegerSums {
  std::optional<ValueId> zero_point;  // The uint8 activation that replaces the first operand's zero point.
};

// Functions defined in conv_gemm.cpp. add_convolution reads the inputs and attributes of a Conv node, and
// multiply_matrices follows NumPy's matmul.
Operand add_convolution(NodeContext& node, const std::optional<IntegerSums>& sums);
Operand multiply_matrices(NodeContext& node, const Operand& a, const Operand& b,
                          const std::optional<IntegerSums>& sums);

OperatorTable get_integer_sum_operators();

}  // namespace hone::importer
