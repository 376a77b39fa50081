// Elementwise operators on activations and constants, plus BatchNormalization.
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "importer/ops/handlers.h"

namespace hone::importer {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Appends size-1 axes to `y` so that its first axis broadcasts against `axis` of `x`.
Operand align_to_axis(const Operand& y, std::size_t axis, const Operand& x) {
  SymbolicShape shape = y.shape();
  shape.resize(std::max(y.rank(), x.rank() - axis), 1);
  return y.reshape_view(shape);
}

// Adds the float32 channel-wise operator `op`, treating `axis` of `x` as the channel axis.
Operand add_channel_op(GraphBuilder& builder, Operand x, std::size_t axis, const Operator& op,
                       std::vector<ValueId> inputs) {
  x = builder.to_float_storage(require_float_operand(x));
  Permutation order = builder.get_memory_order(x);
  std::erase(order, static_cast<int>(axis));
  order.push_back(static_cast<int>(axis));
  inputs.insert(inputs.begin(), builder.make_contiguous(builder.transpose_view(x, order), x.shape()[axis]));
  return builder.make_operand(builder.add_node(op, std::move(inputs)), x.type, x.shape(), order);
}

Operand apply_binary(NodeContext& node, Elementwise op) {
  const Operand x = node.get_input(0);
  Operand y = node.get_input(1);
  if (node.dialect.opset < 7 && node.get_bool("broadcast")) {
    if (const auto axis = node.get_attribute<std::int64_t>("axis"))
      y = align_to_axis(y, normalize_axis(*axis, x.rank()), x);
  }
  return apply_op(node.builder, op, x, y);
}

// Imports the operator that is `kind` with its operands exchanged.
NodeOutputs import_reversed(NodeContext& node, ElementwiseOp kind) {
  return {apply_binary(node, Elementwise{kind}.swap_operands())};
}

NodeOutputs import_variadic(NodeContext& node, ElementwiseOp kind) {
  Operand result = node.get_input(0);
  for (std::size_t i = 1; i < node.input_count(); ++i)
    result = apply_op(node.builder, {kind}, result, node.get_input(i));
  return {result};
}

NodeOutputs import_mean(NodeContext& node) {
  const Operand sum = import_variadic(node, ElementwiseOp::add).front();
  return {apply_op(node.builder, {ElementwiseOp::div}, sum, make_scalar_like(sum, node.input_count()))};
}

NodeOutputs import_mod(NodeContext& node) {
  return import_binary(node, node.get_bool("fmod") ? ElementwiseOp::fmod : ElementwiseOp::mod);
}

NodeOutputs import_neg(NodeContext& node) {
  const Operand x = node.get_input(0);
  return {apply_op(node.builder, kMul, x, make_scalar_like(x, -1))};
}

NodeOutputs import_reciprocal(NodeContext& node) {
  const Operand x = node.get_input(0);
  return {apply_op(node.builder, {ElementwiseOp::div}, make_scalar_like(x, 1), x)};
}

NodeOutputs import_clip(NodeContext& node) {
  Operand x = node.get_input(0);
  // The bounds of ElementwiseOp::clip are float32 constants, so any other bound needs max or min.
  const auto is_float32_constant = [&](std::size_t index) {
    return !node.has_input(index) ||
           (node.get_input(index).is_static_constant() && (x.type == ElementType::f32 || is_8_bit(x.type)));
  };
  if (!is_float32_constant(1) || !is_float32_constant(2)) {
    if (node.has_input(1)) x = apply_op(node.builder, {ElementwiseOp::max}, x, node.get_input(1).reshape_view({}));
    if (node.has_input(2)) x = apply_op(node.builder, {ElementwiseOp::min}, x, node.get_input(2).reshape_view({}));
    return {x};
  }
  const auto read_bound = [&](std::string_view name, std::size_t index, float default_value) {
    return node.has_input(index) ? static_cast<float>(node.get_scalar(index)) : node.get_float(name, default_value);
  };
  const float low = read_bound("min", 1, -kInfinity);
  const float high = read_bound("max", 2, kInfinity);
  const bool is_relu = low == 0 && high >= std::numeric_limits<float>::max();
  return import_unary(node, is_relu ? kRelu : Elementwise{ElementwiseOp::clip, low, high});
}

NodeOutputs import_prelu(NodeContext& node) {
  const Operand x = node.get_input(0);
  const Operand slope = node.get_input(1);
  const bool is_per_channel = node.dialect.opset < 7 && slope.rank() == 1 && x.rank() > 1;
  return {apply_op(node.builder, {ElementwiseOp::prelu}, x, is_per_channel ? align_to_axis(slope, 1, x) : slope)};
}

NodeOutputs import_elu(NodeContext& node) {
  return import_unary(node, {ElementwiseOp::elu, node.get_float("alpha", 1)});
}

NodeOutputs import_selu(NodeContext& node) {
  const bool has_short_defaults = node.dialect.opset < 6;
  const float alpha = node.get_float("alpha", has_short_defaults ? 1.6732F : 1.67326319F);
  const float gamma = node.get_float("gamma", has_short_defaults ? 1.0507F : 1.05070102F);
  return import_unary(node, {ElementwiseOp::selu, alpha, gamma});
}

// Celu is alpha * elu(x / alpha).
NodeOutputs import_celu(NodeContext& node) {
  const float alpha = node.get_float("alpha", 1);
  if (alpha <= 0) reject_model("its alpha is {}, but must be positive", alpha);
  const Operand x = node.get_input(0);
  const Operand scaled = apply_op(node.builder, {ElementwiseOp::div}, x, make_scalar_like(x, alpha));
  return {apply_op(node.builder, {ElementwiseOp::selu, 1, alpha}, scaled)};
}

NodeOutputs import_hard_swish(NodeContext& node) {
  return import_unary(node, {ElementwiseOp::hard_swish, 1.0F / 6, 0.5F});
}

NodeOutputs import_hard_sigmoid(NodeContext& node) {
  return import_unary(node, {ElementwiseOp::hard_sigmoid, node.get_float("alpha", 0.2F), node.get_float("beta", 0.5F)});
}

NodeOutputs import_swish(NodeContext& node, float default_alpha) {
  const float alpha = node.get_float("alpha", default_alpha);
  return import_unary(node, alpha == 1 ? Elementwise{ElementwiseOp::silu} : Elementwise{ElementwiseOp::swish, alpha});
}

NodeOutputs import_gelu(NodeContext& node) {
  const bool is_tanh_form = node.get_enum("approximate", {"none", "tanh"}) == "tanh";
  return import_unary(node, {is_tanh_form ? ElementwiseOp::gelu_tanh : ElementwiseOp::gelu});
}

// Adds the optional bias, input 1, and then applies `kind`.
NodeOutputs import_with_bias(NodeContext& node, ElementwiseOp kind) {
  return {apply_op(node.builder, {kind}, node.has_input(1) ? apply_binary(node, kAdd) : node.get_input(0))};
}

NodeOutputs import_softsign(NodeContext& node) {
  const Operand x = node.get_input(0);
  const Operand magnitude = apply_op(node.builder, {ElementwiseOp::abs}, x);
  const Operand divisor = apply_op(node.builder, kAdd, magnitude, make_scalar_like(x, 1));
  return {apply_op(node.builder, {ElementwiseOp::div}, x, divisor)};
}

NodeOutputs import_thresholded_relu(NodeContext& node) {
  const Operand x = node.get_input(0);
  const Operand threshold = make_scalar_like(x, node.get_float("alpha", 1));
  const Operand is_above = apply_op(node.builder, {ElementwiseOp::less}, threshold, x);
  return {apply_op(node.builder, {ElementwiseOp::masked_keep}, x, is_above)};
}

NodeOutputs import_is_inf(NodeContext& node) {
  const bool detects_positive = node.get_bool("detect_positive", true);
  const bool detects_negative = node.get_bool("detect_negative", true);
  Operand x = node.get_input(0);
  if (!detects_positive && !detects_negative)
    return {node.builder.broadcast_view(make_constant(ElementType::boolean, {}, [](auto) { return 0; }), x.shape())};
  if (detects_positive && detects_negative) x = apply_op(node.builder, {ElementwiseOp::abs}, x);
  const Operand infinity = make_scalar_like(x, std::numeric_limits<Scalar>::infinity() * (detects_positive ? 1 : -1));
  return {apply_op(node.builder, {ElementwiseOp::equal}, x, infinity)};
}

NodeOutputs cast_input(NodeContext& node, ElementType type) {
  node.ignore_attribute("saturate");  // `saturate` and `round_mode` apply only to float8.
  node.ignore_attribute("round_mode");
  return {cast_operand(node.builder, node.get_input(0), type)};
}

NodeOutputs import_cast(NodeContext& node) {
  return cast_input(node, to_element_type(node.require_attribute<std::int64_t>("to")));
}

NodeOutputs import_cast_like(NodeContext& node) { return cast_input(node, node.get_input(1).type); }

NodeOutputs import_batch_normalization(NodeContext& node) {
  node.ignore_attribute("momentum");
  node.ignore_attribute("is_test");  // The output count also indicates training mode.
  if (node.get_bool("training_mode") || node.output_count() > 1) {
    reject_model("it is in training mode. Export the model for inference");
  }
  const Operand x = node.get_activation(0);
  // With spatial=0, each element of an image has its own statistics, unless the file stores one per channel anyway.
  const std::size_t axis = normalize_axis(1, x.rank());
  const Size image_size = multiply_sizes(x.shape(), axis);
  const bool is_per_element =
      !node.get_bool("spatial", true) && node.get_constant(1).size() == image_size && image_size != x.shape()[axis];
  std::vector<ValueId> statistics;
  for (const char* name : {".scale", ".offset", ".mean", ".variance"}) {
    const Operand values = node.get_constant(statistics.size() + 1);
    statistics.push_back(node.builder.graph().add_constant(node.builder.name() + name,
                                                           to_float_tensor(values.reshape_view({values.size()}))));
  }
  const BatchNorm op{node.get_float("epsilon", 1e-5F)};
  const Operand input = is_per_element ? x.reshape_view({x.shape()[0], image_size}) : x;
  return {add_channel_op(node.builder, input, axis, op, statistics).reshape_view(x.shape())};
}

}  // namespace

NodeOutputs import_unary(NodeContext& node, Elementwise op) { return {apply_op(node.builder, op, node.get_input(0))}; }

NodeOutputs import_binary(NodeContext& node, ElementwiseOp kind) { return {apply_binary(node, {kind})}; }

NodeOutputs import_leaky_relu(NodeContext& node) {
  return import_unary(node, {ElementwiseOp::leaky_relu, node.get_float("alpha", 0.01F)});
}

NodeOutputs import_where(NodeContext& node) {
  return {select_operand(node.builder, node.get_input(0), node.get_input(1), node.get_input(2))};
}

OperatorTable get_elementwise_operators() {
  using enum ElementwiseOp;
  return {
      {"Abs", import_elementwise<abs>, kKeepsAxes},
      {"Add", import_elementwise<add>, kKeepsAxes},
      {"And", import_elementwise<logical_and>, kKeepsAxes},
      {"BatchNormalization", import_batch_normalization, kTakesImage, "For inference, with constant statistics."},
      {"Cast", import_cast, kKeepsAxes,
       "Activations: between float32, uint8, int8, int32, int64 and bool. A cast to float16 does not round."},
      {"CastLike", import_cast_like, kKeepsAxes, "As Cast."},
      {"Ceil", import_elementwise<ceil>, kKeepsAxes},
      {"Celu", import_celu, kKeepsAxes, "A positive `alpha`."},
      {"Clip", import_clip, kSelectsKeepsAxes},
      {"Cos", import_elementwise<cos>, kKeepsAxes},
      {"Div", import_elementwise<div>, kKeepsAxes, "An int32 or int64 divided by 0 is 0."},
      {"Elu", import_elu, kKeepsAxes},
      {"Equal", import_elementwise<equal>, kKeepsAxes},
      {"Erf", import_elementwise<erf>, kKeepsAxes},
      {"Exp", import_elementwise<exp>, kKeepsAxes},
      {"Floor", import_elementwise<floor>, kKeepsAxes},
      {"Gelu", import_gelu, kKeepsAxes},
      {"Greater", bind_args<import_reversed, less>, kKeepsAxes},
      {"GreaterOrEqual", bind_args<import_reversed, less_equal>, kKeepsAxes},
      {"HardSigmoid", import_hard_sigmoid, kKeepsAxes},
      {"HardSwish", import_hard_swish, kKeepsAxes},
      {"IsInf", import_is_inf, kKeepsAxes},
      {"IsNaN", import_elementwise<is_nan>, kKeepsAxes},
      {"LeakyRelu", import_leaky_relu, kKeepsAxes},
      {"Less", import_elementwise<less>, kKeepsAxes},
      {"LessOrEqual", import_elementwise<less_equal>, kKeepsAxes},
      {"Log", import_elementwise<log>, kKeepsAxes},
      {"Max", bind_args<import_variadic, max>, kKeepsAxes},
      {"Mean", import_mean, kKeepsAxes},
      {"Min", bind_args<import_variadic, min>, kKeepsAxes},
      {"Mish", import_elementwise<mish>, kKeepsAxes},
      {"Mod", import_mod, kKeepsAxes, "An int32 or int64 modulo 0 is 0."},
      {"Mul", import_elementwise<mul>, kKeepsAxes},
      {"Neg", import_neg, kKeepsAxes},
      {"Not", import_elementwise<logical_not>, kKeepsAxes},
      {"Or", import_elementwise<logical_or>, kKeepsAxes},
      {"PRelu", import_prelu, kKeepsAxes},
      {"Pow", import_elementwise<pow>, kKeepsAxes,
       "With an integer base, a float exponent must be a constant of whole numbers."},
      {"Reciprocal", import_reciprocal, kKeepsAxes},
      {"Relu", import_elementwise<relu>, kSelectsKeepsAxes},
      {"Round", import_elementwise<round>, kKeepsAxes},
      {"Selu", import_selu, kKeepsAxes},
      {"Sigmoid", import_elementwise<sigmoid>, kKeepsAxes},
      {"Sign", import_elementwise<sign>, kKeepsAxes},
      {"Sin", import_elementwise<sin>, kKeepsAxes},
      {"Softplus", import_elementwise<softplus>, kKeepsAxes},
      {"Softsign", import_softsign, kKeepsAxes},
      {"Sqrt", import_elementwise<sqrt>, kKeepsAxes},
      {"Sub", import_elementwise<sub>, kKeepsAxes},
      {"Sum", bind_args<import_variadic, add>, kKeepsAxes},
      {"Swish", bind_args<import_swish, 1.0F>, kKeepsAxes},
      {"Tanh", import_elementwise<tanh>, kKeepsAxes},
      {"ThresholdedRelu", import_thresholded_relu, kKeepsAxes},
      {"Where", import_where, kKeepsAxes},
      {"Xor", import_elementwise<logical_xor>, kKeepsAxes},
      {"com.microsoft.BiasGelu", bind_args<import_with_bias, gelu>, kKeepsAxes},
      {"com.microsoft.FastGelu", bind_args<import_with_bias, gelu_tanh>, kKeepsAxes},
      {"com.microsoft.Gelu", import_elementwise<gelu>, kKeepsAxes},
      {"com.microsoft.QuickGelu", bind_args<import_swish, 1.702F>, kKeepsAxes},
  };
}

}  // namespace hone::importer
