#pragma once

#include <string>
#include <vector>

#include "harness/devices/device.h"

namespace hone::harness {

// The processor properties that harness/runner/tools/probe.c reports.
struct ProcessorInfo {
  DeviceInfo cpu;
  int fast_core_count = 1;          // Number of cores, excluding little cores.
  std::vector<int> ranked_cores{};  // Core indices, fastest first, or empty if all cores are identical.

  // Returns the hexadecimal mask of the fastest `thread_count` cores, or an empty string if all cores are identical.
  [[nodiscard]] std::string format_affinity_mask(int thread_count) const;
};

ProcessorInfo parse_probe(const std::string& text, Architecture architecture);

// Runs the probe on `device` and returns its output.
std::string run_probe(Device& device, Architecture architecture);

// Returns the target with the fewest required features, for programs that contain no kernel.
const Target& get_baseline_target(Architecture architecture);

}  // namespace hone::harness
