#pragma once

#include <vector>

#include "schedules/schedule.h"
#include "targets/target.h"

// The part of the CPU GEMM's schedule space in which CpuGemmSchedule::is_sparse is set.
namespace hone {

bool is_sparse_schedule_legal(const Workload& workload, const CpuGemmSchedule& schedule, const Target& target);

// Returns the candidates for the search, which may include illegal ones.
std::vector<CpuGemmSchedule> list_sparse_schedules(const Workload& workload, const Target& target, int thread_count);

}  // namespace hone
