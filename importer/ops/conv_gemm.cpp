// Handlers for Conv, ConvTranspose, Gemm and MatMul.
#include <algorithm>
#include <cmath>
#include <limits>

#include "importer/ops/attention.h"
#include "importer/ops/common/integer_sums.h"
#include "importer/ops/common/phase_decomposition.h"
#include "importer/ops/common/window.h"
#include "importer/ops/handlers.h"

namespace hone::importer {
namespace {

struct QuantizedTensor {
  Tensor data;
  std::vector<Quantization> params;
};

std::optional<QuantizedTensor> make_uint8_weights(const Operand& weights) {
  const ElementType type = weights.storage->type;
  auto quantization = get_per_channel_quantization(weights);
  if (!quantization || !is_8_bit(type)) return std::nullopt;
  const Tensor stored = get_stored_tensor(weights);
  if (type == ElementType::u8) return QuantizedTensor{stored, *quantization};
  Tensor shifted(DType::u8, weights.shape().require_constant());
  std::ranges::transform(stored.values<std::int8_t>(), shifted.values<std::uint8_t>().begin(),
                         [&](std::int8_t q) { return static_cast<std::uint8_t>(q + get_uint8_offset(type)); });
  for (Quantization& params : *quantization) params.zero_point += get_uint8_offset(type);
  return QuantizedTensor{shifted, *quantization};
}

// Quantizes a float `bias` to the accumulator's scale. Returns nullopt if it overflows int32.
std::optional<QuantizedTensor> make_int32_bias(const Operand& bias, float input_scale, const QuantizedTensor& weights) {
  QuantizedTensor result{Tensor(DType::i32, bias.shape().require_constant())};
  const auto params = get_per_channel_quantization(bias);
  for (std::int64_t i = 0; i < bias.size().require_constant(); ++i) {
    result.params.push_back(params ? (*params)[i] : Quantization{input_scale * weights.params[i].scale});
    const Scalar quantized =
        params ? get_stored_element(bias, i) : std::nearbyint(get_element(bias, i) / result.params[i].scale);
    if (std::isnan(quantized) || std::abs(quantized) > std::numeric_limits<std::int32_t>::max()) return std::nullopt;
    result.data.values<std::int32_t>()[i] = static_cast<std::int32_t>(quantized);
  }
  return result;
}

// Adds `op` with OHWI `weights`. The node uses integer arithmetic if its input, weights and output are all quantized,
// or if `sums` is set.
ValueId add_weighted_node(NodeContext& node, Operator op, ValueId input, const Operand& weights,
                          const std::optional<Operand>& bias, const std::optional<IntegerSums>& sums = std::nullopt) {
  GraphBuilder& builder = node.builder;
  Graph& graph = builder.graph();
  const std::string& name = builder.name();
  check_tensor_size(fmt::format("the weight tensor of node '{}'", name), weights.shape().require_constant());
  if (bias && bias->shape() != SymbolicShape{weights.shape()[0]}) {
    reject_model("it has {} filters, but a bias of shape {}", weights.shape()[0].require_constant(),
                 format_shape(bias->shape()));
  }

  const Value source = builder.get_value(input);
  const bool is_quantized = source.type == DType::u8 && (node.output_quantization || sums);
  if (const auto weights_u8 = is_quantized ? make_uint8_weights(weights) : std::nullopt) {
    const auto bias_i32 = bias ? make_int32_bias(*bias, source.quantization.scale, *weights_u8) : std::nullopt;
    if (bias_i32 || !bias) {
      std::vector inputs{input, graph.add_per_channel_constant(name + ".weight", weights_u8->data, weights_u8->params)};
      if (bias_i32) inputs.push_back(graph.add_per_channel_constant(name + ".bias", bias_i32->data, bias_i32->params));
      if (!sums) return builder.add_node(std::move(op), inputs, node.output_quantization);
      if (sums->zero_point) inputs.push_back(*sums->zero_point);
      return builder.add_typed_node(std::move(op), inputs, DType::i32);
    }
  }
  if (sums) reject_model("its weights must have one zero point for each filter");
  const ValueId float_input = builder.to_float_storage({.view = StridedView(source.get_sizes()), .value = input}).value;
  std::vector inputs{float_input, graph.add_constant(name + ".weight", to_float_tensor(weights))};
  if (bias) inputs.push_back(graph.add_constant(name + ".bias", to_float_tensor(*bias)));
  return builder.add_node(std::move(op), inputs);
}

// The operands and attributes that Conv and ConvTranspose have in common.
struct ConvOperands {
  explicit ConvOperands(NodeContext& node)
      : x(require_float_operand(node.get_activation(0))),
        image(node.builder.to_nhwc(x)),
        weights(require_float_operand(node.get_constant(1))),
        bias(node.has_input(2) ? std::optional(require_float_operand(node.get_constant(2))) : std::nullopt),
        group_count(narrow_to_int(node.get_int("group", 1))) {
    const Shape shape = weights.shape().require_constant();
    if (weights.rank() != x.rank() || group_count < 1 || shape[0] % group_count != 0) {
      reject_model("weights of shape {} in {} groups do not match the input shape {}", format_shape(weights.shape()),
                   group_count, format_shape(x.shape()));
    }
    kernel.assign(shape.begin() + 2, shape.end());
    if (node.get_attribute<Shape>("kernel_shape").value_or(kernel) != kernel) {
      reject_model("its kernel_shape differs from that of its weights, {}", to_string(kernel));
    }
    weights = weights.reshape_view({shape[0], shape[1], kernel.size() == 2 ? kernel[0] : 1, kernel.back()});
  }

  Operand x;
  ValueId image;
  Operand weights;  // The weights, reshaped to 4-D for a 1-D convolution.
  std::optional<Operand> bias;
  int group_count;
  Shape kernel;
};

// Reads ConvTranspose's window. Its pads crop the full output; a negative pad_after extends the output instead.
Window read_transposed_window(NodeContext& node, const ConvOperands& conv) {
  const std::size_t spatial_rank = conv.kernel.size();
  Window window = read_explicit_window(node, conv.kernel);
  const std::optional<bool> is_same_upper = read_auto_pad(node, window);
  const auto output_padding = read_spatial_attribute(node, "output_padding", spatial_rank, 0);
  std::optional<Shape> output_shape = node.get_attribute<Shape>("output_shape");
  if (output_shape) {
    if (output_shape->size() != spatial_rank && output_shape->size() != spatial_rank + 2)
      reject_model("its output_shape must have {} values", spatial_rank);
    check_shape(*output_shape);
    output_shape = Shape{spatial_rank == 2 ? output_shape->end()[-2] : 1, output_shape->back()};
  }
  for (std::size_t i = 0; i < 2; ++i) {
    WindowAxis& axis = i == 0 ? window.y : window.x;
    const Size size = node.builder.get_value(conv.image).get_sizes()[i + 1];
    const Size full_size = ((size - 1) * axis.stride) + axis.get_dilated_size();
    Size result = full_size + output_padding[i] - axis.pad_before - axis.pad_after;
    if (output_shape || is_same_upper) {
      result = output_shape ? (*output_shape)[i] : size * axis.stride;
      split_padding(axis, (full_size + output_padding[i] - result).require_constant(), is_same_upper.value_or(false));
    }
    axis.pad_after = narrow_to_int((full_size - axis.pad_before - result).require_constant());
  }
  return window;
}

// Multiplies `a` of shape [..., K] by the constant `b` of shape [K, N], giving [..., N].
Operand add_matmul(NodeContext& node, Operand a, Operand b, const std::optional<Operand>& bias,
                   const std::optional<IntegerSums>& sums = std::nullopt) {
  GraphBuilder& builder = node.builder;
  const auto [depth, filter_count] = std::pair(b.shape()[0], b.shape()[1]);
  const Size row_count = floor_div(a.size(), depth);
  SymbolicShape shape = a.shape();

  // If K is a flattened image, permute the weights to the image's memory order instead of transposing the image.
  if (const auto axes = a.view.reshape_to({row_count, depth}).split_by_axis(); axes && axes->back().size() > 1) {
    const std::vector<StridedAxis>& factors = axes->back();
    Permutation order = make_identity_order(factors.size() + 1);
    std::ranges::sort(order.begin() + 1, order.end(), std::greater(),
                      [&](int i) { return builder.estimate_size(factors[i - 1].stride); });
    SymbolicShape sizes{row_count};
    for (const StridedAxis& factor : factors) sizes.push_back(factor.size);
    a = builder.transpose_view(a.reshape_view(sizes), order).reshape_view(shape);
    sizes[0] = filter_count;
    b = builder.transpose_view(builder.transpose_view(b, {1, 0}).reshape_view(sizes), order);
  } else {
    b = builder.transpose_view(b, {1, 0});
  }

  const bool is_dense = shape.size() <= 2 || row_count == shape[0];
  const ValueId input =
      is_dense ? builder.make_contiguous(a, SymbolicShape{row_count, 1, 1, depth}) : builder.make_contiguous(a, depth);
  const Operand weights = b.reshape_view({filter_count, 1, 1, depth});
  const ValueId result = add_weighted_node(node, is_dense ? Operator{Dense{}} : Conv{}, input, weights, bias, sums);
  shape.back() = filter_count;
  return {.view = StridedView(shape), .value = result};
}

// Multiplies `a` [..., M, K] by `b` [..., K, N] as a grouped convolution, with one group per matrix of `b`.
Operand add_batched_matmul(NodeContext& node, Operand a, Operand b, const std::optional<IntegerSums>& sums) {
  GraphBuilder& builder = node.builder;
  const auto [row_count, depth, filter_count] = std::array{a.shape().end()[-2], a.shape().back(), b.shape().back()};
  const auto get_batch = [](const Operand& x) { return SymbolicShape(x.shape().begin(), x.shape().end() - 2); };
  const SymbolicShape batch = builder.broadcast_shapes(get_batch(a), get_batch(b));
  const std::int64_t group_count = multiply_all(batch).require_constant();
  const auto make_batch_shape = [&](const Size& height, const Size& width) {
    SymbolicShape shape = batch;
    shape.insert(shape.end(), {height, width});
    return shape;
  };
  a = builder.broadcast_view(a, make_batch_shape(row_count, depth));
  a = builder.transpose_view(a.reshape_view({group_count, row_count, depth}), {1, 0, 2});
  b = builder.broadcast_view(b, make_batch_shape(depth, filter_count));
  b = builder.transpose_view(b.reshape_view({group_count, depth, filter_count}), {0, 2, 1});
  const ValueId result =
      add_weighted_node(node, Conv{.group_count = narrow_to_int(group_count)},
                        builder.make_contiguous(a, SymbolicShape{1, 1, row_count, group_count * depth}),
                        b.reshape_view({group_count * filter_count, 1, 1, depth}), std::nullopt, sums);
  return builder.make_operand(result, ElementType::f32, {group_count, row_count, filter_count}, {1, 0, 2})
      .reshape_view(make_batch_shape(row_count, filter_count));
}

std::pair<Operand, Operand> get_matmul_operands(NodeContext& node) {
  const Operand b = node.builder.to_static_or_activation(require_float_operand(node.get_input(1)));
  return {require_float_operand(b.is_constant() ? node.get_activation(0) : node.get_input(0)), b};
}

void check_matmul_shapes(GraphBuilder& builder, const Operand& a, const Operand& b) {
  if (a.rank() < 1 || b.rank() < 2 || !builder.constrain_equal(a.shape().back(), b.shape().end()[-2]) ||
      b.size() == 0) {
    reject_model("it cannot multiply the shapes {} and {}", format_shape(a.shape()), format_shape(b.shape()));
  }
}

}  // namespace

Operand add_convolution(NodeContext& node, const std::optional<IntegerSums>& sums) {
  GraphBuilder& builder = node.builder;
  const ConvOperands conv(node);
  const Window window = read_window(node, conv.kernel, builder.get_value(conv.image).get_sizes());
  PaddedInput input{conv.image, window};
  // A Pad fills with a constant, which may differ from a run-time zero point.
  if (!sums || !sums->zero_point) input = fold_zero_padding(builder, conv.image, window).value_or(input);
  const Operand weights = builder.transpose_view(conv.weights, make_nhwc_order(4));
  const Conv op{input.window, conv.group_count};
  const Operand result = builder.from_nhwc(add_weighted_node(node, op, input.source, weights, conv.bias, sums), conv.x);
  return sums ? reinterpret_type(result, ElementType::i32) : result;
}

Operand multiply_matrices(NodeContext& node, const Operand& a, const Operand& b,
                          const std::optional<IntegerSums>& sums) {
  const Operand left = a.rank() == 1 ? a.reshape_view({1, a.size()}) : a;
  const Operand right = b.rank() == 1 ? b.reshape_view({b.size(), 1}) : b;
  check_matmul_shapes(node.builder, left, right);
  Operand product;
  const auto get_batch_size = [](const Operand& x) { return multiply_all(std::span(x.shape()).first(x.rank() - 2)); };
  const bool has_dynamic_groups = right.rank() > 2 && !(get_batch_size(left) * right.size()).is_constant();
  if (!right.is_constant() || (has_dynamic_groups && !sums)) {
    product = multiply_activations(node.builder, left, right);
  } else {
    product = right.rank() == 2 ? add_matmul(node, left, right, std::nullopt, sums)
                                : add_batched_matmul(node, left, right, sums);
  }
  SymbolicShape shape = product.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return reinterpret_type(product.reshape_view(shape), sums ? ElementType::i32 : ElementType::f32);
}

NodeOutputs import_conv(NodeContext& node) { return {add_convolution(node, std::nullopt)}; }

NodeOutputs import_conv_transpose(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  const ConvOperands conv(node);
  const auto [y, x] = read_transposed_window(node, conv);
  const Size depth = floor_div(conv.weights.shape()[0], conv.group_count);
  const Size filter_count = conv.weights.shape()[1];
  Operand weights = conv.weights.reshape_view({conv.group_count, depth, filter_count, y.size, x.size});
  weights = builder.transpose_view(weights, {0, 2, 3, 4, 1});
  weights = weights.reshape_view({conv.group_count * filter_count, y.size, x.size, depth});
  const auto is_direct = [](const WindowAxis& axis) { return axis.dilation == 1 && axis.pad_after >= 0; };
  if (conv.group_count == 1 && is_direct(y) && is_direct(x)) {
    return {builder.from_nhwc(add_weighted_node(node, ConvTranspose{{y, x}}, conv.image, weights, conv.bias), conv.x)};
  }

  const auto add_phase = [&](ValueId image, const Window& window, const Operand& taps) {
    return add_weighted_node(node, Conv{window, conv.group_count}, image, taps, conv.bias);
  };
  const Operand result = add_phase_convolutions(builder, conv.image, {y, x}, weights, add_phase);
  if (conv.x.rank() == 4) return {result};
  const SymbolicShape& shape = result.shape();
  return {result.reshape_view({shape[0], shape[1], shape[3]})};
}

NodeOutputs import_gemm(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  node.ignore_attribute("broadcast");
  auto [a, b] = get_matmul_operands(node);
  // From opset 29, Gemm's input A may have any rank of at least 1.
  if (b.rank() != 2 || (node.dialect.opset < 29 && a.rank() != 2)) {
    reject_model("it takes two matrices, but is given {} and {}", format_shape(a.shape()), format_shape(b.shape()));
  }
  if (node.get_bool("transA") && a.rank() > 1) {
    Permutation order = make_identity_order(a.rank());
    std::ranges::reverse(order.end() - 2, order.end());
    a = builder.transpose_view(a, order);
  }
  if (node.get_bool("transB")) b = builder.transpose_view(b, {1, 0});
  check_matmul_shapes(builder, a, b);
  const float alpha = node.get_float("alpha", 1);
  if (b.is_constant()) b = scale_constant(b, alpha);
  const auto add_product = [&] {
    if (b.is_constant()) return add_matmul(node, a, b, std::nullopt);
    const Operand product = multiply_matrices(node, a, b, std::nullopt);
    return alpha == 1 ? product : builder.apply_elementwise(kMul, product, make_scalar(alpha));
  };
  const float beta = node.get_float("beta", 1);
  std::optional<Operand> c = node.has_input(2) ? std::optional(require_float_operand(node.get_input(2))) : std::nullopt;
  if (!c || beta == 0) return {add_product()};

  SymbolicShape shape = a.shape();
  shape.back() = b.shape()[1];
  if (c->is_constant()) {
    c = builder.broadcast_view(scale_constant(*c, beta), shape);
    const SymbolicShape reduced = c->view.remove_broadcast().shape();
    if (b.is_constant() && multiply_all(reduced) == reduced.back()) {
      const Operand row = c->remove_broadcast().reshape_view({reduced.back()});
      return {add_matmul(node, a, b, builder.broadcast_view(row, {shape.back()}))};
    }
  } else if (beta != 1) {
    c = builder.apply_elementwise(kMul, *c, make_scalar(beta));
  }
  node.output_quantization.reset();  // Only the sum may be quantized, not the product.
  return {builder.apply_elementwise(kAdd, add_product(), builder.broadcast_view(*c, shape))};
}

NodeOutputs import_matmul(NodeContext& node) {
  const auto [a, b] = get_matmul_operands(node);
  return {multiply_matrices(node, a, b, std::nullopt)};
}

OperatorTable get_conv_gemm_operators() {
  return {
      {"Conv", import_conv, kTakesImage, "1-D and 2-D, with constant weights."},
      {"ConvTranspose", import_conv_transpose, kTakesImage,
       "As Conv. With groups, dilation or an output beyond the last tap, it runs as one Conv for each of at most "
       "4,096 stride phases."},
      {"Gemm", import_gemm},
      {"MatMul", import_matmul, 0, "A product of two activations runs in float32, even if they are quantized."},
  };
}

}  // namespace hone::importer
