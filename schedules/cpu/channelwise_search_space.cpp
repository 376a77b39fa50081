// The schedule spaces of the CPU kernels that are neither GEMMs nor attention.
#include <algorithm>
#include <bit>
#include <set>

#include "schedules/cpu/gemm_layout.h"
#include "schedules/enumeration.h"
#include "schedules/reduction/layout.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

constexpr int kMaxTilePixels = 16;
constexpr int kMaxChannelVectors = 8;
constexpr int kMaxPrefetchedStride = 2;

// Returns whether a non-GEMM schedule has a valid vector count and task size.
bool is_channel_tiling_legal(const Workload& workload, const auto& s, const Target& target) {
  const bool is_reduction = is_axis_reduction(workload);
  if (is_reduction && !std::has_single_bit(static_cast<unsigned>(s.tile_vectors))) return false;
  const int channel_count = is_reduction ? workload.input.channels : workload.output.channels;
  const int max_vectors = std::min(kMaxChannelVectors, ceil_div(channel_count, target.get_lane_count()));
  return is_in_range(s.tile_vectors, 1, max_vectors) && is_in_range(s.block_tiles, 1, count_work_items(workload));
}

template <class S>
std::vector<S> enumerate_channel_tilings(const Workload& workload, int thread_count) {
  std::vector<S> all(1);
  expand_field(all, &S::tile_vectors, {1, 2, 3, 4, 8});
  expand_field(all, &S::block_tiles, {1, ceil_div(count_work_items(workload), kTasksPerThread * thread_count)});
  return all;
}

}  // namespace

template <>
bool ScheduleSpace<CpuWindowSchedule>::contains(const CpuWindowSchedule& s) const {
  if (!is_channel_tiling_legal(workload, s, target)) return false;
  // A prefetch covers one stride of the input, in the order of the tiles.
  const auto is_dense = [](const WindowAxis& axis) { return axis.stride <= std::min(axis.size, kMaxPrefetchedStride); };
  const bool can_prefetch = s.is_panel_major == 0 && is_dense(workload.window.y) && is_dense(workload.window.x);
  if (!is_in_range(s.is_panel_major, 0, 1) || ((s.prefetch_input || s.prefetch_output) && !can_prefetch)) return false;
  // Overlapping panels must be in the same task.
  const int channels = workload.output.channels;
  const int panel_width = s.tile_vectors * target.get_lane_count();
  return is_in_range(s.tile_rows, 1, std::min(kMaxTilePixels, workload.output.width)) &&
         s.tile_rows * s.tile_vectors <= target.vector_registers * 3 / 4 &&
         is_in_range(s.column_groups, 1, channels % panel_width == 0 ? channels / panel_width : 1);
}

template <>
CpuWindowSchedule ScheduleSpace<CpuWindowSchedule>::adapt(CpuWindowSchedule s) const {
  s.block_tiles = std::min(s.block_tiles, count_work_items(workload));
  s.tile_rows = std::min(s.tile_rows, workload.output.width);
  return s;
}

template <>
std::vector<CpuWindowSchedule> ScheduleSpace<CpuWindowSchedule>::enumerate(const DeviceInfo& /*device*/,
                                                                           int thread_count) const {
  auto all = enumerate_channel_tilings<CpuWindowSchedule>(workload, thread_count);
  expand_field(all, &CpuWindowSchedule::tile_rows, {1, 2, 4, 5, 6, 7, 8, 14});
  // A small window reuses too little to make up for the strided accesses of panel-major order.
  if (workload.kind == LayerKind::depthwise && workload.window.y.size > 3)
    expand_field(all, &CpuWindowSchedule::is_panel_major, {0, 1});
  // A panel-major task reuses a panel's inputs and weights only within its own rows.
  expand_field(all, &CpuWindowSchedule::block_tiles, [&](const CpuWindowSchedule& s) {
    return std::set{s.block_tiles,
                    s.is_panel_major != 0 ? ceil_div(workload.output.height, thread_count) : s.block_tiles};
  });
  if (count_work_items(workload) < kTasksPerThread * thread_count) {
    expand_field(all, &CpuWindowSchedule::column_groups, {1, thread_count});
  }
  return all;
}

template <>
bool ScheduleSpace<CpuElementwiseSchedule>::contains(const CpuElementwiseSchedule& s) const {
  if (workload.kind == LayerKind::strided_copy) return s == CpuElementwiseSchedule{};
  return is_channel_tiling_legal(workload, s, target);
}

template <>
CpuElementwiseSchedule ScheduleSpace<CpuElementwiseSchedule>::adapt(CpuElementwiseSchedule s) const {
  return {s.tile_vectors, std::min(s.block_tiles, count_work_items(workload))};
}

template <>
std::vector<CpuElementwiseSchedule> ScheduleSpace<CpuElementwiseSchedule>::enumerate(const DeviceInfo& /*device*/,
                                                                                     int thread_count) const {
  return enumerate_channel_tilings<CpuElementwiseSchedule>(workload, thread_count);
}

}  // namespace hone
