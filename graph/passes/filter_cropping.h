#pragma once

#include "graph/ir/graph.h"

namespace hone {

// Removes the outer rows and columns of each convolution's filter that lie in the padding at every output pixel, as a
// large dilation on a small image makes them. An axis of dynamic size is not cropped.
[[nodiscard]] Graph crop_filters(Graph graph);

}  // namespace hone
