#include <algorithm>
#include <cmath>
#include <limits>

#include "harness/verify/comparison.h"
#include "harness/verify/sampling.h"
#include "tests/harness/fixture.h"

namespace hone::harness {
namespace {

TensorComparison compare_floats(const std::vector<float>& actual, const std::vector<float>& expected) {
  const auto make_tensor = [](const std::vector<float>& values) {
    Tensor tensor(DType::f32, {std::ssize(values)});
    std::ranges::copy(values, tensor.values<float>().begin());
    return tensor;
  };
  return compare_tensors(make_tensor(actual), make_tensor(expected));
}

TEST(Compare, CountsEqualElementsAndFindsMaxError) {
  const TensorComparison comparison = compare_floats({1, -8, 3.5F, 2}, {1, -8, 3, 4});
  EXPECT_EQ(comparison.element_count, 4);
  EXPECT_EQ(comparison.equal_count, 2);
  EXPECT_EQ(comparison.worst_index, 3);
  EXPECT_EQ(comparison.max_error, 2);
  EXPECT_EQ(comparison.relative_error, 0.25);
}

TEST(Compare, Int8ValuesAreSigned) {
  Tensor expected(DType::i8, {2});
  std::ranges::copy(std::vector<std::int8_t>{-1, -4}, expected.values<std::int8_t>().begin());
  const TensorComparison comparison = compare_tensors(Tensor(DType::i8, {2}), expected);
  EXPECT_EQ(comparison.max_error, 4);
  EXPECT_EQ(comparison.relative_error, 1);
}

TEST(Compare, NonFiniteValuesMustMatch) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_EQ(compare_floats({NAN, kInfinity, 1}, {NAN, kInfinity, 2}).relative_error, 0.5);
  EXPECT_EQ(compare_floats({NAN, 1}, {1, 1}).relative_error, kInfinity);
  EXPECT_EQ(compare_floats({1, 1}, {kInfinity, 1}).relative_error, kInfinity);
  EXPECT_EQ(compare_floats({0}, {0}).relative_error, 0);
  EXPECT_GT(compare_floats({1e-30F}, {0}).relative_error, kModelTolerance);
  EXPECT_LT(compare_floats({1e-35F}, {0}).relative_error, kLayerTolerance);
}

class SamplingTest : public testing::Test {
 protected:
  static constexpr std::int64_t kHeight = 200;
  static constexpr std::int64_t kWidth = 300;

  void draw_sample(double multiply_adds, LineSampling lines) {
    pixels = sample_pixels(model.graph, model.layers[1], multiply_adds, lines);
  }

  // Returns the number of sampled pixels in a row or column.
  [[nodiscard]] std::int64_t count_line_pixels(std::int64_t first, std::int64_t stride, std::int64_t length) const {
    const auto is_sampled = [&](std::int64_t i) { return std::ranges::binary_search(pixels, first + (i * stride)); };
    return std::ranges::count_if(make_pixel_range(0, length), is_sampled);
  }
  [[nodiscard]] std::int64_t count_row_pixels(std::int64_t y) const { return count_line_pixels(y * kWidth, 1, kWidth); }
  [[nodiscard]] std::int64_t count_column_pixels(std::int64_t image, std::int64_t x) const {
    return count_line_pixels((image * kHeight * kWidth) + x, kWidth, kHeight);
  }

  const Model model = make_conv_model({2, kHeight, kWidth, 8}, 1);
  std::vector<std::int64_t> pixels;
};

TEST_F(SamplingTest, FullLinesCoverEdgesAndTileBoundariesWithZeroBudget) {
  draw_sample(0, LineSampling::full);
  EXPECT_LT(pixels.size(), 3000);
  int full_row_count = 0;
  int full_column_count = 0;
  for (const std::int64_t image : {0, 1}) {
    EXPECT_EQ(count_row_pixels(image * kHeight) + count_row_pixels(((image + 1) * kHeight) - 1), 2 * kWidth);
    EXPECT_EQ(count_column_pixels(image, 0) + count_column_pixels(image, kWidth - 1), 2 * kHeight);
    for (std::int64_t y = 1; y < kHeight - 1; ++y)
      full_row_count += count_row_pixels((image * kHeight) + y) == kWidth ? 1 : 0;
    for (std::int64_t x = 1; x < kWidth - 1; ++x) full_column_count += count_column_pixels(image, x) == kHeight ? 1 : 0;
  }
  EXPECT_GE(full_row_count, 1);
  EXPECT_GE(full_column_count, 1);
}

TEST_F(SamplingTest, SegmentsRespectBudgetAndCoverPartOfEveryEdge) {
  draw_sample(8e6, LineSampling::segments);
  EXPECT_EQ(pixels.size(), compute_pixel_budget(model.graph, model.layers[1], 8e6));
  EXPECT_EQ(pixels.front(), 0);
  EXPECT_EQ(pixels.back(), (2 * kHeight * kWidth) - 1);
  for (const auto y : {0L, kHeight - 1}) EXPECT_GT(count_row_pixels(y) + count_row_pixels(kHeight + y), 16);
  for (const auto x : {0L, kWidth - 1}) EXPECT_GT(count_column_pixels(0, x) + count_column_pixels(1, x), 16);
}

TEST_F(SamplingTest, LargeBudgetSamplesEveryPixel) {
  draw_sample(1e12, LineSampling::segments);
  EXPECT_EQ(pixels, make_pixel_range(0, 2 * kHeight * kWidth));
}

}  // namespace
}  // namespace hone::harness
