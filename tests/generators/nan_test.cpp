// These tests compare NaN and infinity propagation with the reference, for every elementwise op and unguarded layer.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <ranges>

#include "graph/ir/integer_ops.h"
#include "graph/reference/evaluator.h"
#include "harness/benchmark/model_benchmark.h"
#include "schedules/search_space.h"
#include "tests/generators/layer_cases.h"
#include "tests/generators/special_floats.h"

namespace hone::generators {
namespace {

constexpr auto kSpecialValues = std::to_array<float>(
    {kNan, -kNan, kInfinity, -kInfinity, 0, -0.0F, 1, -1, 0.5F, -2.5F, 2, 3, -3, 100, -1e30F, 1e30F});
constexpr std::int64_t kValueCount = kSpecialValues.size();

class NonFiniteValues : public testing::TestWithParam<const char*> {
 protected:
  // Runs the graph with each layer's top-ranked schedule, and compares every output element.
  void expect_matches_reference(const std::vector<Tensor>& inputs) const {
    const Model model = make_model(graph_);
    const std::unique_ptr<harness::Device> device = open_test_device(target_);
    const auto requests = make_requests(model, [&](const Layer&, const Workload& workload) -> Schedule {
      return rank_schedules(workload, target_, device->info(), 1, MathMode::fp32_direct).front();
    });
    const aot::Plan plan = compile_plan(requests, target_);
    const std::vector<Tensor> outputs = harness::run_plan({model, target_, *device, 1, inputs}, plan);
    for (const auto& [output, actual, expected] :
         std::views::zip(graph_.outputs, outputs, evaluate_graph(graph_, inputs))) {
      for (std::int64_t i = 0; i < count_elements(output.shape); ++i) {
        const float value = actual.get_float(i);
        const float reference = expected.get_float(i);
        const bool is_close =
            std::isfinite(reference) && std::abs(value - reference) <= 2e-5 * (std::abs(reference) + 1);
        EXPECT_TRUE(is_close || value == reference || (std::isnan(value) && std::isnan(reference)))
            << output.name << ", element " << i << ": " << value << " should be " << reference;
      }
    }
  }

  // Adds `op` followed by a Relu, which is fused into the same layer and must propagate NaN.
  void add_rectified_output(const std::string& name, const Operator& op, const std::vector<ValueId>& operands) {
    graph_.add_output(name, graph_.add_node(name + "_relu", kRelu, {graph_.add_node(name, op, operands)}));
  }

  const Target target_ = parse_target(GetParam());
  Graph graph_;
};

TEST_P(NonFiniteValues, PropagateThroughEveryElementwiseOp) {
  const Shape shape{1, 1, kValueCount, kValueCount};
  const ValueId x = graph_.add_input("x", DType::f32, shape);
  const ValueId y = graph_.add_input("y", DType::f32, shape);
  const ValueId mask = graph_.add_node("mask", kIdentity, {y}, {}, DType::boolean);
  for (const auto& [index, traits] : std::views::enumerate(kElementwiseTraits)) {
    const auto op = static_cast<ElementwiseOp>(index);
    if (op == ElementwiseOp::lookup) continue;
    const std::vector operands = traits.operand_count == 2 ? std::vector{x, is_masking(op) ? mask : y} : std::vector{x};
    const std::string name(traits.name);
    graph_.add_output(name + "_alone", graph_.add_node(name + "_alone", Elementwise{op, 0.25F, 3}, operands));
    if (!traits.is_predicate) add_rectified_output(name, Elementwise{op, 0.25F, 3}, operands);
  }
  expect_matches_reference(
      {generate_tensor(DType::f32, shape, [](auto i) { return kSpecialValues.at(i % kValueCount); }),
       generate_tensor(DType::f32, shape, [](auto i) { return kSpecialValues.at(i / kValueCount); })});
}

TEST_P(NonFiniteValues, PropagateOnlyToDependentOutputs) {
  const Shape shape{4, 10, 10, 20};
  const ValueId x = graph_.add_input("x", DType::f32, shape);
  const auto add_weights = [&](const Shape& size) {
    return graph_.add_constant("w", generate_tensor(DType::f32, size, [](auto i) { return std::cos(i); }));
  };
  add_rectified_output("conv", Conv{make_padded_window(3)}, {x, add_weights({5, 3, 3, 20})});
  add_rectified_output("depthwise", Conv{make_padded_window(3), 20}, {x, add_weights({20, 3, 3, 1})});
  add_rectified_output("average", AveragePool{make_padded_window(3)}, {x});
  add_rectified_output("global_average", AveragePool{make_padded_window(10, 1, 0)}, {x});
  add_rectified_output("global_max", MaxPool{make_padded_window(10, 1, 0)}, {x});
  add_rectified_output("softmax", Softmax{}, {x});
  const std::vector<InterpolationTap> taps{{0}, {0, 1, 0.5F}, {1}, {5}, {5, 6, 0.25F}};
  add_rectified_output("resample", Resample{taps, taps}, {x});
  graph_.add_output("max", graph_.add_node("max", MaxPool{make_padded_window(3, 2)}, {x}));
  // Each of the first three images has a special value at two positions, and the last image is entirely -infinity.
  expect_matches_reference({generate_tensor(DType::f32, shape, [](std::int64_t i) -> double {
    const std::int64_t image = i / 2000;
    return image == 3 || i % 2000 == 3 || i % 2000 == 1117 ? kSpecialValues.at(image) : std::sin(i);
  })});
}

INSTANTIATE_TEST_SUITE_P(OnEveryBackEnd, NonFiniteValues,
                         testing::Values("host", "arm-64-linux-armv8a", "host-opencl", "host-cuda"));

}  // namespace
}  // namespace hone::generators
