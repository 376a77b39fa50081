#include "schedules/winograd.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>

#include "support/arithmetic.h"

namespace hone {
namespace {

using MatrixRow = std::vector<double>;

// Returns the finite points at which the polynomials are evaluated. Opposite points reuse most of their arithmetic.
MatrixRow get_interpolation_points(std::size_t count, bool is_integer) {
  // Points above and below 1 keep F(4,3)'s rounding error several times below that of 1 and 2.
  if (count == 5 && !is_integer) return {0, 0.625, -0.625, 1.5, -1.5};
  if (count == 6) return {0.25, -0.25, 0.875, -0.875, 1.75, -1.75};
  MatrixRow points{0, 1, -1, 2, -2, 0.5, -0.5};
  points.resize(count);
  return points;
}

// Returns the coefficients, lowest degree first, of the product of (x - point) over all points except `skipped`.
MatrixRow make_lagrange_numerator(const MatrixRow& points, std::size_t skipped) {
  MatrixRow product{1};
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (i == skipped) continue;
    product.insert(product.begin(), 0);
    for (std::size_t power = 0; power + 1 < product.size(); ++power) product[power] -= points[i] * product[power + 1];
  }
  product.resize(points.size() + 1);
  return product;
}

// The coefficients of one multiply: its pixels, its taps, and its contribution to the outputs, times `norm`.
struct TransformPosition {
  MatrixRow pixels;
  MatrixRow taps;
  MatrixRow outputs;
  double norm = 1;
};

MatrixRow make_unit_vector(std::size_t size, std::size_t index) {
  MatrixRow row(size);
  row[index] = 1;
  return row;
}

MatrixRow compute_powers(double point, std::size_t count) {
  MatrixRow row(count, 1);
  for (std::size_t i = 1; i < count; ++i) row[i] = row[i - 1] * point;
  return row;
}

std::vector<TransformPosition> make_unstrided_positions(std::size_t outputs, std::size_t taps, bool is_integer) {
  const std::size_t count = outputs + taps - 1;
  std::vector<TransformPosition> positions;
  if (outputs == 1 || taps == 1) {
    for (std::size_t i = 0; i < count; ++i) {
      positions.push_back(
          {make_unit_vector(count, i), make_unit_vector(taps, i % taps), make_unit_vector(outputs, i % outputs)});
    }
    return positions;
  }
  const MatrixRow points = get_interpolation_points(count - 1, is_integer);
  for (std::size_t i = 0; i < points.size(); ++i) {
    const MatrixRow polynomial = make_lagrange_numerator(points, i);
    const double norm =
        std::inner_product(polynomial.begin(), polynomial.end(), compute_powers(points[i], count).begin(), 0.0);
    positions.push_back({polynomial, compute_powers(points[i], taps), compute_powers(points[i], outputs), norm});
  }
  // The last position is the point at infinity.
  positions.push_back({make_lagrange_numerator(points, count), make_unit_vector(taps, taps - 1),
                       make_unit_vector(outputs, outputs - 1)});
  return positions;
}

// Scatters one phase's coefficients over the whole axis.
MatrixRow scatter_phase(const MatrixRow& row, int phase, int stride, int size, double factor) {
  MatrixRow scattered(size);
  for (std::size_t i = 0; i < row.size(); ++i) scattered[phase + (i * stride)] = row[i] * factor;
  return scattered;
}

}  // namespace

WinogradTransform make_winograd_transform(int outputs, const WindowAxis& window, bool is_integer) {
  std::vector<TransformPosition> positions;
  const int pixels = ((outputs - 1) * window.stride) + window.size;
  for (int phase = 0; phase < std::min(window.stride, window.size); ++phase) {
    for (TransformPosition& position :
         make_unstrided_positions(outputs, ceil_div(window.size - phase, window.stride), is_integer)) {
      position.pixels = scatter_phase(position.pixels, phase, window.stride, pixels, 1);
      position.taps =
          scatter_phase(position.taps, phase, window.stride, window.size, is_integer ? 1 : 1 / position.norm);
      positions.push_back(position);
    }
  }

  WinogradTransform transform{.output = Matrix(outputs)};
  if (is_integer) {
    for (const TransformPosition& position : positions) {
      transform.divisor = std::lcm(transform.divisor, static_cast<int>(position.norm));
    }
  }
  for (const TransformPosition& position : positions) {
    transform.input.push_back(position.pixels);
    transform.filter.push_back(position.taps);
    const double factor = is_integer ? transform.divisor / position.norm : 1;
    for (int i = 0; i < outputs; ++i) transform.output[i].push_back(position.outputs[i] * factor);
  }
  return transform;
}

WinogradTransform make_strassen_transform() {
  return {
      .input = {{1, 0, 0, 1}, {0, 0, 1, 1}, {1, 0, 0, 0}, {0, 0, 0, 1}, {1, 1, 0, 0}, {-1, 0, 1, 0}, {0, 1, 0, -1}},
      .filter = {{1, 0, 0, 1}, {1, 0, 0, 0}, {0, 1, 0, -1}, {-1, 0, 1, 0}, {0, 0, 0, 1}, {1, 1, 0, 0}, {0, 0, 1, 1}},
      .output = {{1, 0, 0, 1, -1, 0, 1}, {0, 0, 1, 0, 1, 0, 0}, {0, 1, 0, 1, 0, 0, 0}, {1, -1, 1, 0, 0, 1, 0}}};
}

double compute_infinity_norm(const Matrix& matrix) {
  double max_row_sum = 0;
  for (const MatrixRow& row : matrix) {
    max_row_sum = std::max(max_row_sum, std::accumulate(row.begin(), row.end(), 0.0, [](double sum, double entry) {
                             return sum + std::abs(entry);
                           }));
  }
  return max_row_sum;
}

}  // namespace hone
