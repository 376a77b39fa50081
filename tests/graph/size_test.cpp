#include "graph/ir/size.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

namespace hone {
namespace {

using SymbolValues = std::array<std::int64_t, 2>;

constexpr std::array<SymbolValues, 6> kPoints{{{12, 7}, {1, 1}, {2, 9}, {31, 4}, {64, 64}, {5, 100}}};

// An expression, and its values at kPoints as computed without Size.
struct Sample {
  Size size;
  std::array<std::int64_t, kPoints.size()> values{};
};

Size make_symbol(int index) { return Size::make_symbol(index, kPoints[0].at(index)); }

Sample make_random_sample(std::mt19937& random, int depth) {
  Sample result;
  if (depth == 0) {
    const auto index = static_cast<int>(random() % 3);
    const auto constant = static_cast<std::int64_t>(random() % 13) - 4;
    result.size = index < 2 ? make_symbol(index) : constant;
    for (std::size_t i = 0; i < kPoints.size(); ++i) result.values[i] = index < 2 ? kPoints[i].at(index) : constant;
    return result;
  }
  const Sample a = make_random_sample(random, depth - 1);
  const Sample b = make_random_sample(random, static_cast<int>(random() % depth));
  const auto divisor = static_cast<std::int64_t>(1 + (random() % 6));
  const std::size_t op = random() % 7;
  result.size = std::array{a.size + b.size,          a.size - b.size,          a.size * b.size,
                           min_size(a.size, b.size), max_size(a.size, b.size), floor_div(a.size, divisor),
                           ceil_div(a.size, divisor)}
                    .at(op);
  for (std::size_t i = 0; i < kPoints.size(); ++i) {
    const std::int64_t x = a.values[i];
    const std::int64_t y = b.values[i];
    const long double quotient = static_cast<long double>(x) / static_cast<long double>(divisor);
    result.values[i] = std::array<std::int64_t, 7>{x + y,
                                                   x - y,
                                                   x * y,
                                                   std::min(x, y),
                                                   std::max(x, y),
                                                   std::llround(std::floor(quotient)),
                                                   std::llround(std::ceil(quotient))}
                           .at(op);
  }
  return result;
}

TEST(Size, CanonicalFormsKeepTheirValuesAndBounds) {
  std::mt19937 random(1);
  for (int sample_index = 0; sample_index < 500; ++sample_index) {
    const auto [size, values] = make_random_sample(random, 3);
    SCOPED_TRACE(to_string(size));
    ASSERT_EQ(size.nominal(), values[0]);
    ASSERT_EQ(nlohmann::json(size).get<Size>(), size);
    for (std::size_t i = 0; i < kPoints.size(); ++i) {
      ASSERT_EQ(size.evaluate(kPoints[i]), values[i]);
      ASSERT_EQ(size.substitute(std::array<Size, 2>{kPoints[i][0], kPoints[i][1]}), values[i]);
      ASSERT_LE(size.get_bounds().min, values[i]);
      ASSERT_GE(size.get_bounds().max, values[i]);
    }
  }
}

TEST(Size, EqualChainsOfStridesHaveEqualForms) {
  const Size height = make_symbol(0);
  const auto apply_stride = [](const Size& input) { return floor_div(input - 1, 2) + 1; };
  EXPECT_EQ(apply_stride(apply_stride(height)), ceil_div(height, 4));
  EXPECT_EQ(apply_stride(2 * height), height);
  EXPECT_NE(2 * apply_stride(height), height);
}

TEST(Size, DividesPolynomialsOnlyExactly) {
  const Size height = make_symbol(0) - 2;
  const Size width = make_symbol(1) - 2;
  EXPECT_EQ(try_divide(64 * height * width, 8 * width), 8 * height);
  EXPECT_EQ(try_divide((height * width) + 1, width), std::nullopt);
  EXPECT_THROW(std::ignore = height.require_constant(), DynamicSizeError);
}

}  // namespace
}  // namespace hone
