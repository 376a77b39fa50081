// Checks that an upsampled NCHW output is written by its interpolation, in vectors of adjacent pixels.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <ranges>
#include <string>
#include <vector>

#include "compiler/machine_code.h"
#include "graph/resizing.h"
#include "runtime/resampling.h"
#include "schedules/search_space.h"
#include "support/files.h"
#include "tests/generators/footprint_check.h"
#include "tests/generators/model_check.h"
#include "tests/generators/random_graph.h"

namespace hone {
namespace {

using testing::ElementsAre;

// Resizes an image of 5 channels to `height` rows, or else to 3 times its size, applies `op` and transposes to NCHW.
Graph make_segmentation_head(bool is_dynamic, const Operator& op = kRelu, std::int64_t height = 0,
                             std::int64_t input_width = 7) {
  Graph graph;
  const Shape shape{2, 6, input_width, 5};
  const SymbolicShape sizes = is_dynamic ? make_dynamic_image_shape(graph, shape) : SymbolicShape(shape);
  Size output_height = 3 * sizes[1];
  if (height > 0) output_height = height;
  const std::array mappings{AxisMapping{HONE_HALF_PIXEL, HONE_LINEAR, 0, output_height},
                            AxisMapping{HONE_HALF_PIXEL, HONE_LINEAR, 0, 3 * sizes[2]}};
  ValueId y = graph.add_node("resize", Resample{.mappings = mappings}, {graph.add_input("x", DType::f32, sizes)});
  y = graph.add_node("activation", op, {y});
  graph.add_output("y", graph.add_node("y", make_transpose(graph.values[y].get_sizes(), {0, 3, 1, 2}), {y}));
  return graph;
}

std::vector<std::string> describe_layers(const Graph& graph) {
  const Model model = make_model(graph);
  std::vector<std::string> layers;
  layers.reserve(model.layers.size());
  for (const Layer& layer : model.layers) layers.push_back(describe_workload(make_workload(model.graph, layer)));
  return layers;
}

TEST(PlanarResize, ReplacesOutputTransposeOnlyIfChannelsAreIndependent) {
  EXPECT_THAT(describe_layers(make_segmentation_head(false)),
              ElementsAre("rearrange 2x6x7x5 > 10x6x7x1", "resample 10x6x7x1 > 10x18x21x1 +relu"));
  for (const Graph& graph : {make_segmentation_head(false, Softmax{}), make_segmentation_head(false, kRelu, 8)})
    EXPECT_THAT(describe_layers(graph).back(), testing::StartsWith("rearrange"));
}

TEST(PlanarResize, MatchesReferenceAtStaticSize) {
  for (const char* name : {"host", "host-cuda"}) {
    const Target target = parse_target(name);
    std::mt19937 random = make_test_random({});
    // The second output is narrower than a vector.
    for (const Graph& graph : {make_segmentation_head(false), make_segmentation_head(false, kRelu, 0, 2)})
      check_model(graph, harness::make_synthetic_inputs(graph), target, *open_test_device(target), random);
  }
}

// The sizes are narrower than a vector, wider than a task, and reduced by more rows than the buffer holds.
TEST(PlanarResize, MatchesReferenceWithinFootprintsAtAnySize) {
  const Target target = parse_target("host");
  const Graph graph = make_segmentation_head(true, kRelu, 14);
  const std::vector<InputShapes> shapes{{{1, 1, 1, 5}}, {{2, 9, 11, 5}}, {{1, 3, 343, 5}}, {{1, 400, 4, 5}}};
  const aot::Plan plan = check_dynamic_model(graph, shapes, target, *open_test_device(target));
  const Model model = make_model(graph);
  for (const InputShapes& shape : shapes) run_within_footprints(resize_model(model, shape), 1, plan[1].kernel.run);
}

TEST(PlanarResize, StoresWholeVectors) {
  const Workload workload = get_tested_workload(make_model(make_segmentation_head(false)));
  const aot::Plan plan =
      compile_plan({{workload, CpuElementwiseSchedule{.block_tiles = 378}}}, parse_target("x86-64-linux-avx2"));
  const std::vector<std::string> code(std::from_range,
                                      compiler::disassemble_object(read_file(plan.front().kernel.run.object)) |
                                          std::views::transform(&compiler::Instruction::text));
  EXPECT_THAT(code, testing::Contains(testing::StartsWith("vmaxps ymm")));
  EXPECT_THAT(code, testing::Each(testing::Not(testing::ContainsRegex("vmulss|vmaxss|vfmadd...ss"))));
}

}  // namespace
}  // namespace hone
