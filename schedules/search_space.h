#pragma once

#include <vector>

#include "graph/ir/math_mode.h"
#include "schedules/schedule.h"
#include "targets/device_info.h"

namespace hone {

// Returns whether the generators can build `schedule`, and `math_mode` allows its algorithm.
bool is_legal(const Workload& workload, const Schedule& schedule, const Target& target, MathMode math_mode);

// Returns whether a legal schedule's launches are within the limits of `device`. A CPU has no such limits.
bool is_within_limits(const Workload& workload, const Schedule& schedule, const DeviceInfo& device);

// Returns the legal schedules that remain after pruning, in order of estimated time. The list is never empty.
std::vector<Schedule> rank_schedules(const Workload& workload, const Target& target, const DeviceInfo& device,
                                     int thread_count, MathMode math_mode);

// Returns the legal schedules that differ from `schedule` by one step of one field.
std::vector<Schedule> get_neighbors(const Workload& workload, const Schedule& schedule, const Target& target,
                                    MathMode math_mode);

// Returns another layer's `schedule`, with its size-dependent fields clamped to `workload`.
Schedule adapt_schedule(const Workload& workload, const Schedule& schedule, const Target& target);

}  // namespace hone
