#pragma once

#include <vector>

#include "graph/ir/math_mode.h"
#include "schedules/schedule.h"
#include "targets/device_info.h"

namespace hone {

inline constexpr int kTensorCoreCapability = 80;  // The lowest compute capability that runs tensor-core schedules.

inline bool can_use_tensor_cores(const Workload& workload) {
  return workload.is_gemm() || workload.kind == LayerKind::attention;
}

// Returns the shared memory of a thread block, for a legal `schedule`.
int get_shared_bytes(const Workload& workload, const TensorCoreSchedule& schedule);

// Returns the tensor-core schedules that a search starts from, in order of estimated time. The list is empty if the
// workload or the device has none. rank_schedules lists none of them, as only a measurement may select one.
std::vector<Schedule> rank_tensor_core_schedules(const Workload& workload, const Target& target,
                                                 const DeviceInfo& device, MathMode math_mode);

// Returns `device`, with the limits that all GPUs with tensor cores meet if it is a CUDA GPU of unknown capability.
DeviceInfo assume_tensor_cores(DeviceInfo device);

}  // namespace hone
