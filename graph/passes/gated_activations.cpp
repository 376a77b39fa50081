// A gated activation is P(x, g), where the gate g is a unary function of Q(x), and P and Q are polynomials. Expanding
// the nodes into these polynomials makes the match independent of the order of the operations.
#include "graph/passes/gated_activations.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <optional>
#include <utility>
#include <vector>

#include "graph/passes/passes.h"

namespace hone {
namespace {

// The longest chain of nodes in P or Q. The tanh form's argument, c * (x + k * x * x * x), has five.
constexpr int kMaxDepth = 5;

// Coefficients, keyed by the powers of x and of the gate.
using Polynomial = std::map<std::pair<int, int>, double>;
constexpr std::pair kOne{0, 0};
constexpr std::pair kX{1, 0};
constexpr std::pair kXCubed{3, 0};
constexpr std::pair kGate{0, 1};
constexpr std::pair kXTimesGate{1, 1};

// Exporters write constants such as sqrt(2) with as few as six digits.
bool is_close(const std::optional<Polynomial>& actual, const Polynomial& expected) {
  return actual && std::ranges::equal(*actual, expected, [](const auto& a, const auto& b) {
           return a.first == b.first && std::abs(a.second - b.second) <= 5e-6 * std::abs(b.second);
         });
}

Polynomial multiply_polynomials(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [i, a_coefficient] : a) {
    for (const auto& [j, b_coefficient] : b)
      product[{i.first + j.first, i.second + j.second}] += a_coefficient * b_coefficient;
  }
  return product;
}

class GateMatcher {
 public:
  explicit GateMatcher(const Graph& graph) : graph_(graph), producers_(graph.values.size()) {
    const auto is_float = [&](ValueId id) { return graph.values[id].type == DType::f32; };
    for (const Node& node : graph.nodes) {
      if (is_any_of<Elementwise>(node.op) && is_float(node.output) && std::ranges::all_of(node.inputs, is_float))
        producers_[node.output] = &node;
    }
  }

  // Returns the single node that computes the same as `root`, if `root` ends a gated activation.
  [[nodiscard]] std::optional<Node> match_root(const Node& root) const {
    if (!is_arithmetic(root.output)) return std::nullopt;
    const std::vector<ValueId> ancestors = list_ancestors(root.output);
    for (const ValueId gate : ancestors) {
      if (producers_[gate] == nullptr || producers_[gate]->inputs.size() != 1) continue;
      for (const ValueId x : ancestors) {
        if (x == gate || graph_.values[x].get_sizes() != graph_.values[root.output].get_sizes()) continue;
        if (const auto op = match_gate(root.output, x, *producers_[gate])) return Node{*op, {x}, root.output};
      }
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] bool is_result_of(ValueId id, ElementwiseOp kind) const {
    return producers_[id] != nullptr && is_elementwise_op(producers_[id]->op, kind);
  }

  [[nodiscard]] bool is_arithmetic(ValueId id) const {
    using enum ElementwiseOp;
    return is_result_of(id, add) || is_result_of(id, mul) || is_result_of(id, div);
  }

  // Returns the activations that `root` is computed from by arithmetic, nearest first.
  [[nodiscard]] std::vector<ValueId> list_ancestors(ValueId root) const {
    std::vector<ValueId> ancestors;
    std::vector<ValueId> level{root};
    for (int depth = 0; depth < kMaxDepth; ++depth) {
      for (const ValueId id : std::exchange(level, {})) {
        if (!is_arithmetic(id)) continue;
        for (const ValueId input : producers_[id]->inputs) {
          if (!graph_.values[input].constant && !std::ranges::contains(level, input)) level.push_back(input);
        }
      }
      ancestors.append_range(level);
    }
    return ancestors;
  }

  // Returns `id` as a polynomial in `x` and `gate`, if it is one.
  [[nodiscard]] std::optional<Polynomial> expand_value(ValueId id, ValueId x, ValueId gate, int depth = 0) const {
    if (id == x || id == gate) return Polynomial{{id == x ? kX : kGate, 1}};
    const Value& value = graph_.values[id];
    if (value.constant && count_elements(value.shape) == 1) return Polynomial{{kOne, value.constant->get_float(0)}};
    if (depth == kMaxDepth || !is_arithmetic(id)) return std::nullopt;
    const Node& node = *producers_[id];
    std::optional<Polynomial> a = expand_value(node.inputs[0], x, gate, depth + 1);
    const std::optional<Polynomial> b = a ? expand_value(node.inputs[1], x, gate, depth + 1) : std::nullopt;
    if (!a || !b) return std::nullopt;
    const auto& op = std::get<Elementwise>(node.op);
    if (op.kind == ElementwiseOp::mul) return multiply_polynomials(*a, *b);
    if (op.kind == ElementwiseOp::div) {
      if (op.is_reversed || !graph_.values[node.inputs[1]].constant) return std::nullopt;
      return multiply_polynomials(*a, {{kOne, 1 / b->at(kOne)}});
    }
    for (const auto& [powers, coefficient] : *b) (*a)[powers] += coefficient;
    return a;
  }

  [[nodiscard]] std::optional<Elementwise> match_gate(ValueId root, ValueId x, const Node& gate) const {
    using enum ElementwiseOp;
    const auto& op = std::get<Elementwise>(gate.op);
    const ValueId argument = gate.inputs[0];
    const std::optional<Polynomial> outer = expand_value(root, x, gate.output);
    const std::optional<Polynomial> inner = expand_value(argument, x, gate.output);
    if (is_close(outer, {{kX, 0.5}, {kXTimesGate, 0.5}})) {
      constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
      if (op.kind == erf && is_close(inner, {{kX, 1 / std::numbers::sqrt2}})) return Elementwise{gelu};
      if (op.kind == tanh && is_close(inner, {{kX, kSlope}, {kXCubed, kSlope * 0.044715}}))
        return Elementwise{gelu_tanh};
    }
    if (outer != Polynomial{{kXTimesGate, 1}}) return std::nullopt;
    if (op.kind == tanh && is_result_of(argument, softplus) && producers_[argument]->inputs[0] == x)
      return Elementwise{mish};
    if (op.kind == hard_sigmoid && argument == x) return Elementwise{hard_swish, op.alpha, op.beta};
    if (op.kind != sigmoid || !inner || inner->size() != 1 || !inner->contains(kX)) return std::nullopt;
    return argument == x ? Elementwise{silu} : Elementwise{swish, static_cast<float>(inner->at(kX))};
  }

  const Graph& graph_;
  std::vector<const Node*> producers_;  // The Elementwise nodes on float32 values, by result; null for other values.
};

}  // namespace

Graph merge_gated_activations(Graph graph) {
  std::vector<Node> nodes;
  nodes.reserve(graph.nodes.size());
  const GateMatcher matcher(graph);
  for (const Node& node : graph.nodes) nodes.push_back(matcher.match_root(node).value_or(node));
  graph.nodes = std::move(nodes);
  return eliminate_dead_code(std::move(graph));
}

}  // namespace hone
