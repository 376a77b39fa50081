#pragma once

#include <vector>

#include "importer/operator_table.h"
#include "importer/ops/common/arithmetic.h"

// Operator handlers, grouped by source file.
namespace hone::importer {

using OperatorTable = std::vector<OperatorEntry>;

// Each file of handlers lists its own operators.
OperatorTable get_attention_operators();
OperatorTable get_constant_indexing_operators();
OperatorTable get_constant_operators();
OperatorTable get_control_flow_operators();
OperatorTable get_conv_gemm_operators();
OperatorTable get_elementwise_operators();
OperatorTable get_fused_operators();
OperatorTable get_indexing_operators();
OperatorTable get_layout_operators();
OperatorTable get_normalization_operators();
OperatorTable get_pooling_operators();
OperatorTable get_quantization_operators();
OperatorTable get_reduction_operators();
OperatorTable get_resampling_operators();

// Binds the trailing `Arguments` of `Function` to make an OpHandler.
template <auto Function, auto... Arguments>
NodeOutputs bind_args(NodeContext& node) {
  return Function(node, Arguments...);
}

// Handlers defined in elementwise.cpp.
NodeOutputs import_unary(NodeContext& node, Elementwise op);
NodeOutputs import_binary(NodeContext& node, ElementwiseOp kind);
template <ElementwiseOp Kind>
NodeOutputs import_elementwise(NodeContext& node) {
  return get_traits(Kind).operand_count == 1 ? import_unary(node, {Kind}) : import_binary(node, Kind);
}
NodeOutputs import_leaky_relu(NodeContext& node);
NodeOutputs import_where(NodeContext& node);

// Handlers defined in constant_ops.cpp.
NodeOutputs import_constant(NodeContext& node);
NodeOutputs import_constant_of_shape(NodeContext& node);
NodeOutputs import_shape(NodeContext& node);
NodeOutputs import_range(NodeContext& node);

// Handlers defined in layout.cpp.
NodeOutputs import_identity(NodeContext& node);
NodeOutputs import_dropout(NodeContext& node);
// Returns the second input of a Reshape, with each 0 that copies an input size replaced by that size.
SymbolicShape read_reshape_target(NodeContext& node);
NodeOutputs import_reshape(NodeContext& node);
NodeOutputs import_flatten(NodeContext& node);
NodeOutputs import_squeeze(NodeContext& node);
NodeOutputs import_unsqueeze(NodeContext& node);
NodeOutputs import_transpose(NodeContext& node);
NodeOutputs import_depth_to_space(NodeContext& node);
NodeOutputs import_space_to_depth(NodeContext& node);
NodeOutputs import_expand(NodeContext& node);
NodeOutputs import_tile(NodeContext& node);
NodeOutputs import_slice(NodeContext& node);
NodeOutputs import_split(NodeContext& node);
NodeOutputs import_concat(NodeContext& node);

// Handlers defined in resampling.cpp.
NodeOutputs import_pad(NodeContext& node);
NodeOutputs import_resize(NodeContext& node);
NodeOutputs import_gather(NodeContext& node);

// Handlers defined in normalization.cpp.
NodeOutputs import_softmax(NodeContext& node);

// Handlers defined in pooling.cpp.
enum class PoolKind : std::uint8_t { maximum, average };
NodeOutputs import_pool(NodeContext& node, PoolKind kind);
NodeOutputs import_global_pool(NodeContext& node, PoolKind kind);

// Handlers defined in conv_gemm.cpp.
NodeOutputs import_conv(NodeContext& node);
NodeOutputs import_conv_transpose(NodeContext& node);
NodeOutputs import_gemm(NodeContext& node);
NodeOutputs import_matmul(NodeContext& node);

// Handlers defined in quantization.cpp.
NodeOutputs import_quantize_linear(NodeContext& node);
NodeOutputs import_dequantize_linear(NodeContext& node);
// Dequantizes `operand_count` (tensor, scale, zero point) input triples, runs `handler` and quantizes its output.
NodeOutputs import_qlinear(NodeContext& node, std::size_t operand_count, OpHandler handler);
NodeOutputs import_qlinear_pool(NodeContext& node, OpHandler handler);
NodeOutputs import_qlinear_conv(NodeContext& node);
NodeOutputs import_qlinear_matmul(NodeContext& node);
NodeOutputs import_qgemm(NodeContext& node);
NodeOutputs import_qlinear_concat(NodeContext& node);
NodeOutputs import_qlinear_softmax(NodeContext& node);
// Reads the scale at `index` and the zero point after it, in uint8 terms. Returns nullopt unless they are per tensor.
std::optional<Quantization> read_uint8_quantization(NodeContext& node, std::size_t index, ElementType type);
// Returns the output type of a QuantizeLinear node.
ElementType get_quantized_type(NodeContext& node);

}  // namespace hone::importer
