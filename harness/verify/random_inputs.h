#pragma once

#include "graph/ir/graph.h"
#include "harness/runner/values.h"

// These functions select the range of a random input, so that its values are valid for the nodes that read them.
namespace hone::harness {

using RangeSelector = random_range (*)(const Graph& graph, ValueId input);

// Returns the range of an input of a single layer. Indices cover their whole axis, counted from either end, and
// sampling coordinates extend slightly beyond the image.
random_range select_layer_input_range(const Graph& graph, ValueId input);

// Returns the range of an input of a whole model. Its integers may be masks or indices, so they are 0 or 1, or only 0
// if the model indexes an axis of size 1.
random_range select_model_input_range(const Graph& graph, ValueId input);

}  // namespace hone::harness
