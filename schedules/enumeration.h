#pragma once

#include <concepts>
#include <set>
#include <vector>

#include "graph/ir/math_mode.h"
#include "schedules/schedule.h"
#include "targets/device_info.h"

namespace hone {

// The schedules of type S for one workload. The *search_space.cpp files in the subdirectories define the methods for
// each type; schedules/search_space.h is the interface for other modules.
template <class S>
struct ScheduleSpace {
  const Workload& workload;
  const Target& target;
  MathMode math_mode = MathMode::fp32;  // `enumerate` may omit the schedules that this mode does not allow.

  // Returns whether the generators can build `s`.
  [[nodiscard]] bool contains(const S& s) const;
  // Returns the candidate schedules to rank. The list may hold duplicates and illegal schedules.
  [[nodiscard]] std::vector<S> enumerate(const DeviceInfo& device, int thread_count) const;
  // Returns `s` with its size-dependent fields clamped to the workload.
  [[nodiscard]] S adapt(S s) const;
};

inline constexpr int kTasksPerThread = 8;  // Several tasks per CPU thread reduce load imbalance.

inline bool is_in_range(int value, int minimum, int maximum) { return value >= minimum && value <= maximum; }

// Replaces each of `schedules` by one copy for each value of `field` that `get_values` returns for it.
template <class S>
void expand_field(std::vector<S>& schedules, int S::* field, const std::invocable<S> auto& get_values) {
  std::vector<S> expanded;
  for (const S& schedule : schedules) {
    for (const int value : get_values(schedule)) expanded.emplace_back(schedule).*field = value;
  }
  schedules = std::move(expanded);
}

template <class S>
void expand_field(std::vector<S>& schedules, int S::* field, const std::set<int>& values) {
  expand_field(schedules, field, [&](const S&) -> const std::set<int>& { return values; });
}

}  // namespace hone
