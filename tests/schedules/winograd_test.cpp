#include "schedules/winograd.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace hone {
namespace {

std::vector<double> multiply_matrix(const Matrix& matrix, const std::vector<double>& vector) {
  std::vector<double> result;
  for (const auto& row : matrix) result.push_back(std::inner_product(row.begin(), row.end(), vector.begin(), 0.0));
  return result;
}

void expect_matches_convolution(int outputs, const WindowAxis& window, bool is_integer) {
  const WinogradTransform transform = make_winograd_transform(outputs, window, is_integer);
  std::mt19937 random(3);
  std::vector<double> pixels(transform.get_pixel_count());
  std::vector<double> taps(window.size);
  for (auto* values : {&pixels, &taps}) std::ranges::generate(*values, [&] { return random() % 200; });

  std::vector<double> products = multiply_matrix(transform.input, pixels);
  std::ranges::transform(products, multiply_matrix(transform.filter, taps), products.begin(), std::multiplies{});
  const std::vector<double> actual = multiply_matrix(transform.output, products);
  for (int i = 0; i < outputs; ++i) {
    const double expected =
        std::inner_product(taps.begin(), taps.end(), pixels.begin() + std::ptrdiff_t{i} * window.stride, 0.0);
    EXPECT_NEAR(actual[i] / transform.divisor, expected, is_integer ? 0 : 1e-7)
        << outputs << " outputs, " << window.size << " taps, stride " << window.stride;
  }
}

TEST(Winograd, EveryTransformMatchesDirectConvolution) {
  for (int stride = 1; stride <= 3; ++stride) {
    for (int taps = 1; taps <= 7; ++taps) {
      for (int outputs = 1; outputs == 1 || outputs + ((taps - 1) / stride) <= kMaxPhasePositions; ++outputs) {
        for (const bool is_integer : {false, true}) expect_matches_convolution(outputs, {taps, stride}, is_integer);
      }
    }
  }
  for (const int position_count : {7, 8}) {
    for (int taps = 2; taps <= 7; ++taps) expect_matches_convolution(position_count + 1 - taps, {taps}, false);
  }
}

TEST(Winograd, IntegerF43HasExpectedNormsAndDivisor) {
  const WinogradTransform transform = make_winograd_transform(4, {3}, true);
  EXPECT_EQ(transform.get_position_count(), 6);
  EXPECT_EQ(compute_infinity_norm(transform.input), 10);
  EXPECT_EQ(compute_infinity_norm(transform.filter), 7);
  EXPECT_EQ(transform.divisor, 24);
}

}  // namespace
}  // namespace hone
