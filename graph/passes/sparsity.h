#pragma once

#include "graph/ir/graph.h"

namespace hone {

// Sets Value::is_sparse on each result of a Relu, or of an equivalent Clip or quantization, and on its views.
[[nodiscard]] Graph mark_sparse_values(Graph graph);

}  // namespace hone
