#include "graph/passes/fusion.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <utility>

#include "graph/ir/integer_ops.h"

namespace hone {
namespace {

void append_node(const Graph& graph, Layer& layer, Node node) {
  for (std::size_t i = layer.nodes.empty() ? 0 : 1; i < node.inputs.size(); ++i) {
    if (!graph.values[node.inputs[i]].constant) layer.inputs.push_back(node.inputs[i]);
  }
  layer.output = node.output;
  layer.nodes.push_back(std::move(node));
}

// Returns, per value, the number of nodes on the longest path from a model input.
std::vector<int> compute_depths(const Graph& graph) {
  std::vector<int> depths(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) depths[node.output] = std::max(depths[node.output], depths[input] + 1);
  }
  return depths;
}

// Whether all targets compute the same bits for `node`.
bool is_exact(const Graph& graph, const Node& node) {
  const auto* op = std::get_if<Elementwise>(&node.op);
  return graph.values[node.output].type != DType::f32 || is_any_of<Gather>(node.op) ||
         (op != nullptr && get_traits(op->kind).is_exact);
}

// Whether a rounding error in an operand of the elementwise `node` changes its result only slightly. Otherwise
// verification could reject a correct kernel, or miss an error. Such errors flip a result of any type but float32 and
// a discontinuous function, and a partial function, such as division, amplifies them near a singularity.
bool tolerates_rounding(const Graph& graph, const Node& node) {
  const auto* op = std::get_if<Elementwise>(&node.op);
  if (graph.values[node.output].type != DType::f32 || (op != nullptr && get_traits(op->kind).is_discontinuous))
    return false;
  return is_elementwise_op(node.op, ElementwiseOp::exp) || has_finite_result(graph, node);
}

// Whether `last` and `next` compute round(x / scale) with a run-time scale, as dynamic quantization does.
bool is_rounded_quotient(const Graph& graph, const Node& last, const Node& next) {
  const Value& divisor = graph.values[last.inputs.back()];
  return is_elementwise_op(next.op, ElementwiseOp::round) && last.op == Operator{Elementwise{ElementwiseOp::div}} &&
         !divisor.constant && divisor.type == DType::f32 && multiply_all(divisor.get_sizes()) == 1;
}

// Whether `operand` of an elementwise node is not broadcast. Its sizes may equal the result's only under a constraint.
bool has_full_size(const Value& operand, const Value& result) {
  return std::ranges::equal(operand.get_sizes(), result.get_sizes(),
                            [](const Size& size, const Size& full) { return size != 1 || full == 1; });
}

bool can_fuse(const Graph& graph, const Layer& layer, const Node& node) {
  constexpr std::size_t kMaxLayerNodeCount = 12;  // Longer epilogues increase register pressure and compile time.
  const Node& last = layer.nodes.back();
  const Value& operand = graph.values[layer.output];
  const Value& result = graph.values[node.output];
  // Only the kernels that take a dynamic channel count take a dynamic pixel stride.
  const bool has_dynamic_padding = result.get_sizes()[3].is_constant() && !result.pixel_stride.is_constant();
  // NaN and infinities would hide kernel errors from verification, so a node that can produce them ends its layer.
  return layer.nodes.size() < kMaxLayerNodeCount && has_full_size(operand, result) && !has_dynamic_padding &&
         (has_finite_result(graph, last) || is_rounded_quotient(graph, last, node)) &&
         (tolerates_rounding(graph, node) ||
          std::ranges::all_of(layer.nodes, std::bind_front(is_exact, std::cref(graph))));
}

}  // namespace

bool has_finite_result(const Graph& graph, const Node& node) {
  if (!get_traits(graph.values[node.output].type).is_float) return true;
  if (const auto* resample = std::get_if<Resample>(&node.op)) return std::isfinite(resample->fill);
  const auto* op = std::get_if<Elementwise>(&node.op);
  if (op == nullptr) return true;
  if (op->kind == ElementwiseOp::exp || (is_masking(op->kind) && !std::isfinite(op->alpha))) return false;
  const bool is_partial = get_traits(op->kind).is_partial;
  const Value& operand = graph.values[node.inputs.back()];
  if (!operand.constant || operand.type != DType::f32 || (is_partial && op->is_reversed)) return !is_partial;
  return std::ranges::all_of(operand.constant->values<float>(), [op, is_partial](float y) {
    if (op->kind == ElementwiseOp::pow) return y >= 0 && y == std::trunc(y);
    return std::isfinite(y) && (!is_partial || y != 0);
  });
}

Layer make_single_node_layer(const Graph& graph, const Node& node) {
  Layer layer{.name = graph.values[node.output].name};
  append_node(graph, layer, node);
  return layer;
}

std::vector<Layer> fuse_into_layers(const Graph& graph) {
  const std::vector<int> use_counts = graph.count_uses();
  const std::vector<int> depths = compute_depths(graph);
  std::list<Layer> layers;                                    // The layers are ordered by their last node.
  std::map<ValueId, std::list<Layer>::iterator> open_layers;  // The extensible layers, keyed by output.

  const auto find_fusion_operand = [&](const Node& node) {
    std::optional<std::size_t> best_index;
    const auto get_priority = [&](std::size_t i) { return std::pair(depths[node.inputs[i]], node.inputs[i]); };
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const auto layer = open_layers.find(node.inputs[i]);
      if (layer != open_layers.end() && can_fuse(graph, *layer->second, node) &&
          (!best_index || get_priority(i) > get_priority(*best_index)))
        best_index = i;
    }
    return best_index;
  };

  for (Node node : graph.nodes) {
    if (is_view(node.op)) continue;
    if (const auto operand = is_elementwise(node.op) ? find_fusion_operand(node) : std::nullopt) {
      if (*operand == 1) {
        std::swap(node.inputs[0], node.inputs[1]);
        node.op = std::get<Elementwise>(node.op).swap_operands();
      }
      layers.splice(layers.end(), layers, open_layers.at(node.inputs[0]));
      append_node(graph, layers.back(), std::move(node));
    } else {
      layers.push_back(make_single_node_layer(graph, node));
    }
    const Layer& layer = layers.back();
    if (use_counts[layer.output] == 1 && !is_any_of<StridedCopy>(layer.nodes.front().op)) {
      open_layers[layer.output] = std::prev(layers.end());
    }
  }
  return {layers.begin(), layers.end()};
}

}  // namespace hone
