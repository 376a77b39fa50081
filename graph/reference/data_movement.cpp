// The operators that only move elements. They copy bytes, so they are exact for every type.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "graph/reference/operators.h"

namespace hone::reference {
namespace {

// Copies `count` elements of `source`, from the flat index `first`, and returns the end of the written range.
std::byte* copy_elements(const Tensor& source, std::int64_t first, std::int64_t count, std::byte* destination) {
  const std::size_t size = get_element_size(source.type());
  return std::ranges::copy(source.bytes().subspan(first * size, count * size), destination).out;
}

}  // namespace

std::vector<std::int64_t> list_source_elements(const Graph& graph, const Node& node, std::int64_t pixel) {
  std::vector<std::int64_t> elements(graph.values[node.output].shape[3]);
  const auto* slice = std::get_if<Slice>(&node.op);
  std::ranges::iota(elements, slice != nullptr ? (pixel * graph.values[node.inputs[0]].shape[3]) + slice->first
                                               : pixel * std::ssize(elements));
  if (const auto* copy = std::get_if<StridedCopy>(&node.op)) {
    for (std::int64_t& element : elements) element = copy->get_source_index(element);
  }
  return elements;
}

Tensor copy_rows(const Tensor& tensor, std::int64_t channel_count, PixelIndices pixels) {
  Tensor rows(tensor.type(), {std::ssize(pixels), channel_count});
  std::byte* next = rows.bytes().data();
  for (const std::int64_t pixel : pixels) next = copy_elements(tensor, pixel * channel_count, channel_count, next);
  return rows;
}

Tensor evaluate_copy(const Graph& graph, const Node& node, std::span<const Tensor> inputs, PixelIndices pixels) {
  const Value& result = graph.values[node.output];
  Tensor rows(result.type, {std::ssize(pixels), result.shape[3]});
  std::byte* next = rows.bytes().data();
  for (const std::int64_t pixel : pixels) {
    if (is_any_of<Concat>(node.op)) {
      for (const auto& [id, part] : std::views::zip(node.inputs, inputs)) {
        const std::int64_t channel_count = graph.values[id].shape[3];
        next = copy_elements(part, pixel * channel_count, channel_count, next);
      }
    } else {
      for (const std::int64_t index : list_source_elements(graph, node, pixel))
        next = copy_elements(inputs.front(), index, 1, next);
    }
  }
  return rows;
}

}  // namespace hone::reference
