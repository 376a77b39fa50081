// Tests the decomposition of grouped and dilated transposed convolutions into phases.
#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "graph/model.h"
#include "schedules/workload.h"
#include "tests/importer/dynamic_helpers.h"

namespace hone::importer {
namespace {

using namespace test;

constexpr int kChannelCount = 4;

struct TransposedCase {
  [[nodiscard]] int get_weight_count() const { return kChannelCount * filters_per_group * y.size * x.size; }
  static double get_weight(int index) { return (index * 7 % 11) - 5; }

  [[nodiscard]] std::string format_model(const std::string& image_shape) const {
    std::string weights;
    for (int i = 0; i < get_weight_count(); ++i) weights += fmt::format("{}{}", i > 0 ? "," : "", get_weight(i));
    return fmt::format(
        "(float[1,{},{}] x, float[{}] B) => (float[] y) <float[{},{},{},{}] w = {{{}}}> {{ t = ConvTranspose<group = "
        "{}, "
        "strides = [{},{}], dilations = [{},{}], pads = [{},{},{},{}], output_padding = [{},{}]>(x, w, B) "
        "y = Identity(t) }}",
        kChannelCount, image_shape, group_count * filters_per_group, kChannelCount, filters_per_group, y.size, x.size,
        weights, group_count, y.stride, x.stride, y.dilation, x.dilation, y.pad_before, x.pad_before, y.pad_after,
        x.pad_after, output_padding[0], output_padding[1]);
  }

  // Returns the result without the bias, by adding each input's products to their outputs.
  [[nodiscard]] std::vector<double> scatter_products(const std::vector<double>& input, int height, int width) const {
    const auto get_extent = [](const WindowAxis& axis, int size, int padding) {
      return ((size - 1) * axis.stride) + static_cast<int>(axis.get_dilated_size()) - axis.pad_before - axis.pad_after +
             padding;
    };
    const int output_height = get_extent(y, height, output_padding[0]);
    const int output_width = get_extent(x, width, output_padding[1]);
    const int weights_per_channel = get_weight_count() / kChannelCount;
    std::vector<double> output(std::int64_t{group_count} * filters_per_group * output_height * output_width);
    for (int i = 0; i < std::ssize(input); ++i) {
      const int channel = i / (height * width);
      for (int j = 0; j < weights_per_channel; ++j) {
        const int filter = (channel / (kChannelCount / group_count) * filters_per_group) + (j / (y.size * x.size));
        const int row = (i / width % height * y.stride) + (j / x.size % y.size * y.dilation) - y.pad_before;
        const int column = (i % width * x.stride) + (j % x.size * x.dilation) - x.pad_before;
        if (row < 0 || row >= output_height || column < 0 || column >= output_width) continue;
        output[(((filter * output_height) + row) * output_width) + column] +=
            input[i] * get_weight((channel * weights_per_channel) + j);
      }
    }
    return output;
  }

  WindowAxis y;
  WindowAxis x;
  int group_count = 1;
  int filters_per_group = 1;
  std::array<int, 2> output_padding{};
};

TEST(TransposedPhases, MatchScatteredProductsAtStaticAndDynamicSizes) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must be reproducible.
  const auto pick = [&](int min, int max) { return min + static_cast<int>(random() % (max - min + 1)); };
  const auto pick_axis = [&] { return WindowAxis{pick(1, 4), pick(1, 3), pick(0, 2), pick(0, 1), pick(1, 3)}; };
  for (int trial = 0; trial < 60; ++trial) {
    TransposedCase layer{pick_axis(), pick_axis(), 1 << pick(0, 2), pick(1, 2)};
    layer.output_padding = {pick(0, layer.y.stride - 1), pick(0, layer.x.stride - 1)};
    const bool is_dynamic = trial % 2 == 1;
    const std::string text = layer.format_model(is_dynamic ? "6,7" : "4,5");
    SCOPED_TRACE(text);
    const Shape shape{1, kChannelCount, 4, 5};
    Graph graph = import_with_request(text, {.is_dynamic = is_dynamic});
    if (is_dynamic) graph = resize_input(graph, shape);
    const std::vector<double> input = make_noise_values(shape);
    const std::vector<double> bias = evaluate_outputs(graph, {std::vector<double>(input.size())}).front();
    std::vector<double> expected = layer.scatter_products(input, 4, 5);
    ASSERT_EQ(bias.size(), expected.size());
    const std::size_t pixel_count = bias.size() / layer.group_count / layer.filters_per_group;
    // Every pixel of a channel has the bias of its first, which is at least 0.5.
    for (std::size_t i = 0; i < bias.size(); ++i) expected[i] += std::max(bias[i - (i % pixel_count)], 0.5);
    expect_near(evaluate_outputs(graph, {input}).front(), expected);
  }
}

TEST(TransposedPhases, MultiplyEachWeightOncePerInputPixel) {
  const TransposedCase layer{{4, 2, 1, 1}, {4, 2, 1, 1}, kChannelCount};
  const Model model = make_model(import_text(layer.format_model("6,7")));
  double mac_count = 0;
  for (const Layer& fused : model.layers) mac_count += make_workload(model.graph, fused).count_macs();
  EXPECT_EQ(mac_count, 6 * 7 * layer.get_weight_count());
  EXPECT_EQ(model.layers.size(), 1 + 4 + 1);  // The input's transpose, the phases, and the output's transpose.
}

TEST(TransposedPhases, FuseFollowingPerChannelOperators) {
  for (const char* attributes : {"pads = [1,1,1,1]", "dilations = [2,1]"}) {
    SCOPED_TRACE(attributes);
    const Graph graph = import_text(fmt::format(
        "(float[1,4,3,5] x, float[4,1,4,4] W, float[4] S) => (float[] y) {{ "
        "t = ConvTranspose<group = 4, strides = [2,2], {}>(x, W) n = BatchNormalization(t, S, S, S, S) y = Relu(n) }}",
        attributes));
    const Model model = make_model(graph);
    for (const Layer& layer : model.layers) {
      if (!is_any_of<Conv>(layer.nodes.front().op)) continue;
      ASSERT_EQ(layer.nodes.size(), 2);
      EXPECT_TRUE(is_elementwise_op(layer.nodes.back().op, ElementwiseOp::relu));
    }
    const std::vector<double> input = make_noise_values({1, 4, 3, 5});
    expect_near(evaluate_outputs(model.graph, {input}).front(), evaluate_outputs(graph, {input}).front());
  }
}

TEST(TransposedPhases, RejectTooManyPhases) {
  const TransposedCase layer{{1, 100}, {1, 100}, kChannelCount};
  EXPECT_REJECTED(import_text(layer.format_model("2,2")), "the product of its strides 100 and 100 exceeds");
}

}  // namespace
}  // namespace hone::importer
