#include "graph/model.h"

#include <fmt/format.h>

#include <utility>

#include "graph/passes/fusion.h"
#include "graph/passes/passes.h"
#include "graph/passes/planar_resize.h"
#include "graph/passes/sparsity.h"
#include "support/hash.h"

namespace hone {

Model make_model(Graph graph) {
  graph = transpose_before_resize(simplify_graph(std::move(graph)));
  Model model{.graph = insert_boundary_copies(mark_sparse_values(mark_gelu_consumers(std::move(graph))))};
  model.views = assign_views(model.graph);
  model.graph = make_names_unique(std::move(model.graph));
  model.layers = fuse_into_layers(model.graph);
  return model;
}

Model isolate_layer(const Model& model, std::size_t layer) {
  const Layer& original = model.layers.at(layer);
  const std::vector<Value>& values = model.graph.values;
  Graph graph;
  graph.symbols = model.graph.symbols;
  Layer isolated{.name = original.name};
  const auto copy_layout = [](Value& copy, const Value& value) {
    copy.pixel_stride = value.pixel_stride;
    copy.is_unaligned = value.is_unaligned;
  };
  for (const ValueId input : original.inputs) {
    const Value& value = values[input];
    const std::string name = fmt::format("input{}", isolated.inputs.size());
    isolated.inputs.push_back(graph.add_input(name, value.type, value.get_sizes(), value.quantization));
    copy_layout(graph.values.back(), value);
  }

  ValueId previous = isolated.inputs.front();
  graph.values[previous].is_sparse =
      values[original.inputs.front()].is_sparse && has_weights(original.nodes.front().op);
  std::size_t next_input = 1;
  for (const Node& node : original.nodes) {
    std::vector<ValueId> operands{previous};
    for (const ValueId input : std::span(node.inputs).subspan(1)) {
      const Value& value = values[input];
      operands.push_back(value.constant ? graph.add_constant(value.name, *value.constant, value.quantization)
                                        : isolated.inputs[next_input++]);
      graph.values[operands.back()].per_channel = value.per_channel;
    }
    const Value& result = values[node.output];
    previous = graph.add_node(result.name, node.op, std::move(operands), result.quantization, result.type);
    // Fusion may have swapped operands whose sizes are equal only under a constraint.
    graph.values[previous].set_sizes(result.get_sizes());
  }
  copy_layout(graph.values[previous], values[original.output]);
  graph.add_output("output", previous);
  isolated.nodes = graph.nodes;
  isolated.output = previous;
  return {std::move(graph), {std::move(isolated)}};
}

std::string hash_model(const Model& model) {
  const Graph& graph = model.graph;
  std::string text;
  for (const Value& value : graph.values) {
    const auto [scale, zero_point] = value.quantization;
    text += fmt::format("value {} {} {} {} {}\n", to_string(value.type), to_string(value.shape), scale, zero_point,
                        value.constant ? compute_hash(value.constant->bytes()) : "");
    for (const Quantization& entry : value.per_channel) text += fmt::format("{} {}\n", entry.scale, entry.zero_point);
  }
  for (const Node& node : graph.nodes) {
    text += fmt::format("node {}: {} > {}\n", compute_fingerprint(node.op), fmt::join(node.inputs, " "), node.output);
  }
  for (const GraphIo& io : graph.inputs) text += fmt::format("input {} {}\n", io.value, to_string(io.shape));
  for (const GraphIo& io : graph.outputs) text += fmt::format("output {} {}\n", io.value, to_string(io.shape));
  if (!graph.is_dynamic()) return compute_hash(text);
  for (const Value& value : graph.values) text += fmt::format("sizes {}\n", format_shape(value.get_sizes()));
  for (const GraphIo& io : graph.inputs) text += fmt::format("input sizes {}\n", format_shape(io.get_sizes()));
  for (const GraphIo& io : graph.outputs) text += fmt::format("output sizes {}\n", format_shape(io.get_sizes()));
  for (const SizeConstraint& constraint : graph.constraints) {
    text += fmt::format("constraint {} {} {}\n", to_string(constraint.left), constraint.is_equality,
                        to_string(constraint.right));
  }
  return compute_hash(text);
}

}  // namespace hone
