#pragma once

#include <cstdint>
#include <optional>

#include "graph/ir/graph.h"

namespace hone::harness {

struct ElementRef {
  ValueId value = 0;
  std::int64_t index = 0;
};

// Returns the operand element that a Reshape, StridedCopy, Slice or Concat copies to `index`, or nullopt for other ops.
std::optional<ElementRef> find_copied_element(const Graph& graph, const Node& node, std::int64_t index);

}  // namespace hone::harness
