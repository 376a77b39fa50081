#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "support/arithmetic.h"

// The rates and the formulas that the cost models of all CPU kernels use. The rates are fitted to trials on an AMD
// Zen 5.
namespace hone {

// Throughputs, in instructions per cycle.
inline constexpr int kMultiplyPorts = 2;
inline constexpr double kLoadPorts = 2;
// Bandwidths to one core, in bytes per cycle.
inline constexpr double kL2Bandwidth = 42;
inline constexpr double kL3Bandwidth = 16;
// Latencies and overheads, in cycles.
inline constexpr int kMultiplyLatency = 4;
inline constexpr double kTileOverhead = 12;
inline constexpr double kAccumulatorOverhead = 1.1;
inline constexpr double kSegmentOverhead = 2.1;
inline constexpr double kTaskOverhead = 60;
inline constexpr double kLaneReductionCycles = 3.1;

// Returns the time of resources that work concurrently. The 8-norm models contention near the maximum time.
inline double overlap_costs(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) {
    const double fourth_power = (time * time) * (time * time);
    sum += fourth_power * fourth_power;
  }
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

// Returns the fraction of a working set of `bytes` that misses a cache. Misses start well before `capacity`.
inline double estimate_miss_rate(double bytes, double capacity) {
  return std::clamp((bytes / capacity - 0.6) / 0.7, 0.0, 1.0);
}

// Returns the cycles of the thread with the most tasks, given the `cycles` of all tasks.
inline double apply_load_imbalance(double cycles, int task_count, int thread_count) {
  return cycles * ceil_div(task_count, thread_count) / task_count;
}

}  // namespace hone
