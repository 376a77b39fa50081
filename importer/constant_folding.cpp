#include "importer/constant_folding.h"

#include <cstddef>
#include <vector>

#include "graph/passes/fusion.h"
#include "graph/reference/evaluator.h"

namespace hone::importer {

constexpr std::int64_t kMaxOperationCount = std::int64_t{1} << 33;

NodeOutputs fold_node(const std::string& name, const std::function<NodeOutputs(GraphBuilder&)>& run_handler) {
  GraphBuilder builder;
  const Tensor input(DType::f32, {1});  // GraphBuilder::to_activation() needs a graph input.
  builder.add_input(name, input.type(), input.shape(), {}, false);
  builder.set_name(name);
  NodeOutputs results = run_handler(builder);

  std::vector<Operand*> activations;
  for (Operand& result : results) {
    if (result.is_constant() || result.type == kSequenceType || result.size() == 0) continue;
    builder.add_output(name, result);
    activations.push_back(&result);
  }
  if (activations.empty()) return results;
  const Graph graph = builder.finalize_graph();
  for (const Value& value : graph.values) {
    if (count_elements(value.shape) * get_element_size(value.type) > kMaxWeightBytes) {
      reject_model("a constant of shape {} exceeds the limit of 1.5 GiB of weights", to_string(value.shape));
    }
  }
  for (const Node& node : graph.nodes) {
    const Shape& shape = graph.values[node.output].shape;
    const std::int64_t ops_per_pixel = count_ops_per_pixel(graph, make_single_node_layer(graph, node));
    if (count_elements({shape[0], shape[1], shape[2], ops_per_pixel}) > kMaxOperationCount)
      reject_model("folding its constant inputs exceeds the limit of 2^33 operations");
  }
  const std::vector<Tensor> tensors = evaluate_graph(graph, {&input, 1});
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    *activations[i] = make_constant(activations[i]->type, activations[i]->shape(), tensors[i]);
  }
  return results;
}

}  // namespace hone::importer
