#pragma once

#include <span>
#include <string>
#include <vector>

#include "search/plan_loading.h"
#include "search/task_scheduler.h"

namespace hone::search {

struct TuningResult {
  aot::Plan plan;
  int trial_count = 0;  // The number of candidates that this call screened.
  int failed_trial_count = 0;
  StopReason stop_reason = StopReason::budget;
  AccuracyStatus accuracy = AccuracyStatus::met;
  std::vector<std::string> direct_layer_names;  // The layers in the model's accuracy constraint.
};

// Resumes the search from the stored trials, and stores every new trial and, if it is accurate, the best plan. The
// whole model is timed and checked on `inputs`. With a budget of 0, only loads a plan and checks its accuracy.
TuningResult tune_model(const TuneContext& context, harness::Device& device, db::Database& database,
                        std::span<const Tensor> inputs, const TuningOptions& options);

struct EstimationResult {
  TuningResult search;
  harness::PlanTimings times;             // The estimated times of the plan.
  std::vector<double> checked_fractions;  // The verified fraction of each distinct kernel's output, if emulated.
};

// Tunes for a ReferenceDevice: ranks candidates by their estimated times, and partially checks the best ones on
// `emulator`, if it is not null and supports the target. Stores every trial and the plan. The budget includes the
// checks, but they run even if it is too small.
EstimationResult tune_by_estimate(const TuneContext& context, harness::Device* emulator, db::Database& database,
                                  const TuningOptions& options);

}  // namespace hone::search
