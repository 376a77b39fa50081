#pragma once

#include <vector>

#include "graph/ir/operators.h"

namespace hone {

using Matrix = std::vector<std::vector<double>>;  // A matrix, stored as a list of rows.

// Computes several outputs of a sliding window along one axis with few multiplies:
//   divisor * y = output * ((filter * taps) . (input * pixels)),   where . multiplies position by position.
struct WinogradTransform {
  Matrix input;   // The input transform, a positions x pixels matrix.
  Matrix filter;  // The filter transform, a positions x taps matrix.
  Matrix output;  // The output transform, an outputs x positions matrix.
  int divisor = 1;

  [[nodiscard]] int get_position_count() const { return static_cast<int>(input.size()); }
  [[nodiscard]] int get_pixel_count() const { return static_cast<int>(input.front().size()); }
};

// Integer Winograd subtracts this offset from each input byte, which bounds the byte's magnitude by the offset.
inline constexpr int kWinogradInputOffset = 128;

// The maximum number of positions in one phase of a stride. With more, integers overflow.
inline constexpr int kMaxPhasePositions = 6;

// Applies the Toom-Cook construction to each phase of the stride. With `outputs` = 1 the result is direct convolution.
// With `is_integer`, every entry is an integer, and the fractions are moved into the divisor.
WinogradTransform make_winograd_transform(int outputs, const WindowAxis& window, bool is_integer);

// Returns one level of Strassen's algorithm, which multiplies two 2x2 block matrices with 7 products. The pixels, taps
// and outputs of the transform are the blocks of the LHS, the RHS and the result, each in row-major order.
WinogradTransform make_strassen_transform();

// Returns the largest factor by which `matrix` can increase the magnitude of its operands.
double compute_infinity_norm(const Matrix& matrix);

}  // namespace hone
