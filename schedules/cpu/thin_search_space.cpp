// The schedule space of thin layers on a CPU.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <set>
#include <vector>

#include "schedules/cpu/thin_layout.h"
#include "schedules/enumeration.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

constexpr int kMaxThinTileRows = 16;
constexpr int kMaxThinTileVectors = 8;
constexpr int kMaxThinUnroll = 12;
constexpr int kMaxBlockTiles = 64;
constexpr int kMaxBlockHeight = 16;
constexpr std::int64_t kMaxScratchBytes = 1 << 20;
constexpr std::int64_t kMaxPackedBytes = 1 << 24;

bool is_tile_in_range(const CpuThinSchedule& s, const Target& target) {
  return is_in_range(s.depth_lanes, 1, target.get_lane_count()) &&
         std::has_single_bit(static_cast<unsigned>(s.depth_lanes)) && is_in_range(s.tile_rows, 1, kMaxThinTileRows) &&
         is_in_range(s.tile_vectors, 1, kMaxThinTileVectors) && is_in_range(s.unroll, 1, kMaxThinUnroll) &&
         is_in_range(s.block_tiles, 1, kMaxBlockTiles) && is_in_range(s.block_height, 1, kMaxBlockHeight);
}

}  // namespace

template <>
bool ScheduleSpace<CpuThinSchedule>::contains(const CpuThinSchedule& s) const {
  if (!is_tile_in_range(s, target)) return false;
  const ThinLayout layout(workload, s, target);
  const std::int64_t sum_bytes = std::int64_t{4} * layout.get_block_width() * layout.column_count *
                                 std::max(s.depth_lanes, s.block_height * layout.shape.y.phase_count);
  return layout.vector_columns <= layout.column_count &&
         s.tile_vectors <= ceil_div(layout.column_count, layout.vector_columns) &&
         layout.count_registers() <= target.vector_registers && layout.step_count % s.unroll == 0 &&
         s.block_tiles <= ceil_div(layout.shape.x.step_count, s.tile_rows) &&
         s.block_height <= layout.shape.y.step_count && layout.get_packed_bytes() <= kMaxPackedBytes &&
         sum_bytes + (layout.is_input_in_place ? 0 : layout.get_staged_bytes()) <= kMaxScratchBytes;
}

template <>
CpuThinSchedule ScheduleSpace<CpuThinSchedule>::adapt(CpuThinSchedule s) const {
  if (!is_tile_in_range(s, target)) return s;
  const ThinLayout layout(workload, s, target);
  s.block_tiles = std::min(s.block_tiles, ceil_div(layout.shape.x.step_count, s.tile_rows));
  s.block_height = std::min(s.block_height, layout.shape.y.step_count);
  while (layout.step_count % s.unroll != 0) --s.unroll;
  return s;
}

template <>
std::vector<CpuThinSchedule> ScheduleSpace<CpuThinSchedule>::enumerate(const DeviceInfo& device,
                                                                       int /*thread_count*/) const {
  using S = CpuThinSchedule;
  std::vector<S> all(1);
  expand_field(all, &S::depth_lanes, {1, 2, 4, 8, 16});
  expand_field(all, &S::tile_vectors, {1, 2, 3, 4});
  expand_field(all, &S::tile_rows, {2, 3, 4, 6, 8, 12});
  std::erase_if(all, [&](const S& s) {
    return !contains(s) || 3 * ThinLayout(workload, s, target).count_registers() <= target.vector_registers;
  });
  // These block widths are multiples of every tile and of most counts of pixels that are stored together.
  expand_field(all, &S::block_tiles,
               [](const S& s) { return std::set<int>{24 / s.tile_rows, 48 / s.tile_rows, 96 / s.tile_rows}; });
  // An input that is read in place has no rows to reuse, and one row at a time streams it from memory.
  expand_field(all, &S::block_height, [&](const S& s) {
    return ThinLayout(workload, s, target).is_input_in_place ? std::set<int>{1} : std::set<int>{1, 4, 8, 16};
  });
  const bool is_input_large = workload.input.get_element_count() * get_element_size(workload.type) > device.l2_bytes;
  for (S& s : all) {
    s.unroll = 3;
    s.prefetch_input = is_input_large && !ThinLayout(workload, s, target).is_input_in_place;
    s.prefetch_output = workload.output.channels >= target.get_lane_count();
    s = adapt(s);
  }
  return all;
}

}  // namespace hone
