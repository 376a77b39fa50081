// Dynamic quantization: DynamicQuantizeLinear, and the products whose sums are int32 or are scaled at run time. The
// float steps are ONNX Runtime's, in the same order, because a later layer amplifies one different rounding.
#include "importer/ops/common/integer_sums.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "importer/ops/common/arithmetic.h"
#include "importer/ops/common/axis_reduction.h"

namespace hone::importer {
namespace {

// An 8-bit operand and its zero point, which defaults to 0.
struct IntegerOperand {
  Operand values;
  Operand zero_point;
};

IntegerOperand read_integer_operand(NodeContext& node, const Operand& values, std::size_t zero_point_index) {
  if (!is_8_bit(values.type))
    reject_model("its operands must be uint8 or int8, but one is {}", get_type_name(values.type));
  const Operand zero_point = node.has_input(zero_point_index)
                                 ? node.get_input(zero_point_index)
                                 : make_constant(values.type, {}, [](std::int64_t) { return 0; });
  if (zero_point.type != values.type)
    reject_model("its zero point is {}, not {}", get_type_name(zero_point.type), get_type_name(values.type));
  return {values, zero_point.size() == 1 ? zero_point.reshape_view({}) : zero_point};
}

// Returns the activation `x`, which has one zero point, as the first operand of IntegerSums.
std::pair<Operand, IntegerSums> prepare_input(GraphBuilder& builder, const IntegerOperand& x) {
  if (!x.zero_point.is_constant()) {
    return {reinterpret_type(x.values, ElementType::f32),
            {builder.make_contiguous(x.zero_point, SymbolicShape{1, 1, 1, 1})}};
  }
  const int zero_point = static_cast<int>(get_element(x.zero_point, 0)) + get_uint8_offset(x.values.type);
  const float scale = builder.get_value(x.values.value).quantization.scale;
  return {builder.dequantize_operand(x.values, {scale, zero_point}), {}};
}

// Returns constant `weights`, with one zero point or one per index of `axis`, as the second operand of IntegerSums.
Operand prepare_weights(const IntegerOperand& weights, std::size_t axis) {
  const SymbolicShape& shape = weights.values.shape();
  if (weights.zero_point.size() != 1 &&
      (axis >= shape.size() || weights.zero_point.shape() != SymbolicShape{shape[axis]})) {
    reject_model("its weights have the shape {}, but their zero points have the shape {}", format_shape(shape),
                 format_shape(weights.zero_point.shape()));
  }
  std::vector<Quantization> params;
  params.reserve(weights.zero_point.size().require_constant());
  for (const std::int64_t zero_point : to_int_list(weights.zero_point))
    params.push_back({1, static_cast<int>(zero_point)});
  return dequantize_constant(weights.values, std::move(params), axis);
}

// Returns x - zero point as a float32 activation. The zero point must be the same along `depth_axis`.
Operand subtract_zero_point(GraphBuilder& builder, const IntegerOperand& x, std::size_t depth_axis) {
  const SymbolicShape& shape = x.values.shape();
  SymbolicShape reduced_shape = shape;
  reduced_shape[depth_axis] = 1;
  if (builder.broadcast_shapes(x.zero_point.shape(), reduced_shape) != reduced_shape) {
    reject_model("zero points of shape {} do not match an operand of shape {}", format_shape(x.zero_point.shape()),
                 format_shape(shape));
  }
  const Operand difference = apply_op(builder, {ElementwiseOp::sub}, cast_operand(builder, x.values, ElementType::f32),
                                      cast_operand(builder, x.zero_point, ElementType::f32));
  // A product with a constant could use an algorithm that rounds, whereas MatMul is always direct.
  return difference.is_constant() ? builder.to_activation(difference) : difference;
}

// Multiplies in float32, over ranges of the depth that are short enough for every sum to be exact.
Operand multiply_integers_in_float(NodeContext& node, IntegerOperand a, const IntegerOperand& b) {
  constexpr std::int64_t kMaxExactDepth = 256;  // 256 * 255 * 255 is below 2^24.
  GraphBuilder& builder = node.builder;
  const std::size_t a_axis = a.values.rank() - 1;
  const std::size_t b_axis = std::max(b.values.rank(), 2UZ) - 2;
  const std::int64_t depth = a.values.shape()[a_axis].require_constant();
  if (depth != b.values.shape()[b_axis].require_constant() || depth == 0) {
    reject_model("it cannot multiply the shapes {} and {}", format_shape(a.values.shape()),
                 format_shape(b.values.shape()));
  }
  if (a.zero_point.rank() == 1) a.zero_point = a.zero_point.reshape_view({a.zero_point.size(), 1});
  const Operand left = subtract_zero_point(builder, a, a_axis);
  const Operand right = subtract_zero_point(builder, b, b_axis);
  const auto multiply_range = [&](std::int64_t first) {
    const SliceRange range{first, std::min(kMaxExactDepth, depth - first)};
    const Operand left_range = builder.slice_view(left, a_axis, range);
    const Operand right_range = builder.slice_view(right, b_axis, range);
    return cast_operand(builder, multiply_matrices(node, left_range, right_range, std::nullopt), ElementType::i32);
  };
  Operand sum = multiply_range(0);
  for (std::int64_t first = kMaxExactDepth; first < depth; first += kMaxExactDepth)
    sum = apply_op(builder, {ElementwiseOp::add}, sum, multiply_range(first));
  return sum;
}

Operand multiply_integers(NodeContext& node, const IntegerOperand& a, const IntegerOperand& b) {
  if (a.values.rank() == 0 || b.values.rank() == 0) reject_model("it cannot multiply a scalar");
  const bool has_constant_weights = b.values.is_constant() && b.zero_point.is_constant() &&
                                    (b.zero_point.size() == 1 || (b.values.rank() == 2 && b.zero_point.rank() == 1));
  if (!has_constant_weights || a.values.is_constant() || a.zero_point.size() != 1)
    return multiply_integers_in_float(node, a, b);
  const auto [input, sums] = prepare_input(node.builder, a);
  return multiply_matrices(node, input, prepare_weights(b, 1), sums);
}

Operand reduce_all_elements(GraphBuilder& builder, const Operand& x, ReduceOp kind) {
  return reduce_axes(builder, x, make_identity_order(x.rank()), kind).reshape_view({});
}

// Returns the uint8 values, the scale and the zero point of DynamicQuantizeLinear.
NodeOutputs quantize_dynamically(GraphBuilder& builder, const Operand& input) {
  using enum ElementwiseOp;
  const auto to_uint8 = [&](const Operand& real) {
    return reinterpret_type(builder.to_quantized_storage(real, Quantization{}), ElementType::u8);
  };
  const Operand x = builder.to_float_storage(require_float_operand(input));
  const Operand zero = make_scalar(0);
  const Operand negated_minimum =
      apply_op(builder, {sub}, zero, apply_op(builder, {min}, reduce_all_elements(builder, x, ReduceOp::min), zero));
  const Operand maximum = apply_op(builder, {max}, reduce_all_elements(builder, x, ReduceOp::max), zero);
  const Operand range = apply_op(builder, {add}, maximum, negated_minimum);
  // The scale is 1 if the range is 0.
  const Operand empty_range_scale = apply_op(builder, {sub}, make_scalar(1), builder.apply_elementwise({sign}, range));
  const Operand scale = apply_op(builder, {add}, apply_op(builder, {div}, range, make_scalar(255)), empty_range_scale);
  const Operand zero_point = to_uint8(apply_op(builder, {div}, negated_minimum, scale));
  const Operand steps = builder.apply_elementwise({round}, apply_op(builder, {div}, x, scale));
  return {to_uint8(apply_op(builder, {add}, steps, reinterpret_type(zero_point, ElementType::f32))), scale, zero_point};
}

// Returns sums * (a_scale * b_scale) + bias, where the optional bias is input `bias_index`.
Operand scale_sums(NodeContext& node, const Operand& sums, const Operand& a_scale, const Operand& b_scale,
                   std::size_t bias_index) {
  GraphBuilder& builder = node.builder;
  const auto apply_to_sums = [&](ElementwiseOp kind, const Operand& x, const Operand& y) {
    return apply_op(builder, {kind}, x, y.size() == 1 ? y.reshape_view({}) : builder.broadcast_view(y, x.shape()));
  };
  if (a_scale.size() != 1) reject_model("its first operand must have one scale, not {}", a_scale.size().nominal());
  const Operand scale =
      apply_op(builder, {ElementwiseOp::mul}, require_float_operand(a_scale), require_float_operand(b_scale));
  Operand product = apply_to_sums(ElementwiseOp::mul, cast_operand(builder, sums, ElementType::f32), scale);
  if (!node.has_input(bias_index)) return product;
  return apply_to_sums(ElementwiseOp::add, product, require_float_operand(node.get_input(bias_index)));
}

NodeOutputs import_dynamic_quantize_linear(NodeContext& node) {
  return quantize_dynamically(node.builder, node.get_activation(0));
}

NodeOutputs import_conv_integer(NodeContext& node) {
  const IntegerOperand x = read_integer_operand(node, node.get_activation(0), 2);
  const IntegerOperand weights = read_integer_operand(node, node.get_constant(1), 3);
  if (!weights.zero_point.is_constant()) reject_model("its weights' zero point must be a constant");
  if (x.zero_point.size() != 1)
    reject_model("its input must have one zero point, not {}", x.zero_point.size().nominal());
  const auto [input, sums] = prepare_input(node.builder, x);
  node.replace_inputs({input, prepare_weights(weights, 0)});
  return {add_convolution(node, sums)};
}

NodeOutputs import_matmul_integer(NodeContext& node) {
  return {multiply_integers(node, read_integer_operand(node, node.get_input(0), 2),
                            read_integer_operand(node, node.get_input(1), 3))};
}

NodeOutputs import_matmul_integer_to_float(NodeContext& node) {
  const Operand sums = multiply_integers(node, read_integer_operand(node, node.get_input(0), 4),
                                         read_integer_operand(node, node.get_input(1), 5));
  return {scale_sums(node, sums, node.get_input(2), node.get_input(3), 6)};
}

NodeOutputs import_dynamic_quantize_matmul(NodeContext& node) {
  const NodeOutputs a = quantize_dynamically(node.builder, node.get_activation(0));
  const Operand sums = multiply_integers(node, {a[0], a[2]}, read_integer_operand(node, node.get_input(1), 3));
  return {scale_sums(node, sums, a[1], node.get_input(2), 4)};
}

}  // namespace

OperatorTable get_integer_sum_operators() {
  return {
      {"ConvInteger", import_conv_integer, kTakesImage, "As Conv. The weights' zero points are constants."},
      {"DynamicQuantizeLinear", import_dynamic_quantize_linear, kKeepsAxes | kQuantizes,
       "A tensor of zeros has the scale 1, as in ONNX Runtime."},
      {"MatMulInteger", import_matmul_integer, 0,
       "Exact. It runs in float32 unless B and its zero points are constants, and A has one zero point."},
      {"com.microsoft.DynamicQuantizeMatMul", import_dynamic_quantize_matmul, 0, "As MatMulInteger."},
      {"com.microsoft.MatMulIntegerToFloat", import_matmul_integer_to_float, 0, "As MatMulInteger. A has one scale."},
  };
}

}  // namespace hone::importer
