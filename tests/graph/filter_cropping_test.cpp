#include "graph/passes/filter_cropping.h"

#include <random>
#include <variant>

#include "graph/reference/evaluator.h"
#include "tests/graph/helpers.h"

namespace hone::test {
namespace {

Graph make_convolution(const Window& window, const Shape& image, DType type, bool has_dynamic_width = false) {
  const Quantization quantization = type == DType::u8 ? Quantization{0.1F, 120} : Quantization{};
  Graph graph;
  const Size width = has_dynamic_width ? graph.add_symbol("width", image[1]) : image[1];
  const ValueId x = graph.add_input("x", type, {1, image[0], width, 2}, quantization);
  const ValueId weights =
      graph.add_constant("w", make_noise_tensor("w", type, {3, window.y.size, window.x.size, 2}), quantization);
  graph.add_output("y", graph.add_node("conv", Conv{window}, {x, weights}, {2, 128}));
  return graph;
}

Window get_cropped_window(const Graph& graph) { return std::get<Conv>(crop_filters(graph).nodes[0].op).window; }

TEST(FilterCroppingTest, RemovesOnlyTapsThatNeverReadTheImage) {
  const WindowAxis dilated{3, 1, 16, 16, 16};
  EXPECT_EQ(get_cropped_window(make_convolution({dilated, dilated}, {16, 16}, DType::f32)), Window{});
  EXPECT_EQ(get_cropped_window(make_convolution({dilated, dilated}, {17, 16}, DType::f32)), Window{dilated});
  EXPECT_EQ(get_cropped_window(make_convolution({dilated, dilated}, {16, 16}, DType::f32, true)),
            (Window{{}, dilated}));
}

TEST(FilterCroppingTest, PreservesResults) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must be reproducible.
  const auto pick = [&](int min, int max) { return std::uniform_int_distribution(min, max)(random); };
  const auto pick_axis = [&] {
    WindowAxis axis{pick(1, 5), pick(1, 3), pick(0, 9), 0, pick(1, 4)};
    axis.pad_after = std::max(static_cast<int>(axis.get_dilated_size()) - 1 - axis.pad_before, 0) + pick(0, 2);
    return axis;
  };
  int cropped_count = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const DType type = trial % 2 == 0 ? DType::f32 : DType::u8;
    const Graph graph = make_convolution({pick_axis(), pick_axis()}, {pick(1, 4), pick(1, 4)}, type);
    const Graph cropped = crop_filters(graph);
    const Node& node = cropped.nodes[0];
    cropped_count += node.op != graph.nodes[0].op ? 1 : 0;
    ASSERT_EQ(infer_shape(cropped, "conv", node.op, node.inputs), graph.outputs[0].shape) << "trial " << trial;
    const std::vector inputs{make_noise_tensor("x", type, graph.inputs[0].shape)};
    ASSERT_EQ(to_doubles(evaluate_graph(cropped, inputs)[0]), to_doubles(evaluate_graph(graph, inputs)[0]))
        << "trial " << trial;
  }
  EXPECT_GT(cropped_count, 50);
}

}  // namespace
}  // namespace hone::test
