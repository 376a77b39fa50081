// QuantizeLinear, DequantizeLinear, and the QLinear operators, which are imported as dequantize, float op, quantize.
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "importer/ops/common/arithmetic.h"
#include "importer/ops/common/integer_sums.h"
#include "importer/ops/handlers.h"
#include "support/arithmetic.h"

namespace hone::importer {
namespace {

// The elements that share a scale, unless the whole tensor does: an index of `axis`, or `block_size` of its indices.
struct Granularity {
  std::int64_t axis = 1;
  std::int64_t block_size = 0;
  bool is_matrix_operand = false;  // Whether the scales may instead have the tensor's rank, and broadcast to it.
};

// Returns the minimum and the maximum of `type`, or nullopt if it is not a quantized type.
std::optional<std::pair<float, float>> get_quantized_range(ElementType type) {
  if (type == ElementType::u8) return {{0, 255}};
  if (type == ElementType::i8) return {{-128, 127}};
  if (type == ElementType::u16) return {{0, 65535}};
  if (type == ElementType::i16) return {{-32768, 32767}};
  if (type == ElementType::u4) return {{0, 15}};
  if (type == ElementType::i4) return {{-8, 7}};
  return std::nullopt;
}

Quantization to_uint8_params(const Quantization& params, ElementType type) {
  return {params.scale, params.zero_point + get_uint8_offset(type)};
}

// The scale at input `index` and the optional zero point at `index + 1`, for a tensor of `type`.
struct QuantizationInputs {
  QuantizationInputs(NodeContext& node, std::size_t index, ElementType type)
      : scale(node.get_input(index)),
        zero_point(node.has_input(index + 1) ? node.get_input(index + 1) : make_scalar(0)) {
    if (scale.type != ElementType::f32)
      reject_model("its scale is {}, but Hone supports only float32", get_type_name(scale.type));
    if (node.has_input(index + 1) && zero_point.type != type)
      reject_model("its zero point is {}, not {}", get_type_name(zero_point.type), get_type_name(type));
    if (scale.size() == 0 || (zero_point.size() != 1 && zero_point.size() != scale.size()))
      reject_model("it has {} scales, but {} zero points", scale.size().nominal(), zero_point.size().nominal());
    if (!scale.is_constant()) return;
    const Tensor scales = to_float_tensor(scale);
    for (const float entry : scales.values<float>()) {
      // Quantizers give a block of zeros the scale 0, and symmetric blocks negative scales.
      if (!std::isfinite(entry) || (entry <= 0 && (scale.rank() <= 1 || is_per_tensor())))
        reject_model("its scale {} must be positive and finite", entry);
    }
  }

  // Returns whether both inputs are constants, and per tensor or per channel.
  [[nodiscard]] bool is_static() const {
    return scale.is_constant() && zero_point.is_constant() && (scale.rank() <= 1 || is_per_tensor());
  }
  [[nodiscard]] bool is_per_tensor() const { return scale.size() == 1; }

  // Returns one entry per scale, with the zero point in the tensor's type.
  [[nodiscard]] std::vector<Quantization> list_params() const {
    if (!is_static()) reject_model("its scales and zero points must be constants, per tensor or per channel");
    const Shape zero_points = to_int_list(zero_point);
    std::vector<Quantization> params;
    params.reserve(scale.size().require_constant());
    for (const float entry : to_float_list(scale))
      params.push_back({entry, static_cast<int>(zero_points[params.size() % zero_points.size()])});
    return params;
  }

  Operand scale;
  Operand zero_point;
};

// Returns the axis of `shape` along which the 1-D `scales` apply.
std::size_t get_channel_axis(const Operand& scales, const SymbolicShape& shape, std::int64_t axis) {
  const std::size_t index = normalize_axis(axis, shape.size());
  if (scales.shape() == SymbolicShape{shape[index]}) return index;
  reject_model("it has {} scales for axis {} of the shape {}", format_shape(scales.shape()), index,
               format_shape(shape));
}

// Returns `parameter`, a scale or a zero point, as a float32 operand that broadcasts to `shape`.
Operand align_parameter(GraphBuilder& builder, const Operand& parameter, const SymbolicShape& shape,
                        const Granularity& granularity) {
  const Operand values = cast_operand(builder, parameter, ElementType::f32);
  if (values.size() == 1) return values.reshape_view({});
  if (granularity.is_matrix_operand && values.rank() > 1) return builder.broadcast_view(values, shape);
  if (granularity.block_size == 0) {
    SymbolicShape aligned(shape.size() - get_channel_axis(values, shape, granularity.axis), 1);
    aligned.front() = values.size();
    return values.reshape_view(aligned);
  }
  const std::size_t axis = normalize_axis(granularity.axis, shape.size());
  const std::int64_t block_size = std::min(granularity.block_size, shape[axis].require_constant());
  SymbolicShape sizes = shape;
  sizes[axis] = ceil_div(shape[axis].require_constant(), std::max<std::int64_t>(block_size, 1));
  if (values.shape() != sizes) {
    reject_model("it needs scales of shape {} for blocks of {}, but has {}", format_shape(sizes),
                 granularity.block_size, format_shape(values.shape()));
  }
  const Size inner_size = multiply_sizes(sizes, axis + 1);
  const Size block_count = floor_div(values.size(), inner_size);
  const Operand repeated =
      builder.broadcast_view(values.reshape_view({block_count, 1, inner_size}), {block_count, block_size, inner_size});
  sizes[axis] *= block_size;
  return builder.slice_view(repeated.reshape_view(sizes), axis, {0, shape[axis]});
}

// Dequantizes input `index` with the scale and zero point in the next two inputs. The result keeps its 8-bit storage if
// the IR can express its quantization.
Operand dequantize_input(NodeContext& node, std::size_t index, const Granularity& granularity = {}) {
  GraphBuilder& builder = node.builder;
  const Operand x = node.get_input(index);
  if (!get_quantized_range(x.type) && x.type != ElementType::i32) {
    reject_model("its quantized input is {}, but Hone supports integers of 4, 8 and 16 bits, and int32",
                 get_type_name(x.type));
  }
  const QuantizationInputs inputs(node, index + 1, x.type);
  if (inputs.is_static() && (inputs.is_per_tensor() || granularity.block_size == 0)) {
    if (x.is_constant()) {
      const std::size_t axis = inputs.is_per_tensor() ? 0 : get_channel_axis(inputs.scale, x.shape(), granularity.axis);
      // Weights of 4 bits are stored in 8.
      return dequantize_constant(reinterpret_type(x, x.storage->type), inputs.list_params(), axis);
    }
    if (is_8_bit(x.type) && inputs.is_per_tensor())
      return builder.dequantize_operand(x, to_uint8_params(inputs.list_params().front(), x.type));
  }
  const Operand integers = cast_operand(builder, x, ElementType::f32);
  const Operand centered = apply_op(builder, {ElementwiseOp::sub}, integers,
                                    align_parameter(builder, inputs.zero_point, x.shape(), granularity));
  return apply_op(builder, kMul, centered, align_parameter(builder, inputs.scale, x.shape(), granularity));
}

// Quantizes `x` to `type`. The integers of a 4-bit or 16-bit activation are stored as float32.
Operand quantize_operand(GraphBuilder& builder, const Operand& x, const QuantizationInputs& inputs, ElementType type,
                         const Granularity& granularity = {}) {
  const auto range = get_quantized_range(type);
  if (x.type != ElementType::f32 || !range) {
    reject_model("it quantizes {} to {}, but Hone supports only float32 to integers of 4, 8 and 16 bits",
                 get_type_name(x.type), get_type_name(type));
  }
  if (!x.is_constant() && is_8_bit(type) && inputs.is_static() && inputs.is_per_tensor()) {
    return reinterpret_type(builder.to_quantized_storage(x, to_uint8_params(inputs.list_params().front(), type)), type);
  }
  Operand steps =
      apply_op(builder, {ElementwiseOp::div}, x, align_parameter(builder, inputs.scale, x.shape(), granularity));
  steps = apply_op(builder, {ElementwiseOp::round}, steps);
  steps = apply_op(builder, kAdd, steps, align_parameter(builder, inputs.zero_point, x.shape(), granularity));
  if (!steps.is_constant() && is_8_bit(type))
    return reinterpret_type(builder.to_quantized_storage(steps, make_unit_quantization(type)), type);
  steps = apply_op(builder, {ElementwiseOp::clip, range->first, range->second}, steps);
  if (!steps.is_constant()) return reinterpret_type(steps, type);
  const ElementType stored_type = type == ElementType::u4 || type == ElementType::i4 ? ElementType::i8 : type;
  return reinterpret_type(cast_operand(builder, steps, stored_type), type);
}

// Reads the granularity of a QuantizeLinear or DequantizeLinear node.
Granularity read_granularity(NodeContext& node) {
  const Granularity granularity{node.get_int("axis", 1), node.get_int("block_size", 0)};
  if (granularity.block_size < 0) reject_model("its block_size {} must not be negative", granularity.block_size);
  return granularity;
}

// Rejects a float type other than float32 and float16, which is computed in float32.
void check_float_attribute(NodeContext& node, std::string_view attribute) {
  const ElementType type = to_element_type(node.get_int(attribute, 0));
  if (type != ElementType::undefined && type != ElementType::f32 && type != ElementType::f16) {
    reject_model("its {} is {}, but Hone supports only float32 and float16", attribute, get_type_name(type));
  }
}

// Runs `handler` on `inputs` and quantizes its output with the scale at input `index`. Without a zero point, the output
// has the type of input `first_operand`.
NodeOutputs run_qlinear_op(NodeContext& node, NodeContext::Inputs inputs, std::size_t index, OpHandler handler,
                           std::size_t first_operand = 0) {
  const ElementType type = node.get_input(node.has_input(index + 1) ? index + 1 : first_operand).type;
  const QuantizationInputs result(node, index, type);
  if (!result.is_per_tensor()) reject_model("its result must have one scale, not {}", result.scale.size().nominal());
  const std::optional<Quantization> quantization = read_uint8_quantization(node, index, type);
  node.replace_inputs(std::move(inputs));
  node.output_quantization = quantization;
  return {quantize_operand(node.builder, handler(node).front(), result, type)};
}

// Reads the int32 bias at input `index`. Its scale is input scale * weight scale * `factor`.
std::optional<Operand> read_bias(NodeContext& node, std::size_t index, float factor = 1) {
  if (!node.has_input(index)) return std::nullopt;
  Operand bias = node.get_constant(index);
  if (bias.type != ElementType::i32) reject_model("its bias must be int32, not {}", get_type_name(bias.type));
  std::vector<Quantization> params = QuantizationInputs(node, 4, node.get_input(3).type).list_params();
  const auto input_scale = static_cast<float>(node.get_scalar(1));
  for (Quantization& entry : params) entry = {input_scale * entry.scale};
  if (params.size() > 1)
    bias = node.builder.broadcast_view(bias, node.builder.broadcast_shapes(bias.shape(), {std::ssize(params)}));
  return scale_constant(dequantize_constant(bias, std::move(params), bias.rank() - 1), factor);
}

// Runs `handler`, which takes an NCHW image first, on `inputs` in the layout that `channels_last` selects.
NodeOutputs run_qlinear_image_op(NodeContext& node, const Operand& x, NodeContext::Inputs inputs, std::size_t index,
                                 OpHandler handler) {
  const Permutation order = node.get_bool("channels_last") ? make_nhwc_order(x.rank()) : make_identity_order(x.rank());
  inputs.insert(inputs.begin(), node.builder.transpose_view(x, invert_order(order)));
  return {node.builder.transpose_view(run_qlinear_op(node, std::move(inputs), index, handler).front(), order)};
}

NodeOutputs import_qlinear_where(NodeContext& node) {
  return run_qlinear_op(node, {node.get_input(0), dequantize_input(node, 1), dequantize_input(node, 4)}, 7,
                        import_where, 1);
}

}  // namespace

std::optional<Quantization> read_uint8_quantization(NodeContext& node, std::size_t index, ElementType type) {
  if (!is_8_bit(type) || !node.has_input(index)) return std::nullopt;
  const QuantizationInputs inputs(node, index, type);
  if (!inputs.is_static() || !inputs.is_per_tensor()) return std::nullopt;
  return to_uint8_params(inputs.list_params().front(), type);
}

ElementType get_quantized_type(NodeContext& node) {
  const ElementType output_type = to_element_type(node.get_int("output_dtype", 0));
  if (output_type != ElementType::undefined) return output_type;
  return node.has_input(2) ? node.get_input(2).type : ElementType::u8;
}

NodeOutputs import_quantize_linear(NodeContext& node) {
  node.ignore_attribute("saturate");  // `saturate` applies only to float8.
  check_float_attribute(node, "precision");
  const ElementType type = get_quantized_type(node);
  return {quantize_operand(node.builder, node.get_input(0), {node, 1, type}, type, read_granularity(node))};
}

NodeOutputs import_dequantize_linear(NodeContext& node) {
  check_float_attribute(node, "output_dtype");
  return {dequantize_input(node, 0, read_granularity(node))};
}

NodeOutputs import_qlinear(NodeContext& node, std::size_t operand_count, OpHandler handler) {
  NodeContext::Inputs inputs;
  for (std::size_t i = 0; i < operand_count; ++i) inputs.emplace_back(dequantize_input(node, 3 * i));
  return run_qlinear_op(node, std::move(inputs), 3 * operand_count, handler);
}

NodeOutputs import_qlinear_pool(NodeContext& node, OpHandler handler) {
  return run_qlinear_image_op(node, dequantize_input(node, 0), {}, 3, handler);
}

NodeOutputs import_qlinear_conv(NodeContext& node) {
  const Operand x = dequantize_input(node, 0);
  return run_qlinear_image_op(node, x, {dequantize_input(node, 3, {0}), read_bias(node, 8)}, 6, import_conv);
}

NodeOutputs import_qlinear_matmul(NodeContext& node) {
  return run_qlinear_op(node,
                        {dequantize_input(node, 0, {.axis = -2, .is_matrix_operand = true}),
                         dequantize_input(node, 3, {.axis = -1, .is_matrix_operand = true})},
                        6, import_matmul);
}

NodeOutputs import_qgemm(NodeContext& node) {
  NodeContext::Inputs inputs{dequantize_input(node, 0, {0}),
                             dequantize_input(node, 3, {node.get_bool("transB") ? 0 : 1}),
                             read_bias(node, 6, node.get_float("alpha", 1))};
  if (node.has_input(7)) return run_qlinear_op(node, std::move(inputs), 7, import_gemm);
  node.replace_inputs(std::move(inputs));
  return import_gemm(node);
}

NodeOutputs import_qlinear_concat(NodeContext& node) {
  NodeContext::Inputs inputs;
  for (std::size_t i = 2; i < node.input_count(); i += 3) inputs.emplace_back(dequantize_input(node, i));
  return run_qlinear_op(node, std::move(inputs), 0, import_concat, 2);
}

NodeOutputs import_qlinear_softmax(NodeContext& node) {
  const auto opset = node.require_attribute<std::int64_t>("opset");
  // The default axis is the last in every opset, as Softmax's is from opset 13.
  node.dialect.opset = node.get_attribute<std::int64_t>("axis") ? opset : 13;
  return import_qlinear(node, 1, import_softmax);
}

OperatorTable get_quantization_operators() {
  OperatorTable table{
      {"DequantizeLinear", import_dequantize_linear, kQuantizedKeepsAxes, "As QuantizeLinear, and from int32."},
      {"QLinearConv", import_qlinear_conv, kTakesImage | kReadsQuantized, "As Conv."},
      {"QLinearMatMul", import_qlinear_matmul, kReadsQuantized, "As MatMul."},
      {"QuantizeLinear", import_quantize_linear, kKeepsAxes | kQuantizes,
       "To integers of 4, 8 or 16 bits, per tensor, channel or block. Only 8-bit activations with one constant scale "
       "use integer kernels, and only 8-bit tensors can be graph inputs or outputs."},
      {"com.microsoft.DequantizeLinear", import_dequantize_linear, kQuantizedKeepsAxes, "As DequantizeLinear."},
      {"com.microsoft.QGemm", import_qgemm, kReadsQuantized, "As Gemm."},
      {"com.microsoft.QLinearAdd", bind_args<import_qlinear, 2, import_elementwise<ElementwiseOp::add>>,
       kQuantizedKeepsAxes},
      {"com.microsoft.QLinearAveragePool", bind_args<import_qlinear_pool, bind_args<import_pool, PoolKind::average>>,
       kReadsQuantized, "As AveragePool."},
      {"com.microsoft.QLinearConcat", import_qlinear_concat, kQuantizedKeepsAxes},
      {"com.microsoft.QLinearConv", import_qlinear_conv, kReadsQuantized, "As Conv."},
      {"com.microsoft.QLinearGlobalAveragePool",
       bind_args<import_qlinear_pool, bind_args<import_global_pool, PoolKind::average>>, kReadsQuantized},
      {"com.microsoft.QLinearLeakyRelu", bind_args<import_qlinear, 1, import_leaky_relu>, kQuantizedKeepsAxes},
      {"com.microsoft.QLinearMul", bind_args<import_qlinear, 2, import_elementwise<ElementwiseOp::mul>>,
       kQuantizedKeepsAxes},
      {"com.microsoft.QLinearSigmoid", bind_args<import_qlinear, 1, import_elementwise<ElementwiseOp::sigmoid>>,
       kQuantizedKeepsAxes},
      {"com.microsoft.QLinearSoftmax", import_qlinear_softmax, kQuantizedKeepsAxes},
      {"com.microsoft.QLinearWhere", import_qlinear_where, kQuantizedKeepsAxes},
      {"com.microsoft.QuantizeLinear", import_quantize_linear, kKeepsAxes | kQuantizes, "As QuantizeLinear."},
  };
  table.append_range(get_integer_sum_operators());
  return table;
}

}  // namespace hone::importer
