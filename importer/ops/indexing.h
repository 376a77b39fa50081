#pragma once

#include <cstddef>

#include "importer/graph_builder.h"

namespace hone::importer {

// Maps `index` from [-size, size) to [0, size).
inline std::int64_t normalize_index(std::int64_t index, std::int64_t size) {
  if (index < -size || index >= size) reject_model("its index {} is out of range for axis size {}", index, size);
  return index < 0 ? index + size : index;
}

// Adds a Gather node that replaces `axis` of `data` by the elements at `indices`, flattened to one axis.
Operand gather_axis(GraphBuilder& builder, const Operand& data, std::size_t axis, const Operand& indices);

}  // namespace hone::importer
