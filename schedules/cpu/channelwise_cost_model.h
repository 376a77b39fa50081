#pragma once

#include "schedules/cost_model.h"

namespace hone {

// Estimates the cycles of the busiest thread, for a CPU layer that is neither a GEMM nor attention.
double estimate_channelwise_cycles(const Workload& workload, const Schedule& schedule, const Target& target,
                                   const CostModel::CoreModel& core, int thread_count);

}  // namespace hone
