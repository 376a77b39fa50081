#pragma once

#include "graph/ir/graph.h"

namespace hone {

// If a model output is the NCHW transpose of an upsampling interpolation, transposes the smaller input instead. The
// interpolation, and any channel-independent elementwise nodes after it, then treat each channel as an image, and write
// the output directly.
[[nodiscard]] Graph transpose_before_resize(Graph graph);

}  // namespace hone
