// These tests compare attention on tensor cores, on the fake driver's interpreter, against the reference evaluator.
#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "graph/reference/evaluator.h"
#include "graph/resizing.h"
#include "harness/benchmark/model_benchmark.h"
#include "schedules/search_space.h"
#include "tests/generators/attention_graph.h"
#include "tests/generators/random_graph.h"
#include "tests/tensor_cores/fixture.h"

namespace hone {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Returns pseudorandom values in [-1, 1], multiplied by `scale`.
Tensor make_scaled_tensor(const Shape& shape, double scale) {
  return generate_tensor(DType::f32, shape, [&](auto i) { return scale * std::sin((i + 1) * (i + shape[2])); });
}

class AttentionSampler : public RandomSampler {
 public:
  using RandomSampler::RandomSampler;

  Model sample_model(bool has_bias) {
    const int key_head_count = sample_choice({1, 2});
    const Attention op{.head_count = key_head_count * sample_choice({1, 2}),
                       .key_head_count = key_head_count,
                       .is_causal = sample_index(3) == 0};
    const std::int64_t batch = sample_choice({1, 2});
    const std::int64_t query_count = sample_choice({1, 7, 32, 70});
    const std::int64_t key_count = sample_choice({1, 19, 64, 133});
    const std::int64_t depth = sample_choice({3, 16, 30, 40, 64});
    const std::int64_t value_depth = sample_choice({5, 32, 40, 64});
    std::vector<Shape> shapes{{batch, 1, query_count, op.head_count * depth},
                              {batch, 1, key_count, key_head_count * depth},
                              {batch, 1, key_count, key_head_count * value_depth}};
    if (has_bias) {
      shapes.push_back({batch, op.head_count, key_count, query_count});
      shapes.back()[sample_index(4)] = 1;
    }
    return make_model(make_attention_graph(op, shapes, 0.3F));
  }

  TensorCoreSchedule sample_schedule(int is_16_bit) {
    return {.warp_rows = sample_choice({16, 32}),
            .warp_columns = sample_choice({32, 64}),
            .warps_m = sample_choice({1, 2, 4, 8}),
            .stage_count = sample_choice({2, 3, 4}),
            .stage_steps = 1,
            .is_16_bit = is_16_bit};
  }
};

// The parameter is TensorCoreSchedule::is_16_bit.
class TensorCoreAttention : public TensorCoreFixture, public testing::WithParamInterface<int> {
 protected:
  static Model make_tested_model(const Attention& op, const std::vector<Tensor>& inputs, float scale) {
    const auto shapes = inputs | std::views::transform(&Tensor::shape) | std::ranges::to<std::vector<Shape>>();
    return make_model(make_attention_graph(op, shapes, scale));
  }

  // Runs one head, and returns each query's error relative to its own largest result.
  [[nodiscard]] std::vector<double> compute_errors(const Attention& op, const std::vector<Tensor>& inputs) const {
    const Model model = make_tested_model(op, inputs, 0.25F);
    return compute_row_errors(run_model(model, compile_model(model, schedule_), inputs),
                              evaluate_graph(model.graph, inputs).front());
  }

  // Returns 20 queries and 40 keys and values, with 16 channels and the given scales.
  static std::vector<Tensor> make_inputs(double query_scale = 1, double key_scale = 1, double value_scale = 1) {
    return {make_scaled_tensor({1, 1, 20, 16}, query_scale), make_scaled_tensor({1, 1, 40, 16}, key_scale),
            generate_tensor(DType::f32, {1, 1, 40, 16}, [&](auto i) { return value_scale * std::cos(i * i); })};
  }

  const TensorCoreSchedule schedule_{.stage_steps = 1, .is_16_bit = GetParam()};
  const double tolerance_ = get_tolerance(schedule_);
};

TEST_P(TensorCoreAttention, RandomLayersMatchReferenceWithoutBankConflicts) {
  std::mt19937 random = make_test_random({GetParam()});
  AttentionSampler sampler(random);
  for (int remaining_count = 2; remaining_count > 0;) {
    setenv("FAKE_CUDA_COMPUTE_CAPABILITY", remaining_count > 1 ? "90" : "80", 1);
    const Model model = sampler.sample_model(remaining_count % 2 == 1);
    const TensorCoreSchedule schedule = sampler.sample_schedule(GetParam());
    const Workload workload = get_tested_workload(model);
    if (!is_legal(workload, schedule, target_, MathMode::mixed) ||
        !is_within_limits(workload, schedule, open_test_device(target_)->info()))
      continue;
    check_model(model, schedule);
    --remaining_count;
  }
}

TEST_P(TensorCoreAttention, HandlesHeadsOfSeveralPanels) {
  check_model(make_model(make_attention_graph({}, {{1, 1, 20, 116}, {1, 1, 70, 116}, {1, 1, 70, 72}}, 0.1F)),
              schedule_);
}

// The queries, keys and values are slices of one tensor, of which the values are not aligned.
TEST_P(TensorCoreAttention, ReadsSlicesAndConstantBiasAndRunsEpilogue) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::f32, {4, 1, 9, 76});
  const auto add_slice = [&](std::int64_t first) { return graph.add_node("slice", Slice{first, 24}, {x}); };
  const ValueId attention = graph.add_node(
      "attention", Attention{.head_count = 2, .key_head_count = 2},
      {add_slice(0), add_slice(24), add_slice(49), graph.add_constant("scale", test::make_tensor<float>({}, {0.4F})),
       graph.add_constant("bias", make_scaled_tensor({2, 2, 9, 9}, 3))});
  const ValueId residual = graph.add_input("residual", DType::f32, {4, 1, 9, 24});
  graph.add_output("y", graph.add_node("add", Elementwise{ElementwiseOp::add}, {attention, residual}));
  const Model model = make_model(graph);
  ASSERT_EQ(get_tested_workload(model).epilogue.size(), 1);
  check_model(model, schedule_);
}

TEST_P(TensorCoreAttention, OneKernelTakesAnyBatchAndSequenceLengthsWithoutScratch) {
  const Model model = make_model(make_dynamic_attention_graph({.head_count = 2, .key_head_count = 2}));
  TensorCoreSchedule schedule = schedule_;
  schedule.stage_count = 3;
  const aot::Plan plan = compile_model(model, schedule);
  EXPECT_EQ(plan[find_tested_layer(model)].kernel.run.signature.scratch_bytes, 0);
  for (const auto& shapes : {make_dynamic_attention_shapes(1, 1, 1), make_dynamic_attention_shapes(3, 35, 7),
                             make_dynamic_attention_shapes(1, 5, 1061)})
    check_plan(resize_model(model, shapes), plan);
}

// Query 0 has an ordinary bias, and the others have the masks and non-finite terms below.
TEST_P(TensorCoreAttention, MasksAndNonFiniteValuesPropagateAsInDirectEvaluation) {
  std::vector<Tensor> inputs = make_inputs();
  inputs.push_back(make_scaled_tensor({1, 1, 40, 20}, 1));
  for (std::int64_t key = 0; key < 40; ++key) {
    float* bias = &inputs[3].values<float>()[key * 20];
    bias[key < 32 ? 1 : 2] = -kInfinity;
    bias[3] = -kInfinity;
    bias[4] = std::numeric_limits<float>::lowest();
    if (key == 5) bias[5] = kNan;
    if (key == 39) bias[6] = kInfinity;
    if (key == 35) bias[17] = 200;
  }
  inputs[0].values<float>()[7 * 16UZ] = kInfinity;
  const Attention op =
      GetParam() == 0 ? Attention{.zeroes_masked_rows = true, .selects_mask = true} : Attention{.zeroes_nan = true};
  EXPECT_LE(std::ranges::max(compute_errors(op, inputs)), tolerance_);

  // Key 9 has an infinite score, and the bias masks it for query 1.
  inputs[1].values<float>()[9 * 16UZ] = kInfinity;
  inputs[2].values<float>()[(33 * 16UZ) + 3] = kNan;
  EXPECT_LE(std::ranges::max(compute_errors(op, inputs)), tolerance_);
}

TEST_P(TensorCoreAttention, IsAccurateAtAnyOperandScale) {
  for (const auto& inputs :
       {make_inputs(1e-5, 1e5), make_inputs(1e-4, 6e4), make_inputs(1e3, 1e-3), make_inputs(1e9, 1e-9),
        make_inputs(1, 1, 1e-6), make_inputs(1, 1, 1e-20), make_inputs(1, 1, 1e20)})
    EXPECT_LE(std::ranges::max(compute_errors({}, inputs)), tolerance_);
}

// One key overflows fp16, but its products with the queries are small and negative.
TEST_P(TensorCoreAttention, LargeKeyIsNotMasked) {
  std::vector<Tensor> inputs = make_inputs();
  for (std::size_t query = 0; query < 20; ++query)
    inputs[0].values<float>()[query * 16] = -1e-5F * static_cast<float>(query + 1);
  inputs[1].values<float>()[3 * 16UZ] = 7e4F;
  EXPECT_LE(std::ranges::max(compute_errors({}, inputs)), tolerance_);
}

// The scores are about 60. With one fp16 product, their errors would be about 0.02.
TEST_P(TensorCoreAttention, LargeScoresAreAccurate) {
  std::vector<Tensor> inputs = make_inputs();
  for (std::size_t operand = 0; operand < 2; ++operand) {
    for (float& value : inputs[operand].values<float>()) value += 4;
  }
  EXPECT_LE(std::ranges::max(compute_errors({}, inputs)), GetParam() == 0 ? 2e-5 : tolerance_);
}

// The fallback has the same bits as the ordinary kernel.
TEST_P(TensorCoreAttention, OnlyAffectedQueryUsesFallback) {
  std::vector<Tensor> inputs = make_inputs();
  inputs[0].values<float>()[0] = std::numeric_limits<float>::max();
  const Model model = make_tested_model({}, inputs, 1);
  const Tensor direct = run_with_schedule(model, GpuGemmSchedule{}, target_, *open_test_device(target_), inputs);
  const std::vector<double> differences =
      compute_row_errors(run_model(model, compile_model(model, schedule_), inputs), direct);
  EXPECT_EQ(differences.front(), 0);
  EXPECT_GT(std::ranges::min(differences | std::views::drop(1)), 0);
}

// Equal values make the rounding errors of a sequential sum add up, and rising scores those of the rescaling.
TEST_P(TensorCoreAttention, ErrorDoesNotAccumulateOverLongSequence) {
  constexpr std::int64_t kKeyCount = 30'011;
  const std::vector inputs{
      generate_tensor(DType::f32, {1, 1, 3, 1}, [](auto i) { return i * i; }),
      generate_tensor(DType::f32, {1, 1, kKeyCount, 1}, [](auto i) { return 6e-4 * i; }),
      generate_tensor(DType::f32, {1, 1, kKeyCount, 2}, [](auto i) { return i % 2 == 0 ? 0.3 : 1e-5 * i; })};
  EXPECT_LE(std::ranges::max(compute_errors({}, inputs)), tolerance_);
}

INSTANTIATE_TEST_SUITE_P(InEachFloatMode, TensorCoreAttention, testing::Values(0, 1));

}  // namespace
}  // namespace hone
