#include "schedules/cpu/channelwise_cost_model.h"

#include <algorithm>

#include "schedules/cpu/cost_terms.h"
#include "schedules/cpu/gemm_layout.h"
#include "schedules/reduction/layout.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

// These constants are fitted to trials of depthwise layers on an AMD Zen 3.
constexpr double kLoadCycles = 0.2;       // The part of a load that the multiplies do not hide.
constexpr double kL1MissCycles = 0.15;    // The additional cycles of a load from L2.
constexpr double kExposedLatency = 0.75;  // The fraction of a tile's dependency chains that adjacent tiles do not hide.
constexpr double kSpillPenalty = 1.15;
constexpr double kStridedPenalty = 1.2;      // The slowdown of a stream from L3 in panel-major order.
constexpr double kPartialLinePenalty = 1.5;  // Its further slowdown if a panel is narrower than a cache line.
// Pixels that are a multiple of this many bytes apart use few L1 sets, so a partly used line is evicted.
constexpr int kConflictingStride = 1024;
constexpr double kConflictPenalty = 1.25;

double count_accessed_bytes(const Workload& workload) {
  return (1.0 * workload.input.get_element_count() + workload.output.get_element_count()) *
         static_cast<double>(get_element_size(workload.type));
}

// Estimates the cycles of all tasks of a depthwise convolution or a pool.
double estimate_window_cycles(const Workload& workload, const CpuWindowSchedule& s, const Target& target,
                              const CostModel::CoreModel& core) {
  const auto& [y, x] = workload.window;
  const TensorDesc& output = workload.output;
  const auto element_bytes = static_cast<double>(get_element_size(workload.type));
  const int panel_width = s.tile_vectors * target.get_lane_count();
  const double tile_count =
      1.0 * count_work_items(workload) * ceil_div(output.width, s.tile_rows) * ceil_div(output.channels, panel_width);
  const double accumulators = s.tile_rows * s.tile_vectors;
  const double taps = 1.0 * y.size * x.size;
  // Adjacent windows load their common columns once.
  const double columns = std::min(1.0 * s.tile_rows * x.size,
                                  ((s.tile_rows - 1.0) * x.stride) + static_cast<double>(x.get_dilated_size()));
  const double inputs = y.size * columns;
  const double weights = workload.kind == LayerKind::depthwise ? taps : 0;

  // An input row misses L1 when it enters the window. The other rows and the weights miss once per task in panel-major
  // order, and otherwise in every tile whose channels exceed L1.
  const double tile_bytes = output.channels * (((inputs + s.tile_rows) * element_bytes) + (weights * sizeof(float)));
  const double reload_rate =
      s.is_panel_major != 0 ? 1.0 / s.block_tiles : estimate_miss_rate(tile_bytes, core.l1_bytes);
  const double new_inputs = columns * std::min(y.stride, y.size);
  const double miss_count = new_inputs + (reload_rate * (inputs - new_inputs + weights));
  // A quantized input is also widened and centered.
  const double loads = (inputs * (workload.is_quantized() ? 1 : kLoadCycles)) + (weights * kLoadCycles);
  const double arithmetic = taps * overlap_costs({accumulators / kMultiplyPorts, kExposedLatency * kMultiplyLatency});
  const bool has_spills = weights > 0 && accumulators + x.size + 1 >= target.vector_registers;
  const double tile = (arithmetic * (has_spills ? kSpillPenalty : 1)) + (accumulators * kAccumulatorOverhead) +
                      (s.tile_vectors * (loads + (miss_count * kL1MissCycles))) + kSegmentOverhead;

  const bool has_partial_lines = panel_width * element_bytes < kCacheLine;
  const bool has_conflicts =
      has_partial_lines &&
      workload.input.get_pixel_stride() * get_element_size(workload.type) % kConflictingStride == 0;
  const double bytes = count_accessed_bytes(workload);
  double stream = estimate_miss_rate(bytes, core.l2_bytes) * bytes / kL3Bandwidth;
  if (s.is_panel_major != 0) stream *= kStridedPenalty * (has_partial_lines ? kPartialLinePenalty : 1);
  return overlap_costs({tile * tile_count * (has_conflicts ? kConflictPenalty : 1), stream});
}

// Estimates the cycles of all tasks of a layer that computes one pixel at a time. A resample has a window.
double estimate_elementwise_cycles(const Workload& workload, int tile_vectors, int lane_count) {
  const auto& [y, x] = workload.window;
  const double load_cycles = tile_vectors * (workload.is_quantized() ? 1 : 1 / kLoadPorts);
  const double window_row =
      x.size * overlap_costs({load_cycles, 1.0 * tile_vectors / kMultiplyPorts, kMultiplyLatency});
  const double tile = (y.size * (window_row + kSegmentOverhead)) + (tile_vectors * kAccumulatorOverhead);
  const double tile_count =
      1.0 * workload.output.get_pixel_count() * ceil_div(workload.output.channels, tile_vectors * lane_count);
  return (tile * tile_count) + (count_accessed_bytes(workload) / kL2Bandwidth);
}

double estimate_reduction_cycles(const Workload& workload, const ReductionLayout& layout,
                                 const CostModel::CoreModel& core, int thread_count) {
  const double pass_count = count_reduction_passes(workload);
  const double accumulators = layout.term_lanes > 1 ? layout.tile_size * ceil_div(layout.term_lanes, layout.lane_count)
                                                    : ceil_div(layout.tile_size, layout.lane_count);
  const double step = overlap_costs({accumulators, kMultiplyLatency});
  const double lane_folds = layout.term_lanes > 1 ? accumulators + (layout.tile_size * kLaneReductionCycles) : 0;
  const double pass = (step * ceil_div(layout.term_count, layout.term_lanes)) + lane_folds + (2 * kTileOverhead);
  // The passes after the first reload the part of a tile that has left L1.
  const double bytes = static_cast<double>(get_element_size(workload.type)) * layout.tile_size * layout.term_count;
  const double traffic = (1 + ((pass_count - 1) * estimate_miss_rate(bytes, core.l1_bytes))) * bytes / kL2Bandwidth;
  const double tile_count = 1.0 * ceil_div(layout.row_count, layout.get_rows_per_tile()) * layout.panel_count;
  const double cycles = (((pass_count * pass) + traffic) * tile_count) + (layout.row_task_count * kTaskOverhead);
  return apply_load_imbalance(cycles, layout.row_task_count, thread_count);
}

}  // namespace

double estimate_channelwise_cycles(const Workload& workload, const Schedule& schedule, const Target& target,
                                   const CostModel::CoreModel& core, int thread_count) {
  if (workload.kind == LayerKind::strided_copy) return workload.output.get_element_count() / kL3Bandwidth;
  if (is_axis_reduction(workload))
    return estimate_reduction_cycles(workload, {workload, schedule, target}, core, thread_count);
  const CpuWindowSchedule s = get_channel_tiling(schedule);
  const double cycles = workload.is_depthwise_or_pool()
                            ? estimate_window_cycles(workload, s, target, core)
                            : estimate_elementwise_cycles(workload, s.tile_vectors, target.get_lane_count());
  const int task_count = ceil_div(count_work_items(workload), s.block_tiles) * s.column_groups;
  return apply_load_imbalance(cycles + (task_count * kTaskOverhead), task_count, thread_count);
}

}  // namespace hone
