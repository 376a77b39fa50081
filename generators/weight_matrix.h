#pragma once

#include "graph/ir/graph.h"
#include "schedules/cpu/gemm_layout.h"

namespace hone::generators {

// Returns a GEMM layer's weights as the depth x columns matrix that ConvShape describes.
Tensor make_weight_matrix(const Graph& graph, const Layer& layer);

// Maps each element of the weight matrix to its index in the weight tensor, or to kNoWeight for an inserted zero.
inline constexpr std::int32_t kNoWeight = -1;
std::vector<std::int32_t> make_weight_index_map(const Workload& workload);

// Returns the largest sum of |w - zw| over the filters of a quantized GEMM layer, or 0 for any other layer.
std::int64_t compute_max_filter_norm(const Graph& graph, const Layer& layer);

// Returns whether `schedule` is exact for every input, given compute_max_filter_norm(). Integer Winograd computes each
// sum modulo a power of two, so the weights must be small enough that no sum reaches it.
bool is_exact(const Workload& workload, const Schedule& schedule, std::int64_t max_filter_norm);

}  // namespace hone::generators
