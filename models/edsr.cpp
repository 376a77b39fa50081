#include "models/builtin_models.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "graph/resizing.h"

namespace hone::models {
namespace {

struct ConvScales {
  Quantization weights;
  float bias = 1;
  Quantization result;
};

// A block computes x + conv(x) * factor.
struct BlockScales {
  ConvScales conv;
  Quantization product;
  Quantization sum;
};

constexpr Quantization kInput{3.921569e-3F, 0};
constexpr ConvScales kPreResidual{{4.3896108e-4F, 127}, 1.7214161e-6F, {3.3370566e-3F, 96}};
constexpr Quantization kBlockFactor{3.9215686e-4F, 0};
constexpr std::array<BlockScales, 16> kBlocks{{
    {{{3.9420536e-4F, 129}, 1.3154855e-6F, {7.344874e-3F, 185}}, {6.341294e-4F, 174}, {3.1092411e-3F, 95}},
    {{{3.8527738e-4F, 132}, 1.1979203e-6F, {5.3337277e-3F, 117}}, {4.965942e-4F, 122}, {3.0700893e-3F, 96}},
    {{{3.7896552e-4F, 132}, 1.163458e-6F, {4.1997423e-3F, 132}}, {4.1339037e-4F, 130}, {3.0263853e-3F, 94}},
    {{{3.944313e-4F, 129}, 1.1937011e-6F, {3.9775283e-3F, 142}}, {3.943996e-4F, 141}, {3.1013272e-3F, 98}},
    {{{3.788182e-4F, 129}, 1.1748391e-6F, {4.538808e-3F, 146}}, {4.434213e-4F, 143}, {3.1508398e-3F, 98}},
    {{{3.9389267e-4F, 129}, 1.2410927e-6F, {4.0289084e-3F, 132}}, {4.0233828e-4F, 132}, {3.097589e-3F, 94}},
    {{{4.0187727e-4F, 132}, 1.2448506e-6F, {4.2186677e-3F, 125}}, {4.1950203e-4F, 125}, {3.1553828e-3F, 92}},
    {{{3.9844686e-4F, 129}, 1.2572524e-6F, {4.250136e-3F, 143}}, {4.240135e-4F, 142}, {3.1760605e-3F, 86}},
    {{{3.8377836e-4F, 127}, 1.2189033e-6F, {4.2771557e-3F, 123}}, {4.267302e-4F, 123}, {3.215601e-3F, 86}},
    {{{3.706998e-4F, 129}, 1.1920226e-6F, {4.4503775e-3F, 129}}, {4.448975e-4F, 129}, {3.274277e-3F, 80}},
    {{{3.6640544e-4F, 129}, 1.199713e-6F, {3.6147104e-3F, 131}}, {3.6083892e-4F, 130}, {3.188177e-3F, 81}},
    {{{4.0296532e-4F, 131}, 1.2847248e-6F, {3.969003e-3F, 133}}, {3.968806e-4F, 133}, {3.2707711e-3F, 80}},
    {{{4.121286e-4F, 130}, 1.3479784e-6F, {4.366801e-3F, 110}}, {4.3659363e-4F, 110}, {3.275056e-3F, 79}},
    {{{3.8585532e-4F, 131}, 1.2636978e-6F, {4.386767e-3F, 139}}, {4.3856286e-4F, 139}, {3.3287262e-3F, 78}},
    {{{4.0307496e-4F, 127}, 1.341726e-6F, {3.8069338e-3F, 130}}, {3.7829322e-4F, 130}, {3.3590947e-3F, 77}},
    {{{3.703868e-4F, 125}, 1.2441644e-6F, {4.0091593e-3F, 130}}, {4.0082863e-4F, 130}, {3.503124e-3F, 78}},
}};
constexpr ConvScales kPostResidual{{3.642463e-4F, 129}, 1.276e-6F, {5.168e-3F, 112}};
constexpr Quantization kLongSkip{6.5071373e-3F, 89};
constexpr ConvScales kPreUpscale{{4.5557617e-4F, 128}, 2.9644968e-6F, {5.013594e-3F, 26}};
constexpr Quantization kUpscaleWeights{3.935332e-3F, 1};
constexpr Quantization kOutput{4.990962e-3F, 26};

constexpr std::int64_t kChannelCount = 256;
constexpr std::int64_t kImageChannelCount = 3;
constexpr int kUpscaleFactor = 2;
constexpr std::int64_t kSubpixelChannelCount = kImageChannelCount * kUpscaleFactor * kUpscaleFactor;

// Standard deviations of synthetic values. Weights use their own quantization step, and biases use the result's.
constexpr double kWeightStddev = 38;
constexpr double kBiasStddev = 12;

struct EdsrBuilder {
  const WeightSource& load_weights;
  Graph graph{};

  ValueId add_constant(const WeightSpec& parameter, Quantization quantization) {
    return graph.add_constant(parameter.name, load_weights(parameter), quantization);
  }

  // Synthetic biases shift the result `bias_shift` quantization steps above its zero point.
  ValueId add_conv(const std::string& name, ValueId x, std::int64_t channel_count, const ConvScales& scales,
                   double bias_shift = 0) {
    const Shape shape{channel_count, 3, 3, graph.values[x].shape[3]};
    const NormalDistribution synthetic{static_cast<double>(scales.weights.zero_point), kWeightStddev};
    const ValueId weights =
        add_constant({name + "_FakeQuantWithMinMaxVars", DType::u8, shape, synthetic}, scales.weights);
    const double bias_per_step = static_cast<double>(scales.result.scale) / scales.bias;
    const NormalDistribution synthetic_bias{bias_shift * bias_per_step, kBiasStddev * bias_per_step};
    const ValueId bias =
        add_constant({name + "_Conv2D_bias", DType::i32, {channel_count}, synthetic_bias}, {scales.bias});
    const WindowAxis same_padding{3, 1, 1, 1};
    return graph.add_node(name + "_BiasAdd", Conv{{same_padding, same_padding}}, {x, weights, bias}, scales.result);
  }

  ValueId add_residual_block(std::size_t index, ValueId x) {
    const BlockScales& scales = kBlocks[index];
    const std::string suffix = index == 0 ? "" : fmt::format("_{}", index);
    const ValueId y = add_conv(fmt::format("block_{}_1", index), x, kChannelCount, scales.conv);
    const ValueId factor = add_constant({"mul" + suffix + "_y", DType::u8, {1, 1, 1, 1}, {255, 0}}, kBlockFactor);
    const ValueId product = graph.add_node("mul" + suffix, kMul, {y, factor}, scales.product);
    return graph.add_node("add" + suffix, kAdd, {x, product}, scales.sum);
  }

  ValueId add_upscale(ValueId x) {
    // Both results have a zero point near 0. To avoid saturation, the synthetic bias shifts the convolution toward
    // mid-range, and the synthetic upscaling weights approximately average the channels.
    x = add_conv("pre_upscale", x, kSubpixelChannelCount, kPreUpscale, 80);
    const double mean_weight = 1.0 / (static_cast<double>(kUpscaleWeights.scale) * kSubpixelChannelCount);
    const Shape shape{kImageChannelCount, kUpscaleFactor, kUpscaleFactor, kSubpixelChannelCount};
    const NormalDistribution synthetic{kUpscaleWeights.zero_point + mean_weight, mean_weight};
    const std::string name = "upscale_net_FakeQuantWithMinMaxVars";
    const ValueId weights = add_constant({name + "_transposed", DType::u8, shape, synthetic}, kUpscaleWeights);
    const WindowAxis axis{kUpscaleFactor, kUpscaleFactor};
    return graph.add_node(name + "_1", ConvTranspose{{axis, axis}}, {x, weights}, kOutput);
  }
};

}  // namespace

Graph build_edsr(const Shape& input_shape, const WeightSource& weights, bool is_dynamic) {
  EdsrBuilder builder{weights};
  const SymbolicShape sizes =
      is_dynamic ? make_dynamic_image_shape(builder.graph, input_shape) : SymbolicShape(input_shape);
  const ValueId input = builder.graph.add_input("input", DType::u8, sizes, kInput);
  const ValueId features = builder.add_conv("pre_residual", input, kChannelCount, kPreResidual);
  ValueId x = features;
  for (std::size_t block = 0; block < kBlocks.size(); ++block) x = builder.add_residual_block(block, x);
  x = builder.add_conv("post_residual", x, kChannelCount, kPostResidual);
  x = builder.graph.add_node("add_16", kAdd, {x, features}, kLongSkip);
  builder.graph.add_output("output", builder.add_upscale(x));
  return std::move(builder.graph);
}

}  // namespace hone::models
