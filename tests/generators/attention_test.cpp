#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

#include "graph/reference/evaluator.h"
#include "harness/benchmark/model_benchmark.h"
#include "tests/generators/attention_graph.h"
#include "tests/generators/model_check.h"
#include "tests/generators/random_graph.h"
#include "tests/generators/special_floats.h"
#include "tests/graph/helpers.h"

namespace hone {
namespace {

using test::make_tensor;
using test::to_doubles;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::IsNan;

// Four queries with two keys. The rows of the bias are ordinary, masked entirely, NaN, and masked in part.
struct MaskedRows {
  std::vector<Tensor> inputs{
      make_tensor<float>({1, 1, 4, 1}, {1, 1, 1, 1}), make_tensor<float>({1, 1, 2, 1}, {0, 2}),
      make_tensor<float>({1, 1, 2, 1}, {8, 4}),
      make_tensor<float>({1, 1, 2, 4}, {1, -kInfinity, kNan, -kInfinity, std::log(3.0F), -kInfinity, 0, 0})};

  [[nodiscard]] Graph make_graph(const Attention& op) const {
    return make_attention_graph(op, {inputs[0].shape(), inputs[1].shape(), inputs[2].shape(), inputs[3].shape()}, 0.5F);
  }
};

TEST(AttentionReference, ReplacesOnlyTheRequestedRowsByZero) {
  const MaskedRows rows;
  const auto evaluate_rows = [&](const Attention& op) {
    return to_doubles(evaluate_graph(rows.make_graph(op), rows.inputs)[0]);
  };
  // The first row's scores are 1 and 1 + log(3), so its probabilities are 1/4 and 3/4.
  const auto five = DoubleNear(5, 1e-6);
  EXPECT_THAT(evaluate_rows({}), ElementsAre(five, IsNan(), IsNan(), 4));
  EXPECT_THAT(evaluate_rows({.zeroes_masked_rows = true}), ElementsAre(five, 0, IsNan(), 4));
  EXPECT_THAT(evaluate_rows({.zeroes_nan = true}), ElementsAre(five, 0, 0, 4));
  EXPECT_THAT(evaluate_rows({.is_causal = true}), ElementsAre(8, IsNan(), IsNan(), 4));
}

class AttentionKernels : public testing::TestWithParam<std::size_t> {
 protected:
  Target target_ = get_test_targets()[GetParam()];
  std::unique_ptr<harness::Device> device_ = open_test_device(target_);
  std::mt19937 random_ = make_test_random({static_cast<int>(GetParam())});
};

TEST_P(AttentionKernels, MaskedAndNanRowsMatchReference) {
  MaskedRows rows;
  const Attention op{.zeroes_masked_rows = GetParam() % 3 == 1,
                     .zeroes_nan = GetParam() % 3 == 2,
                     .selects_mask = GetParam() % 2 == 0};
  if (op.selects_mask) rows.inputs[1].values<float>()[0] = kNan;
  check_model(rows.make_graph(op), rows.inputs, target_, *device_, random_);
}

TEST_P(AttentionKernels, RandomShapesAndSchedulesMatchReference) {
  const auto sample_size = [&](std::initializer_list<int> sizes) { return sizes.begin()[random_() % sizes.size()]; };
  for (int i = 0; i < 2; ++i) {
    const std::int64_t key_head_count = sample_size({1, 2});
    const Attention op{.head_count = static_cast<int>(key_head_count) * sample_size({1, 2}),
                       .key_head_count = static_cast<int>(key_head_count),
                       .is_causal = random_() % 3 == 0,
                       .zeroes_nan = random_() % 2 == 0};
    const std::int64_t batch = sample_size({1, 4});
    const std::int64_t query_count = sample_size({1, 7, 33, 50});
    const std::int64_t key_count = sample_size({1, 5, 19, 32});
    const std::int64_t depth = sample_size({3, 16, 20});
    std::vector<Shape> shapes{{batch, 1, query_count, op.head_count * depth},
                              {batch, 1, key_count, key_head_count * depth},
                              {batch, 1, key_count, key_head_count * sample_size({5, 32, 40})}};
    if (i == 1) {
      shapes.push_back({(batch + 1) / 2, op.head_count, key_count, query_count});
      shapes.back()[random_() % 4] = 1;
    }
    const Graph graph = make_attention_graph(op, shapes, 0.3F);
    check_model(graph, harness::make_synthetic_inputs(graph), target_, *device_, random_);
  }
}

// Query 0 has an ordinary bias. The others have a masked first segment, a masked last segment, only masked keys, a NaN,
// an infinity, and a maximum in the middle segment that makes the other segments' weights underflow.
TEST_P(AttentionKernels, SegmentsOfKeysMergeLikeOneSoftmax) {
  constexpr std::int64_t kKeyCount = 2101;
  constexpr std::int64_t kQueryCount = 7;
  const std::vector<Shape> shapes{
      {1, 1, kQueryCount, 3}, {1, 1, kKeyCount, 3}, {1, 1, kKeyCount, 5}, {1, 1, kKeyCount, kQueryCount}};
  const Attention op{.zeroes_masked_rows = GetParam() % 3 == 2, .zeroes_nan = GetParam() % 3 == 0};
  const Graph graph = make_attention_graph(op, shapes, 2);
  std::vector<Tensor> inputs = harness::make_synthetic_inputs(graph);
  for (std::int64_t key = 0; key < kKeyCount; ++key) {
    float* bias = &inputs[3].values<float>()[key * kQueryCount];
    bias[key < kKeyCount / 2 ? 1 : 2] = -kInfinity;
    bias[3] = -kInfinity;
    if (key == 5) bias[4] = kNan;
    if (key == kKeyCount - 1) bias[5] = kInfinity;
    if (key == kKeyCount / 2) bias[6] = 200;
  }
  check_model(graph, inputs, target_, *device_, random_);
}

TEST_P(AttentionKernels, OneKernelTakesAnyBatchAndSequenceLengths) {
  const Graph graph =
      make_dynamic_attention_graph({.head_count = 2, .key_head_count = 2, .is_causal = GetParam() % 2 == 1});
  check_dynamic_model(graph,
                      {make_dynamic_attention_shapes(1, 1, 1), make_dynamic_attention_shapes(3, 101, 7),
                       make_dynamic_attention_shapes(2, 5, 1027)},
                      target_, *device_, &random_);
}

// Equal terms make the rounding errors of a sequential sum add up.
TEST_P(AttentionKernels, LongSequenceOfEqualKeysStaysAccurate) {
  const std::vector<Shape> shapes{{1, 1, 2, 1}, {1, 1, 30'011, 1}, {1, 1, 30'011, 1}};
  const std::vector inputs{generate_tensor(DType::f32, shapes[0], [](auto) { return 1; }),
                           generate_tensor(DType::f32, shapes[1], [](auto i) { return i == 0 ? 0.37 : 0; }),
                           generate_tensor(DType::f32, shapes[2], [](auto) { return 0.3; })};
  check_model(make_attention_graph({}, shapes, 1), inputs, target_, *device_, random_);
}

INSTANTIATE_TEST_SUITE_P(OnEveryInstructionSet, AttentionKernels,
                         testing::Range<std::size_t>(0, get_test_targets().size()));

TEST(AttentionMemory, ScratchDoesNotGrowWithSequenceLength) {
  const auto get_scratch_bytes = [](std::int64_t length) {
    const Shape shape{1, 1, length, 64};
    const Workload workload = get_tested_workload(make_model(make_attention_graph({}, {shape, shape, shape}, 1)));
    const aot::Plan plan = compile_plan({{workload, CpuAttentionSchedule{6, 2, 3}}}, parse_target("host"));
    return plan.front().kernel.run.signature.scratch_bytes.nominal();
  };
  EXPECT_EQ(get_scratch_bytes(16'000), get_scratch_bytes(8000));
}

}  // namespace
}  // namespace hone
