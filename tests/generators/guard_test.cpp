// These tests inject outliers, NaN and infinities into random float layers, for every guarded algorithm.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <ranges>

#include "graph/reference/evaluator.h"
#include "harness/verify/verify.h"
#include "schedules/search_space.h"
#include "tests/generators/layer_cases.h"
#include "tests/generators/random_graph.h"
#include "tests/generators/special_floats.h"

namespace hone::generators {
namespace {

enum class GuardCause : std::uint8_t {
  winograd,
  paired,
  paired_winograd,
  merged_groups,
  transposed,
  absent_taps,
  strassen,
  int16,
  int16_winograd
};
using enum GuardCause;
enum class CorruptedRegion : std::uint8_t { element, pixel, channel, third_of_channels, all_but_first_row };

struct InputCorruption {
  CorruptedRegion region;
  float value;
};

constexpr int kStrassenChannelCount = 64;

// Corruption i applies to image i + 1 of the batch. Image 0 is left unmodified.
constexpr auto kCorruptions = std::to_array<InputCorruption>({
    {CorruptedRegion::element, 3e3F},
    {CorruptedRegion::element, -1e20F},
    {CorruptedRegion::element, kNan},
    {CorruptedRegion::element, -kNan},
    {CorruptedRegion::element, kInfinity},
    {CorruptedRegion::pixel, 65504},
    {CorruptedRegion::pixel, std::numeric_limits<float>::lowest()},
    {CorruptedRegion::pixel, -kInfinity},
    {CorruptedRegion::channel, 150},
    {CorruptedRegion::channel, 500},
    {CorruptedRegion::channel, 101325},
    {CorruptedRegion::third_of_channels, 1e5F},
    {CorruptedRegion::all_but_first_row, -9999},
});

class GuardedLayer : public testing::TestWithParam<std::tuple<std::size_t, GuardCause>> {
 protected:
  int sample_choice(std::initializer_list<int> choices) { return choices.begin()[random_() % choices.size()]; }

  void sample_layer() {
    const bool is_grouped = cause_ == merged_groups;
    const int group_count = is_grouped ? sample_choice({2, 4, 8}) : 1;
    int group_channel_count = is_grouped ? sample_choice({2, 4}) : sample_choice({3, 13, 32, 40});
    int size = cause_ == paired || cause_ == int16 ? sample_choice({1, 1, 3}) : sample_choice({3, 3, 5});
    Window window = make_padded_window(size, cause_ == transposed ? 2 : sample_choice({1, 1, 2}));
    if (cause_ == strassen) {
      group_channel_count = kStrassenChannelCount;
      size = 1;
      window = {};
    }
    anchor_ = cause_ == transposed ? Operator{ConvTranspose{window}} : Conv{window, group_count, cause_ == absent_taps};
    input_shape_ = {std::ssize(kCorruptions) + 1, sample_choice({7, 9}), sample_choice({6, 10}),
                    std::int64_t{group_count} * group_channel_count};
    std::int64_t filter_count = is_grouped ? group_count * sample_choice({3, 4}) : sample_choice({3, 16, 21});
    if (cause_ == strassen) filter_count = kStrassenChannelCount;
    // A third of the filters have zero weights for the first third of the channels, and a quarter of the other weights
    // are 0, so many outputs next to each outlier remain of order 1.
    const Shape shape{filter_count, size, size, group_channel_count};
    weights_ = generate_tensor(DType::f32, shape, [&](std::int64_t i) {
      const std::int64_t filter = i / (count_elements(shape) / filter_count);
      const bool is_pruned = (filter % 3 == 0 && i % shape[3] < shape[3] / 3) || random_() % 4 == 0;
      return is_pruned ? std::copysign(0.0, normal_(random_)) : normal_(random_) / size / std::sqrt(shape[3]);
    });
    const double bias_scale = 0.1 * sample_choice({0, 1});
    bias_ = generate_tensor(DType::f32, {filter_count}, [&](auto) { return bias_scale * normal_(random_); });
  }

  [[nodiscard]] Graph make_graph(const Tensor& weights, const Tensor& bias) const {
    Graph graph;
    const std::vector operands{graph.add_input("x", DType::f32, input_shape_), graph.add_constant("w", weights),
                               graph.add_constant("b", bias)};
    graph.add_output("y", graph.add_node("y", anchor_, operands));
    return graph;
  }

  // Returns a random schedule of the tested algorithm, or nullopt if the layer has none.
  std::optional<Schedule> sample_schedule(const Model& model) {
    std::vector<Schedule> choices = rank_schedules(get_tested_workload(model), target_, device_->info(), 1,
                                                   is_16_bit_ ? MathMode::mixed : MathMode::fp32);
    std::erase_if(choices, [&](const Schedule& s) {
      return get_algorithm(s).is_16_bit != is_16_bit_ || (get_algorithm(s).strassen_levels > 0) != (cause_ == strassen);
    });
    const bool is_paired = cause_ == paired || cause_ == paired_winograd;
    const bool is_winograd = cause_ == winograd || cause_ == paired_winograd || cause_ == int16_winograd;
    const bool is_any = !is_paired && !is_winograd && random_() % 3 == 0;
    std::erase_if(choices, [&](const Schedule& s) {
      return !is_any && (get_algorithm(s).is_paired != is_paired || get_algorithm(s).is_winograd() != is_winograd);
    });
    return choices.empty() ? std::nullopt : std::optional(choices[random_() % choices.size()]);
  }

  void corrupt_image(std::span<float> image, const InputCorruption& corruption) {
    using enum CorruptedRegion;
    const auto [region, value] = corruption;
    const auto channel_count = static_cast<std::size_t>(input_shape_[3]);
    const std::size_t position = random_() % image.size();
    for (std::size_t i = 0; i < image.size(); ++i) {
      const bool is_inside = (region == element && i == position) ||
                             (region == pixel && i / channel_count == position / channel_count) ||
                             (region == channel && i % channel_count == 0) ||
                             (region == third_of_channels && i % channel_count < channel_count / 3) ||
                             (region == all_but_first_row && i >= channel_count * input_shape_[2]);
      if (is_inside) image[i] = value;
    }
  }

  static std::span<float> get_image(Tensor& batch, std::size_t index) {
    const std::size_t size = batch.values<float>().size() / batch.shape()[0];
    return batch.values<float>().subspan(index * size, size);
  }

  // Returns |tensor|, except that zeros keep their sign, because -0 marks an absent tap.
  static Tensor make_magnitudes(const Tensor& tensor) {
    return generate_tensor(DType::f32, tensor.shape(), [&](auto i) {
      const float value = tensor.values<float>()[i];
      return value == 0 ? value : std::abs(value);
    });
  }

  const Target target_ = get_test_targets()[std::get<0>(GetParam())];
  const GuardCause cause_ = std::get<1>(GetParam());
  const bool is_16_bit_ = cause_ == int16 || cause_ == int16_winograd;
  const std::unique_ptr<harness::Device> device_ = open_test_device(target_);
  std::mt19937 random_ = make_test_random({static_cast<int>(std::get<0>(GetParam())), static_cast<int>(cause_)});
  std::normal_distribution<double> normal_;
  Operator anchor_;
  Shape input_shape_;
  Tensor weights_;
  Tensor bias_;
};

TEST_P(GuardedLayer, OutliersAndNanDoNotAffectIndependentOutputs) {
  std::optional<Model> model;
  std::optional<Schedule> schedule;
  while (!schedule) {
    sample_layer();
    schedule = sample_schedule(model.emplace(make_model(make_graph(weights_, bias_))));
  }
  SCOPED_TRACE(describe_request({get_tested_workload(*model), *schedule}));
  const Tensor clean =
      generate_tensor(DType::f32, input_shape_, [&](auto) { return std::max(normal_(random_), -0.5); });
  Tensor input = generate_tensor(DType::f32, input_shape_, [&](auto i) { return clean.values<float>()[i]; });
  for (const auto& [index, corruption] : std::views::enumerate(kCorruptions)) {
    corrupt_image(get_image(input, index + 1), corruption);
  }

  Tensor actual = run_with_schedule(*model, *schedule, target_, *device_, {input});
  Tensor expected = evaluate_graph(model->graph, std::array{input}).front();
  // The error bound of direct convolution is proportional to the sum of the magnitudes of an output's terms.
  Tensor term_sums =
      evaluate_graph(make_graph(make_magnitudes(weights_), make_magnitudes(bias_)), std::array{make_magnitudes(input)})
          .front();
  const float clean_max = std::ranges::max(get_image(expected, 0) | std::views::transform(::fabsf));
  const double tolerance = is_16_bit_ ? harness::kFloat16ModelTolerance : harness::kLayerTolerance;
  for (std::size_t image = 0; image <= kCorruptions.size(); ++image) {
    for (const auto& [value, reference, term_sum] :
         std::views::zip(get_image(actual, image), get_image(expected, image), get_image(term_sums, image))) {
      const bool may_overflow = term_sum > 1e38F && std::isfinite(kCorruptions.at(image - 1).value);
      if (may_overflow || value == reference || (std::isnan(value) && std::isnan(reference))) continue;
      ASSERT_TRUE(std::isfinite(reference)) << "image " << image << ": " << value << " should be " << reference;
      ASSERT_NEAR(value, reference, tolerance * std::max(clean_max, term_sum)) << "image " << image;
    }
  }

  Tensor all_clean = run_with_schedule(*model, *schedule, target_, *device_, {clean});
  EXPECT_TRUE(std::ranges::equal(get_image(actual, 0), get_image(all_clean, 0))) << "other images changed image 0";
}

// Lists the (target, GuardCause) combinations. Only x86 targets support pairing.
std::vector<GuardedLayer::ParamType> list_guarded_layers() {
  std::vector<GuardedLayer::ParamType> cases;
  for (const auto& [index, target] : std::views::enumerate(get_test_targets())) {
    for (const GuardCause cause : {winograd, merged_groups, transposed, absent_taps}) cases.emplace_back(index, cause);
    if (!target.is_gpu() && index % 2 == 0) cases.emplace_back(index, strassen);
    if (has_16_bit_operands(target)) cases.emplace_back(index, index % 2 == 0 ? int16_winograd : int16);
    if (target.is_gpu() || target.architecture != Architecture::x86_64) continue;
    cases.emplace_back(index, paired);
    cases.emplace_back(index, paired_winograd);
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(OnEveryInstructionSet, GuardedLayer, testing::ValuesIn(list_guarded_layers()));

// With one row, the loop over the flagged rows disappears, and the test of its flag is hoisted to another loop.
TEST(Guard, FallsBackInLayerWithOneRow) {
  const Target target = parse_target("host");
  const Model model = build_model({.input = {1, 1, 1, 32}, .filter_count = 20});
  for (const double first_value : {1.0, 1e30}) {
    const std::vector inputs{
        generate_tensor(DType::f32, {1, 1, 1, 32}, [&](auto i) { return i == 0 ? first_value : std::sin(i); })};
    const harness::TensorComparison comparison =
        compare_with_reference(model, CpuGemmSchedule{.is_16_bit = 1}, target, *open_test_device(target), inputs);
    EXPECT_LE(comparison.relative_error, harness::kFloat16ModelTolerance) << first_value;
    // Only the fallback has the accuracy of fp32.
    EXPECT_EQ(comparison.relative_error < 1e-6, first_value > 1) << first_value;
  }
}

// Halide would partition the fallback's loop over the rows of this layer, whose lines are separate row groups.
TEST(Guard, CompilesForWideImage) {
  const Model model =
      build_model({.anchor = Conv{make_padded_window(3)}, .input = {1, 60, 4000, 64}, .filter_count = 64});
  const CpuGemmSchedule schedule{.winograd_y = 4, .winograd_x = 4, .tile_rows = 6, .tile_vectors = 2, .block_tiles = 2};
  EXPECT_NO_THROW(std::ignore =
                      compile_plan({{get_tested_workload(model), schedule}}, parse_target("x86-64-linux-avx2")));
}

// A row that fails only the channel test needs no unpacked weights: the micro-kernel multiplies it without pairing.
TEST(Guard, DepthPairingUnpairsRowsWithOutlierChannel) {
  const Target target = parse_target("x86-64-linux-avx2");
  constexpr int kDepth = 96;
  const CpuGemmSchedule schedule = make_depth_paired({.tile_rows = 4, .tile_vectors = 2, .k_block_count = 2});
  // A tile of the first shape lies in one image, and a tile of the second can span two.
  for (const Shape& shape : {Shape{1, 1, 22, kDepth}, Shape{2, 1, 11, kDepth}}) {
    Graph graph;
    const auto get_weight = [](auto i) { return i % kDepth == 0 && i > 0 ? 0.0 : std::cos(i * i); };
    const std::vector operands{graph.add_input("x", DType::f32, shape),
                               graph.add_constant("w", generate_tensor(DType::f32, {16, 1, 1, kDepth}, get_weight))};
    graph.add_output("y", graph.add_node("y", Conv{}, operands));
    // Rows 4 to 7 and every fifth row have an outlier in channel 0, which only filter 0 reads.
    const auto make_inputs = [&](double outlier) {
      return std::vector{generate_tensor(DType::f32, shape, [&](auto i) {
        return i % kDepth == 0 && (i / kDepth / 4 == 1 || i / kDepth % 5 == 0) ? outlier : std::sin(i * i);
      })};
    };
    const auto run_layer = [&](double outlier) {
      return run_with_schedule(make_model(graph), schedule, target, *open_test_device(target), make_inputs(outlier));
    };
    const Tensor actual = run_layer(1e6);
    const Tensor expected = evaluate_graph(graph, make_inputs(1e6)).front();
    for (const auto& [value, reference] : std::views::zip(actual.values<float>(), expected.values<float>()))
      ASSERT_NEAR(value, reference, 2e-5 * std::max(1.0F, std::abs(reference))) << shape[0];

    // Rows 1 to 3 have no outlier. Their rounding shows whether they were unpaired together with row 0.
    const Tensor clean = run_layer(1);
    EXPECT_EQ(std::ranges::equal(actual.values<float>().subspan(16, 48), clean.values<float>().subspan(16, 48)),
              shape[0] > 1);
  }
}

// A fallback on ordinary input would be correct but slow. The test detects it by its different rounding.
TEST(Guard, DoesNotFallBackOnOrdinaryInput) {
  const Target target = parse_target("host");
  const auto device = open_test_device(target);
  const Model model = build_model(
      {.anchor = Conv{make_padded_window(3)}, .input = {1, 12, 12, 64}, .filter_count = 64, .has_bias = false});
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  const auto sample_activation = [&](auto) { return 1e3 * std::max(normal(random), 0.0); };
  const std::vector inputs{generate_tensor(DType::f32, {1, 12, 12, 64}, sample_activation)};
  const std::vector huge{
      generate_tensor(DType::f32, {1, 12, 12, 64}, [&](auto i) { return 0x1p80 * inputs[0].values<float>()[i]; })};
  for (const auto& schedule : {CpuGemmSchedule{.winograd_y = 4, .winograd_x = 4}, CpuGemmSchedule{.paired_rows = 1},
                               CpuGemmSchedule{.winograd_y = 2, .winograd_x = 2, .paired_rows = 1},
                               CpuGemmSchedule{.winograd_y = 2, .winograd_x = 2, .is_16_bit = 1}}) {
    // Scaling by a power of two is exact, and makes every row exceed the guard's overflow limit.
    const Tensor fast = run_with_schedule(model, schedule, target, *device, inputs);
    const Tensor direct = run_with_schedule(model, schedule, target, *device, huge);
    for (const auto& [fast_pixel, direct_pixel] : std::views::zip(fast.values<float>() | std::views::chunk(64),
                                                                  direct.values<float>() | std::views::chunk(64))) {
      ASSERT_FALSE(std::ranges::equal(fast_pixel, direct_pixel, {}, [](float value) { return 0x1p80F * value; }))
          << get_algorithm_name(schedule);
    }
  }
}

}  // namespace
}  // namespace hone::generators
