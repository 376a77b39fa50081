#pragma once

#include <optional>
#include <vector>

#include "aot/plan.h"
#include "graph/model.h"

namespace hone::aot {

// Returns the plan for GPUs that cannot run `variant`'s tensor-core kernels, or nullopt if it has none. Those layers
// get their top-ranked schedule of direct convolution, which is valid in every math mode.
std::optional<Plan> make_fallback_plan(const Model& model, const LibraryVariant& variant);

// Returns, for each layer, the index of the earliest recent layer that it does not depend on, or else its own index. A
// layer with a large output occupies the whole GPU, and always gets its own index.
std::vector<int> find_first_concurrent_layers(const Model& model);

}  // namespace hone::aot
