#include "graph/passes/image_conversion.h"

#include <array>
#include <cmath>
#include <vector>

#include "graph/model.h"
#include "graph/reference/evaluator.h"
#include "graph/resizing.h"
#include "tests/graph/helpers.h"

namespace hone {
namespace {

using namespace test;

constexpr PixelNormalization kNormalization{{0.4F, 0.5F, 0.6F}, {0.2F, 0.3F, 0.4F}};

// Returns a padded convolution of N,3,H,W images. With `has_planar_ends`, a Relu precedes and follows its transposes.
Graph make_planar_graph(bool has_planar_ends) {
  Graph graph;
  const auto add_transpose = [&](ValueId x, const std::vector<int>& order) {
    return graph.add_node("transpose", make_transpose(graph.values[x].get_sizes(), order), {x});
  };
  const auto add_end = [&](ValueId x) { return has_planar_ends ? graph.add_node("relu", kRelu, {x}) : x; };
  const ValueId input = graph.add_input("x", DType::f32, make_dynamic_image_shape(graph, {1, 3, 4, 4}, false));
  const ValueId image = add_transpose(add_end(input), {0, 2, 3, 1});
  const Tensor weights = models::synthesize_weights({"weights", DType::f32, {3, 3, 3, 3}, {0, 0.1}});
  const ValueId conv =
      graph.add_node("conv", Conv{make_square_window(3, 1, 1)}, {image, graph.add_constant("weights", weights)});
  graph.add_output("y", add_end(add_transpose(conv, {0, 3, 1, 2})));
  return graph;
}

Tensor evaluate_at_input_shape(const Graph& graph, const Tensor& input) {
  return evaluate_graph(resize_graph(graph, {&input.shape(), 1}), {&input, 1}).front();
}

TEST(ImageConversion, MatchesConversionsOutsideModel) {
  const Tensor pixels = make_noise_tensor("pixels", DType::u8, {2, 5, 7, 3});
  Tensor normalized(DType::f32, pixels.shape());
  for (std::int64_t i = 0; i < count_elements(pixels.shape()); ++i) {
    normalized.values<float>()[i] =
        ((pixels.get_float(i) / 255) - kNormalization.mean[i % 3]) / kNormalization.standard_deviation[i % 3];
  }
  for (const bool has_planar_ends : {false, true}) {
    const Graph graph = make_planar_graph(has_planar_ends);
    const Tensor planes = evaluate_at_input_shape(graph, transpose_tensor(normalized, std::array{0, 3, 1, 2}));
    std::vector<double> expected = to_doubles(transpose_tensor(planes, std::array{0, 2, 3, 1}));
    for (double& value : expected) value = std::clamp(std::rint(static_cast<float>(value) * 255), 0.0F, 255.0F);

    const Tensor actual =
        evaluate_at_input_shape(convert_image_inputs(convert_image_outputs(graph), kNormalization), pixels);
    EXPECT_EQ(actual.shape(), pixels.shape());
    EXPECT_EQ(to_doubles(actual), expected);
    EXPECT_THAT(expected, testing::IsSupersetOf({0, 255}));
  }
}

TEST(ImageConversion, ReplacesTransposes) {
  const Model model = make_model(convert_image_inputs(convert_image_outputs(make_planar_graph(false)), kNormalization));
  std::vector<std::string> names;
  names.reserve(model.layers.size());
  for (const Layer& layer : model.layers) names.push_back(layer.name);
  EXPECT_THAT(names, testing::ElementsAre("x.copy", "x.pixels", "conv", "y.pixels"));
}

TEST(ImageConversion, RoundsHalfToEven) {
  Graph graph;
  graph.add_output("y", graph.add_input("x", DType::f32, {1, 1, 2, 3}));
  const Tensor input = make_tensor<float>({1, 1, 2, 3}, {0.5F / 255, 1.5F / 255, 2.5F / 255, -1, 1, 9});
  EXPECT_THAT(to_doubles(evaluate_graph(convert_image_outputs(graph), {&input, 1}).front()),
              testing::ElementsAre(0, 2, 2, 0, 255, 255));
}

TEST(ImageConversion, RenumbersFixedAxes) {
  Graph graph = make_planar_graph(false);
  graph.fixed_axes.push_back({0, 2, "it is the height"});
  EXPECT_EQ(convert_image_inputs(graph, {}).fixed_axes.at(0).axis, 1U);
}

TEST(ImageConversion, RejectsTensorsThatAreNotFloatImages) {
  const auto convert_input = [](DType type, const Shape& shape) {
    Graph graph;
    graph.add_output("y", graph.add_input("x", type, shape));
    return convert_image_inputs(graph, {});
  };
  EXPECT_REJECTED(convert_input(DType::u8, {1, 4, 4, 3}), "but 'x' is uint8 1x4x4x3");
  EXPECT_REJECTED(convert_input(DType::f32, {1, 1, 4, 4}), "--image-input needs a float input");
  EXPECT_REJECTED(convert_input(DType::f32, {1, 3, 4, 3}), "cannot identify the channel axis");
}

}  // namespace
}  // namespace hone
