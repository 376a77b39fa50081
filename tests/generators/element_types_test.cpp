// Tests the harness and the strided copy with tensors of bool, int32, int64 and float16, and with discontinuous layers.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "graph/reference/evaluator.h"
#include "harness/verify/model_comparer.h"
#include "harness/verify/random_inputs.h"
#include "harness/verify/sampling.h"
#include "schedules/search_space.h"
#include "tests/generators/model_check.h"

namespace hone {
namespace {

using testing::ElementsAre;

std::set<float> draw_distinct_values(DType type, random_range range) {
  constexpr std::int64_t kCount = 999;
  Tensor tensor(type, {kCount});
  fill_random_values(tensor.bytes().data(), 0, tensor.bytes().size(), harness::to_element_type(type), range, 0);
  std::set<float> values;
  for (std::int64_t i = 0; i < kCount; ++i) values.insert(tensor.get_float(i));
  return values;
}

TEST(RandomInputs, IndicesCoverTheirAxisAndBoolsAreZeroOrOne) {
  for (const DType type : {DType::i32, DType::i64}) {
    Graph graph;
    const ValueId indices = graph.add_input("indices", type, {1, 1, 1, 5});
    graph.add_node("y", Gather{}, {indices, graph.add_input("data", DType::f32, {1, 1, 2, 3})});
    EXPECT_THAT(draw_distinct_values(type, harness::select_layer_input_range(graph, indices)),
                ElementsAre(-3, -2, -1, 0, 1, 2));
    EXPECT_THAT(draw_distinct_values(type, harness::select_model_input_range(graph, indices)), ElementsAre(0, 1));
  }
  EXPECT_THAT(draw_distinct_values(DType::boolean, kDefaultRandomRange), ElementsAre(0, 1));
  EXPECT_THAT(draw_distinct_values(DType::f16, kDefaultRandomRange),
              testing::Each(testing::AllOf(testing::Gt(-2), testing::Lt(2))));
}

TEST(TensorComparison, DistinguishesLargeInt64ValuesAndDecodesFloat16) {
  Tensor large(DType::i64, {1});
  Tensor larger(DType::i64, {1});
  large.values<std::int64_t>()[0] = std::int64_t{1} << 62;
  larger.values<std::int64_t>()[0] = (std::int64_t{1} << 62) + 1;
  EXPECT_EQ(harness::compare_tensors(large, larger).max_error, 1);

  const auto get_magnitude = [](double value) {
    const Tensor tensor = generate_tensor(DType::f16, {1}, [&](std::int64_t) { return value; });
    return harness::compare_tensors(tensor, Tensor(DType::f16, {1})).max_error;
  };
  for (const double value : {0x3p-24, 2.5, 65'504.0}) EXPECT_EQ(get_magnitude(-value), value);
}

TEST(ElementTypes, StridedCopyTransposesEveryTypeOnEveryTarget) {
  std::mt19937 random(1);
  for (const Target& target : get_test_targets()) {
    SCOPED_TRACE(target.name);
    Graph graph;
    for (const DType type : {DType::boolean, DType::f16, DType::i64}) {
      const std::int64_t row_count = random() % 2 == 0 ? 3 : 19;
      const ValueId x = graph.add_input("x_" + to_string(type), type, {1, 1, row_count, 21});
      const StridedCopy transpose{.shape = {1, 1, 21, row_count}, .axes = {{21, 1}, {row_count, 21}}};
      graph.add_output("y_" + to_string(type), graph.add_node("y_" + to_string(type), transpose, {x}));
    }
    check_model(graph, harness::make_synthetic_inputs(graph), target, *open_test_device(target), random);
  }
}

// Computes floor(2^24 * f(x)) mod 2, which depends on the last bits of f(x).
Graph make_parity_graph(ElementwiseOp function) {
  Graph graph;
  const auto add_scalar = [&](double value) {
    return graph.add_constant("scalar", generate_tensor(DType::f32, {1}, [&](std::int64_t) { return value; }));
  };
  ValueId y = graph.add_node("f", Elementwise{function}, {graph.add_input("x", DType::f32, {1, 1, 16, 16})});
  y = graph.add_node("scaled", kMul, {y, add_scalar(0x1p24)});
  y = graph.add_node("floor", Elementwise{ElementwiseOp::floor}, {y});
  graph.add_output("y", graph.add_node("parity", Elementwise{ElementwiseOp::mod}, {y, add_scalar(2)}));
  return graph;
}

TEST(ModelComparer, AllowsAFlipButDetectsAWrongKernelBeforeIt) {
  const Target target = parse_target("host");
  const auto device = open_test_device(target);
  const auto compile_model = [&](const Model& model) {
    const auto select_schedule = [](const Layer&, const Workload& workload) { return make_schedule(workload, false); };
    return compile_plan(make_requests(model, select_schedule), target);
  };
  const Graph graph = make_parity_graph(ElementwiseOp::sigmoid);
  const Model model = make_model(graph);
  const std::vector<Tensor> inputs = harness::make_synthetic_inputs(graph);
  const harness::ModelRun run{model, target, *device, 1, inputs};
  const aot::Plan plan = compile_model(model);
  ASSERT_EQ(harness::compare_tensors(harness::run_plan(run, plan)[0], evaluate_graph(graph, inputs)[0]).max_error, 1);

  harness::ModelComparer comparer(graph, run);
  EXPECT_LT(comparer.measure_error(plan, harness::kModelTolerance), 1e-6);
  const aot::Plan wrong_plan = compile_model(make_model(make_parity_graph(ElementwiseOp::tanh)));
  EXPECT_GT(comparer.measure_error(wrong_plan, harness::kModelTolerance), 0.1);
}

}  // namespace
}  // namespace hone
