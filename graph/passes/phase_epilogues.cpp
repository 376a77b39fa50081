#include "graph/passes/phase_epilogues.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "graph/passes/fusion.h"

namespace hone {
namespace {

// Returns whether `copy` moves only whole pixels of `channel_count` channels.
bool keeps_channels(const StridedCopy& copy, std::int64_t channel_count) {
  if (channel_count == 1) return true;
  const auto axes = split_axes(copy.axes, channel_count);
  const auto is_aligned = [&](const Size& offset) { return try_divide(offset, channel_count).has_value(); };
  return axes && !axes->empty() && axes->back() == StridedAxis{channel_count, 1} && is_aligned(copy.offset) &&
         std::ranges::all_of(*axes | std::views::take(axes->size() - 1), is_aligned, &StridedAxis::stride);
}

class EpilogueMover {
 public:
  explicit EpilogueMover(Graph& graph) : graph_(graph), use_counts_(graph.count_uses()) {
    for (const Node& node : std::views::reverse(graph.nodes)) {
      if (is_any_of<StridedCopy>(node.op) || (is_elementwise(node.op) && copied_.contains(node.output)))
        copied_.insert(node.inputs[0]);
    }
  }

  void move_epilogues() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const std::vector<NodeIterator> chain = find_chain(node);
      if (chain.empty()) {
        insert_node(nodes_.end(), std::move(node));
      } else {
        move_node(node, chain);
      }
    }
    graph_.nodes.assign(nodes_.begin(), nodes_.end());
  }

 private:
  using NodeIterator = std::list<Node>::iterator;

  void insert_node(NodeIterator position, Node node) {
    const ValueId output = node.output;
    producers_[output] = nodes_.insert(position, std::move(node));
  }

  // Returns whether the inputs of `concat` have no other use, and result from convolutions with equal filter counts.
  [[nodiscard]] bool has_phase_inputs(const Node& concat) const {
    return std::ranges::all_of(concat.inputs, [&](ValueId id) {
      const bool is_phase = phases_.contains(id) || (producers_.contains(id) && is_any_of<Conv>(producers_.at(id)->op));
      return is_phase && use_counts_[id] == std::ranges::count(concat.inputs, id) &&
             graph_.values[id].shape == graph_.values[concat.inputs[0]].shape;
    });
  }

  [[nodiscard]] bool is_per_channel(const Node& node, std::int64_t channel_count) const {
    return std::ranges::all_of(node.inputs | std::views::drop(1), [&](ValueId id) {
      const Value& operand = graph_.values[id];
      const bool is_channel_vector = expand_to_4d(operand.shape) == Shape{1, 1, 1, channel_count} &&
                                     graph_.values[node.output].shape[3] == channel_count;
      return operand.constant && (is_channel_vector || count_elements(operand.shape) == 1 ||
                                  is_elementwise_op(node.op, ElementwiseOp::lookup));
    });
  }

  // Returns the copies before `node`, last first, and then the Concat of the phases. Returns none if `node` must stay.
  [[nodiscard]] std::vector<NodeIterator> find_chain(const Node& node) const {
    if (!is_elementwise(node.op) || graph_.values[node.output].type != graph_.values[node.inputs[0]].type) return {};
    std::vector<NodeIterator> chain;
    for (ValueId id = node.inputs[0]; producers_.contains(id) && use_counts_[id] == 1; id = chain.back()->inputs[0]) {
      chain.push_back(producers_.at(id));
      if (!is_any_of<StridedCopy>(chain.back()->op)) break;
    }
    if (chain.empty() || !is_any_of<Concat>(chain.back()->op) || !has_phase_inputs(*chain.back())) return {};
    if (chain.size() == 1 && !copied_.contains(node.output)) return {};
    const std::int64_t channel_count = graph_.values[chain.back()->inputs[0]].shape[3];
    const auto is_reordering = [&](const NodeIterator& link) {
      return link == chain.back() || keeps_channels(std::get<StridedCopy>(link->op), channel_count);
    };
    // The copies may crop a result, whose NaN must then not be reported.
    const bool can_move = is_per_channel(node, channel_count) && std::ranges::all_of(chain, is_reordering) &&
                          has_finite_result(graph_, node);
    return can_move ? chain : std::vector<NodeIterator>{};
  }

  void move_node(const Node& node, const std::vector<NodeIterator>& chain) {
    const Value result = graph_.values[node.output];
    std::map<ValueId, ValueId> moved;
    for (ValueId& phase : chain.back()->inputs) {
      if (moved.try_emplace(phase, graph_.values.size()).second) {
        Value value = result;
        value.name += ".phase" + std::to_string(moved.size());
        value.set_sizes(graph_.values[phase].get_sizes());
        graph_.values.push_back(std::move(value));
        use_counts_.push_back(int{use_counts_[phase]});
        Node copy{node.op, node.inputs, moved.at(phase)};
        copy.inputs[0] = phase;
        phases_.insert(copy.output);
        insert_node(chain.back(), std::move(copy));
      }
      phase = moved.at(phase);
    }
    for (const NodeIterator& link : chain) graph_.values[link->output].quantization = result.quantization;
    chain.front()->output = node.output;
    producers_[node.output] = chain.front();
  }

  Graph& graph_;
  std::vector<int> use_counts_;
  std::list<Node> nodes_;
  std::map<ValueId, NodeIterator> producers_;
  std::set<ValueId> copied_;  // The values that a StridedCopy reads, directly or after elementwise nodes.
  std::set<ValueId> phases_;  // The results of the nodes that have been moved into a phase.
};

}  // namespace

Graph move_epilogues_into_phases(Graph graph) {
  EpilogueMover(graph).move_epilogues();
  return graph;
}

}  // namespace hone
