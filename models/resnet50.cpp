#include "models/builtin_models.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <utility>

#include "graph/resizing.h"

namespace hone::models {
namespace {

constexpr std::array kBlocksPerStage{3, 4, 6, 3};
constexpr std::int64_t kStemChannelCount = 64;
constexpr std::int64_t kExpansion = 4;
constexpr std::int64_t kClassCount = 1000;

// Synthetic convolutions use He initialization, which preserves variance through a ReLU. kBranchGain scales down each
// block's main branch, so that the residual sums stay bounded.
constexpr double kBranchGain = 0.25;
constexpr NormalDistribution kNearZero{0, 0.1};
constexpr NormalDistribution kNearOne{1, 0.1};

Window make_square_window(int size, int stride) {
  const WindowAxis axis{size, stride, size / 2, size / 2};
  return {axis, axis};
}

struct ResNetBuilder {
  const WeightSource& load_weights;
  Graph graph{};

  ValueId add_stem(ValueId x) {
    x = graph.add_node("input.channels_last", make_transpose(graph.values[x].get_sizes(), {0, 2, 3, 1}), {x});
    x = add_relu("relu", add_batch_norm("bn1", add_conv("conv1", x, kStemChannelCount, 7, 2)));
    return graph.add_node("maxpool", MaxPool{make_square_window(3, 2)}, {x});
  }

  ValueId add_bottleneck(const std::string& name, ValueId x, std::int64_t width, int stride) {
    const std::int64_t channel_count = kExpansion * width;
    ValueId y = add_relu(name + ".relu", add_batch_norm(name + ".bn1", add_conv(name + ".conv1", x, width, 1, 1)));
    y = add_relu(name + ".relu_1", add_batch_norm(name + ".bn2", add_conv(name + ".conv2", y, width, 3, stride)));
    y = add_batch_norm(name + ".bn3", add_conv(name + ".conv3", y, channel_count, 1, 1), kBranchGain);
    if (get_channel_count(x) != channel_count) {
      x = add_batch_norm(name + ".downsample.1", add_conv(name + ".downsample.0", x, channel_count, 1, stride));
    }
    return add_relu(name + ".relu_2", graph.add_node(name + ".add", kAdd, {y, x}));
  }

  ValueId add_classifier(ValueId x) {
    const Shape shape = graph.values[x].shape;
    x = graph.add_node("avgpool", AveragePool{.window = {}, .is_global = true}, {x});
    const double stddev = std::sqrt(1.0 / static_cast<double>(shape[3]));
    const Tensor matrix = load_weights({"fc.weight", DType::f32, {kClassCount, shape[3]}, {0, stddev}});
    const ValueId weights = graph.add_constant("fc.weight", matrix.reshape({kClassCount, 1, 1, shape[3]}));
    return graph.add_node("fc", Dense{}, {x, weights, add_constant({"fc.bias", DType::f32, {kClassCount}, kNearZero})});
  }

  [[nodiscard]] std::int64_t get_channel_count(ValueId x) const { return graph.values[x].shape[3]; }

  ValueId add_constant(const WeightSpec& spec) { return graph.add_constant(spec.name, load_weights(spec)); }

  ValueId add_relu(std::string name, ValueId x) { return graph.add_node(std::move(name), kRelu, {x}); }

  ValueId add_conv(const std::string& name, ValueId x, std::int64_t channel_count, int size, int stride) {
    const Shape shape{channel_count, get_channel_count(x), size, size};
    const double stddev = std::sqrt(2 / static_cast<double>(shape[1] * size * size));
    const ValueId weights = add_constant({name + ".weight", DType::f32, shape, {0, stddev}, {0, 2, 3, 1}});
    return graph.add_node(name, Conv{make_square_window(size, stride)}, {x, weights});
  }

  ValueId add_batch_norm(const std::string& name, ValueId x, double gain = 1) {
    const auto add_statistic = [&](const char* suffix, NormalDistribution synthetic) {
      return add_constant({name + suffix, DType::f32, {get_channel_count(x)}, synthetic});
    };
    return graph.add_node(name, BatchNorm{},
                          {x, add_statistic(".weight", {gain, gain / 10}), add_statistic(".bias", kNearZero),
                           add_statistic(".running_mean", kNearZero), add_statistic(".running_var", kNearOne)});
  }
};

}  // namespace

Graph build_resnet50(const Shape& input_shape, const WeightSource& weights, bool is_dynamic) {
  ResNetBuilder builder{weights};
  const SymbolicShape sizes =
      is_dynamic ? make_dynamic_image_shape(builder.graph, input_shape, false) : SymbolicShape(input_shape);
  ValueId x = builder.add_stem(builder.graph.add_input("input", DType::f32, sizes));
  for (std::size_t stage = 0; stage < kBlocksPerStage.size(); ++stage) {
    for (int block = 0; block < kBlocksPerStage[stage]; ++block) {
      const int stride = stage > 0 && block == 0 ? 2 : 1;
      x = builder.add_bottleneck(fmt::format("layer{}.{}", stage + 1, block), x, kStemChannelCount << stage, stride);
    }
  }
  builder.graph.add_output("logits", builder.add_classifier(x), {sizes[0], kClassCount});
  return std::move(builder.graph);
}

}  // namespace hone::models
