#pragma once

#include <algorithm>

#include "importer/strided_view.h"

namespace hone::importer {

// Moves the dynamic axes of `shape` that do not satisfy `is_selected` before the first axis of `order` that does. The
// axes after a selected one become the channels of a node, which must be constants.
void hoist_dynamic_axes(Permutation& order, const SymbolicShape& shape, const auto& is_selected) {
  std::ranges::stable_partition(std::ranges::find_if(order, is_selected), order.end(),
                                [&](int axis) { return !is_selected(axis) && !shape[axis].is_constant(); });
}

}  // namespace hone::importer
