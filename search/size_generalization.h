#pragma once

#include <span>
#include <vector>

#include "harness/benchmark/model_benchmark.h"

// Chooses among a dynamic model's near-equal schedules by their speed at sizes other than the tuned one.
namespace hone::search {

// The largest slowdown at the tuned shape that a gain at other sizes can justify.
inline constexpr double kMaxNominalSlowdown = 1.02;

// Times `plans` at a quarter of the pixels and, if `can_enlarge`, at four times the pixels. Returns one element for
// each of those sizes that the model can take.
std::vector<std::vector<harness::PlanTimings>> time_at_other_sizes(const harness::ModelRun& run,
                                                                   std::span<const aot::Plan> plans, bool can_enlarge,
                                                                   harness::RoundLimits rounds);

// Replaces each task's schedule in `best` by the one in `plans` with the lowest geometric mean time over all sizes,
// among those within kMaxNominalSlowdown of it. Returns whether it replaced any.
bool prefer_general_schedules(const Model& model, std::span<const aot::Plan> plans,
                              std::span<const harness::PlanTimings> nominal_times,
                              std::span<const std::vector<harness::PlanTimings>> other_times, aot::Plan& best);

}  // namespace hone::search
