// These tests check the float modes on inputs that their operand formats cannot represent directly.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <tuple>

#include "graph/reference/evaluator.h"
#include "tests/tensor_cores/fixture.h"

namespace hone {
namespace {

constexpr std::int64_t kRowCount = 24;
constexpr std::int64_t kDepth = 72;
constexpr std::int64_t kColumnCount = 12;
constexpr double kDoubleInfinity = std::numeric_limits<double>::infinity();

using MatrixFunction = std::function<double(std::int64_t row, std::int64_t depth)>;

double get_one(std::int64_t /*row*/, std::int64_t /*depth*/) { return 1; }

// Returns pseudorandom values in [-1, 1], multiplied by scale(row, depth).
Tensor make_matrix(const Shape& shape, const MatrixFunction& scale) {
  return generate_tensor(DType::f32, shape, [&](std::int64_t i) {
    return std::sin(static_cast<double>((i + 1) * (i + shape[0]))) * scale(i / kDepth, i % kDepth);
  });
}

std::span<const float> get_row(const Tensor& output, std::int64_t row) {
  return output.values<float>().subspan(row * kColumnCount, kColumnCount);
}

// A dense layer with no bias. The parameters are TensorCoreSchedule::is_16_bit and split_k.
class TensorCoreNumerics : public TensorCoreFixture, public testing::WithParamInterface<std::tuple<int, int>> {
 protected:
  struct Result {
    Tensor output;
    std::vector<double> row_errors{};
  };

  [[nodiscard]] Result check_layer(const MatrixFunction& input_scale, const MatrixFunction& weight_scale) const {
    const Model model = build_model({.input = {1, 1, kRowCount, kDepth},
                                     .filter_count = kColumnCount,
                                     .weights = make_matrix({kColumnCount, 1, 1, kDepth}, weight_scale),
                                     .has_bias = false});
    const std::vector inputs{make_matrix({1, 1, kRowCount, kDepth}, input_scale)};
    Result result{run_model(model, compile_model(model, schedule_), inputs)};
    result.row_errors = compute_row_errors(result.output, evaluate_graph(model.graph, inputs).front());
    EXPECT_THAT(result.row_errors, testing::Each(testing::Le(get_tolerance(schedule_))));
    return result;
  }

  const TensorCoreSchedule schedule_{
      .warps_m = 2, .warps_n = 2, .split_k = std::get<1>(GetParam()), .is_16_bit = std::get<0>(GetParam())};
};

TEST_P(TensorCoreNumerics, EachRowIsAccurateAtAnyScaleAndIndependentOfOtherRows) {
  const auto get_row_scale = [](std::int64_t row, auto) { return std::pow(40.0, static_cast<double>(row - 12)); };
  for (const double weight_scale : {1e-9, 1e9}) {
    const auto get_weight_scale = [=](auto, auto) { return weight_scale; };
    const Result scaled = check_layer(get_row_scale, get_weight_scale);
    EXPECT_TRUE(
        std::ranges::equal(get_row(scaled.output, 12), get_row(check_layer(get_one, get_weight_scale).output, 12)));
    // The direct fallback would be more accurate than this.
    if (schedule_.is_16_bit != 0) {
      EXPECT_GT(std::ranges::min(scaled.row_errors), 10 * kTf32Tolerance);
    }
  }
}

TEST_P(TensorCoreNumerics, NonFiniteValuesPropagateAsInDirectEvaluation) {
  const auto get_input_scale = [](std::int64_t row, std::int64_t depth) -> double {
    if (row == 1 && depth == 70) return std::numeric_limits<double>::quiet_NaN();
    if ((row == 2 && depth == 3) || (row == 17 && (depth == 3 || depth == 71))) return kDoubleInfinity;
    return row == 5 ? 0 : 1;
  };
  const auto get_weight_scale = [](std::int64_t column, std::int64_t depth) -> double {
    if (column == 9 && depth == 8) return kDoubleInfinity;
    if (column == 2 && depth == 3) return 1e-30;
    return column == 4 ? 0 : 1;
  };
  const Tensor output = check_layer(get_input_scale, get_weight_scale).output;
  EXPECT_TRUE(std::isinf(get_row(output, 2)[2]));
  EXPECT_TRUE(std::isnan(get_row(output, 2)[4]));
}

TEST_P(TensorCoreNumerics, LargestFloatDoesNotOverflow) {
  const Tensor unscaled = make_matrix({1, 1, kRowCount, kDepth}, get_one);
  const auto get_input_scale = [&](std::int64_t row, std::int64_t depth) -> double {
    return depth == row ? 0.99999 * std::numeric_limits<float>::max() / unscaled.get_float((row * kDepth) + depth) : 1;
  };
  const Tensor output = check_layer(get_input_scale, get_one).output;
  EXPECT_TRUE(std::ranges::all_of(output.values<float>(), [](float value) { return std::isfinite(value); }));
}

TEST_P(TensorCoreNumerics, ChannelsMayHaveVeryDifferentScales) {
  const auto get_channel_scale = [](auto, std::int64_t depth) { return depth % 3 == 0 ? 1e12 : 1; };
  std::ignore =
      check_layer(get_channel_scale, [&](auto column, auto depth) { return 1 / get_channel_scale(column, depth); });
}

INSTANTIATE_TEST_SUITE_P(InEachFloatMode, TensorCoreNumerics,
                         testing::Combine(testing::Values(0, 1), testing::Values(1, 2)));

using Tf32Numerics = TensorCoreFixture;

// With positive terms, a tensor core's truncation would bias one long sum by about 1e-4.
TEST_F(Tf32Numerics, ErrorDoesNotAccumulateOverLongSum) {
  constexpr std::int64_t kLongDepth = 16'384;
  const auto get_positive_value = [](std::int64_t i) { return 1.5 + std::sin(i); };
  const Model model = build_model({.input = {1, 1, 2, kLongDepth},
                                   .filter_count = 4,
                                   .weights = generate_tensor(DType::f32, {4, 1, 1, kLongDepth}, get_positive_value)});
  const std::vector inputs{generate_tensor(DType::f32, {1, 1, 2, kLongDepth}, get_positive_value)};
  const Tensor output = run_model(model, compile_model(model, {}), inputs);
  EXPECT_LE(harness::compare_tensors(output, evaluate_graph(model.graph, inputs).front()).relative_error, 5e-6);
}

TEST_F(Tf32Numerics, NanDoesNotPropagateThroughAbsentWeights) {
  const Model model =
      build_model({.anchor = ConvTranspose{make_padded_window(3, 2)}, .input = {1, 3, 3, 8}, .filter_count = 4});
  const std::vector inputs{
      generate_tensor(DType::f32, {1, 3, 3, 8}, [](auto i) { return i == 35 ? NAN : std::sin(i); })};
  const Tensor output = run_model(model, compile_model(model, {}), inputs);
  EXPECT_EQ(std::ranges::count_if(output.values<float>(), [](float value) { return std::isnan(value); }), 3 * 3 * 4);
  EXPECT_LE(harness::compare_tensors(output, evaluate_graph(model.graph, inputs).front()).relative_error,
            kTf32Tolerance);
}

}  // namespace
}  // namespace hone
