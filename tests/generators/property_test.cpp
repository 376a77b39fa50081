// These tests compare random layers and graphs, with random legal schedules, against the reference evaluator.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <ranges>

#include "generators/weight_matrix.h"
#include "graph/reference/evaluator.h"
#include "harness/verify/verify.h"
#include "schedules/search_space.h"
#include "support/error.h"
#include "tests/generators/layer_cases.h"
#include "tests/generators/model_check.h"
#include "tests/generators/random_graph.h"

namespace hone::generators {
namespace {

enum class LayerFamily : std::uint8_t { direct, winograd, transposed, weightless };

class LayerSampler : public RandomSampler {
 public:
  using RandomSampler::RandomSampler;

  LayerCase sample_layer(LayerFamily family, DType type) {
    LayerCase layer{.type = type,
                    .input = {sample_choice({1, 1, 2}), sample_size(), sample_size(), sample_channel_count()},
                    .filter_count = sample_channel_count(),
                    .epilogue = sample_choice<const char*>({"", "r", "ar", "Ma", "mA"}),
                    .input_zero_point = sample_choice({0, 37, 128, 255}),
                    .weight_zero_point = sample_choice({0, 101, 128, 255})};
    const Window window{sample_window_axis(family), sample_window_axis(family)};
    layer.anchor = Conv{sample_index(4) == 0 && family == LayerFamily::direct ? Window{} : window};
    if (family == LayerFamily::transposed) layer.anchor = ConvTranspose{window};
    if (family == LayerFamily::weightless)
      layer.anchor = sample_choice<Operator>({MaxPool{window}, AveragePool{window}, kRelu});
    if (is_elementwise(layer.anchor) || (family == LayerFamily::weightless && sample_index(2) == 0)) {
      layer.epilogue += type == DType::f32 ? "n" : "A";
    }
    return layer;
  }

  // A random walk over neighbors reaches schedules that rank_schedules never lists.
  std::optional<Schedule> sample_schedule(const Model& model, const Target& target, const DeviceInfo& device_info,
                                          LayerFamily family) {
    const Workload workload = get_tested_workload(model);
    const std::int64_t filter_norm = compute_max_filter_norm(model.graph, model.layers[find_tested_layer(model)]);
    const auto pick_schedule = [&](std::vector<Schedule> choices) -> std::optional<Schedule> {
      std::erase_if(choices, [&](const Schedule& s) {
        return !is_exact(workload, s, filter_norm) || !is_within_limits(workload, s, device_info) ||
               (family != LayerFamily::transposed &&
                get_algorithm(s).is_winograd() != (family == LayerFamily::winograd));
      });
      return choices.empty() ? std::nullopt : std::optional(choices[sample_index(choices.size())]);
    };
    std::optional<Schedule> chosen = pick_schedule(rank_schedules(workload, target, device_info, 2, MathMode::fp32));
    for (int step = 0; chosen && step < 8; ++step) {
      chosen = pick_schedule(get_neighbors(workload, *chosen, target, MathMode::fp32)).value_or(*chosen);
    }
    return chosen;
  }

 private:
  std::int64_t sample_size() { return sample_choice({1, 2, 3, 7, 13}); }
  std::int64_t sample_channel_count() { return sample_choice({1, 3, 5, 13, 17, 32, 64, 70}); }

  WindowAxis sample_window_axis(LayerFamily family) {
    const int tap_count =
        family == LayerFamily::winograd ? sample_choice({2, 3, 3, 3, 5}) : sample_choice({1, 2, 3, 4, 7});
    return {tap_count, sample_choice({1, 1, 2, 3}), sample_index(tap_count), sample_index(tap_count)};
  }
};

// Builds the layer's model, or returns nullopt if the window is larger than the padded image.
std::optional<Model> try_build_model(const LayerCase& layer) {
  try {
    return build_model(layer);
  } catch (const UserError&) {
    return std::nullopt;
  }
}

class RandomSchedules : public testing::TestWithParam<std::tuple<std::size_t, DType, LayerFamily>> {};

TEST_P(RandomSchedules, OutputMatchesReference) {
  auto [index, type, family] = GetParam();
  const Target target = get_test_targets()[index];
  const auto device = open_test_device(target);
  std::mt19937 random = make_test_random({static_cast<int>(index), static_cast<int>(type), static_cast<int>(family)});
  LayerSampler sampler(random);
  // GPUs have no integer Winograd.
  if (family == LayerFamily::winograd && target.is_gpu() && type != DType::f32) family = LayerFamily::direct;

  for (int remaining_count = family == LayerFamily::transposed ? 1 : 2; remaining_count > 0;) {
    const std::optional<Model> model = try_build_model(sampler.sample_layer(family, type));
    const std::optional<Schedule> schedule =
        model ? sampler.sample_schedule(*model, target, device->info(), family) : std::nullopt;
    if (!model || !schedule) continue;
    --remaining_count;
    const aot::KernelRequest request{get_tested_workload(*model), *schedule};
    SCOPED_TRACE(describe_request(request));
    const aot::Kernel kernel = compile_plan({request}, target).front().kernel;
    EXPECT_EQ(find_kernel_error(*model, find_tested_layer(*model), kernel, target, *device), "");
  }
}

INSTANTIATE_TEST_SUITE_P(OnEveryInstructionSet, RandomSchedules,
                         testing::Combine(testing::Range<std::size_t>(0, get_test_targets().size()),
                                          testing::Values(DType::f32, DType::u8),
                                          testing::Values(LayerFamily::direct, LayerFamily::winograd,
                                                          LayerFamily::transposed, LayerFamily::weightless)));

class RandomModels : public testing::TestWithParam<std::tuple<std::size_t, DType>> {};

TEST_P(RandomModels, OutputMatchesReference) {
  const auto [index, type] = GetParam();
  const Target target = get_test_targets()[index];
  const auto device = open_test_device(target);
  std::mt19937 random = make_test_random({static_cast<int>(index), static_cast<int>(type)});
  for (int i = 0; i < (type == DType::f32 ? 5 : 3); ++i) {
    const Graph graph = make_random_graph(type, random);
    check_model(graph, harness::make_synthetic_inputs(graph), target, *device, random);
  }
}

INSTANTIATE_TEST_SUITE_P(OnEveryInstructionSet, RandomModels,
                         testing::Combine(testing::Range<std::size_t>(0, get_test_targets().size()),
                                          testing::Values(DType::f32, DType::u8)));

// Graphs that produce non-finite values on random input, or that involve extreme magnitudes, padding or alignment.
class EdgeCaseGraphs : public testing::TestWithParam<const char*> {
 protected:
  ValueId add_input(const Shape& shape) { return graph_.add_input("x", DType::f32, shape); }
  ValueId add_node(const Operator& op, const std::vector<ValueId>& operands) {
    return graph_.add_node("n", op, operands);
  }
  ValueId add_constant(const Shape& shape, const ElementFunction& value = get_positive_value) {
    return graph_.add_constant("c", generate_tensor(DType::f32, shape, value));
  }

  // Checks the individual kernels on random data, and the whole model on the input whose element i is x(i).
  void check_graph(ValueId output, const ElementFunction& x = get_positive_value) {
    graph_.add_output("y", output);
    const Target target = parse_target(GetParam());
    std::mt19937 random(1);
    check_model(graph_, {generate_tensor(DType::f32, graph_.inputs[0].shape, x)}, target, *open_test_device(target),
                random);
  }

  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static double get_positive_value(std::int64_t i) { return 2 + std::sin(i); }
  Graph graph_;
};

TEST_P(EdgeCaseGraphs, HandlesNegativeInfinityAsPoolPaddingAndSoftmaxMask) {
  const ValueId padded = add_node(Resample{{{0}, {1}, {-1}}, {{-1}, {0}, {1}}, -kInfinity}, {add_input({1, 2, 2, 20})});
  const ValueId pooled = add_node(MaxPool{make_padded_window(2, 1, 0)}, {padded});
  const ValueId mask = add_constant({20}, [](auto i) { return i % 3 == 0 ? -kInfinity : 0; });
  check_graph(add_node(Softmax{}, {add_node(kAdd, {pooled, mask})}), [](auto i) { return -get_positive_value(i); });
}

TEST_P(EdgeCaseGraphs, ReciprocalAndSqrtOfConvolutionMatchReference) {
  const ValueId sum = add_node(Conv{make_padded_window(3)}, {add_input({1, 9, 9, 16}), add_constant({16, 3, 3, 16})});
  const ValueId reciprocal = add_node(Elementwise{ElementwiseOp::div}, {add_constant({1}), sum});
  const ValueId root = add_node(Elementwise{ElementwiseOp::sqrt}, {reciprocal});
  check_graph(add_node(Elementwise{ElementwiseOp::sigmoid}, {root}));
}

TEST_P(EdgeCaseGraphs, LongSoftmaxKeepsSmallTerms) {
  check_graph(add_node(Softmax{}, {add_input({1, 1, 1, 65'536})}), [](auto i) { return i == 0 ? 0 : -16.7; });
}

TEST_P(EdgeCaseGraphs, AdditionsAreNotReassociated) {
  const ValueId centered = add_node(kAdd, {add_input({1, 1, 1, 16}), add_constant({16}, [](auto) { return -1e9; })});
  check_graph(add_node(kAdd, {centered, add_constant({16})}), [](auto) { return 1e9; });
}

TEST_P(EdgeCaseGraphs, SiluIsAccurateForLargeNegativeInput) {
  check_graph(add_node(Elementwise{ElementwiseOp::silu}, {add_input({1, 1, 1, 1})}), [](auto) { return -85; });
}

TEST_P(EdgeCaseGraphs, HugePaddingDoesNotOverflowIndices) {
  const Window window{{}, {1, 1 << 29, 1 << 29, 1 << 29}};
  check_graph(add_node(Conv{window}, {add_input({1, 2, 2, 8}), add_constant({3, 1, 1, 8})}));
}

TEST_P(EdgeCaseGraphs, QuantizesDivisionBySignedZero) {
  const ValueId divisors = add_constant({4}, [](auto i) { return i % 2 == 0 ? 0.0 : -0.0; });
  check_graph(
      graph_.add_node("q", Elementwise{ElementwiseOp::div}, {add_input({1, 1, 1, 4}), divisors}, {1, 9}, DType::u8),
      [](auto i) { return i < 2 ? 1 : 0; });
}

// Every thread of every kernel under test sets the NaN flag.
TEST_P(EdgeCaseGraphs, QuantizesNanInEveryElement) {
  const auto get_zero_element = [](auto) { return 0; };
  const ValueId zeros = add_node(kMul, {add_input({1, 20, 20, 8}), add_constant({8}, get_zero_element)});
  check_graph(graph_.add_node("q", Elementwise{ElementwiseOp::div}, {zeros, add_constant({8}, get_zero_element)},
                              {1, 9}, DType::u8));
}

// The middle input of the concat has a whole vector of channels, but starts at an unaligned offset.
TEST_P(EdgeCaseGraphs, ReadsAndWritesUnalignedConcatView) {
  const ValueId x = add_input({1, 3, 3, 4});
  const auto add_conv = [&](ValueId input, int filter_count) {
    return add_node(Conv{}, {input, add_constant({filter_count, 1, 1, 4})});
  };
  const ValueId middle = add_conv(x, 4);
  const ValueId concat = add_node(Concat{}, {add_conv(x, 1), middle, add_conv(middle, 3)});
  check_graph(add_node(kRelu, {concat}));
  EXPECT_TRUE(std::ranges::any_of(make_model(graph_).graph.values, &Value::is_unaligned));
}

INSTANTIATE_TEST_SUITE_P(OnCpuAndGpu, EdgeCaseGraphs, testing::Values("host", "host-opencl", "host-cuda"));

TEST(GpuGemm, HandlesMoreThreadsThanOutputsOrLoads) {
  const Target& target = get_gpu_target(GpuApi::cuda);
  const auto device = open_test_device(target);
  const Model model = build_model({.type = DType::u8, .input = {1, 3, 2, 1024}, .filter_count = 12});
  const std::vector<Tensor> inputs = harness::make_synthetic_inputs(model.graph);
  for (const auto& schedule : {GpuGemmSchedule{.threads_m = 2, .threads_n = 1, .sliced_k = 16, .stage_depth = 4},
                               GpuGemmSchedule{.tile_rows = 7, .threads_m = 16, .threads_n = 16}}) {
    EXPECT_EQ(compare_with_reference(model, schedule, target, *device, inputs).max_error, 0)
        << describe_schedule(schedule);
  }
}

class ElementwiseAccuracy : public testing::TestWithParam<std::tuple<const char*, ElementwiseOp>> {};

TEST_P(ElementwiseAccuracy, IsAccurateAtEveryScale) {
  const Target target = parse_target(std::get<0>(GetParam()));
  const ElementwiseOp op = std::get<1>(GetParam());
  const auto device = open_test_device(target);
  Graph graph;
  std::vector operands{graph.add_input("x", DType::f32, {1, 3, 5, 20})};
  if (get_traits(op).operand_count == 2) {
    operands.push_back(
        graph.add_constant("y", generate_tensor(DType::f32, {20}, [](auto i) { return (0.5 * i) - 2; })));
  }
  graph.add_output("y", graph.add_node("y", Elementwise{op, 0.25F, 3}, operands));
  const Model model = make_model(graph);
  for (const double scale : {1e-4, 0.3, 3.0, 200.0}) {
    const std::vector inputs{generate_tensor(DType::f32, {1, 3, 5, 20}, [&](auto i) { return scale * std::sin(i); })};
    EXPECT_LE(compare_with_reference(model, {}, target, *device, inputs).relative_error, 5e-6) << scale;
  }
}

INSTANTIATE_TEST_SUITE_P(InexactOrDiscontinuous, ElementwiseAccuracy,
                         testing::Combine(testing::Values("host", "host-opencl", "host-cuda"),
                                          testing::Values(ElementwiseOp::sigmoid, ElementwiseOp::silu,
                                                          ElementwiseOp::tanh, ElementwiseOp::elu, ElementwiseOp::sqrt,
                                                          ElementwiseOp::truncate, ElementwiseOp::wrap,
                                                          ElementwiseOp::div, ElementwiseOp::pow)));

}  // namespace
}  // namespace hone::generators
