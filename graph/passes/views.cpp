#include "graph/passes/views.h"

#include <algorithm>
#include <set>
#include <utility>

namespace hone {
namespace {

class ViewAssigner {
 public:
  explicit ViewAssigner(Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      const auto* copy = std::get_if<StridedCopy>(&node.op);
      const bool is_relocatable =
          copy != nullptr ? split_axes(copy->axes, copy->shape[3]).has_value() : !is_any_of<Slice, Reshape>(node.op);
      if (is_relocatable) relocatable_.insert(node.output);
    }
  }

  ViewMap assign_all_views() {
    // Visit the nodes in reverse, so that the widest of several overlapping Concats determines the layout.
    std::ranges::reverse(graph_.nodes);
    for (Node& node : std::exchange(graph_.nodes, {})) {
      if (is_any_of<Concat>(node.op)) {
        alias_concat_inputs(node);
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    std::ranges::reverse(graph_.nodes);

    for (Node& node : std::exchange(graph_.nodes, {})) {
      ValueId& source = node.inputs.front();
      if (is_any_of<Reshape, StridedCopy>(node.op) && !graph_.values[source].is_dense()) source = insert_copy(source);
      if (const auto* slice = std::get_if<Slice>(&node.op)) alias_channels(node.output, source, slice->first);
      if (is_any_of<Reshape>(node.op)) views_.aliases[node.output] = views_.get_view(source);
      graph_.nodes.push_back(std::move(node));
    }
    // An alignment is derived from the nominal pixel stride, so it does not hold for a dynamic one.
    for (Value& value : graph_.values) {
      if (!value.constant && !value.get_symbolic_pixel_stride().is_constant()) value.is_unaligned = true;
    }
    return std::move(views_);
  }

 private:
  [[nodiscard]] Size get_channel_count(ValueId value) const { return graph_.values[value].get_sizes()[3]; }

  // Aliases `id` to the channels of `base` that start at `first_channel`.
  void alias_channels(ValueId id, ValueId base, const Size& first_channel) {
    const auto [buffer, offset] = views_.get_view(base);
    views_.aliases[id] = {buffer, offset + first_channel};
    Value& value = graph_.values[id];
    value.pixel_stride = graph_.values[base].get_symbolic_pixel_stride();
    const std::int64_t alignment = get_pixel_alignment(value.type, value.shape[3], value.get_pixel_stride());
    value.is_unaligned = floor_mod(offset + first_channel, alignment) != 0;
    relocatable_.erase(id);
  }

  ValueId insert_copy(ValueId source) {
    Value value = graph_.values[source];
    value.name += ".copy";
    value.pixel_stride = 0;
    value.is_unaligned = false;
    graph_.values.push_back(std::move(value));
    graph_.nodes.push_back({kIdentity, {source}, graph_.values.size() - 1});
    return graph_.nodes.back().output;
  }

  [[nodiscard]] bool is_aliased_at(ValueId id, ValueId base, const Size& first_channel) const {
    const auto [buffer, offset] = views_.get_view(id);
    const BufferView base_view = views_.get_view(base);
    return views_.aliases.contains(id) && buffer == base_view.buffer && offset == base_view.offset + first_channel;
  }

  [[nodiscard]] bool has_adjacent_inputs(const Node& node) const {
    Size first_channel = 0;
    return std::ranges::all_of(node.inputs, [&](ValueId id) {
      return is_aliased_at(id, node.inputs[0], std::exchange(first_channel, first_channel + get_channel_count(id)));
    });
  }

  // Nodes are being appended in reverse order, so the copies appended after the Concat execute before it.
  void alias_concat_inputs(const Node& node) {
    if (!views_.aliases.contains(node.output) && has_adjacent_inputs(node))
      alias_channels(node.output, node.inputs[0], 0);
    const std::size_t index = graph_.nodes.size();
    graph_.nodes.push_back(node);
    Size first_channel = 0;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId id = node.inputs[i];
      if (!is_aliased_at(id, node.output, first_channel)) {
        // A value with a constant channel count may belong to a kernel that needs a constant pixel stride.
        const bool has_dynamic_stride = !graph_.values[node.output].get_symbolic_pixel_stride().is_constant();
        if (!relocatable_.contains(id) || (has_dynamic_stride && get_channel_count(id).is_constant()))
          id = insert_copy(id);
        alias_channels(id, node.output, first_channel);
      }
      graph_.nodes[index].inputs[i] = id;
      first_channel += get_channel_count(id);
    }
  }

  Graph& graph_;
  std::set<ValueId> relocatable_;  // Unassigned values whose producer supports any pixel stride.
  ViewMap views_;
};

}  // namespace

ViewMap assign_views(Graph& graph) { return ViewAssigner(graph).assign_all_views(); }

}  // namespace hone
