#include "tests/generators/random_graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <string>

#include "graph/resizing.h"
#include "models/weights.h"
#include "runtime/resampling.h"
#include "support/error.h"

namespace hone {
namespace {

using models::NormalDistribution;

class GraphSampler : public RandomSampler {
 public:
  GraphSampler(DType type, std::mt19937& random) : RandomSampler(random), type_(type) {}

  Graph sample_graph(bool is_dynamic) {
    const Shape shape{sample_choice({1, 1, 2}), sample_choice({1, 3, 7}), sample_choice({2, 7, 12}),
                      sample_choice({1, 3, 8, 20, 48})};
    const bool is_signed = is_quantized() && sample_index(3) == 0;
    const SymbolicShape sizes = is_dynamic ? make_dynamic_image_shape(graph_, shape) : SymbolicShape(shape);
    ValueId x = graph_.add_input("input", is_signed ? DType::i8 : type_, sizes, {0.02F, sample_index(128)});
    if (is_signed) x = add_node(kIdentity, {x}, type_);
    for (int layer_count = 0; layer_count < 3;) {
      try {
        x = add_activation(!is_quantized() && sample_index(3) != 0 ? add_tensor_operator(x) : add_random_layer(x));
        ++layer_count;
      } catch (const UserError&) {
        continue;  // The window is larger than the padded image, or a size cannot be dynamic.
      }
    }
    if (is_quantized() && sample_index(2) == 0) {
      x = graph_.add_node("converted", kIdentity, {x}, {0.03F, -5}, sample_choice({DType::f32, DType::i8}));
    }
    graph_.add_output("output", x);
    return std::move(graph_);
  }

 private:
  [[nodiscard]] bool is_quantized() const { return type_ != DType::f32; }
  [[nodiscard]] Shape get_shape(ValueId value) const { return graph_.values[value].shape; }
  [[nodiscard]] SymbolicShape get_sizes(ValueId value) const { return graph_.values[value].get_sizes(); }
  Quantization sample_quantization() {
    return {0.01F * static_cast<float>(2 + sample_index(3)), 90 + sample_index(70)};
  }
  Tensor sample_tensor(DType type, const Shape& shape, NormalDistribution values) {
    return models::synthesize_weights({std::to_string(random_()), type, shape, values});
  }
  ValueId add_node(const Operator& op, const std::vector<ValueId>& operands, std::optional<DType> type = std::nullopt) {
    return graph_.add_node("node" + std::to_string(graph_.nodes.size()), op, operands, sample_quantization(), type);
  }

  WindowAxis sample_window_axis(int max_dilation) {
    const int size = sample_choice({1, 2, 3, 3, 5});
    return {size, sample_choice({1, 1, 2}), sample_index(size), sample_index(size),
            1 + (sample_index(3) == 0 ? sample_index(max_dilation) : 0)};
  }

  ValueId add_weighted_node(ValueId x, const Operator& op, std::int64_t filter_count, int group_count) {
    const Window window = get_window(op);
    const Shape shape{filter_count, window.y.size, window.x.size, get_shape(x)[3] / group_count};
    const double deviation = 1 / std::sqrt(count_elements(shape) / filter_count);
    if (!is_quantized()) {
      return add_node(op, {x, graph_.add_constant("weights", sample_tensor(type_, shape, {0, deviation})),
                           graph_.add_constant("bias", sample_tensor(type_, {filter_count}, {0, 0.5}))});
    }
    const int zero_points = sample_index(3);
    std::vector<Quantization> weight_quantizations(filter_count);
    std::vector<Quantization> bias_quantizations(filter_count);
    for (std::int64_t i = 0; i < filter_count; ++i) {
      weight_quantizations[i] = {static_cast<float>(deviation / (50 + sample_index(30))),
                                 std::array{128, 119, 110 + sample_index(30)}[zero_points]};
      bias_quantizations[i].scale = weight_quantizations[i].scale * graph_.values[x].quantization.scale;
    }
    return add_node(
        op,
        {x, graph_.add_per_channel_constant("weights", sample_tensor(type_, shape, {128, 60}), weight_quantizations),
         graph_.add_per_channel_constant("bias", sample_tensor(DType::i32, {filter_count}, {0, 500}),
                                         bias_quantizations)});
  }

  ValueId add_conv(ValueId x, const Window& window) {
    const std::int64_t channel_count = get_shape(x)[3];
    const auto group_count = static_cast<int>(
        std::gcd(channel_count, sample_choice<std::int64_t>({1, 2, 4, 12, channel_count, channel_count})));
    const std::int64_t filters_per_group =
        group_count == channel_count ? sample_choice({1, 1, 1, 2}) : sample_choice({1, 4, 16, 19});
    return add_weighted_node(x, Conv{window, group_count}, group_count * filters_per_group, group_count);
  }

  ValueId add_pixel_shuffle(ValueId x) {
    x = add_weighted_node(x, Conv{{{3, 1, 1, 1}, {3, 1, 1, 1}}}, 12, 1);
    const SymbolicShape in = get_sizes(x);
    return add_node(
        make_strided_copy({in[0] * in[1], in[2], 3, 2, 2}, std::array{0, 3, 1, 4, 2}, {in[0], 2 * in[1], 2 * in[2], 3}),
        {x});
  }

  ValueId add_global_pool(ValueId x) { return add_node(AveragePool{.window = {}, .is_global = true}, {x}); }

  ValueId add_pool(ValueId x) {
    if (sample_index(4) == 0) return add_global_pool(x);
    const Window window{sample_window_axis(2), sample_window_axis(2)};
    if (sample_index(2) == 0) return add_node(MaxPool{window}, {x});
    const auto sample_padding = [&](const WindowAxis& s) {
      return std::array{sample_index(s.pad_before + 1), sample_index(s.pad_after + 1)};
    };
    return add_node(AveragePool{window, {sample_padding(window.y), sample_padding(window.x)}}, {x});
  }

  ValueId add_mapped_resample(ValueId x, bool is_linear) {
    const auto sample_mapping = [&](const Size& size) -> AxisMapping {
      const int mode = sample_index(is_linear ? HONE_PAD_CONSTANT : HONE_PAD_WRAP + 1);
      if (mode >= HONE_PAD_CONSTANT) return {mode, HONE_FLOOR, 0, size + 3, sample_index(4)};
      return {mode, is_linear ? HONE_LINEAR : sample_index(HONE_LINEAR), 0,
              sample_choice<Size>({2 * size, size + 1, 3})};
    };
    return add_node(Resample{{}, {}, 3, std::array{sample_mapping(get_sizes(x)[1]), sample_mapping(get_sizes(x)[2])}},
                    {x});
  }

  // Adds `x` to a branch at half the resolution, which needs an even width.
  ValueId add_skip_connection(ValueId x) {
    const Window halving{{}, {2, 2}};
    return add_node(
        kAdd, {x, add_weighted_node(add_node(MaxPool{halving}, {x}), ConvTranspose{halving}, get_shape(x)[3], 1)});
  }

  // Concatenates `x` with itself along the width, while that is the innermost axis.
  ValueId add_planar_concat(ValueId x) {
    x = add_node(make_transpose(get_sizes(x), {0, 3, 1, 2}), {x});
    x = add_node(Concat{}, {x, x});
    return add_node(make_transpose(get_sizes(x), {0, 2, 3, 1}), {x});
  }

  ValueId add_resample(ValueId x) {
    const bool is_linear = !is_quantized() && sample_index(2) == 0;
    if (graph_.is_dynamic()) return add_mapped_resample(x, is_linear);
    const auto sample_taps = [&](std::int64_t size) {
      std::vector<InterpolationTap> result(1 + sample_index(9));
      for (InterpolationTap& tap : result) {
        tap = is_linear ? InterpolationTap{sample_index(size), sample_index(size),
                                           0.25F * static_cast<float>(sample_index(4))}
                        : InterpolationTap{sample_index(size + 1) - 1};
      }
      return result;
    };
    return add_node(Resample{sample_taps(get_shape(x)[1]), sample_taps(get_shape(x)[2]), 3}, {x});
  }

  ValueId add_concat(ValueId x) {
    std::vector<ValueId> parts{x, add_conv(x, {{3, 1, 1, 1}, {3, 1, 1, 1}}),
                               sample_index(2) == 0 ? x : add_node(make_identity_copy(get_sizes(x)), {x})};
    graph_.values[parts[1]].quantization = graph_.values[x].quantization;
    std::ranges::shuffle(parts, random_);
    return add_node(Concat{}, parts);
  }

  ValueId add_scalar(float value) {
    Tensor scalar(DType::f32, {});
    scalar.values<float>()[0] = value;
    return graph_.add_constant("scalar", scalar);
  }

  // Returns a random 1x1 convolution of `x`.
  ValueId add_projection(ValueId x, std::int64_t channel_count) {
    return add_weighted_node(x, Conv{}, channel_count, 1);
  }

  // The queries, keys and values are slices of one projection.
  ValueId add_attention(ValueId x) {
    const SymbolicShape in = get_sizes(x);
    const int head_count = sample_choice({1, 2, 3});
    const std::int64_t width = head_count * sample_choice<std::int64_t>({4, 9, 16});
    const Size length = in[1] * in[2];
    const ValueId projection = add_projection(add_node(Reshape{{in[0], 1, length, in[3]}}, {x}), 3 * width);
    std::vector<ValueId> operands;
    for (const int part : {0, 1, 2}) operands.push_back(add_node(Slice{part * width, width}, {projection}));
    operands.push_back(add_scalar(0.25F));
    if (sample_index(2) == 0)
      operands.push_back(graph_.add_constant(
          "bias", sample_tensor(type_, {head_count, length.require_constant(), length.require_constant()}, {0, 1})));
    return add_node(Attention{head_count, head_count, sample_index(3) == 0}, operands);
  }

  // Multiplies two projections of `x`, in one or two groups.
  ValueId add_matmul(ValueId x) {
    const Shape in = get_shape(x);
    const int group_count = sample_choice({1, 2});
    const std::int64_t depth = in[0] * in[1] * in[2];
    x = add_node(Reshape{{1, 1, depth, in[3]}}, {x});
    const ValueId rhs = add_projection(x, group_count * sample_choice<std::int64_t>({1, 7, 24}));
    const ValueId product = add_node(MatMul{group_count}, {add_projection(x, group_count * depth), rhs});
    return add_node(kMul, {product, add_scalar(1.0F / static_cast<float>(depth))});
  }

  // An index is used to gather its value, which is continuous even at a tie.
  ValueId add_reduction(ValueId x) {
    using enum ReduceOp;
    const Reduce op{sample_choice({sum, mean, sum_of_squares, variance, max, min, arg_max, arg_min}),
                    sample_choice({2, 3}), sample_index(2) == 0};
    if (op.is_index()) return add_node(Gather{op.axis}, {add_node(op, {x}), x});
    if (op.kind == variance) return add_node(op, {x, add_node(Reduce{mean, op.axis}, {x})});
    return add_node(kAdd, {x, add_node(op, {x})});
  }

  ValueId add_axis_filter(ValueId x) {
    const int axis = sample_choice({1, 2});
    Tensor indices(DType::i32, {1 + sample_index(9), sample_choice({1, 4})});
    for (std::int32_t& index : indices.values<std::int32_t>()) index = sample_index(get_shape(x)[axis]);
    return add_node(AxisFilter{axis},
                    {x, graph_.add_constant("indices", indices),
                     graph_.add_constant("weights", sample_tensor(type_, indices.shape(), {0.25, 0.5}))});
  }

  ValueId add_tensor_operator(ValueId x) {
    const Shape in = get_shape(x);
    const auto sample_flag = [&] { return sample_index(2) == 0; };
    switch (sample_index(11)) {
      case 0:
        return add_attention(x);
      case 1:
        return add_matmul(x);
      case 2:
      case 3:
        return add_reduction(x);
      case 4:
        return add_node(Normalize{sample_choice({NormKind::layer, NormKind::rms})}, {x, add_scalar(0.01F)});
      case 5:
        return sample_flag() ? add_node(Normalize{NormKind::log_softmax}, {x})
                             : add_node(LocalSquareSum{sample_index(in[3]) % 3, sample_index(in[3]) % 3}, {x});
      case 6:
        return add_node(CumulativeSum{sample_choice({2, 3}), sample_flag(), sample_flag()}, {x});
      case 7:
        return add_node(Gather{3}, {add_node(TopK{1 + sample_index(in[3]), sample_flag()}, {x}), x});
      case 8: {
        const ValueId grid = add_node(Elementwise{ElementwiseOp::tanh}, {add_projection(x, 2)});
        return add_node(GridSample{sample_choice({SampleMode::linear, SampleMode::cubic}),
                                   static_cast<SamplePadding>(sample_index(3)), sample_flag()},
                        {x, grid});
      }
      case 9:
        return add_axis_filter(x);
      default: {
        const ValueId mask = add_node(Elementwise{ElementwiseOp::less}, {x, add_scalar(0.3F)});
        return add_node(Elementwise{sample_choice({ElementwiseOp::masked_fill, ElementwiseOp::masked_keep}), 0.5F},
                        {x, mask});
      }
    }
  }

  ValueId add_random_layer(ValueId x) {
    const Shape in = get_shape(x);
    switch (sample_index(graph_.is_dynamic() ? 13 : 11)) {
      case 11:
        return add_skip_connection(x);
      case 12:
        return add_planar_concat(x);
      case 0:
        return add_weighted_node(x, ConvTranspose{{sample_window_axis(1), sample_window_axis(1)}},
                                 sample_choice({3, 17}), 1);
      case 1:
        return add_pixel_shuffle(x);
      case 2:
      case 3:
        return add_pool(x);
      case 4:
        return add_resample(x);
      case 5:
        return add_concat(x);
      case 6: {
        const int first = sample_index(in[3]);
        return add_conv(add_node(Slice{first, 1 + sample_index(in[3] - first)}, {x}),
                        {sample_window_axis(1), sample_window_axis(1)});
      }
      case 7: {
        std::vector order{0, 1, 2, 3};
        std::ranges::shuffle(order.begin(), order.end() - (graph_.is_dynamic() ? 1 : 0), random_);
        const SymbolicShape view = make_transpose(get_sizes(x), {0, 2, 1, 3}).shape;
        return add_node(make_transpose(view, order), {add_node(Reshape{view}, {x})});
      }
      case 8:
        return is_quantized() ? add_node(Elementwise{ElementwiseOp::lookup},
                                         {x, graph_.add_constant("table", sample_tensor(type_, {256}, {128, 60}))})
                              : add_node(Softmax{}, {x});
      default:
        return add_conv(x, sample_index(3) == 0 ? Window{} : Window{sample_window_axis(3), sample_window_axis(3)});
    }
  }

  ValueId add_operand(ValueId x) {
    Shape shape = get_shape(x);
    if (graph_.is_dynamic()) {
      if (sample_index(2) == 0) return add_global_pool(x);
      shape = {shape[3]};
    } else if (sample_index(2) == 0) {
      return add_node(
          AveragePool{{{static_cast<int>(shape[1])}, {sample_index(2) == 0 ? 1 : static_cast<int>(shape[2])}}}, {x});
    }
    for (std::int64_t& size : shape) size = sample_index(2) == 0 ? 1 : size;
    return graph_.add_constant(
        "operand",
        sample_tensor(type_, shape, is_quantized() ? NormalDistribution{128, 60} : NormalDistribution{2, 0.5}),
        sample_quantization());
  }

  ValueId add_activation(ValueId x) {
    const auto elementwise_op = static_cast<ElementwiseOp>(sample_index(std::ssize(kElementwiseTraits)));
    const ElementwiseTraits& traits = get_traits(elementwise_op);
    // A discontinuous op would amplify earlier rounding errors, and a partial op's NaN would reach every later layer.
    const bool is_unstable = traits.is_partial || traits.is_discontinuous;
    const bool is_real_function = elementwise_op != ElementwiseOp::lookup && !traits.is_predicate &&
                                  elementwise_op != ElementwiseOp::masked_fill &&
                                  elementwise_op != ElementwiseOp::masked_keep;
    if (!is_real_function || (is_quantized() ? !traits.is_exact : is_unstable)) return x;
    const Elementwise op{elementwise_op, elementwise_op == ElementwiseOp::clip ? -0.5F : 0.25F, 0.6F,
                         traits.operand_count == 2 && sample_index(2) == 0};
    return traits.operand_count == 1 ? add_node(op, {x}) : add_node(op, {x, add_operand(x)});
  }

  DType type_;
  Graph graph_;
};

}  // namespace

std::mt19937 make_test_random(std::vector<int> case_id) {
  const char* seed = std::getenv("HONE_TEST_SEED");
  case_id.insert(case_id.begin(), seed != nullptr ? std::stoi(seed) : 0);
  std::seed_seq sequence(case_id.begin(), case_id.end());
  return std::mt19937(sequence);
}

Graph make_random_graph(DType type, std::mt19937& random, bool is_dynamic) {
  return GraphSampler(type, random).sample_graph(is_dynamic);
}

}  // namespace hone
