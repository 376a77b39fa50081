#pragma once

#include <cstdint>

#include "harness/verify/verify.h"
#include "search/tune_context.h"

// Kernels guard against outliers at run time. The remaining risk is rounding error that a sensitive model amplifies,
// which only a comparison of the whole model with the reference evaluator detects.
namespace hone::search {

enum class AccuracyStatus : std::uint8_t {
  met,
  needs_original_graph,  // The rewritten graph exceeded the tolerance, and the accuracy constraint now excludes it.
};

// Checks each layer of `plan`, and the whole model against the original graph, on the inputs of `run`. Until the checks
// pass, adds the least accurate non-direct float layers to the accuracy constraint and replaces their
// schedules in `plan`. If direct algorithms also exceed `tolerance`, twice their error is allowed.
//
// If `run` has a different target than `context`, the plan's algorithms are compiled and checked for that target.
// Throws CheckError if a layer with a direct algorithm fails its check.
AccuracyStatus restore_accuracy(const TuneContext& context, db::Database& database, const harness::ModelRun& run,
                                aot::Plan& plan, double tolerance);

// Returns the approximate duration of restore_accuracy when the first check passes.
double estimate_accuracy_check_seconds(const Model& model);

}  // namespace hone::search
