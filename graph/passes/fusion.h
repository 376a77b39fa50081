#pragma once

#include <vector>

#include "graph/model.h"

// Fusion partitions a graph into layers, so that elementwise results stay in registers.
//
// One greedy pass visits the nodes in topological order. An elementwise node is appended to the epilogue of the layer
// that produces one of its operands, if that operand has no other use and can_fuse allows it. A view belongs to no
// layer, and any other node starts a new one. If both operands qualify, the deeper one is chosen and its layer moves
// after the other: a residual addition fuses into the main branch, whatever the order of the branches in the model.
namespace hone {

// Whether `node` has a finite result for all finite activations of moderate magnitude.
bool has_finite_result(const Graph& graph, const Node& node);

Layer make_single_node_layer(const Graph& graph, const Node& node);

// Returns the layers of `graph` in execution order.
std::vector<Layer> fuse_into_layers(const Graph& graph);

}  // namespace hone
