#pragma once

#include "graph/ir/graph.h"

namespace hone {

// Replaces the float products that exporters write for gelu, gelu_tanh, silu, swish, hard_swish and mish with one node,
// whatever the order of their factors.
[[nodiscard]] Graph merge_gated_activations(Graph graph);

}  // namespace hone
