#pragma once

#include "graph/ir/graph.h"

namespace hone {

// A transposed convolution may be imported as one convolution for each phase, a Concat, and copies that interleave the
// phases. This pass moves each per-channel elementwise node after those into every phase, where it can fold or fuse.
[[nodiscard]] Graph move_epilogues_into_phases(Graph graph);

}  // namespace hone
