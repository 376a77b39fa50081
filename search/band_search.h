#pragma once

#include <vector>

#include "aot/plan.h"
#include "graph/model.h"

namespace hone::search {

// Returns the band options that are worth timing for `plan`, starting with its own. No two give the same chains, and
// none after the first needs over 1/8 more arena than the defaults, at any shape that the manifest lists.
std::vector<aot::BandOptions> list_band_candidates(const Model& model, const aot::Plan& plan, int thread_count);

}  // namespace hone::search
