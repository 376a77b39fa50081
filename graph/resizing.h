#pragma once

#include <span>
#include <vector>

#include "graph/ir/graph.h"

namespace hone {

// Returns the N,H,W,C or N,C,H,W `shape`, with new symbols of `graph` for its batch, height and width.
SymbolicShape make_dynamic_image_shape(Graph& graph, const Shape& shape, bool is_channels_last = true);

// Returns `graph` with other nominal shapes, as resize_model does for a model.
Graph resize_graph(Graph graph, std::span<const Shape> input_shapes);

// Returns input shapes that `graph` takes, in which each symbol that can grow alone has its next valid value.
std::vector<Shape> find_next_input_shapes(const Graph& graph);

// Returns `op`, an operator of `graph`, with each size replaced by its nominal value.
Operator make_static_operator(const Graph& graph, Operator op);

}  // namespace hone
