// These tests cover the GEMMs that take a second activation: a MatMul's RHS, or the zero point of integer sums.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <random>
#include <vector>

#include "schedules/search_space.h"
#include "tests/generators/layer_cases.h"

namespace hone::generators {
namespace {

// The schedules of one case. The default is the cost model's choice.
struct TestSchedules {
  std::optional<CpuGemmSchedule> cpu{};
  std::optional<GpuGemmSchedule> gpu{};
};

// Returns the GPU targets, and every third CPU target starting at `rotation` % 3.
std::vector<Target> select_targets(std::size_t rotation) {
  std::vector<Target> targets = get_test_targets();
  std::size_t index = 0;
  std::erase_if(targets, [&](const Target& target) { return !target.is_gpu() && index++ % 3 != rotation % 3; });
  return targets;
}

Schedule select_schedule(const Workload& workload, const TestSchedules& schedules, const Target& target,
                         const DeviceInfo& device) {
  if (target.is_gpu() && schedules.gpu) return adapt_schedule(workload, *schedules.gpu, target);
  if (!target.is_gpu() && schedules.cpu) return adapt_schedule(workload, *schedules.cpu, target);
  return rank_schedules(workload, target, device, 2, MathMode::fp32).front();
}

// Verifies the kernel of the first layer of `graph` that is not a copy.
void check_gemm(const Graph& graph, const TestSchedules& schedules, std::size_t rotation) {
  const Model model = make_model(graph);
  const Workload workload = get_tested_workload(model);
  ASSERT_TRUE(workload.is_gemm());
  for (const Target& target : select_targets(rotation)) {
    const auto device = open_test_device(target);
    const aot::KernelRequest request{workload, select_schedule(workload, schedules, target, device->info())};
    SCOPED_TRACE(target.name + ": " + describe_request(request));
    // Pairing is illegal on a target whose multiply instruction holds the LHS.
    if (get_algorithm(request.schedule).is_paired && !is_legal(workload, request.schedule, target, MathMode::fp32))
      continue;
    ASSERT_TRUE(is_legal(workload, request.schedule, target, MathMode::fp32));
    const aot::Plan plan = compile_plan({request}, target);
    EXPECT_EQ(find_kernel_error(model, find_tested_layer(model), plan.front().kernel, target, *device), "");
  }
}

struct MatMulCase {
  std::int64_t row_count = 1;
  std::int64_t depth = 1;
  std::int64_t column_count = 1;
  std::int64_t group_count = 1;
  std::int64_t rhs_offset = 0;  // If positive, the RHS is a slice at this channel of a tensor with 4 more channels.
  bool has_epilogue = false;
  TestSchedules schedules{};
};

Graph build_matmul(const MatMulCase& test_case) {
  Graph graph;
  const std::int64_t channel_count = test_case.group_count * test_case.column_count;
  const ValueId a =
      graph.add_input("a", DType::f32, {1, 1, test_case.row_count, test_case.group_count * test_case.depth});
  ValueId b =
      graph.add_input("b", DType::f32, {1, 1, test_case.depth, channel_count + (test_case.rhs_offset > 0 ? 4 : 0)});
  if (test_case.rhs_offset > 0) b = graph.add_node("slice", Slice{test_case.rhs_offset, channel_count}, {b});
  ValueId result = graph.add_node("product", MatMul{static_cast<int>(test_case.group_count)}, {a, b});
  if (test_case.has_epilogue) {
    const ValueId residual = graph.add_input("residual", DType::f32, graph.values[result].shape);
    result = graph.add_node("relu", kRelu, {graph.add_node("sum", kAdd, {result, residual})});
  }
  graph.add_output("y", result);
  return graph;
}

constexpr GpuGemmSchedule kSplitSchedule{.tile_rows = 2, .split_k = 2, .threads_m = 4, .threads_n = 4, .sliced_k = 2};

std::vector<MatMulCase> list_matmul_cases() {
  return {
      {},
      {50, 64, 48, 2, 4},
      {13,
       70,
       37,
       3,
       1,
       true,
       {CpuGemmSchedule{.tile_rows = 4,
                        .tile_vectors = 2,
                        .k_block_count = 3,
                        .block_tiles = 2,
                        .column_groups = 2,
                        .unroll = 2,
                        .prefetch_output = true},
        kSplitSchedule}},
      {9, 16, 8, 2, 1, false, {CpuGemmSchedule{.tile_rows = 3, .block_tiles = 3, .unroll = 4}}},
      {5, 12, 21, 1, 0, true, {CpuGemmSchedule{.tile_rows = 2, .k_block_count = 2, .prefetch_input = true}}},
  };
}

class MatMulKernel : public testing::TestWithParam<std::size_t> {};

TEST_P(MatMulKernel, MatchesReference) {
  const MatMulCase test_case = list_matmul_cases()[GetParam()];
  check_gemm(build_matmul(test_case), test_case.schedules, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Shapes, MatMulKernel, testing::Range(0UZ, list_matmul_cases().size()));

TEST(MatMulDepthRemainder, KeepsInfinityOfLastRow) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Model model = make_model(build_matmul({1, 7, 2}));
  const std::vector inputs{generate_tensor(DType::f32, {1, 1, 1, 7}, [](std::int64_t) { return 1; }),
                           generate_tensor(DType::f32, {1, 1, 7, 2}, [](auto i) { return i == 12 ? kInfinity : 2; })};
  for (const Target& target : {get_test_targets().front(), get_gpu_target(GpuApi::cuda)}) {
    const Tensor result =
        run_with_schedule(model, CpuGemmSchedule{.k_block_count = 2}, target, *open_test_device(target), inputs);
    EXPECT_EQ(result.get_float(0), kInfinity) << target.name;
    EXPECT_EQ(result.get_float(1), 14) << target.name;
  }
}

TEST(MatMulSchedules, AreAllDirect) {
  const Workload workload = get_tested_workload(make_model(build_matmul({64, 256, 512})));
  const Target target = parse_target("x86-64-linux-avx2");
  const std::vector<Schedule> schedules = rank_schedules(workload, target, {}, 2, MathMode::fp32);
  ASSERT_FALSE(schedules.empty());
  EXPECT_TRUE(std::ranges::all_of(schedules, [](const Schedule& s) { return get_algorithm(s).is_direct(); }));
}

struct IntegerSumCase {
  std::int64_t channel_count = 1;
  std::int64_t filter_count = 1;
  int group_count = 1;
  int weight_zero_point = 131;
  bool has_runtime_zero_point = true;
  bool has_epilogue = false;
  TestSchedules schedules{};
};

Graph build_integer_sums(const IntegerSumCase& test_case) {
  Graph graph;
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must be reproducible.
  const Tensor weights =
      generate_tensor(DType::u8, {test_case.filter_count, 3, 3, test_case.channel_count / test_case.group_count},
                      [&](std::int64_t) { return static_cast<double>(random() % 256); });
  std::vector operands{graph.add_input("x", DType::u8, {1, 7, 6, test_case.channel_count}, {0.5, 96}),
                       graph.add_constant("weights", weights, {0.25, test_case.weight_zero_point})};
  if (test_case.has_runtime_zero_point) operands.push_back(graph.add_input("zero_point", DType::u8, {1, 1, 1, 1}));
  ValueId result = graph.add_node("sums", Conv{make_padded_window(3), test_case.group_count}, operands, {}, DType::i32);
  if (test_case.has_epilogue) {
    const ValueId scale = graph.add_input("scale", DType::f32, {1, 1, 1, 1});
    result = graph.add_node("scaled", kMul, {graph.add_node("real", kIdentity, {result}, {}, DType::f32), scale});
  }
  graph.add_output("y", result);
  return graph;
}

std::vector<IntegerSumCase> list_integer_sum_cases() {
  constexpr CpuGemmSchedule kDirect{.tile_rows = 4, .prefetch_output = true};
  return {
      {13, 21, 1, 131, true, true, {kDirect, kSplitSchedule}},
      {16, 16, 1, 128, true, false, {CpuGemmSchedule{.winograd_y = 2, .winograd_x = 2, .tile_rows = 2}}},
      {8, 8, 8, 128, false, false, {kDirect}},
      {6, 8, 2, 7, true, false, {CpuGemmSchedule{.winograd_x = 2, .tile_rows = 3, .paired_rows = 2}}},
  };
}

class IntegerSumKernel : public testing::TestWithParam<std::size_t> {};

TEST_P(IntegerSumKernel, MatchesReference) {
  const IntegerSumCase test_case = list_integer_sum_cases()[GetParam()];
  check_gemm(build_integer_sums(test_case), test_case.schedules, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Algorithms, IntegerSumKernel, testing::Range(0UZ, list_integer_sum_cases().size()));

}  // namespace
}  // namespace hone::generators
