#pragma once

#include <cstdint>
#include <vector>

#include "graph/ir/graph.h"

namespace hone {

// Returns the taps of `mapping` at its nominal output size.
std::vector<InterpolationTap> compute_taps(const AxisMapping& mapping, std::int64_t input_size);

// Derives the attributes of `op` that follow from the nominal shape of `input`: the taps of a Resample that has
// mappings, and the window of a global pool. If no image size is dynamic, `op` becomes the equivalent static operator.
void bind_nominal_shape(Operator& op, const Value& input);

}  // namespace hone
