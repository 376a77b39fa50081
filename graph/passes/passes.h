#pragma once

#include "graph/ir/graph.h"

namespace hone {

// Removes the nodes and constants that no output depends on, and renumbers the values in order of first use.
[[nodiscard]] Graph eliminate_dead_code(Graph graph);

// Folds each batch norm, and each float scale or shift by per-channel constants, into the weights and bias of its
// producer, unless the producer has another consumer. The producer keeps its name.
[[nodiscard]] Graph fold_affine_ops(Graph graph);

// Replaces a convolution followed by depth-to-space with one transposed convolution.
[[nodiscard]] Graph fold_depth_to_space(Graph graph);

// Eliminates redundant reshapes, merges spelled-out activations and normalizations, moves epilogues into the phases
// of transposed convolutions, runs both folding passes, and crops filters.
[[nodiscard]] Graph simplify_graph(Graph graph);

// Sets Conv::follows_gelu on each pointwise convolution of a float Gelu.
[[nodiscard]] Graph mark_gelu_consumers(Graph graph);

// Escapes the names of activations, and so of layers, for a terminal and makes them unique: the second "a" becomes
// "a#2". Model inputs and outputs keep their original names.
[[nodiscard]] Graph make_names_unique(Graph graph);

// Inserts copies so that only StridedCopy nodes read model inputs, and each model output is written by a kernel and has
// no other use.
[[nodiscard]] Graph insert_boundary_copies(Graph graph);

}  // namespace hone
