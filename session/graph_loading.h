#pragma once

#include <span>
#include <vector>

#include "session/options.h"

namespace hone::session {

struct LoadedGraph {
  Graph graph;
  std::vector<Tensor> inputs;  // The --input tensors, one per graph input, or empty without --input.
};

// Loads the graph that `options` selects. Sizes that are still open after --shape and --batch come from --input. The
// inputs of a dynamic graph may have any shapes that it takes.
LoadedGraph load_graph(const ModelOptions& options);

// Returns the input shapes to run `graph` at: those of `inputs` unless that is empty, or else those of --run-shape, or
// else the nominal ones.
std::vector<Shape> select_run_shapes(const ModelOptions& options, const Graph& graph, std::span<const Tensor> inputs);

// Crops or repeats each of `inputs` along every axis, to give it the nominal shape of its input of `graph`.
std::vector<Tensor> fit_inputs(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace hone::session
