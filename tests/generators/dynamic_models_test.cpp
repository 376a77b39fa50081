// Random dynamic graphs, each compiled once and checked at random input shapes.
#include <gtest/gtest.h>

#include <algorithm>
#include <tuple>

#include "aot/layout_spec.h"
#include "graph/resizing.h"
#include "harness/benchmark/model_benchmark.h"
#include "support/error.h"
#include "tests/generators/model_check.h"
#include "tests/generators/random_graph.h"

namespace hone {
namespace {

class ShapeSampler : RandomSampler {
 public:
  using RandomSampler::RandomSampler;

  // Returns a shape that `graph` takes. The sizes start from 1, and their limits grow until one is valid.
  InputShapes sample_shapes(const Graph& graph, int max_batch, int max_size) {
    for (;; ++max_size) {
      InputShapes shapes{{1 + sample_index(max_batch), 1 + sample_index(max_size), 1 + sample_index(max_size),
                          graph.inputs.front().shape[3]}};
      try {
        resize_graph(graph, shapes);
        return shapes;
      } catch (const UserError&) {
        if (max_size > kMaxSize) return {graph.inputs.front().shape};
      }
    }
  }

 private:
  static constexpr int kMaxSize = 64;
};

// Returns `model` at the first height from `height` on that it takes, or unchanged if it takes none.
Model resize_to_height(const Model& model, std::int64_t batch, std::int64_t height) {
  const Shape& nominal = model.graph.inputs.front().shape;
  for (const std::int64_t end = height + 64; height < end; ++height) {
    try {
      return resize_model(model, std::vector<Shape>{{batch, height, nominal[2], nominal[3]}});
    } catch (const UserError&) {
      continue;
    }
  }
  return model;
}

// Expects the same bytes from very short bands, and from micro-batches, as from whole tensors. Returns the chain count.
std::size_t check_bands(const Model& model, aot::Plan plan, const Target& target, harness::Device& device) {
  const std::vector<std::pair<Model, aot::BandOptions>> cases{
      {resize_to_height(model, 2, 900), {.max_whole_bytes = 0, .band_bytes = 1, .halo_ratio = 1}},
      {resize_to_height(model, 9, 100), {.band_bytes = 1}}};
  std::size_t chain_count = 0;
  for (const auto& [resized, bands] : cases) {
    const std::vector<Tensor> inputs = harness::make_synthetic_inputs(resized.graph);
    const harness::ModelRun run{resized, target, device, 2, inputs};
    plan.bands = aot::kNoBands;
    const std::vector<Tensor> expected = harness::run_plan(run, plan);
    plan.bands = bands;
    const auto has_equal_bytes = [](const Tensor& a, const Tensor& b) {
      return std::ranges::equal(a.bytes(), b.bytes());
    };
    EXPECT_TRUE(std::ranges::equal(harness::run_plan(run, plan), expected, has_equal_bytes));
    chain_count +=
        aot::compute_layout(aot::make_layout_spec(resized, plan, aot::ShapeMode::nominal), bands, 2).chains.size();
  }
  return chain_count;
}

// A concatenation along the height is one of channels, between tensors that have one pixel per image.
TEST(Bands, CopiesIntoConcatenationOfRowsMatchWholeTensors) {
  Graph graph;
  const Size batch = graph.add_symbol("batch", 1);
  const Size height = graph.add_symbol("height", 8);
  const ValueId x = graph.add_node("x", Elementwise{ElementwiseOp::abs},
                                   {graph.add_input("input", DType::f32, {batch, height, 17, 8})});
  const auto crop_columns = [&](int first) {
    return graph.add_node("crop",
                          StridedCopy{{batch, 1, 1, height * 128}, {{batch * height, 136}, {128, 1}}, 8 * first}, {x});
  };
  const ValueId parts = graph.add_node("parts", Concat{}, {crop_columns(0), crop_columns(1)});
  const ValueId image = graph.add_node("image", Reshape{{batch, 2 * height, 16, 8}}, {parts});
  const ValueId pooled = graph.add_node("pool", MaxPool{make_padded_window(3)}, {image});
  graph.add_output("y", graph.add_node("y", MaxPool{make_padded_window(3)}, {pooled}));
  const Target target = parse_target("host");
  const auto device = open_test_device(target);
  EXPECT_GT(
      check_bands(make_model(graph), check_dynamic_model(graph, {{{2, 5, 17, 8}}}, target, *device), target, *device),
      0);
}

class RandomDynamicModels : public testing::TestWithParam<std::tuple<std::string, DType>> {};

TEST_P(RandomDynamicModels, OnePlanMatchesReferenceAtEachShape) {
  const auto [target_name, type] = GetParam();
  const Target target = parse_variants(target_name).front();
  const auto device = open_test_device(target);
  const bool is_emulated = target.architecture == Architecture::arm64;
  const bool checks_bands = !is_emulated && !target.is_gpu();
  std::mt19937 random = make_test_random({static_cast<int>(is_emulated), static_cast<int>(type)});
  ShapeSampler sampler(random);
  std::size_t chain_count = 0;
  for (int i = 0; i < (is_emulated ? 1 : 2); ++i) {
    const Graph graph = make_random_graph(type, random, true);
    const std::vector shapes{sampler.sample_shapes(graph, 1, 1), sampler.sample_shapes(graph, 3, 24)};
    const aot::Plan plan = check_dynamic_model(graph, shapes, target, *device, &random);
    if (checks_bands) chain_count += check_bands(make_model(graph), plan, target, *device);
  }
  EXPECT_TRUE(!checks_bands || chain_count > 0);
}

INSTANTIATE_TEST_SUITE_P(NativeAndEmulated, RandomDynamicModels,
                         testing::Combine(testing::Values("host", "arm-64-android", "host-cuda"),
                                          testing::Values(DType::f32, DType::u8)));

}  // namespace
}  // namespace hone
