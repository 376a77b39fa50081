#pragma once

#include "schedules/schedule.h"
#include "targets/device_info.h"

namespace hone {

inline constexpr double kClockHertz = 4e9;  // The CPU clock that the cost model assumes.

// Estimates a layer's time, with cold weights, from a CPU's ports and caches or a GPU's multiprocessors. The estimate
// is for ranking schedules: it assumes a clock, and does not model the compiler.
class CostModel {
 public:
  CostModel(const Target& target, const DeviceInfo& device, int thread_count);

  // A positive `step_cycles` is the known time of one k step of the compiled CPU kernel, with its operands in L1.
  [[nodiscard]] double estimate_seconds(const Workload& workload, const Schedule& schedule,
                                        double step_cycles = 0) const;

  // The resources of one core, for vectors of the target's width.
  struct CoreModel {
    double vector_ports = 2;  // The number of vector ports, two of which can multiply.
    double l1_bytes = 0;
    double l2_bytes = 0;
  };

 private:
  const Target& target_;
  GpuInfo gpu_;
  CoreModel core_;
  int thread_count_;
};

// Estimates a layer's time from the GPU's multiprocessor count and clock, with the rates of a recent NVIDIA GPU. The
// rates are published or typical figures, not fitted to trials. A positive `register_count` replaces the GEMM's
// estimate.
double estimate_gpu_seconds(const Workload& workload, const Schedule& schedule, const GpuInfo& gpu,
                            int register_count = 0);

}  // namespace hone
