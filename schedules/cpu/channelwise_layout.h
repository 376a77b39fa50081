#pragma once

#include "schedules/workload.h"
#include "targets/target.h"

// The properties of a depthwise or pool kernel that its generator and its loop nest share.
namespace hone {

inline constexpr int kMaxUnrolledTaps = 9;  // The limit for each axis of a window.

// Returns whether a depthwise layer multiplies two int16 taps in each lane, with an x86 dot product instruction.
inline bool multiplies_tap_pairs(const Workload& workload, const Target& target) {
  return workload.kind == LayerKind::depthwise && workload.is_quantized() && !target.is_gpu() &&
         target.architecture == Architecture::x86_64 && workload.output.channels >= target.get_lane_count();
}

}  // namespace hone
