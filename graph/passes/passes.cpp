#include "graph/passes/passes.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "graph/passes/filter_cropping.h"
#include "graph/passes/gated_activations.h"
#include "graph/passes/normalization.h"
#include "graph/passes/phase_epilogues.h"
#include "support/text.h"

namespace hone {
namespace {

// Appends `value` without checking the size limits, which apply only to the user's model.
ValueId append_value(Graph& graph, Value value) {
  if (value.constant) graph.weight_bytes += value.constant->bytes().size();
  graph.values.push_back(std::move(value));
  return graph.values.size() - 1;
}

Node make_copy_node(Graph& graph, ValueId source, std::string name) {
  Value copy = graph.values[source];
  copy.name = std::move(name);
  const bool is_input = std::ranges::count(graph.inputs, source, &GraphIo::value) > 0;
  Operator op = is_input ? Operator{make_identity_copy(copy.get_sizes())} : Operator{kIdentity};
  return {std::move(op), {source}, append_value(graph, std::move(copy))};
}

std::map<ValueId, Node> map_producers(const Graph& graph) {
  std::map<ValueId, Node> producers;
  for (const Node& node : graph.nodes) producers.emplace(node.output, node);
  return producers;
}

// A model output has its own shape and a StridedCopy reads by flat index, so both can bypass a Reshape.
Graph eliminate_reshapes(Graph graph) {
  std::map<ValueId, ValueId> sources;
  const auto bypass_reshape = [&](ValueId& value) { value = sources.contains(value) ? sources[value] : value; };
  for (Node& node : graph.nodes) {
    if (is_any_of<Reshape, StridedCopy>(node.op)) bypass_reshape(node.inputs[0]);
    if (is_any_of<Reshape>(node.op)) sources[node.output] = node.inputs[0];
  }
  for (GraphIo& io : graph.outputs) bypass_reshape(io.value);
  return eliminate_dead_code(std::move(graph));
}

}  // namespace

Graph eliminate_dead_code(Graph graph) {
  std::vector<bool> is_live(graph.values.size());
  for (const GraphIo& io : graph.outputs) is_live[io.value] = true;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!is_live[node.output]) continue;
    for (const ValueId input : node.inputs) is_live[input] = true;
  }
  std::erase_if(graph.nodes, [&](const Node& node) { return !is_live[node.output]; });

  std::vector<Value> old_values = std::exchange(graph.values, {});
  graph.weight_bytes = 0;
  std::map<ValueId, ValueId> new_ids;
  const auto renumber_value = [&](ValueId& id) {
    const auto [entry, is_new] = new_ids.try_emplace(id);
    if (is_new) entry->second = append_value(graph, std::move(old_values[id]));
    id = entry->second;
  };
  for (GraphIo& io : graph.inputs) renumber_value(io.value);
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) renumber_value(input);
    renumber_value(node.output);
  }
  for (GraphIo& io : graph.outputs) renumber_value(io.value);
  return graph;
}

Graph simplify_graph(Graph graph) {
  graph = eliminate_reshapes(std::move(graph));  // This pass also removes dead consumers, which prevent folding.
  graph = merge_gated_activations(std::move(graph));
  graph = merge_normalizations(std::move(graph));
  graph = move_epilogues_into_phases(std::move(graph));
  graph = fold_affine_ops(std::move(graph));
  graph = fold_depth_to_space(std::move(graph));
  return crop_filters(std::move(graph));
}

Graph insert_boundary_copies(Graph graph) {
  const std::set<ValueId> inputs(std::from_range, graph.inputs | std::views::transform(&GraphIo::value));
  std::map<ValueId, ValueId> copies;
  for (Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& operand : node.inputs) {
      if (!inputs.contains(operand) || is_any_of<StridedCopy>(node.op)) continue;
      if (!copies.contains(operand)) {
        graph.nodes.push_back(make_copy_node(graph, operand, graph.values[operand].name + ".copy"));
        copies[operand] = graph.nodes.back().output;
      }
      operand = copies[operand];
    }
    graph.nodes.push_back(std::move(node));
  }

  const std::vector<int> use_counts = graph.count_uses();
  const std::map<ValueId, Node> producers = map_producers(graph);
  for (GraphIo& io : graph.outputs) {
    if (use_counts[io.value] == 1 && producers.contains(io.value) && !is_view(producers.at(io.value).op)) continue;
    graph.nodes.push_back(make_copy_node(graph, io.value, io.name + ".copy"));
    io.value = graph.nodes.back().output;
  }
  return graph;
}

Graph mark_gelu_consumers(Graph graph) {
  std::set<ValueId> gelu_results;
  for (Node& node : graph.nodes) {
    if (is_elementwise_op(node.op, ElementwiseOp::gelu) || is_elementwise_op(node.op, ElementwiseOp::gelu_tanh) ||
        (is_any_of<Reshape>(node.op) && gelu_results.contains(node.inputs[0]))) {
      gelu_results.insert(node.output);
    }
    if (auto* conv = std::get_if<Conv>(&node.op))
      conv->follows_gelu = conv->window == Window{} && gelu_results.contains(node.inputs[0]);
  }
  return graph;
}

Graph make_names_unique(Graph graph) {
  std::map<std::string, int> name_counts;
  const auto make_unique_name = [&](std::string& name) {
    const std::string stem = escape_for_terminal(name);
    name = stem;
    while (!name_counts.emplace(name, 1).second) name = fmt::format("{}#{}", stem, ++name_counts[stem]);
  };
  for (const GraphIo& io : graph.inputs) make_unique_name(graph.values[io.value].name);
  for (const Node& node : graph.nodes) make_unique_name(graph.values[node.output].name);
  for (std::string& name : graph.float_fallbacks) name = escape_for_terminal(name);
  return graph;
}

}  // namespace hone
