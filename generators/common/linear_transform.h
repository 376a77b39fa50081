#pragma once

#include <functional>

#include "generators/common/strict_math.h"
#include "schedules/cpu/gemm_layout.h"

namespace hone::generators {

// Returns element `row` of matrix * v, where v[i] = get_operand(i). Rows or columns that differ only in signs share
// subexpressions. The loop over `row` should be unrolled.
Expr apply_matrix(Matrix matrix, const Expr& row, const std::function<Expr(int)>& get_operand);

// Returns constants[index] as `type`, for a short list of constants.
Expr select_constant(const Expr& index, const std::vector<double>& constants, Halide::Type type);

// Returns one position of a filter's Winograd or Strassen transform. `load_tap` takes a row-major tap index.
Expr transform_filter(const GemmShape& gemm, const Expr& position_x, const Expr& position_y,
                      const std::function<Expr(int)>& load_tap);

}  // namespace hone::generators
