#pragma once

#include <cstddef>

#include "aot/kernel.h"
#include "graph/model.h"

namespace hone {

// Runs each part of a host kernel, with every tensor unmapped outside the part's footprint and
// `overread_bytes`. An access outside them crashes the process. Returns the largest fraction of the first input that
// one part's footprint covers.
double run_within_footprints(const Model& model, std::size_t layer, const aot::CompiledFunction& function);

}  // namespace hone
