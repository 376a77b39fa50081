// Compares random strided copies with the reference evaluator, and checks their footprints.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <random>
#include <vector>

#include "tests/generators/footprint_check.h"
#include "tests/generators/layer_cases.h"

namespace hone {
namespace {

// Permutes five axes, whose sizes lie around the tile sizes. The outermost is the batch in half of the cases.
Graph make_random_copy(std::mt19937& random) {
  constexpr std::array kSizes{1, 2, 3, 4, 5, 8, 13, 16, 37};
  constexpr std::array kTypes{DType::f32, DType::f32, DType::u8, DType::i64};
  Shape view{2, 0, 0, 0, 0};
  for (auto& size : std::span(view).subspan(1)) size = kSizes[random() % kSizes.size()];
  std::array order{0, 1, 2, 3, 4};
  std::ranges::shuffle(std::span(order).subspan(random() % 2), random);
  const auto merge_to_4d = [](const Shape& s) { return Shape{s[0], s[1], s[2] * s[3], s[4]}; };
  Graph graph;
  const ValueId x = graph.add_input("x", kTypes[random() % kTypes.size()], merge_to_4d(view));
  graph.add_output(
      "y", graph.add_node("copy", make_strided_copy(view, order, merge_to_4d(permute_shape(view, order))), {x}));
  return graph;
}

class RandomCopies : public testing::TestWithParam<std::size_t> {};

TEST_P(RandomCopies, MatchReference) {
  const Target target = get_test_targets()[GetParam()];
  const auto device = open_test_device(target);
  std::mt19937 random(GetParam());
  for (int trial = 0; trial < 5; ++trial) {
    const Model model = make_model(make_random_copy(random));
    const Workload workload = make_workload(model.graph, model.layers.at(0));
    SCOPED_TRACE(describe_workload(workload));
    const aot::Plan plan = compile_plan({{workload, make_schedule(workload, target.is_gpu())}}, target);
    EXPECT_EQ(find_kernel_error(model, 0, plan[0].kernel, target, *device), "");
    if (!target.is_gpu() && target.architecture == Architecture::x86_64) {
      EXPECT_LE(run_within_footprints(model, 0, plan[0].kernel.run), 1);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(OnEveryInstructionSet, RandomCopies,
                         testing::Range<std::size_t>(0, get_test_targets().size()));

}  // namespace
}  // namespace hone
