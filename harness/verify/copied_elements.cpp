#include "harness/verify/copied_elements.h"

#include <variant>

namespace hone::harness {

std::optional<ElementRef> find_copied_element(const Graph& graph, const Node& node, std::int64_t index) {
  const ValueId first = node.inputs.front();
  if (is_any_of<Reshape>(node.op)) return ElementRef{first, index};
  if (const auto* copy = std::get_if<StridedCopy>(&node.op)) return ElementRef{first, copy->get_source_index(index)};
  if (!is_any_of<Slice, Concat>(node.op)) return std::nullopt;

  const std::int64_t pixel = index / graph.values[node.output].shape.back();
  std::int64_t channel = index % graph.values[node.output].shape.back();
  if (const auto* slice = std::get_if<Slice>(&node.op)) channel += slice->first;
  for (const ValueId operand : node.inputs) {
    const std::int64_t channel_count = graph.values[operand].shape.back();
    if (channel < channel_count) return ElementRef{operand, (pixel * channel_count) + channel};
    channel -= channel_count;
  }
  return std::nullopt;
}

}  // namespace hone::harness
