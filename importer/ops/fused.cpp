// ONNX Runtime's FusedConv and FusedGemm, which are imported as the operators that they combine.
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "importer/ops/handlers.h"

namespace hone::importer {
namespace {

// Imports `activation`, which is a node with the single input `x`.
NodeOutputs apply_activation(const NodeContext& node, const OnnxNode& activation, const Operand& x) {
  const OperatorEntry* entry = find_operator(activation.type);
  if (entry == nullptr) reject_model("Hone does not support its activation '{}'", activation.type);
  NodeContext context(node.builder, activation, node.dialect, {x});
  NodeOutputs results = entry->handler(context);
  context.reject_unread_fields();
  return results;
}

NodeOutputs import_fused_conv(NodeContext& node) {
  OnnxNode activation{.type = node.get_enum("activation", {"Identity", "Relu", "Tanh", "Sigmoid", "LeakyRelu",
                                                           "HardSigmoid", "HardSwish", "Clip"})};
  const auto values = node.get_attribute<std::vector<float>>("activation_params").value_or(std::vector<float>());
  std::vector<std::string> names;
  if (activation.type == "LeakyRelu") names = {"alpha"};
  if (activation.type == "HardSigmoid") names = {"alpha", "beta"};
  if (activation.type == "Clip") names = {"min", "max"};
  if (values.size() < names.size())
    reject_model("its activation {} needs {} activation_params", activation.type, names.size());
  for (std::size_t i = 0; i < names.size(); ++i) activation.attributes[names[i]] = values[i];

  node.output_quantization.reset();  // Only the activation's result may be quantized.
  Operand sum = import_conv(node).front();
  if (node.has_input(3)) {
    const Operand addend = node.builder.broadcast_view(require_float_operand(node.get_input(3)), sum.shape());
    sum = node.builder.apply_elementwise(kAdd, sum, addend);
  }
  return apply_activation(node, activation, sum);
}

NodeOutputs import_fused_gemm(NodeContext& node) {
  OnnxNode activation{
      .type = node.get_enum("activation", {"Identity", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Elu",
                                           "Selu", "Softplus", "Softsign", "ThresholdedRelu"})};
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const auto value = node.get_attribute<float>("activation_" + name)) activation.attributes[name] = *value;
  }
  node.output_quantization.reset();
  return apply_activation(node, activation, import_gemm(node).front());
}

}  // namespace

OperatorTable get_fused_operators() {
  return {
      {"com.microsoft.FusedConv", import_fused_conv, kTakesImage, "As Conv."},
      {"com.microsoft.FusedGemm", import_fused_gemm, 0, "As Gemm."},
  };
}

}  // namespace hone::importer
