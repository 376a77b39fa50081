#include "graph/passes/sparsity.h"

#include <cstdint>
#include <vector>

namespace hone {
namespace {

// A concatenation is sparse if its sparse parts have this many times as many elements as its other parts.
constexpr int kMinSparseRatio = 4;

// Returns whether `node` replaces the negative values of a signed result with a stored 0.
bool is_rectifier(const Graph& graph, const Node& node) {
  const Value& result = graph.values[node.output];
  const bool is_quantized = get_traits(result.type).is_quantized;
  if (is_quantized ? result.quantization.zero_point != 0 : result.type != DType::f32) return false;
  const auto* elementwise = std::get_if<Elementwise>(&node.op);
  if (elementwise == nullptr) return is_quantized && has_weights(node.op);
  return elementwise->kind == ElementwiseOp::relu ||
         (elementwise->kind == ElementwiseOp::clip && elementwise->alpha == 0) ||
         (elementwise->kind == ElementwiseOp::add && is_quantized);
}

}  // namespace

Graph mark_sparse_values(Graph graph) {
  const auto is_sparse = [&](ValueId id) { return graph.values[id].is_sparse; };
  const auto is_mostly_sparse = [&](const std::vector<ValueId>& parts) {
    std::int64_t balance = 0;
    for (const ValueId id : parts)
      balance += count_elements(graph.values[id].shape) * (is_sparse(id) ? 1 : -kMinSparseRatio);
    return balance >= 0;
  };
  for (const Node& node : graph.nodes) {
    graph.values[node.output].is_sparse = is_view(node.op) ? is_mostly_sparse(node.inputs) : is_rectifier(graph, node);
  }
  // The product of 0 and an infinite weight is NaN, so it must not be skipped.
  for (const Node& node : graph.nodes) {
    if (has_weights(node.op) && is_sparse(node.inputs[0]))
      graph.values[node.inputs[0]].is_sparse = is_finite(graph.get_constant(node.inputs[1]));
  }
  return graph;
}

}  // namespace hone
