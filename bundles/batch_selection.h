#pragma once

#include <cstddef>
#include <vector>

#include "bundles/manifest.h"
#include "search/tuner.h"

namespace hone::bundles {

// The standalone benchmark of one task's candidates.
struct TaskBenchmark {
  std::size_t task_index = 0;
  std::size_t layer_index = 0;  // The layer that the candidates run on.
  harness::TimingOptions timing;
  std::vector<aot::Kernel> kernels;  // The kernels of TaskCandidates::standalone, in the same order.
};

// The compiled candidates of one library variant.
struct CandidateBatch {
  Target target;
  TargetCandidates candidates;
  std::vector<aot::Plan> plans;           // The whole-model plans. The first is the one that `tune build` would build.
  double model_seconds = 0;               // The measured or predicted time of one inference.
  std::vector<TaskBenchmark> benchmarks;  // The benchmarks: unmeasured tasks first, then the slowest.
  int new_candidate_count = 0;
};

// Selects and compiles as many candidates as fit in the budget on the device, the trial limit and `max_code_bytes`.
CandidateBatch select_batch(const search::TuneContext& context, db::Database& database,
                            const search::TuningOptions& options, std::size_t max_code_bytes);

}  // namespace hone::bundles
