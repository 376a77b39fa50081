// Checks the kernels that skip the zeros of their input, and the choice of the layers that may use them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <ranges>
#include <vector>

#include "graph/reference/evaluator.h"
#include "graph/resizing.h"
#include "harness/verify/random_inputs.h"
#include "harness/verify/sampling.h"
#include "schedules/search_space.h"
#include "tests/generators/cpu/x86_loop.h"
#include "tests/generators/footprint_check.h"
#include "tests/generators/layer_cases.h"
#include "tests/generators/random_graph.h"

namespace hone {
namespace {

bool is_sparse(const Schedule& schedule) { return get_algorithm(schedule).is_sparse; }

std::vector<Schedule> rank_sparse_schedules(const Workload& workload, const Target& target) {
  std::vector<Schedule> schedules = rank_schedules(workload, target, {}, 2, MathMode::fp32_direct);
  std::erase_if(schedules, std::not_fn(is_sparse));
  return schedules;
}

class SparseSampler : public RandomSampler {
 public:
  using RandomSampler::RandomSampler;

  LayerCase sample_layer(DType type) {
    const Window dilated{{3, 1, 4, 4, 4}, {2, 2, 0, 3, 3}};
    return {.anchor = sample_choice<Operator>({Conv{}, Conv{}, Conv{make_padded_window(1, 2)}, Conv{dilated},
                                               Conv{make_padded_window(3)}, Conv{make_padded_window(3, 2)},
                                               ConvTranspose{make_padded_window(2, 2, 0)}}),
            .type = type,
            .input = {sample_choice({1, 2}), sample_choice({5, 8}), sample_choice({6, 13}),
                      sample_choice({5, 32, 33, 64, 72, 131, 256})},
            .filter_count = sample_choice({7, 16, 24, 43, 64, 112, 130}),
            .epilogue = sample_choice<const char*>({"", "r", "ar", "Ma"}),
            .input_zero_point = sample_choice({0, 0, 37}),
            .weight_zero_point = sample_choice({0, 128, 255})};
  }

  // A random walk over neighbors reaches schedules that rank_schedules never lists.
  Schedule sample_schedule(const Workload& workload, const Target& target) {
    std::vector<Schedule> choices = rank_sparse_schedules(workload, target);
    for (int step = 0; step < 3; ++step) {
      choices = get_neighbors(workload, choices.at(sample_index(choices.size())), target, MathMode::fp32);
      std::erase_if(choices, std::not_fn(is_sparse));
    }
    return choices.at(sample_index(choices.size()));
  }
};

class RandomSparseLayers : public testing::TestWithParam<std::tuple<std::string, DType, int>> {};

TEST_P(RandomSparseLayers, OutputMatchesReference) {
  const auto [name, type, index] = GetParam();
  const Target target = parse_target(name);
  std::mt19937 random = make_test_random({index, static_cast<int>(type)});
  SparseSampler sampler(random);
  const Model model = build_sparse_model(sampler.sample_layer(type));
  const Workload workload = get_tested_workload(model);
  const aot::KernelRequest request{workload, sampler.sample_schedule(workload, target)};
  SCOPED_TRACE(describe_request(request));
  const aot::Kernel kernel = compile_plan({request}, target).front().kernel;
  EXPECT_EQ(find_kernel_error(model, find_tested_layer(model), kernel, target, *open_test_device(target)), "");
}

// The micro-kernel is assembly, so an AVX-512 target cannot be compiled to AVX2 instructions as in get_test_targets.
std::vector<std::string> list_runnable_targets() {
  std::vector<std::string> names{kAvx2, "x86-64-linux-avx512_skylake"};
  std::erase_if(
      names, [](const std::string& name) { return !get_host_cpu().find_missing_features(parse_target(name)).empty(); });
  return names;
}

INSTANTIATE_TEST_SUITE_P(OnX86, RandomSparseLayers,
                         testing::Combine(testing::ValuesIn(list_runnable_targets()),
                                          testing::Values(DType::f32, DType::u8), testing::Range(0, 8)));

// Returns a graph of `producer`, applied to a dynamic image of 40 channels, and a convolution with `weights`.
Graph make_two_layer_graph(const Operator& producer, const Window& window, const ElementFunction& weights) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::f32, make_dynamic_image_shape(graph, {1, 12, 20, 40}));
  const ValueId filters =
      graph.add_constant("w", generate_tensor(DType::f32, {72, window.y.size, window.x.size, 40}, weights));
  graph.add_output("y", graph.add_node("y", Conv{window}, {graph.add_node("r", producer, {x}), filters}));
  return graph;
}

std::size_t find_convolution(const Model& model) {
  const auto is_convolution = [](const Layer& layer) { return is_any_of<Conv>(layer.nodes.front().op); };
  return std::ranges::find_if(model.layers, is_convolution) - model.layers.begin();
}

TEST(SparseLayers, MatchReferenceWithinFootprintsAtRunTimeSizes) {
  const Target target = parse_target(kAvx2);
  const auto device = open_test_device(target);
  for (const Window& window : {Window{}, make_padded_window(3, 2)}) {
    const Model model = make_model(make_two_layer_graph(kRelu, window, [](auto i) { return std::sin(i); }));
    const std::size_t layer = find_convolution(model);
    const Workload workload = make_workload(model.graph, model.layers[layer]);
    const aot::Kernel kernel =
        compile_plan({{workload, rank_sparse_schedules(workload, target).at(0)}}, target).front().kernel;
    for (const Shape& shape : {Shape{1, 1, 1, 40}, Shape{2, 2, 3, 40}, Shape{1, 19, 51, 40}}) {
      SCOPED_TRACE(describe_workload(workload) + " at " + to_string(shape));
      const Model resized = resize_model(model, {&shape, 1});
      EXPECT_EQ(find_kernel_error(resized, layer, kernel, target, *device), "");
      run_within_footprints(resized, layer, kernel.run);
    }
  }
}

// Each pixel has one nonzero channel, so a mask bit that is misplaced or lost changes the result.
TEST(SparseLayers, MultiplyEveryKindOfNonzeroInEveryChannel) {
  constexpr int kChannelCount = 128;
  const std::vector<double> values{1, -2, 0x1p-100, std::numeric_limits<double>::infinity(), std::nan("")};
  const Shape shape{1, std::ssize(values) + 1, kChannelCount, kChannelCount};
  const Target target = parse_target(kAvx2);
  const Model model = build_sparse_model({.input = shape, .filter_count = 32, .has_bias = false});
  const std::vector inputs{generate_tensor(DType::f32, shape, [&](std::size_t i) {
    const std::size_t pixel = i / kChannelCount;
    const std::size_t row = pixel / kChannelCount;
    return i % kChannelCount == pixel % kChannelCount && row < values.size() ? values[row] : 0;
  })};
  const CpuGemmSchedule schedule{.tile_vectors = 4, .k_block_count = 2, .block_tiles = 16, .is_sparse = 1};
  const Tensor actual = run_with_schedule(model, schedule, target, *open_test_device(target), inputs);
  const Tensor expected = evaluate_graph(model.graph, inputs).front();
  EXPECT_THAT(actual.values<float>(), testing::Pointwise(testing::NanSensitiveFloatEq(), expected.values<float>()));
}

TEST(SparseLayers, FollowRectifiersAndHaveFiniteWeights) {
  const auto has_sparse_input = [](const Elementwise& producer, double weight) {
    const Model model = make_model(make_two_layer_graph(producer, {}, [&](auto i) { return i == 5 ? weight : 1; }));
    return make_workload(model.graph, model.layers[find_convolution(model)]).has_sparse_input;
  };
  EXPECT_TRUE(has_sparse_input(kRelu, 2));
  EXPECT_TRUE(has_sparse_input({.kind = ElementwiseOp::clip, .alpha = 0, .beta = 6}, 2));
  EXPECT_FALSE(has_sparse_input({.kind = ElementwiseOp::clip, .alpha = -1, .beta = 6}, 2));
  EXPECT_FALSE(has_sparse_input({ElementwiseOp::sigmoid}, 2));
  EXPECT_FALSE(has_sparse_input(kRelu, std::numeric_limits<double>::infinity()));
}

TEST(SparseLayers, FollowQuantizedResultsWithZeroPointZero) {
  for (const int zero_point : {0, 1, 128}) {
    Graph graph;
    const ValueId weights =
        graph.add_constant("w", generate_tensor(DType::u8, {8, 1, 1, 8}, std::identity{}), {0.1F, 128});
    const ValueId x = graph.add_input("x", DType::u8, {1, 4, 4, 8}, {0.1F, 0});
    const ValueId hidden = graph.add_node("hidden", Conv{}, {x, weights}, {0.2F, zero_point});
    graph.add_output("y", graph.add_node("y", Conv{}, {hidden, weights}, {0.3F, 0}));
    const Model model = make_model(graph);
    const std::size_t first = find_convolution(model);
    EXPECT_FALSE(make_workload(model.graph, model.layers[first]).has_sparse_input);
    EXPECT_EQ(make_workload(model.graph, model.layers[first + 1]).has_sparse_input, zero_point == 0);
  }
}

TEST(SparseLayers, AreTimedOnInputsThatAreHalfZeros) {
  for (const DType type : {DType::f32, DType::u8}) {
    const Model model = build_sparse_model({.type = type, .input = {1, 10, 10, 40}});
    const Graph graph = isolate_layer(model, find_tested_layer(model)).graph;
    Tensor input(type, {4000});
    fill_random_values(input.bytes().data(), 0, input.bytes().size(), harness::to_element_type(type),
                       harness::select_layer_input_range(graph, graph.inputs.front().value), 0);
    const auto is_zero = [&](int i) { return input.get_float(i) == 0; };
    EXPECT_NEAR(std::ranges::count_if(std::views::iota(0, 4000), is_zero), 2000, 150);
  }
}

TEST(SparseLayers, AreTheDefaultForWidePointwiseLayersOnX86Only) {
  const auto rank_layer = [](const char* target, int filter_count, bool has_sparse_input) {
    const LayerCase layer{.input = {1, 14, 14, 512}, .filter_count = filter_count};
    const Model model = has_sparse_input ? build_sparse_model(layer) : build_model(layer);
    return rank_schedules(get_tested_workload(model), parse_target(target), {}, 1, MathMode::fp32);
  };
  EXPECT_TRUE(is_sparse(rank_layer(kAvx2, 256, true).front()));
  EXPECT_FALSE(is_sparse(rank_layer(kAvx2, 16, true).front()));
  EXPECT_TRUE(std::ranges::none_of(rank_layer(kAvx2, 256, false), is_sparse));
  EXPECT_TRUE(std::ranges::none_of(rank_layer("arm-64-android-armv8a", 256, true), is_sparse));
}

TEST(SparseCodegen, LoopMultipliesOneRowOfWeightsForEachSetBit) {
  using testing::Contains, testing::ContainsRegex;
  const CpuGemmSchedule schedule{.tile_vectors = 8, .k_block_count = 2, .block_tiles = 16, .is_sparse = 1};
  for (const auto& [target, vector] : {std::pair{kAvx2, ".*ymm"}, {"x86-64-linux-avx512_skylake", ".*zmm"}}) {
    for (const auto& [type, mnemonic] : {std::pair{DType::f32, "vfmadd231ps"}, {DType::u8, "vpmaddwd"}}) {
      const Model model = build_sparse_model({.type = type, .input = {1, 8, 8, 128}, .filter_count = 128});
      const aot::Plan plan = compile_plan({{get_tested_workload(model), schedule}}, parse_target(target));
      const std::vector<std::string> loop = find_x86_loop(plan.front().kernel, mnemonic);
      EXPECT_THAT(loop, Contains(ContainsRegex(std::string(mnemonic) + vector)).Times(schedule.tile_vectors));
      EXPECT_THAT(loop, Contains(ContainsRegex("tzcnt")).Times(1));
    }
  }
}

}  // namespace
}  // namespace hone
