// Tests that quantized layers are bit-exact at the limits of their integer ranges, and that paired and Winograd float
// layers stay accurate on inputs that make a naive implementation lose precision.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "generators/weight_matrix.h"
#include "graph/reference/evaluator.h"
#include "harness/verify/verify.h"
#include "schedules/search_space.h"
#include "tests/generators/layer_cases.h"

namespace hone::generators {
namespace {

constexpr CpuGemmSchedule kDirect{.tile_rows = 2};
constexpr CpuGemmSchedule kWinograd2{.winograd_y = 2, .winograd_x = 2, .tile_rows = 2};
constexpr CpuGemmSchedule kWinograd4{.winograd_y = 4, .winograd_x = 4, .tile_rows = 2};
constexpr CpuGemmSchedule kPaired4{.winograd_y = 4, .winograd_x = 4, .tile_rows = 2, .paired_rows = 2};
constexpr std::int64_t kChannelCount = 128;
constexpr std::int64_t kMaxFilterNorm = std::int64_t{1} << 18;  // 128 * kMaxFilterNorm is F(4,3)'s range.

// Builds a convolution whose filters each sum to `norm`: leading weights of 255, followed by zeros.
Model make_model_with_norm(std::int64_t norm) {
  const std::int64_t filter_size = 9 * kChannelCount;
  const Tensor weights = generate_tensor(DType::u8, {2, 3, 3, kChannelCount}, [&](std::int64_t i) {
    return static_cast<double>(std::clamp<std::int64_t>(norm - (255 * (i % filter_size)), 0, 255));
  });
  return build_model({.anchor = Conv{make_padded_window(3)},
                      .type = DType::u8,
                      .input = {1, 8, 8, kChannelCount},
                      .filter_count = 2,
                      .input_zero_point = 128,
                      .weight_zero_point = 0,
                      .weights = weights,
                      .output_scale = 300'000});
}

bool is_schedule_exact(const Model& model, const Schedule& schedule) {
  return is_exact(get_tested_workload(model), schedule,
                  compute_max_filter_norm(model.graph, model.layers[find_tested_layer(model)]));
}

class QuantizedExactness : public testing::TestWithParam<std::size_t> {
 protected:
  bool matches_reference(const Model& model, const Schedule& schedule, const ElementFunction& value) {
    const std::vector inputs{generate_tensor(DType::u8, model.graph.inputs[0].shape, value)};
    return compare_with_reference(model, schedule, target, *device, inputs).max_error == 0;
  }

  // Returns F(4,3), paired if the target supports pairing.
  [[nodiscard]] CpuGemmSchedule get_winograd_schedule() const {
    return target.architecture == Architecture::x86_64 ? kPaired4 : kWinograd4;
  }

  const Target target = get_test_targets()[GetParam()];
  const std::unique_ptr<harness::Device> device = open_test_device(target);
};

// These tests run only on CPUs, because GPUs have no integer Winograd.
class WinogradExactness : public QuantizedExactness {};

double get_zero(std::int64_t /*index*/) { return 0; }
double get_max_byte(std::int64_t /*index*/) { return 255; }

// A checkerboard of 2x2 squares maximizes the magnitude of the transformed input.
double get_checkerboard(std::int64_t index) {
  const std::int64_t pixel = index / kChannelCount;
  return ((pixel % 8 + 1) / 2 + (pixel / 8 + 1) / 2) % 2 == 0 ? 255 : 0;
}

TEST_P(WinogradExactness, IsExactJustBelowTheNormLimit) {
  const Model model = make_model_with_norm(kMaxFilterNorm - 1);
  ASSERT_TRUE(is_schedule_exact(model, get_winograd_schedule()));
  for (const auto input : {get_zero, get_max_byte, get_checkerboard})
    EXPECT_TRUE(matches_reference(model, get_winograd_schedule(), input));
}

TEST_P(WinogradExactness, FallsBackToSmallerTilesAboveTheNormLimit) {
  EXPECT_FALSE(is_schedule_exact(make_model_with_norm(kMaxFilterNorm), get_winograd_schedule()));
  const Model model = make_model_with_norm(kMaxFilterNorm + 20'000);
  EXPECT_FALSE(matches_reference(model, get_winograd_schedule(), get_zero)) << "a rejected schedule should be inexact";
  for (const auto& schedule : {kWinograd2, kDirect}) {
    ASSERT_TRUE(is_schedule_exact(model, schedule));
    for (const auto input : {get_zero, get_max_byte, get_checkerboard})
      EXPECT_TRUE(matches_reference(model, schedule, input));
  }
}

// At F(4,3)'s point 2, inputs of 0 and 255 that match the coefficients' signs transform to 4,590, and weights of 90 to
// 4,410. The sum over 128 channels is then 2.6e9, which wraps int32.
TEST_P(WinogradExactness, IsExactWhenAccumulatorsWrap) {
  const Model model =
      build_model({.anchor = Conv{make_padded_window(3, 1, 0)},
                   .type = DType::u8,
                   .input = {1, 6, 10, kChannelCount},
                   .filter_count = 2,
                   .weight_zero_point = 0,
                   .weights = generate_tensor(DType::u8, {2, 3, 3, kChannelCount}, [](auto) { return 90; }),
                   .output_scale = 100'000});
  ASSERT_TRUE(is_schedule_exact(model, kWinograd4));
  const auto get_worst_case = [](std::int64_t index) {
    const std::int64_t pixel = index / kChannelCount;
    return (pixel % 10 > 2) == (pixel / 10 > 2) ? 255 : 0;
  };
  for (const auto& schedule : std::set{kWinograd4, get_winograd_schedule()})
    EXPECT_TRUE(matches_reference(model, schedule, get_worst_case));
}

// Products of 255 and -255 would saturate vpmaddubsw, which adds pairs of byte products in 16 bits.
TEST_P(QuantizedExactness, ExtremeNegativeWeightsDoNotSaturate) {
  const Model model = build_model({.anchor = Conv{make_padded_window(3)},
                                   .type = DType::u8,
                                   .input = {1, 3, 3, 17},
                                   .filter_count = 5,
                                   .input_zero_point = 0,
                                   .weight_zero_point = 255,
                                   .weights = generate_tensor(DType::u8, {5, 3, 3, 17}, get_zero),
                                   .output_scale = 100'000});
  EXPECT_TRUE(matches_reference(model, kDirect, get_max_byte));
}

TEST_P(QuantizedExactness, AddAndMulAreExactForAllBytePairs) {
  for (const char* step : {"a", "m"}) {
    const Shape shape{1, 16, 16, 256};
    const Model model = build_model({.anchor = kAdd, .type = DType::u8, .input = shape, .epilogue = step});
    const std::vector inputs{generate_tensor(DType::u8, shape, [](std::int64_t i) { return i % 256; }),
                             generate_tensor(DType::u8, shape, [](std::int64_t i) { return i / 256; })};
    EXPECT_EQ(compare_with_reference(model, {}, target, *device, inputs).equal_count, 65536);
  }
}

INSTANTIATE_TEST_SUITE_P(OnEveryInstructionSet, QuantizedExactness,
                         testing::Range<std::size_t>(0, get_test_targets().size()));
INSTANTIATE_TEST_SUITE_P(OnEveryCpu, WinogradExactness, testing::Range<std::size_t>(0, get_test_targets().size() - 2));

constexpr std::int64_t kFloatChannels = 256;
constexpr std::int64_t kFilterCount = 32;
constexpr std::int64_t kImageSize = kFloatChannels * 10 * 10;
constexpr std::int64_t kFilterSize = kFloatChannels * 9;

class FloatAccuracy : public testing::TestWithParam<Schedule> {
 protected:
  double sample_normal() { return normal_(random_); }
  double sample_activation() { return std::max(sample_normal(), 0.0); }
  Tensor make_weights(const ElementFunction& value) {
    return generate_tensor(DType::f32, {kFilterCount, 3, 3, kFloatChannels}, value);
  }
  Tensor make_random_weights() {
    return make_weights([&](auto) { return sample_normal(); });
  }

  // The layer has no padding or bias, so only the products determine the output's magnitude.
  std::pair<Tensor, Tensor> run_with_reference(const Tensor& filters, const ElementFunction& input) {
    const Model model = build_model({.anchor = Conv{make_padded_window(3, 1, 0)},
                                     .input = {2, 10, 10, kFloatChannels},
                                     .filter_count = kFilterCount,
                                     .weights = filters,
                                     .has_bias = false});
    const std::vector inputs{generate_tensor(DType::f32, model.graph.inputs[0].shape, input)};
    return {run_with_schedule(model, GetParam(), target_, *device_, inputs), evaluate_graph(model.graph, inputs)[0]};
  }

  // Checks each image of the batch relative to its own largest magnitude.
  void expect_accurate_output(const Tensor& filters, const ElementFunction& input) {
    const auto [actual, expected] = run_with_reference(filters, input);
    for (const std::int64_t image : {0, 1}) {
      const auto get_image = [&](const Tensor& tensor) {
        const std::int64_t size = count_elements(tensor.shape()) / 2;
        return generate_tensor(DType::f32, {size},
                               [&](std::int64_t i) { return tensor.values<float>()[(image * size) + i]; });
      };
      EXPECT_LE(harness::compare_tensors(get_image(actual), get_image(expected)).relative_error,
                harness::kLayerTolerance)
          << "image " << image;
    }
  }

 private:
  Target target_ = parse_target("host");
  std::unique_ptr<harness::Device> device_ = open_test_device(target_);
  std::mt19937 random_{5};
  std::normal_distribution<double> normal_;
};

TEST_P(FloatAccuracy, IsWithinToleranceAtAnyInputScale) {
  for (const double scale : {1.0, 255.0, 1e25, 1e-25}) {
    SCOPED_TRACE(scale);
    expect_accurate_output(make_random_weights(), [&](auto) { return scale * sample_activation(); });
  }
}

TEST_P(FloatAccuracy, IsWithinToleranceWithUnevenChannelScales) {
  const auto get_scale = [](std::int64_t i) { return std::exp2((i % kFloatChannels * 7 % 15) - 7); };
  expect_accurate_output(make_weights([&](std::int64_t i) { return sample_normal() / get_scale(i); }),
                         [&](std::int64_t i) { return sample_activation() * get_scale(i); });
}

TEST_P(FloatAccuracy, IsWithinToleranceWithInputOffsetAndZeroMeanFilters) {
  Tensor filters = make_random_weights();
  for (std::int64_t filter = 0; filter < kFilterCount; ++filter) {
    const std::span<float> taps = filters.values<float>().subspan(filter * kFilterSize, kFilterSize);
    const auto mean = static_cast<float>(std::accumulate(taps.begin(), taps.end(), 0.0) / kFilterSize);
    for (float& tap : taps) tap -= mean;
  }
  expect_accurate_output(filters, [&](auto) { return 16 + sample_normal(); });
}

TEST_P(FloatAccuracy, IsWithinToleranceWithZeroPixelsChannelsAndFilters) {
  const auto is_unused = [](std::int64_t i) { return i % kFloatChannels % 5 == 0; };
  const auto sample_weight = [&](auto i) {
    return is_unused(i) || i / kFilterSize % 3 == 0 ? 0 : 1e-3 * sample_normal();
  };
  expect_accurate_output(make_weights(sample_weight), [&](std::int64_t i) {
    if (i % kImageSize < kImageSize * 6 / 10 || i % kFloatChannels % 7 == 0) return 0.0;
    return 1e-4 * sample_activation() * (is_unused(i) ? 1e9 : 1);
  });
}

TEST_P(FloatAccuracy, ZeroInputProducesZeroOutput) {
  const Tensor actual = run_with_reference(make_random_weights(), [](auto) { return 0; }).first;
  EXPECT_EQ(std::ranges::count(actual.values<float>(), 0.0F), count_elements(actual.shape()));
}

TEST_P(FloatAccuracy, ImageScalesInABatchAreIndependent) {
  expect_accurate_output(make_random_weights(),
                         [&](std::int64_t i) { return sample_activation() * (i < kImageSize ? 1e-12 : 1e12); });
}

INSTANTIATE_TEST_SUITE_P(
    PairedOrWinograd, FloatAccuracy,
    testing::Values(
        CpuGemmSchedule{.tile_rows = 3, .tile_vectors = 2, .paired_rows = 3},
        CpuGemmSchedule{.winograd_y = 4, .winograd_x = 4, .tile_rows = 3, .tile_vectors = 2},
        CpuGemmSchedule{.winograd_y = 4, .winograd_x = 4, .tile_rows = 3, .tile_vectors = 2, .paired_rows = 3},
        CpuGemmSchedule{.winograd_y = 3, .winograd_x = 3, .tile_rows = 3, .tile_vectors = 2, .paired_rows = 3},
        CpuGemmSchedule{.winograd_y = 2, .winograd_x = 2, .tile_rows = 3, .tile_vectors = 2, .paired_rows = 3}));

}  // namespace
}  // namespace hone::generators
