#pragma once

#include "graph/ir/graph.h"

namespace hone {

// Replaces each layer norm and RMS norm that is written as reductions and elementwise operators with a Normalize.
[[nodiscard]] Graph merge_normalizations(Graph graph);

}  // namespace hone
