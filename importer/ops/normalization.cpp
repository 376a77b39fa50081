// The normalizations whose statistics are computed at run time, including Softmax and LogSoftmax.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>

#include "importer/ops/common/axis_reduction.h"
#include "importer/ops/handlers.h"

namespace hone::importer {
namespace {

using Arrangement = FactoredTensor::Arrangement;

constexpr float kDefaultEpsilon = 1e-5F;
constexpr Elementwise kSub{ElementwiseOp::sub};
constexpr Elementwise kDiv{ElementwiseOp::div};
constexpr Elementwise kSqrt{ElementwiseOp::sqrt};

Operand get_float_activation(NodeContext& node) { return require_float_operand(node.get_activation(0)); }

std::optional<Operand> get_optional_input(NodeContext& node, std::size_t index) {
  return node.has_input(index) ? std::optional(require_float_operand(node.get_input(index))) : std::nullopt;
}

struct Moments {
  Operand mean;
  Operand variance;
};

Moments compute_moments(const FactoredTensor& x) {
  const Operand mean = x.reduce({ReduceOp::mean});
  return {mean, x.reduce({ReduceOp::variance}, mean)};
}

// Returns numerator / sqrt(variance + epsilon).
Operand divide_by_deviation(GraphBuilder& builder, const Operand& numerator, const Operand& variance, float epsilon) {
  const Operand deviation =
      builder.apply_elementwise(kSqrt, builder.apply_elementwise(kAdd, variance, make_scalar(epsilon)));
  return builder.apply_elementwise(kDiv, numerator, deviation);
}

// The operands of a layer norm or an RMS norm.
struct RowNorm {
  NormKind kind = NormKind::layer;
  Operand x;
  std::size_t first_axis = 0;
  Operand scale;
  std::optional<Operand> offset;
  float epsilon = kDefaultEpsilon;
};

// Returns the result, the mean unless `norm` is an RMS norm, and the inverse deviation. Unused statistics are dead
// code.
NodeOutputs add_row_norm(NodeContext& node, const RowNorm& norm) {
  GraphBuilder& builder = node.builder;
  const FactoredTensor x(builder, norm.x, list_trailing_axes(norm.x, norm.first_axis), Arrangement::innermost);
  Operand y = apply_op(builder, kMul, x.normalize(Normalize{norm.kind}, norm.epsilon), x.to_factors(norm.scale));
  if (norm.offset) y = apply_op(builder, kAdd, y, x.to_factors(*norm.offset));
  NodeOutputs outputs{x.from_factors(y)};
  if (node.output_count() == 1) return outputs;

  const auto append_inverse_deviation = [&](const Operand& variance) {
    outputs.push_back(x.from_reduced_factors(divide_by_deviation(builder, make_scalar(1), variance, norm.epsilon)));
  };
  if (norm.kind == NormKind::layer) {
    const auto [mean, variance] = compute_moments(x);
    outputs.push_back(x.from_reduced_factors(mean));
    append_inverse_deviation(variance);
  } else {
    const auto count = static_cast<float>(multiply_sizes(norm.x.shape(), norm.first_axis).require_constant());
    append_inverse_deviation(builder.apply_elementwise(kDiv, x.reduce({ReduceOp::sum_of_squares}), make_scalar(count)));
  }
  return outputs;
}

NodeOutputs import_row_norm(NodeContext& node, NormKind kind) {
  node.ignore_attribute("stash_type");  // The statistics are always float32.
  const Operand x = get_float_activation(node);
  return add_row_norm(
      node, {kind, x, normalize_axis(node.get_int("axis", -1), x.rank()), require_float_operand(node.get_input(1)),
             get_optional_input(node, 2), node.get_float("epsilon", kDefaultEpsilon)});
}

// The last output is the sum that is normalized.
NodeOutputs import_skip_layer_norm(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  Operand sum = builder.apply_elementwise(kAdd, get_float_activation(node), require_float_operand(node.get_input(1)));
  if (const auto bias = get_optional_input(node, 4)) sum = builder.apply_elementwise(kAdd, sum, *bias);
  NodeOutputs outputs = add_row_norm(
      node, {NormKind::layer, sum, normalize_axis(-1, sum.rank()), require_float_operand(node.get_input(2)),
             get_optional_input(node, 3), node.get_float("epsilon", 1e-12F)});
  if (outputs.size() > 1) outputs.push_back(sum);
  return outputs;
}

// Normalizes `group_count` groups of the channels of input 0. Inputs 1 and 2 have `parameter_count` elements, one for
// each channel or group. The statistics are small tensors, so one elementwise layer computes the result.
Operand add_group_norm(NodeContext& node, const Operand& input, std::int64_t group_count,
                       std::int64_t parameter_count) {
  GraphBuilder& builder = node.builder;
  const SymbolicShape& shape = input.shape();
  const Operand grouped =
      input.reshape_view({shape[0], group_count, floor_div(shape[1], group_count), multiply_sizes(shape, 2)});
  const FactoredTensor x(builder, grouped, {2, 3});
  const auto read_parameter = [&](std::size_t index) {
    const Operand parameter = require_float_operand(node.get_input(index));
    if (parameter.size() != parameter_count) {
      reject_model("its input {} has the shape {}, but must have {} elements", index + 1,
                   format_shape(parameter.shape()), parameter_count);
    }
    return x.to_factors(parameter.reshape_view({group_count, parameter_count / group_count, 1}));
  };
  const auto [mean, variance] = compute_moments(x);
  const Operand factor =
      divide_by_deviation(builder, read_parameter(1), variance, node.get_float("epsilon", kDefaultEpsilon));
  const Operand scaled = builder.apply_elementwise(kMul, builder.apply_elementwise(kSub, x.tensor(), mean), factor);
  return x.from_factors(apply_op(builder, kAdd, scaled, read_parameter(2))).reshape_view(shape);
}

// Returns input 0, which must have a batch axis and a channel axis.
Operand get_channel_input(NodeContext& node) {
  Operand x = get_float_activation(node);
  if (x.rank() < 2) reject_model("its input has the shape {}, but needs at least 2 axes", format_shape(x.shape()));
  return x;
}

NodeOutputs import_instance_norm(NodeContext& node) {
  node.ignore_attribute("consumed_inputs");
  const Operand x = get_channel_input(node);
  const std::int64_t channel_count = x.shape()[1].require_constant();
  return {add_group_norm(node, x, channel_count, channel_count)};
}

// The scale and the offset are per group before opset 21, though some exporters already wrote them per channel.
NodeOutputs import_group_norm(NodeContext& node) {
  node.ignore_attribute("stash_type");
  const Operand x = get_channel_input(node);
  const std::int64_t channel_count = x.shape()[1].require_constant();
  const auto group_count = node.require_attribute<std::int64_t>("num_groups");
  if (group_count < 1 || channel_count % group_count != 0)
    reject_model("its num_groups, {}, does not divide its {} channels", group_count, channel_count);
  const bool is_per_channel = node.dialect.opset >= 21 || node.get_input(1).size() == channel_count;
  return {add_group_norm(node, x, group_count, is_per_channel ? channel_count : group_count)};
}

NodeOutputs import_mean_variance_norm(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  const Operand input = get_float_activation(node);
  const Shape axes = node.get_attribute<Shape>("axes").value_or(Shape{0, 2, 3});
  const FactoredTensor x(builder, input,
                         normalize_axes(axes.empty() ? std::nullopt : std::optional(axes), input.rank()));
  const auto [mean, variance] = compute_moments(x);
  const Operand deviation = builder.apply_elementwise(kAdd, builder.apply_elementwise(kSqrt, variance),
                                                      make_scalar(node.get_float("epsilon", 1e-9F)));
  return {
      x.from_factors(builder.apply_elementwise(kDiv, builder.apply_elementwise(kSub, x.tensor(), mean), deviation))};
}

// A norm of 0 is replaced by 1, so that a vector of zeros stays zeros.
NodeOutputs import_lp_norm(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  const Operand x = get_float_activation(node);
  const Permutation axes = normalize_axes(Shape{node.get_int("axis", -1)}, x.rank());
  const std::int64_t p = node.get_int("p", 2);
  if (p != 1 && p != 2) reject_model("its p is {}, but must be 1 or 2", p);
  const Operand norm =
      p == 1 ? reduce_axes(builder, builder.apply_elementwise({ElementwiseOp::abs}, x), axes, ReduceOp::sum)
             : builder.apply_elementwise(kSqrt, reduce_axes(builder, x, axes, ReduceOp::sum_of_squares));
  const Operand is_zero = builder.apply_elementwise({ElementwiseOp::equal}, norm, make_scalar(0));
  return {
      builder.apply_elementwise(kDiv, x, builder.apply_elementwise({ElementwiseOp::masked_fill, 1}, norm, is_zero))};
}

NodeOutputs import_local_response_norm(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  const Operand x = builder.to_float_storage(get_channel_input(node));
  const auto size = node.require_attribute<std::int64_t>("size");
  if (size < 1) reject_model("its size is {}, but must be at least 1", size);
  const std::int64_t channel_count = x.shape()[1].require_constant();
  const auto clamp_radius = [&](std::int64_t radius) { return static_cast<int>(std::min(radius, channel_count - 1)); };
  const Permutation order = make_nhwc_order(x.rank());
  const ValueId pixels = builder.make_contiguous(builder.transpose_view(x, order), channel_count);
  const ValueId sums = builder.add_node(LocalSquareSum{clamp_radius((size - 1) / 2), clamp_radius(size / 2)}, {pixels});

  Operand factor = builder.make_operand(sums, x.type, x.shape(), order);
  factor =
      builder.apply_elementwise(kMul, factor, make_scalar(node.get_float("alpha", 1e-4F) / static_cast<float>(size)));
  factor = builder.apply_elementwise(kAdd, factor, make_scalar(node.get_float("bias", 1)));
  factor = builder.apply_elementwise({ElementwiseOp::pow}, factor, make_scalar(-node.get_float("beta", 0.75F)));
  return {builder.apply_elementwise(kMul, factor, builder.make_operand(pixels, x.type, x.shape(), order))};
}

// Before opset 13, the operator flattens the axes from `axis` on.
NodeOutputs add_softmax(NodeContext& node, const Operator& op) {
  const Operand input = get_float_activation(node);
  const bool is_flattened = node.dialect.opset < 13;
  const std::size_t axis = normalize_axis(node.get_int("axis", is_flattened ? 1 : -1), input.rank());
  const FactoredTensor x(node.builder, input,
                         is_flattened ? list_trailing_axes(input, axis) : Permutation{static_cast<int>(axis)},
                         Arrangement::innermost);
  return {x.from_factors(x.normalize(op))};
}

NodeOutputs import_log_softmax(NodeContext& node) { return add_softmax(node, Normalize{NormKind::log_softmax}); }

}  // namespace

NodeOutputs import_softmax(NodeContext& node) { return add_softmax(node, Softmax{}); }

OperatorTable get_normalization_operators() {
  return {
      {"GroupNormalization", import_group_norm, kTakesImage},
      {"InstanceNormalization", import_instance_norm, kTakesImage},
      {"LRN", import_local_response_norm, kTakesImage},
      {"LayerNormalization", bind_args<import_row_norm, NormKind::layer>},
      {"LogSoftmax", import_log_softmax, kKeepsAxes},
      {"LpNormalization", import_lp_norm, kKeepsAxes},
      {"MeanVarianceNormalization", import_mean_variance_norm, kKeepsAxes},
      {"RMSNormalization", bind_args<import_row_norm, NormKind::rms>},
      {"SimplifiedLayerNormalization", bind_args<import_row_norm, NormKind::rms>, 0, "ONNX Runtime's RMS norm."},
      {"Softmax", import_softmax, kKeepsAxes},
      {"com.microsoft.SkipLayerNormalization", import_skip_layer_norm},
  };
}

}  // namespace hone::importer
