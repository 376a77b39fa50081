#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/model.h"

// The reference evaluator defines every operator with simple loops that share no code with the kernels. Float sums
// accumulate in float64, and quantized arithmetic is exact. A pixel is an index over all axes but the last.
namespace hone {

using PixelIndices = std::span<const std::int64_t>;

// Returns the output of `layer` at `pixels`, with the shape pixels x channels. `inputs` correspond to layer.inputs.
Tensor evaluate_pixels(const Graph& graph, const Layer& layer, std::span<const Tensor> inputs, PixelIndices pixels);

// Returns, for each of layer.inputs, the sorted pixels that evaluate_pixels reads.
std::vector<std::vector<std::int64_t>> find_input_pixels(const Graph& graph, const Layer& layer, PixelIndices pixels);

// Evaluates `graph` node by node. The tensors have the order and shapes of Graph::inputs and Graph::outputs.
std::vector<Tensor> evaluate_graph(const Graph& graph, std::span<const Tensor> inputs);

// Returns the multiply-adds, or pooling taps, per output pixel: at least one per channel.
std::int64_t count_ops_per_pixel(const Graph& graph, const Layer& layer);

}  // namespace hone
