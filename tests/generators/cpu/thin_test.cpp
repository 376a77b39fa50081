// Checks the kernels of thin layers against the reference evaluator, at run-time sizes and within their footprints.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <ostream>
#include <random>
#include <ranges>
#include <string>
#include <vector>

#include "aot/hot_loop.h"
#include "graph/reference/evaluator.h"
#include "graph/resizing.h"
#include "schedules/enumeration.h"
#include "schedules/search_space.h"
#include "tests/generators/cpu/x86_loop.h"
#include "tests/generators/footprint_check.h"
#include "tests/generators/layer_cases.h"
#include "tests/generators/random_graph.h"

namespace hone {
namespace {

using testing::ContainsRegex, testing::Each, testing::Not;

bool is_thin(const Schedule& schedule) { return get_algorithm(schedule).is_thin; }

class ThinSampler : public RandomSampler {
 public:
  using RandomSampler::RandomSampler;

  LayerCase sample_layer(DType type, bool is_transposed) {
    LayerCase layer{
        .type = type,
        .input = {sample_choice({1, 2}), sample_choice({7, 10}), sample_choice({27, 32, 53}), sample_choice({1, 3, 4})},
        .filter_count = sample_choice({8, 13, 16, 35}),
        .epilogue = sample_choice<const char*>({"", "r", "ar", "Ma"}),
        .input_zero_point = sample_choice({0, 37, 255}),
        .weight_zero_point = sample_choice({0, 128, 255})};
    if (sample_index(3) > 0) {
      layer.input[3] = sample_choice({3, 16, 21, 40});
      layer.filter_count = sample_choice({1, 2, 3, 4});
    }
    const Window window{sample_window_axis(is_transposed), sample_window_axis(is_transposed)};
    layer.anchor = is_transposed ? Operator{ConvTranspose{window}} : Conv{sample_index(4) == 0 ? Window{} : window};
    return layer;
  }

  // A random walk over neighbors reaches schedules that rank_schedules never lists.
  Schedule sample_schedule(const Workload& workload, const Target& target) {
    std::vector<Schedule> choices(std::from_range, ScheduleSpace<CpuThinSchedule>{workload, target}.enumerate({}, 1));
    std::erase_if(choices, [&](const Schedule& s) { return !is_legal(workload, s, target, MathMode::fp32); });
    Schedule chosen = choices.at(sample_index(std::max<std::size_t>(choices.size(), 1)));
    for (int step = 0; step < 6; ++step) {
      choices = get_neighbors(workload, chosen, target, MathMode::fp32);
      chosen = choices[sample_index(choices.size())];
    }
    return chosen;
  }

 private:
  WindowAxis sample_window_axis(bool is_transposed) {
    const int size = sample_choice({1, 2, 3, 3, 4});
    const int dilation = is_transposed ? 1 : sample_choice({1, 1, 2});
    return {size, sample_choice({1, 2, is_transposed ? 2 : 1, 3}), sample_index(size), sample_index(size), dilation};
  }
};

class RandomThinLayers : public testing::TestWithParam<std::tuple<std::size_t, DType>> {};

TEST_P(RandomThinLayers, OutputMatchesReference) {
  const auto [index, type] = GetParam();
  const Target target = get_test_targets()[index];
  const auto device = open_test_device(target);
  std::mt19937 random = make_test_random({static_cast<int>(index), static_cast<int>(type)});
  ThinSampler sampler(random);
  const Model model = build_model(sampler.sample_layer(type, random() % 3 == 0));
  const Workload workload = get_tested_workload(model);
  const aot::KernelRequest request{workload, sampler.sample_schedule(workload, target)};
  SCOPED_TRACE(describe_request(request));
  const aot::Kernel kernel = compile_plan({request}, target).front().kernel;
  EXPECT_EQ(find_kernel_error(model, find_tested_layer(model), kernel, target, *device), "");
}

// The last two test targets are GPUs.
INSTANTIATE_TEST_SUITE_P(OnEveryCpu, RandomThinLayers,
                         testing::Combine(testing::Range<std::size_t>(0, get_test_targets().size() - 2),
                                          testing::Values(DType::f32, DType::u8)));

struct DynamicCase {
  std::string name;
  Operator anchor;
  std::int64_t channel_count = 1;
  std::int64_t filter_count = 1;
  DType type = DType::f32;
  bool has_views = false;  // Whether the input and the output are channel ranges of wider tensors.
};

void PrintTo(const DynamicCase& layer, std::ostream* stream) { *stream << layer.name; }

Graph make_dynamic_graph(const DynamicCase& layer) {
  Graph graph;
  const bool is_quantized = layer.type == DType::u8;
  const auto make_quantization = [&](float scale) { return is_quantized ? Quantization{scale, 99} : Quantization{}; };
  const Shape shape{1, 16, 40, layer.channel_count + (layer.has_views ? 3 : 0)};
  ValueId x = graph.add_input("x", layer.type, make_dynamic_image_shape(graph, shape), make_quantization(0.05F));
  if (layer.has_views) x = graph.add_node("slice", Slice{1, layer.channel_count}, {x});
  const auto [window_y, window_x] = get_window(layer.anchor);
  const auto get_value = [&](auto i) { return is_quantized ? static_cast<double>(i * 37 % 199) : std::sin(i); };
  const Shape weight_shape{layer.filter_count, window_y.size, window_x.size, layer.channel_count};
  const ValueId weights =
      graph.add_constant("w", generate_tensor(layer.type, weight_shape, get_value), make_quantization(0.01F));
  ValueId y = graph.add_node("y", layer.anchor, {x, weights}, make_quantization(0.3F));
  if (layer.has_views) y = graph.add_node("concat", Concat{}, {y, graph.add_node("r", kRelu, {y})});
  graph.add_output("y", y);
  return graph;
}

class DynamicThinLayers : public testing::TestWithParam<DynamicCase> {};

TEST_P(DynamicThinLayers, MatchReferenceWithinFootprints) {
  const Target target = parse_target("host");
  const auto device = open_test_device(target);
  std::mt19937 random = make_test_random({static_cast<int>(GetParam().channel_count)});
  const Graph graph = make_dynamic_graph(GetParam());
  const Model model = make_model(graph);
  const std::size_t layer = find_tested_layer(model);
  const Workload workload = get_tested_workload(model);
  const aot::KernelRequest request{workload, ThinSampler(random).sample_schedule(workload, target)};
  SCOPED_TRACE(describe_request(request));
  const aot::Kernel kernel = compile_plan({request}, target).front().kernel;
  for (Shape shape : {Shape{1, 1, 1}, Shape{2, 2, 3}, Shape{1, 9, 51}}) {
    SCOPED_TRACE(to_string(shape));
    shape.push_back(graph.inputs.front().shape.back());
    const Model resized = resize_model(model, {&shape, 1});
    EXPECT_EQ(find_kernel_error(resized, layer, kernel, target, *device), "");
    run_within_footprints(resized, layer, kernel.run);
  }
}

const std::vector<DynamicCase> kDynamicCases{{"Stem", Conv{make_padded_window(3, 2)}, 3, 20},
                                             {"QuantizedStem", Conv{make_padded_window(3)}, 3, 16, DType::u8},
                                             {"PointwiseHead", Conv{}, 32, 1},
                                             {"Views", Conv{make_padded_window(3)}, 19, 3, DType::f32, true},
                                             {"Transposed", ConvTranspose{{{3, 2, 1, 0}, {5, 3, 2, 2}}}, 16, 3}};
INSTANTIATE_TEST_SUITE_P(OnHost, DynamicThinLayers, testing::ValuesIn(kDynamicCases),
                         [](const auto& parameter) { return parameter.param.name; });

// The kernel has no guard, so no padded channel or absent tap may multiply an input.
TEST(ThinLayers, PropagateNanExactly) {
  const Target target = parse_target("host");
  const Model model =
      build_model({.anchor = ConvTranspose{make_padded_window(3, 2)}, .input = {1, 5, 9, 5}, .filter_count = 3});
  const std::vector inputs{generate_tensor(DType::f32, {1, 5, 9, 5}, [](auto i) {
    return i % 110 == 55 ? std::numeric_limits<double>::quiet_NaN() : std::sin(i);
  })};
  const auto find_nan = [](const Tensor& tensor) {
    const auto is_nan = [](float value) { return std::isnan(value); };
    return std::vector<bool>(std::from_range, tensor.values<float>() | std::views::transform(is_nan));
  };
  const std::vector<bool> expected = find_nan(evaluate_graph(model.graph, inputs).front());
  ASSERT_EQ(std::ranges::count(expected, true), 2 * 9 * 3);
  const CpuThinSchedule schedule{.tile_rows = 2, .tile_vectors = 2, .depth_lanes = 4};
  EXPECT_EQ(find_nan(run_with_schedule(model, schedule, target, *open_test_device(target), inputs)), expected);
}

Workload make_thin_workload(DType type, int channel_count, int filter_count, int stride) {
  return get_tested_workload(build_model({.anchor = Conv{make_padded_window(3, stride)},
                                          .type = type,
                                          .input = {1, 96, 96, channel_count},
                                          .filter_count = filter_count}));
}

TEST(ThinLayers, AreTheDefaultForStemsAndHeadsOnly) {
  for (const char* name : {"x86-64-linux-avx2", "x86-64-linux-avx512_zen4", "arm-64-android-armv8a"}) {
    const Target target = parse_target(name);
    const auto rank_layer = [&](int channel_count, int filter_count, int stride) {
      return rank_schedules(make_thin_workload(DType::f32, channel_count, filter_count, stride), target, {}, 1,
                            MathMode::fp32_direct);
    };
    EXPECT_TRUE(is_thin(rank_layer(3, 16, 2).front())) << target.name;
    EXPECT_TRUE(is_thin(rank_layer(32, 1, 1).front())) << target.name;
    EXPECT_TRUE(std::ranges::none_of(rank_layer(5, 5, 1), is_thin)) << target.name;
  }
}

TEST(ThinLayers, ScheduleKeepsItsTypeInJson) {
  const Schedule schedule = CpuThinSchedule{.tile_rows = 6, .tile_vectors = 2, .block_tiles = 4, .block_height = 8};
  EXPECT_EQ(parse_schedule(nlohmann::json(schedule), {.kind = LayerKind::conv}), schedule);
  EXPECT_EQ(describe_schedule(schedule), "thin tile 6x2x1, block 8x4");
}

TEST(ThinCodegen, X86LoopHoldsOnlyLoadsAndMultiplies) {
  const auto check_loop = [](const char* target, const Workload& workload, const CpuThinSchedule& schedule,
                             const std::string& mnemonic) {
    SCOPED_TRACE(describe_request({workload, schedule}));
    const int accumulator_count = schedule.tile_rows * schedule.tile_vectors;
    const auto loop =
        find_x86_loop(compile_plan({{workload, schedule}}, parse_target(target)).front().kernel, mnemonic);
    EXPECT_THAT(loop, testing::Contains(testing::StartsWith(mnemonic)).Times(accumulator_count));
    EXPECT_THAT(loop, Each(Not(ContainsRegex("perm|shuf|insr|insert|mm.*rsp|rsp.*mm"))));
  };
  check_loop(kAvx2, make_thin_workload(DType::f32, 3, 16, 2), {6, 2, 1, 4, 4}, "vfmadd");
  check_loop(kAvx2, make_thin_workload(DType::f32, 64, 3, 1), {4, 3, 8, 6, 4}, "vfmadd");
  check_loop(kAvx2, make_thin_workload(DType::u8, 64, 4, 1), {6, 2, 4, 4, 4}, "vpmaddwd");
  check_loop("x86-64-linux-avx512_zen4", make_thin_workload(DType::u8, 64, 4, 1), {8, 2, 8, 3, 4}, "vpdpwssd");
}

TEST(ThinCodegen, ArmLoopIsNearPeak) {
  const Target target = parse_target("arm-64-android-armv8a");
  for (const Workload& workload :
       {make_thin_workload(DType::f32, 3, 32, 2), make_thin_workload(DType::f32, 64, 3, 1)}) {
    const aot::KernelRequest request{workload, rank_schedules(workload, target, {}, 1, MathMode::fp32_direct).front()};
    SCOPED_TRACE(describe_request(request));
    const aot::HotLoop loop =
        aot::find_hot_loop(compile_plan({request}, target).front().kernel.run.object).value_or(aot::HotLoop{});
    EXPECT_THAT(loop.instructions, Each(Not(testing::HasSubstr("[sp"))));
    // A Neoverse N1 issues two fmla instructions per cycle.
    EXPECT_GE(loop.multiply_count / aot::estimate_cycles_per_iteration(loop, "neoverse-n1"), 0.85 * 2);
  }
}

}  // namespace
}  // namespace hone
