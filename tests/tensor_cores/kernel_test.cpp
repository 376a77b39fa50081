// These tests compare tensor-core kernels, on the fake driver's interpreter, against the reference evaluator.
#include <algorithm>
#include <cmath>
#include <optional>

#include "graph/reference/evaluator.h"
#include "graph/resizing.h"
#include "models/builtin_models.h"
#include "schedules/search_space.h"
#include "support/error.h"
#include "tests/generators/random_graph.h"
#include "tests/tensor_cores/fixture.h"

namespace hone {
namespace {

class CaseSampler : public RandomSampler {
 public:
  using RandomSampler::RandomSampler;

  // Returns nullopt if the window is larger than the padded image.
  std::optional<Model> sample_model(TensorCoreMode mode) try {
    LayerCase layer{.type = mode == TensorCoreMode::int8 ? DType::u8 : DType::f32,
                    .input = {sample_choice({1, 1, 2}), sample_choice({1, 4, 7}), sample_choice({2, 8, 11}),
                              sample_choice({1, 3, 6, 12, 16, 36, 64})},
                    .filter_count = sample_choice({1, 5, 20, 64, 70}),
                    .epilogue = sample_choice<const char*>({"", "r", "ar", "Ma"}),
                    .input_zero_point = sample_choice({0, 37, 128, 255}),
                    .weight_zero_point = sample_choice({0, 101, 128, 255})};
    const Window window{sample_window_axis(), sample_window_axis()};
    Window dilated = window;
    dilated.x.dilation = 2;
    layer.anchor = sample_choice<Operator>({Conv{}, Conv{window}, Conv{window}, Conv{dilated}, ConvTranspose{window}});
    return build_model(layer);
  } catch (const UserError&) {
    return std::nullopt;
  }

  TensorCoreSchedule sample_schedule(TensorCoreMode mode) {
    return {sample_choice({16, 32, 64}), sample_choice({32, 64}),
            sample_choice({1, 2, 4}),    sample_choice({1, 2, 4}),
            sample_choice({2, 3, 4}),    sample_choice({1, 2, 4}),
            sample_choice({1, 1, 2, 3}), mode == TensorCoreMode::fp16 ? 1 : 0};
  }

 private:
  WindowAxis sample_window_axis() {
    const int tap_count = sample_choice({1, 2, 3, 3, 4});
    return {tap_count, sample_choice({1, 1, 2}), sample_index(tap_count), sample_index(tap_count)};
  }
};

class RandomTensorCoreLayers : public TensorCoreFixture,
                               public testing::WithParamInterface<std::tuple<TensorCoreMode, int>> {};

// From compute capability 9.0 the launches overlap, and the fake driver checks each access before the wait.
TEST_P(RandomTensorCoreLayers, MatchReferenceWithoutBankConflicts) {
  const auto [mode, capability] = GetParam();
  setenv("FAKE_CUDA_COMPUTE_CAPABILITY", std::to_string(capability).c_str(), 1);
  const DeviceInfo device = open_test_device(target_)->info();
  std::mt19937 random = make_test_random({static_cast<int>(mode), capability});
  CaseSampler sampler(random);
  for (int remaining_count = 2; remaining_count > 0;) {
    const std::optional<Model> model = sampler.sample_model(mode);
    const TensorCoreSchedule schedule = sampler.sample_schedule(mode);
    if (!model) continue;
    const Workload workload = get_tested_workload(*model);
    if (!is_legal(workload, schedule, target_, MathMode::mixed) || !is_within_limits(workload, schedule, device))
      continue;
    check_model(*model, schedule);
    --remaining_count;
  }
}

INSTANTIATE_TEST_SUITE_P(InEachMode, RandomTensorCoreLayers,
                         testing::Combine(testing::Values(TensorCoreMode::int8, TensorCoreMode::fp16,
                                                          TensorCoreMode::tf32),
                                          testing::Values(80, 90)));

using TensorCoreKernel = TensorCoreFixture;

TEST_F(TensorCoreKernel, SmallEdsrIsByteExact) {
  check_model(make_model(models::load_builtin_model({.name = "edsr", .shape = Shape{1, 3, 4, 3}})),
              {.warp_columns = 64, .warps_n = 2, .stage_count = 3, .stage_steps = 4});
}

TEST_F(TensorCoreKernel, MultipliesGroupsOfTwoActivations) {
  setenv("FAKE_CUDA_COMPUTE_CAPABILITY", "90", 1);
  Graph graph;
  const ValueId a = graph.add_input("a", DType::f32, {1, 1, 37, 2 * 70L});
  const ValueId b = graph.add_node("slice", Slice{4, 2 * 36L}, {graph.add_input("b", DType::f32, {1, 1, 70, 80})});
  graph.add_output("y", graph.add_node("product", MatMul{2}, {a, b}));
  const Model model = make_model(graph);
  for (const int split_k : {1, 2}) check_model(model, {.warps_m = 2, .split_k = split_k});
}

TEST_F(TensorCoreKernel, MultipliesByUnalignedActivation) {
  Graph graph;
  const ValueId a = graph.add_input("a", DType::f32, {1, 1, 19, 2 * 21L});
  graph.add_output("y",
                   graph.add_node("product", MatMul{2}, {a, graph.add_input("b", DType::f32, {1, 1, 21, 2 * 37L})}));
  const Model model = make_model(graph);
  const aot::Plan plan = compile_model(model, {.warps_m = 2});
  check_plan(model, plan);

  // The direct fallback reads the last column of the last row.
  std::vector<Tensor> inputs = harness::make_synthetic_inputs(graph);
  inputs[1].values<float>().back() = INFINITY;
  const std::vector<double> errors =
      compute_row_errors(run_model(model, plan, inputs), evaluate_graph(graph, inputs).front());
  EXPECT_LE(std::ranges::max(errors), kTf32Tolerance);
}

TEST_F(TensorCoreKernel, RunsAtAnyImageSize) {
  for (const Operator& op :
       {Operator(Conv{make_padded_window(3, 2)}), Operator(ConvTranspose{make_padded_window(3, 2)})}) {
    Graph graph;
    const SymbolicShape shape = make_dynamic_image_shape(graph, {1, 4, 4, 8});
    const Tensor weights = generate_tensor(DType::f32, {12, 3, 3, 8}, [](auto i) { return std::sin(i); });
    graph.add_output(
        "y", graph.add_node("conv", op, {graph.add_input("x", DType::f32, shape), graph.add_constant("w", weights)}));
    const Model model = make_model(graph);
    const aot::Plan plan = compile_model(model, {.split_k = std::holds_alternative<Conv>(op) ? 2 : 1});
    for (const Shape& input : {Shape{1, 1, 1, 8}, Shape{3, 5, 8, 8}})
      check_plan(resize_model(model, {&input, 1}), plan);
  }
}

// Returns a 3x3 convolution with 2 groups of 16 channels and 20 filters, whose weights are all in [0, 256).
Graph make_grouped_conv(DType type) {
  const bool is_quantized = type == DType::u8;
  Graph graph;
  const Tensor weights = generate_tensor(type, {40, 3, 3, 16}, [](auto i) { return i * i % 251; });
  std::vector operands{graph.add_input("x", type, {1, 5, 6, 32}, {1, is_quantized ? 96 : 0}),
                       graph.add_constant("weights", weights, {1, is_quantized ? 7 : 0})};
  if (is_quantized) {
    for (int filter = 0; filter < 40; ++filter) graph.values[operands[1]].per_channel.push_back({1, 6 * filter});
    operands.push_back(graph.add_input("zero_point", DType::u8, {1, 1, 1, 1}));
  }
  graph.add_output("y", graph.add_node("conv", Conv{make_padded_window(3), 2}, operands, {},
                                       is_quantized ? DType::i32 : DType::f32));
  return graph;
}

TEST_F(TensorCoreKernel, HandlesGroupsWithRunTimeAndPerChannelZeroPoints) {
  setenv("FAKE_CUDA_COMPUTE_CAPABILITY", "90", 1);
  for (const int split_k : {1, 2}) check_model(make_model(make_grouped_conv(DType::u8)), {.split_k = split_k});
}

TEST_F(TensorCoreKernel, HandlesGroupsInFp16) {
  check_model(make_model(make_grouped_conv(DType::f32)), {.stage_steps = 1, .is_16_bit = 1});
}

}  // namespace
}  // namespace hone
