#include "graph/passes/planar_resize.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "graph/passes/passes.h"

namespace hone {
namespace {

// The interpolation must enlarge each axis this many times, so that it gathers far fewer values than it stores.
constexpr std::int64_t kMinScale = 2;

SymbolicShape get_planar_shape(const SymbolicShape& sizes) { return {sizes[0] * sizes[3], sizes[1], sizes[2], 1}; }

StridedCopy make_planar_copy(const SymbolicShape& sizes) {
  return {get_planar_shape(sizes), make_transpose(sizes, {0, 3, 1, 2}).axes};
}

bool is_planar_copy(const Graph& graph, const Node& node) {
  const auto* copy = std::get_if<StridedCopy>(&node.op);
  return copy != nullptr && copy->offset == 0 &&
         copy->axes == make_planar_copy(graph.values[node.inputs[0]].get_sizes()).axes;
}

bool is_channel_independent(const Graph& graph, const Node& node) {
  const Value& operand = graph.values[node.inputs.back()];
  return is_any_of<Elementwise>(node.op) &&
         (node.inputs.size() == 1 || (operand.constant && count_elements(operand.shape) == 1));
}

bool is_upsampling_interpolation(const Graph& graph, const Node& node) {
  const auto* resample = std::get_if<Resample>(&node.op);
  const Shape& input = graph.values[node.inputs[0]].shape;
  const Shape& result = graph.values[node.output].shape;
  return resample != nullptr && resample->is_interpolating() && result[1] >= kMinScale * input[1] &&
         result[2] >= kMinScale * input[2];
}

// Returns the nodes from a transposed output back to its interpolation, or none if `output` has no such chain.
std::vector<std::vector<Node>::iterator> match_chain(Graph& graph, ValueId output) {
  const std::vector<int> use_counts = graph.count_uses();
  std::vector<std::vector<Node>::iterator> chain;
  for (ValueId value = output; use_counts[value] == 1; value = chain.back()->inputs[0]) {
    const auto node = std::ranges::find(graph.nodes, value, &Node::output);
    if (node == graph.nodes.end()) break;
    chain.push_back(node);
    if (chain.size() > 1 && is_upsampling_interpolation(graph, *node)) return chain;
    if (chain.size() == 1 ? !is_planar_copy(graph, *node) : !is_channel_independent(graph, *node)) break;
  }
  return {};
}

}  // namespace

Graph transpose_before_resize(Graph graph) {
  bool has_changed = false;
  for (GraphIo& io : graph.outputs) {
    const auto chain = match_chain(graph, io.value);
    if (chain.empty()) continue;
    has_changed = true;
    io.value = chain[1]->output;
    for (std::size_t i = 1; i < chain.size(); ++i) {
      Value& result = graph.values[chain[i]->output];
      result.set_sizes(get_planar_shape(result.get_sizes()));
    }
    const ValueId source = std::exchange(chain.back()->inputs[0], graph.values.size());
    Value planes = graph.values[source];
    const StridedCopy copy = make_planar_copy(planes.get_sizes());
    planes.name += ".planes";
    planes.set_sizes(copy.shape);
    graph.values.push_back(std::move(planes));
    graph.nodes.insert(chain.back(), {copy, {source}, graph.values.size() - 1});
  }
  if (!has_changed) return graph;
  return eliminate_dead_code(std::move(graph));
}

}  // namespace hone
