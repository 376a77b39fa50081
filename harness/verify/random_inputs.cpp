#include "harness/verify/random_inputs.h"

#include <algorithm>
#include <cstdint>
#include <variant>

namespace hone::harness {
namespace {

constexpr float kMaxSampleCoordinate = 1.2F;

// Returns the size of the shortest axis that the indices of `node`, a Gather, refer to.
std::int32_t get_index_limit(const Graph& graph, const Node& node) {
  const auto& gather = std::get<Gather>(node.op);
  if (!gather.coordinate_sizes.empty()) return static_cast<std::int32_t>(std::ranges::min(gather.coordinate_sizes));
  return static_cast<std::int32_t>(expand_to_4d(graph.values[node.inputs[1]].shape)[gather.axis]);
}

}  // namespace

random_range select_layer_input_range(const Graph& graph, ValueId input) {
  random_range range = kDefaultRandomRange;
  range.is_sparse = graph.values[input].is_sparse;
  for (const Node& node : graph.nodes) {
    if (is_any_of<GridSample>(node.op) && node.inputs[1] == input) range.max_magnitude = kMaxSampleCoordinate;
    if (is_any_of<Gather>(node.op) && node.inputs[0] == input) {
      range.min_integer = -get_index_limit(graph, node);
      range.max_integer = -range.min_integer - 1;
    }
  }
  return range;
}

random_range select_model_input_range(const Graph& graph, ValueId /*input*/) {
  const bool indexes_unit_axis = std::ranges::any_of(
      graph.nodes, [&](const Node& node) { return is_any_of<Gather>(node.op) && get_index_limit(graph, node) == 1; });
  return {kDefaultRandomRange.max_magnitude, 0, indexes_unit_axis ? 0 : 1, false};
}

}  // namespace hone::harness
