#pragma once

#include <span>

#include "rewrite/egraph/pattern.h"
#include "search/tuner.h"

namespace hone::search {

struct GraphSearchReport {
  GraphSearchResult result;
  int trial_count = 0;
  int failed_trial_count = 0;
};

// Generates variants of the context's graph, tunes the layers in which the best-predicted variants differ, and times
// the variants as whole models. Uses up to about a third of the budget and the trial limit. The context's current
// variant is kept unless another is significantly faster. If `device` is null or the budget is too small, the
// predicted times decide, and a change requires a gain of 5%.
GraphSearchReport search_graph_variants(const TuneContext& context, std::span<const rewrite::Rule> user_rules,
                                        harness::Device* device, db::Database& database, std::span<const Tensor> inputs,
                                        const TuningOptions& options);

}  // namespace hone::search
