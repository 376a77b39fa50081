#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "aot/kernel.h"

namespace hone::aot {

// The source of a layer's schedule.
enum class ScheduleOrigin : std::uint8_t {
  measured,  // The fastest schedule on this device, for this workload and this kernel code.
  borrowed,  // The fastest schedule for a similar workload, or for another device, thread count or code version.
  by_default,
  estimated,  // Ranked first by the cost model with llvm-mca or ptxas, and never timed.
};

inline std::string to_string(ScheduleOrigin origin) {
  if (origin == ScheduleOrigin::by_default) return "default";
  if (origin == ScheduleOrigin::estimated) return "estimated";
  return origin == ScheduleOrigin::measured ? "measured" : "borrowed";
}

struct PlannedLayer {
  Schedule schedule;
  ScheduleOrigin origin = ScheduleOrigin::by_default;
  Kernel kernel;
  bool is_partially_checked = false;  // Whether part of an estimated kernel's output was verified under an emulator.
};

// The parameters from which the runtime selects chains and their bands: see hone_band_options in runtime/layout/spec.h.
struct BandOptions {
  std::int64_t max_whole_bytes = 16 << 20;
  std::int64_t band_bytes = 3 << 20;
  std::int64_t halo_ratio = 6;
  bool operator==(const BandOptions&) const = default;
};
inline constexpr BandOptions kNoBands{.band_bytes = 0};

// One entry per layer of a model, in execution order.
struct Plan : std::vector<PlannedLayer> {
  using vector::vector;
  BandOptions bands;
};

// The plan that a library contains for one target.
struct LibraryVariant {
  Target target;
  Plan plan;
};

}  // namespace hone::aot
