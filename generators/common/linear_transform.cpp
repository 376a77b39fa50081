#include "generators/common/linear_transform.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

namespace hone::generators {
namespace {

using MatrixRow = std::vector<double>;

Expr make_constant(double value, Halide::Type type) {
  return type.is_float() ? Halide::Internal::make_const(type, value)
                         : Halide::Internal::make_const(type, static_cast<std::int64_t>(value));
}

struct SignedExpr {
  Expr value;
  bool is_negative = false;
};

SignedExpr operator+(const SignedExpr& a, const SignedExpr& b) {
  if (!a.value.defined()) return b;
  if (a.is_negative == b.is_negative) return {a.value + b.value, a.is_negative};
  return {a.is_negative ? b.value - a.value : a.value - b.value};
}

// Returns the dot product, summing the operands whose coefficients have equal magnitude before multiplying.
SignedExpr make_linear_combination(const MatrixRow& coefficients, const std::vector<Expr>& operands) {
  std::map<double, SignedExpr> by_magnitude;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (coefficients[i] == 0) continue;
    SignedExpr& sum = by_magnitude[std::abs(coefficients[i])];
    sum = sum + SignedExpr{operands[i], coefficients[i] < 0};
  }
  // Starting with the term that needs no multiply lets every other term use a fused multiply-add.
  SignedExpr total = by_magnitude.contains(1) ? by_magnitude.extract(1).mapped() : SignedExpr{};
  for (const auto& [magnitude, sum] : by_magnitude) {
    total = total + SignedExpr{sum.value * make_constant(magnitude, sum.value.type()), sum.is_negative};
  }
  return total;
}

bool differs_only_in_signs(const MatrixRow& a, const MatrixRow& b) {
  return a != b && std::ranges::equal(a, b, [](double x, double y) { return std::abs(x) == std::abs(y); });
}

// Two rows that differ only in signs are computed as the sum and the difference of two common subexpressions.
SignedExpr apply_row(const Matrix& matrix, const MatrixRow& row, const std::vector<Expr>& operands) {
  const auto mirror =
      std::ranges::find_if(matrix, [&](const MatrixRow& other) { return differs_only_in_signs(row, other); });
  if (mirror == matrix.end()) return make_linear_combination(row, operands);
  MatrixRow shared(row.size());
  MatrixRow opposite(row.size());
  const MatrixRow& first = std::max(row, *mirror);
  for (std::size_t i = 0; i < row.size(); ++i) (row[i] == (*mirror)[i] ? shared : opposite)[i] = first[i];
  SignedExpr difference = make_linear_combination(opposite, operands);
  difference.is_negative = difference.is_negative != (row != first);
  return make_linear_combination(shared, operands) + difference;
}

MatrixRow get_column(const Matrix& matrix, std::size_t index) {
  return {std::from_range, matrix | std::views::transform([&](const MatrixRow& row) { return row[index]; })};
}

// Replaces each pair of adjacent columns that differ only in signs, and their operands, with a sum and a difference.
void fold_symmetric_columns(Matrix& matrix, std::vector<Expr>& operands) {
  for (std::size_t i = 0; i + 1 < operands.size(); ++i) {
    if (!differs_only_in_signs(get_column(matrix, i), get_column(matrix, i + 1))) continue;
    for (MatrixRow& row : matrix) (row[i] == row[i + 1] ? row[i + 1] : row[i]) = 0;
    const Expr difference = operands[i + 1] - operands[i];
    operands[i] += operands[i + 1];
    operands[++i] = difference;
  }
}

}  // namespace

Expr apply_matrix(Matrix matrix, const Expr& row, const std::function<Expr(int)>& get_operand) {
  std::vector<Expr> operands(matrix.front().size());
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = get_operand(static_cast<int>(i));
  fold_symmetric_columns(matrix, operands);
  std::vector<Expr> results;
  for (const MatrixRow& coefficients : matrix) {
    const SignedExpr result = apply_row(matrix, coefficients, operands);
    results.push_back(result.is_negative ? -result.value : result.value);
  }
  return Halide::mux(row, results);
}

Expr select_constant(const Expr& index, const std::vector<double>& constants, Halide::Type type) {
  std::vector<Expr> choices(constants.size());
  std::ranges::transform(constants, choices.begin(), [&](double value) { return make_constant(value, type); });
  return Halide::mux(index, choices);
}

Expr transform_filter(const GemmShape& gemm, const Expr& position_x, const Expr& position_y,
                      const std::function<Expr(int)>& load_tap) {
  const Halide::Type type = gemm.is_quantized ? Halide::Int(32) : Halide::Float(32);
  const Matrix transform_y = gemm.get_transform_y().filter;
  const Matrix transform_x = gemm.get_transform_x().filter;
  const int width = static_cast<int>(transform_x.front().size());
  const int height = static_cast<int>(transform_y.front().size());
  Expr sum = cast(type, 0);
  for (int y = 0; y < height; ++y) {
    Expr row = cast(type, 0);
    for (int x = 0; x < width; ++x)
      row += load_tap((y * width) + x) * select_constant(position_x, get_column(transform_x, x), type);
    sum += row * select_constant(position_y, get_column(transform_y, y), type);
  }
  return sum;
}

}  // namespace hone::generators
