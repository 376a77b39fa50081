// These tests check the algorithms that scale floats before they combine them: Strassen's, and 16-bit operands.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <ranges>

#include "graph/reference/evaluator.h"
#include "schedules/search_space.h"
#include "tests/generators/layer_cases.h"

namespace hone::generators {
namespace {

struct AlgorithmCase {
  const char* name;
  int window_size;
  CpuGemmSchedule schedule;
  const char* target = "x86-64-linux-avx2";
};

constexpr const char* kArm = "arm-64-android-arm_dot_prod";

void PrintTo(const AlgorithmCase& test_case, std::ostream* stream) { *stream << test_case.name; }

const std::vector<AlgorithmCase> kAlgorithms{
    {"Strassen", 1, {.tile_rows = 3, .tile_vectors = 2, .block_tiles = 2, .strassen_levels = 1}},
    {"TwoLevelPairedStrassen", 1, {.tile_rows = 2, .paired_rows = 1, .strassen_levels = 2}},
    {"Int16", 1, {.tile_rows = 3, .tile_vectors = 2, .block_tiles = 2, .is_16_bit = 1}},
    {"PairedInt16KBlocks", 3, {.tile_rows = 2, .paired_rows = 1, .k_block_count = 3, .is_16_bit = 1}},
    {"Int16Winograd", 3, {.winograd_y = 2, .winograd_x = 4, .tile_rows = 2, .is_16_bit = 1}},
    {"DepthPairedStrassen", 1, make_depth_paired({.tile_rows = 4, .tile_vectors = 2, .strassen_levels = 1})},
    {"DepthPairedWinograd", 3, make_depth_paired({.winograd_y = 5, .winograd_x = 5, .tile_rows = 2})},
    {"DepthPairedInt16", 3, make_depth_paired({.tile_rows = 4, .k_block_count = 3, .is_16_bit = 1})},
    {"Fp16", 1, {.tile_rows = 6, .tile_vectors = 4, .block_tiles = 2, .is_16_bit = 1}, kArm},
    {"Fp16Winograd", 3, {.winograd_y = 2, .winograd_x = 2, .tile_rows = 3, .tile_vectors = 2, .is_16_bit = 1}, kArm},
};

class EquilibratedGemm : public testing::TestWithParam<AlgorithmCase> {
 protected:
  static constexpr std::int64_t kChannelCount = 64;
  static constexpr std::int64_t kImageElements = kChannelCount * 5 * 7;
  static constexpr std::array kImageScales{1.0, 1e-24, 1e-12, 0.0, 1e12, 1e24};

  // Checks each channel of each image against its own largest expected magnitude.
  void check_layer(const ElementFunction& get_weight, const ElementFunction& get_input) const {
    const auto& [name, window_size, schedule, target_name] = GetParam();
    const Shape input_shape{std::ssize(kImageScales), 5, 7, kChannelCount};
    const Shape weight_shape{kChannelCount, window_size, window_size, kChannelCount};
    const Model model = build_model({.anchor = Conv{make_padded_window(window_size)},
                                     .input = input_shape,
                                     .filter_count = kChannelCount,
                                     .weights = generate_tensor(DType::f32, weight_shape, get_weight),
                                     .has_bias = false});
    const std::vector inputs{generate_tensor(
        DType::f32, input_shape, [&](std::int64_t i) { return kImageScales.at(i / kImageElements) * get_input(i); })};
    const Target target = parse_target(target_name);
    const Tensor actual = run_with_schedule(model, schedule, target, *open_test_device(target), inputs);
    const Tensor expected = evaluate_graph(model.graph, inputs).front();

    const double tolerance = schedule.is_16_bit != 0 ? harness::kFloat16ModelTolerance : harness::kLayerTolerance;
    for (std::int64_t image = 0; image < input_shape[0]; ++image) {
      for (std::int64_t channel = 0; channel < kChannelCount; ++channel) {
        const auto select_channel = [&](const Tensor& tensor) {
          return tensor.values<float>().subspan((image * kImageElements) + channel, kImageElements - channel) |
                 std::views::stride(kChannelCount);
        };
        const float max_abs = std::ranges::max(select_channel(expected) | std::views::transform(::fabsf));
        for (const auto [value, reference] : std::views::zip(select_channel(actual), select_channel(expected)))
          ASSERT_NEAR(value, reference, tolerance * max_abs) << "image " << image << ", channel " << channel;
      }
    }
  }
};

TEST_P(EquilibratedGemm, IsAccurateAtEveryScaleOfImageChannelAndFilter) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  const std::int64_t filter_size = kChannelCount * GetParam().window_size * GetParam().window_size;
  const auto get_channel_scale = [](std::int64_t i) {
    return std::pow(100.0, static_cast<int>(i % kChannelCount % 3));
  };
  const auto get_weight = [&](std::int64_t i) {
    constexpr std::array kFilterScales{1.0, 1e-5, 0.0, 1e5, 1e-2};
    return normal(random) * kFilterScales.at(i / filter_size % kFilterScales.size()) / get_channel_scale(i);
  };
  check_layer(get_weight, [&](std::int64_t i) { return normal(random) * get_channel_scale(i); });
}

// A row that is parallel to a column has the largest possible sum, and a row of one value the largest operand.
TEST_P(EquilibratedGemm, ExtremeRowsDoNotOverflow) {
  const auto get_one = [](std::int64_t) { return 1; };
  check_layer(get_one, get_one);
  check_layer(get_one, [](std::int64_t i) { return i % kChannelCount == 5 ? -1 : 0; });
}

INSTANTIATE_TEST_SUITE_P(EveryAlgorithm, EquilibratedGemm, testing::ValuesIn(kAlgorithms),
                         testing::PrintToStringParamName());

TEST(StrassenGuard, NanWeightAffectsOnlyItsOwnFilter) {
  constexpr std::int64_t kChannelCount = 64;
  constexpr std::int64_t kNanFilter = 3;
  const Shape shape{1, 1, 8, kChannelCount};
  const auto get_weight = [](std::int64_t i) { return i == (kNanFilter * kChannelCount) + 5 ? std::nan("") : 1; };
  const Model model =
      build_model({.anchor = Conv{},
                   .input = shape,
                   .filter_count = kChannelCount,
                   .weights = generate_tensor(DType::f32, {kChannelCount, 1, 1, kChannelCount}, get_weight),
                   .has_bias = false});
  const Target target = parse_target("host");
  const Tensor result =
      run_with_schedule(model, CpuGemmSchedule{.strassen_levels = 1}, target, *open_test_device(target),
                        std::vector{generate_tensor(DType::f32, shape, [](auto) { return 1; })});
  for (const auto [index, value] : std::views::enumerate(result.values<float>()))
    EXPECT_TRUE(index % kChannelCount == kNanFilter ? std::isnan(value) : value == kChannelCount) << index;
}

TEST(MixedPrecision, RandomSchedulesMatchReferenceOnEveryCpuTarget) {
  std::mt19937 random(1);
  const std::vector<LayerCase> layers{
      {.anchor = Conv{make_padded_window(7, 2)}, .input = {1, 13, 11, 3}, .filter_count = 21, .epilogue = "r"},
      {.anchor = Conv{make_padded_window(3)}, .input = {2, 7, 9, 37}, .filter_count = 32, .epilogue = "ar"},
      {.anchor = ConvTranspose{make_padded_window(3, 2)}, .input = {1, 5, 4, 17}, .filter_count = 5}};
  std::size_t index = 0;
  for (const Target& target : get_test_targets()) {
    if (!has_16_bit_operands(target)) continue;
    const auto device = open_test_device(target);
    const Model model = build_model(layers[index++ % layers.size()]);
    const Workload workload = get_tested_workload(model);
    std::vector<Schedule> schedules = rank_schedules(workload, target, device->info(), 2, MathMode::mixed);
    std::erase_if(schedules, [](const Schedule& s) { return !get_algorithm(s).is_16_bit; });
    ASSERT_FALSE(schedules.empty());
    const aot::KernelRequest request{workload, schedules[random() % schedules.size()]};
    const aot::Kernel kernel = compile_plan({request}, target).front().kernel;
    EXPECT_EQ(find_kernel_error(model, find_tested_layer(model), kernel, target, *device), "")
        << target.name << ": " << describe_request(request);
  }
}

}  // namespace
}  // namespace hone::generators
