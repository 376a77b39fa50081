#include "graph/passes/normalization.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "graph/passes/passes.h"

namespace hone {
namespace {

// The operands of a binary Elementwise, in the order of its function.
struct BinaryOperands {
  ValueId x = 0;
  ValueId y = 0;
};

// Matches x / sqrt(mean(x * x) + epsilon), where the mean is over the channels and x may be y - mean(y). Every value is
// float32, and is identified by its row-major elements, whatever its shape.
class NormalizationMatcher {
 public:
  explicit NormalizationMatcher(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) producers_.emplace(node.output, &node);
  }

  // Returns a Normalize whose result has the elements of `result`. The node has no output yet.
  [[nodiscard]] std::optional<Node> match_normalization(ValueId result) const {
    if (const auto quotient = match_binary(result, ElementwiseOp::div)) return match_scaling(result, *quotient, 0.5F);
    const auto product = match_binary(result, ElementwiseOp::mul);
    if (!product) return std::nullopt;
    const auto match = match_scaling(result, *product, -0.5F);
    return match ? match : match_scaling(result, {product->y, product->x}, -0.5F);
  }

 private:
  [[nodiscard]] SymbolicShape get_shape(ValueId id) const { return graph_.values[id].get_sizes(); }

  // Returns the producer of `id`, or null unless the producer's result and operands are all float32.
  [[nodiscard]] const Node* find_producer(ValueId id) const {
    const auto found = producers_.find(id);
    const auto is_float = [&](ValueId value) { return graph_.values[value].type == DType::f32; };
    return found != producers_.end() && is_float(id) && std::ranges::all_of(found->second->inputs, is_float)
               ? found->second
               : nullptr;
  }

  [[nodiscard]] ValueId skip_reshapes(ValueId id) const {
    const Node* node = find_producer(id);
    return node != nullptr && is_any_of<Reshape>(node->op) ? skip_reshapes(node->inputs[0]) : id;
  }

  [[nodiscard]] std::optional<float> get_scalar(ValueId id) const {
    const Value& value = graph_.values[id];
    if (!value.constant || count_elements(value.shape) != 1) return std::nullopt;
    return value.constant->get_float(0);
  }

  [[nodiscard]] std::optional<BinaryOperands> match_binary(ValueId id, ElementwiseOp kind) const {
    const Node* node = find_producer(skip_reshapes(id));
    if (node == nullptr || !is_elementwise_op(node->op, kind)) return std::nullopt;
    const bool is_reversed = std::get<Elementwise>(node->op).is_reversed;
    return BinaryOperands{node->inputs[is_reversed ? 1 : 0], node->inputs[is_reversed ? 0 : 1]};
  }

  // Returns the base if `id` is a power with `exponent`, which is 2, 0.5 or -0.5.
  [[nodiscard]] std::optional<ValueId> match_power(ValueId id, float exponent) const {
    if (const auto power = match_binary(id, ElementwiseOp::pow); power && get_scalar(power->y) == exponent)
      return power->x;
    if (exponent < 0) {
      const auto quotient = match_binary(id, ElementwiseOp::div);
      return quotient && get_scalar(quotient->x) == 1.0F ? match_power(quotient->y, -exponent) : std::nullopt;
    }
    if (exponent == 2) {
      const auto product = match_binary(id, ElementwiseOp::mul);
      return product && product->x == product->y ? std::optional(product->x) : std::nullopt;
    }
    const Node* node = find_producer(skip_reshapes(id));
    return node != nullptr && is_elementwise_op(node->op, ElementwiseOp::sqrt) ? std::optional(node->inputs[0])
                                                                               : std::nullopt;
  }

  // Returns the operand if `id` is a mean over the channels.
  [[nodiscard]] std::optional<ValueId> match_mean(ValueId id) const {
    const Node* node = find_producer(skip_reshapes(id));
    return node != nullptr && node->op == Operator(Reduce{ReduceOp::mean, 3}) ? std::optional(node->inputs[0])
                                                                              : std::nullopt;
  }

  // Returns the value with one element per row if broadcasting `operand` to `result` repeats each of its elements
  // along a row of consecutive elements. The broadcast is either implicit or a StridedCopy.
  [[nodiscard]] std::optional<ValueId> match_row_broadcast(ValueId operand, ValueId result) const {
    SymbolicShape shape = get_shape(skip_reshapes(result));
    const Node* node = find_producer(skip_reshapes(operand));
    const auto* copy = node != nullptr ? std::get_if<StridedCopy>(&node->op) : nullptr;
    if (copy != nullptr && get_shape(operand) == shape) {
      const Size row_count = multiply_all(get_shape(node->inputs[0]));
      const std::vector<StridedAxis> axes{{row_count, 1}, {floor_div(multiply_all(shape), row_count), 0}};
      return copy->offset == 0 && copy->axes == merge_axes(axes) ? std::optional(node->inputs[0]) : std::nullopt;
    }
    shape[3] = 1;
    return get_shape(operand) == shape ? std::optional(operand) : std::nullopt;
  }

  // Returns y, with the channels of its mean, if `id` is y - mean(y).
  [[nodiscard]] std::optional<ValueId> match_centering(ValueId id) const {
    const auto difference = match_binary(id, ElementwiseOp::sub);
    if (!difference) return std::nullopt;
    const auto mean = match_row_broadcast(difference->y, id);
    const auto source = mean ? match_mean(*mean) : std::nullopt;
    const bool is_full_size = get_shape(difference->x) == get_shape(skip_reshapes(id));
    return source && is_full_size && skip_reshapes(*source) == skip_reshapes(difference->x) ? source : std::nullopt;
  }

  // Matches `operands` of `result` as x and (mean(x * x) + epsilon) ^ `exponent`.
  [[nodiscard]] std::optional<Node> match_scaling(ValueId result, BinaryOperands operands, float exponent) const {
    const auto scale = match_row_broadcast(operands.y, result);
    const auto base = scale ? match_power(*scale, exponent) : std::nullopt;
    const auto sum = base ? match_binary(*base, ElementwiseOp::add) : std::nullopt;
    if (!sum || !get_scalar(sum->y) || get_shape(operands.x) != get_shape(result)) return std::nullopt;
    const auto squares = match_mean(sum->x);
    const auto x = squares ? match_power(*squares, 2) : std::nullopt;
    if (!squares || !x) return std::nullopt;

    // Some exporters compute the difference twice.
    const Size channel_count = get_shape(*squares)[3];
    const auto source = match_centering(*x);
    if (source && source == match_centering(operands.x) && get_shape(*source)[3] == channel_count)
      return Node{Normalize{NormKind::layer}, {*source, sum->y}};
    if (skip_reshapes(*x) != skip_reshapes(operands.x) || get_shape(*x)[3] != channel_count) return std::nullopt;
    return Node{Normalize{NormKind::rms}, {*x, sum->y}};
  }

  const Graph& graph_;
  std::map<ValueId, const Node*> producers_;
};

}  // namespace

Graph merge_normalizations(Graph graph) {
  const NormalizationMatcher matcher(graph);
  std::vector<Node> nodes;
  for (const Node& node : graph.nodes) {
    std::optional<Node> norm =
        is_any_of<Elementwise>(node.op) ? matcher.match_normalization(node.output) : std::nullopt;
    if (!norm) {
      nodes.push_back(node);
      continue;
    }
    ValueId& epsilon = norm->inputs[1];
    Tensor scalar = graph.get_constant(epsilon).reshape({});
    graph.values.push_back({.name = graph.values[epsilon].name, .constant = std::move(scalar)});
    epsilon = graph.values.size() - 1;
    norm->output = node.output;
    Value result = graph.values[node.output];
    const SymbolicShape shape = result.get_sizes();
    result.set_sizes(graph.values[norm->inputs[0]].get_sizes());
    if (result.get_sizes() != shape) {
      norm->output = graph.values.size();
      graph.values.push_back(std::move(result));
    }
    nodes.push_back(*norm);
    if (norm->output != node.output) nodes.push_back({Reshape{shape}, {norm->output}, node.output});
  }
  graph.nodes = std::move(nodes);
  return eliminate_dead_code(std::move(graph));
}

}  // namespace hone
