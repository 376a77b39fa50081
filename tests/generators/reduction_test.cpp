// Compares the kernels of reductions, normalizations and prefix sums with the reference evaluator, whose own results
// tests/importer/reduction_test.cpp checks.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <utility>
#include <vector>

#include "graph/reference/evaluator.h"
#include "harness/verify/verify.h"
#include "schedules/search_space.h"
#include "tests/generators/layer_cases.h"
#include "tests/generators/random_graph.h"

namespace hone::generators {
namespace {

struct ReductionCase {
  Operator op;
  Shape shape;
  DType type = DType::f32;
};

// Makes a graph of `layer`, followed by a per-channel scale if the result is float32.
Graph make_reduction_graph(const ReductionCase& layer) {
  Graph graph;
  std::vector operands{graph.add_input("x", layer.type, layer.shape)};
  const auto add_constant = [&](const Shape& shape, double first) {
    return graph.add_constant("constant", generate_tensor(DType::f32, shape, [&](auto i) { return first + (i % 3); }));
  };
  const auto* normalize = std::get_if<Normalize>(&layer.op);
  if (normalize != nullptr && normalize->kind != NormKind::log_softmax) operands.push_back(add_constant({}, 1e-3));
  if (const auto* reduce = std::get_if<Reduce>(&layer.op); reduce != nullptr && reduce->kind == ReduceOp::variance)
    operands.push_back(
        graph.add_input("mean", DType::f32, {layer.shape[0], 1, 1, reduce->axis == 2 ? layer.shape[3] : 1}));
  ValueId result = graph.add_node("anchor", layer.op, operands);
  if (graph.values[result].type == DType::f32)
    result = graph.add_node("scaled", kMul, {result, add_constant({graph.values[result].shape[3]}, 0.5)});
  graph.add_output("y", result);
  return graph;
}

// The shapes cover vectors across and along the reductions, overlapping tiles, remainders and segments.
std::vector<ReductionCase> list_reduction_cases() {
  using enum ReduceOp;
  return {
      {Normalize{NormKind::layer}, {1, 3, 7, 96}},
      {Normalize{NormKind::layer}, {2, 1, 9, 3}},
      {Normalize{NormKind::layer}, {1, 1, 3, 4999}},
      {Normalize{NormKind::rms}, {1, 1, 19, 44}},
      {Normalize{NormKind::log_softmax}, {1, 5, 3, 21}},
      {Softmax{}, {1, 1, 37, 4}},
      {Softmax{}, {1, 2, 9, 27}},
      {Reduce{sum, 3}, {1, 1, 1, 70'001}},
      {Reduce{sum, 2}, {2, 3, 5, 70}, DType::i32},
      {Reduce{mean, 2}, {1, 2, 4500, 3}},
      {Reduce{mean, 3}, {1, 3, 7, 13}, DType::i64},
      {Reduce{sum_of_squares, 3}, {1, 1, 35, 2}},
      {Reduce{variance, 2}, {2, 3, 70, 40}},
      {Reduce{variance, 3}, {2, 3, 2, 33}},
      {Reduce{product, 2}, {1, 3, 4, 17}},
      {Reduce{product, 3}, {1, 1, 5, 9}, DType::i32},
      {Reduce{max, 3}, {1, 1, 11, 300}},
      {Reduce{min, 2}, {1, 2, 67, 5}, DType::i64},
      {Reduce{arg_max, 3}, {1, 3, 11, 21}},
      {Reduce{arg_min, 2, true}, {1, 2, 300, 9}, DType::i32},
      {Reduce{arg_min, 3}, {1, 1, 17, 1}},
      {LocalSquareSum{2, 3}, {1, 2, 3, 20}},
      {CumulativeSum{3, true, true}, {1, 1, 11, 150}},
      {CumulativeSum{2}, {2, 1, 70, 11}},
      {CumulativeSum{3}, {1, 1, 3, 5}, DType::i64},
  };
}

class ReductionKernels : public testing::TestWithParam<std::size_t> {};

// Each case runs on a GPU and on a CPU, which rotate over the cases.
TEST_P(ReductionKernels, MatchReference) {
  const Model model = make_model(make_reduction_graph(list_reduction_cases()[GetParam()]));
  const Workload workload = get_tested_workload(model);
  const std::vector<Target> targets = get_test_targets();
  const std::size_t cpu_count = targets.size() - 2;
  std::mt19937 random = make_test_random({static_cast<int>(GetParam())});
  for (const Target& target : {targets[GetParam() % cpu_count], targets[cpu_count + (GetParam() % 2)]}) {
    const auto device = open_test_device(target);
    const std::vector<Schedule> schedules = rank_schedules(workload, target, device->info(), 2, MathMode::fp32);
    ASSERT_FALSE(schedules.empty());
    const aot::KernelRequest request{workload, schedules[random() % schedules.size()]};
    const aot::Kernel kernel = compile_plan({request}, target).front().kernel;
    EXPECT_EQ(find_kernel_error(model, find_tested_layer(model), kernel, target, *device), "")
        << target.name << ", " << describe_request(request);
  }
}

INSTANTIATE_TEST_SUITE_P(OnRotatingTargets, ReductionKernels,
                         testing::Range<std::size_t>(0, list_reduction_cases().size()));

class ReductionEdgeCases : public testing::TestWithParam<const char*> {
 protected:
  // Runs `op` on 9 pixels of 21 channels, whose element i is value(i).
  void check_layer(const Operator& op, const ElementFunction& value) {
    const Shape shape{1, 1, 9, 21};
    const harness::TensorComparison comparison =
        compare_with_reference(make_model(make_reduction_graph({op, shape})), {}, target_, *device_,
                               {generate_tensor(DType::f32, shape, value)});
    EXPECT_LE(comparison.relative_error, 2e-6);
  }

 private:
  Target target_ = parse_target(GetParam());
  std::unique_ptr<harness::Device> device_ = open_test_device(target_);
};

TEST_P(ReductionEdgeCases, LayerNormIsAccurateWithLargeMean) {
  check_layer(Normalize{NormKind::layer}, [](auto i) { return 1e4 + std::sin(i); });
}

// Pixel p has NaN at the channels that are multiples of 5 p, other than 0, and ties and infinities elsewhere.
TEST_P(ReductionEdgeCases, NanAndInfinityPropagate) {
  const auto get_value = [](std::int64_t i) {
    const std::int64_t pixel = i / 21;
    const std::int64_t channel = i % 21;
    if (pixel > 0 && channel > 0 && channel % (5 * pixel) == 0) return std::numeric_limits<double>::quiet_NaN();
    if (pixel == 8 || (pixel == 7 && channel == 3)) return -std::numeric_limits<double>::infinity();
    return static_cast<double>(channel % 4);
  };
  for (const Operator& op :
       std::vector<Operator>{Reduce{ReduceOp::max}, Reduce{ReduceOp::arg_max}, Reduce{ReduceOp::arg_min, 3, true},
                             Normalize{NormKind::layer}, Normalize{NormKind::log_softmax}}) {
    check_layer(op, get_value);
  }
}

INSTANTIATE_TEST_SUITE_P(OnCpuAndGpu, ReductionEdgeCases, testing::Values("host", "host-cuda"));

}  // namespace
}  // namespace hone::generators
