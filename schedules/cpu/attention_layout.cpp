// The layout, cost and schedule space of attention on a CPU.
#include "schedules/cpu/attention_layout.h"

#include <algorithm>
#include <cmath>

#include "schedules/enumeration.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

constexpr int kMaxAttentionTileRows = 14;
constexpr int kMaxAttentionTileVectors = 6;
constexpr int kMaxBlockSize = 1024;
constexpr int kMaxAttentionUnroll = 8;
constexpr int kMaxSegmentSize = 1024;

// Estimated cycles: the first for each vector of scores, and the next three for each vector that is moved.
constexpr double kSoftmaxCycles = 8;
constexpr double kTransposeCycles = 4;
constexpr double kPackCycles = 8;
constexpr double kMergeCycles = 10;
constexpr double kTileOverhead = 20;

}  // namespace

AttentionShape::AttentionShape(const Workload& workload)
    : op(std::get<Attention>(workload.tensor_op)),
      batch(workload.input.get_sizes().batch),
      query_count(workload.input.get_sizes().width),
      key_count(workload.operands[0].tensor.get_sizes().width),
      depth(workload.input.channels / op.head_count),
      value_depth(workload.output.channels / op.head_count),
      segment_count(ceil_div(key_count, kMaxSegmentSize)),
      segment_size(ceil_div(key_count, segment_count)),
      max_segment_size(segment_size.is_constant() ? static_cast<int>(segment_size.nominal()) : kMaxSegmentSize) {}

AttentionLayout::AttentionLayout(const Workload& workload, const CpuAttentionSchedule& attention_schedule,
                                 const Target& target)
    : AttentionShape(workload),
      schedule(attention_schedule),
      lane_count(target.get_lane_count()),
      panel_width(schedule.tile_vectors * lane_count),
      panel_count(ceil_div(query_count, panel_width)),
      block_count(ceil_div(panel_count, schedule.block_tiles)),
      value_tile_count(ceil_div(value_depth, schedule.tile_rows)) {}

double AttentionLayout::estimate_cycles(double l2_bytes) const {
  const auto get_nominal = [](const Size& size) { return static_cast<double>(size.nominal()); };
  const int rows = schedule.tile_rows;
  const int vectors = schedule.tile_vectors;
  const double keys = get_nominal(segment_size);
  // A core issues two multiplies and sustains 1.4 loads per cycle, and fewer than 12 accumulators leave
  // latency exposed.
  const double step = std::max({rows * vectors / 2.0, (rows + vectors) / 1.4, 5.8}) + (0.25 / schedule.unroll);
  const double products = (std::ceil(keys / rows) * ((step * depth) + kTileOverhead)) +
                          (value_tile_count * ((step * keys) + kTileOverhead));

  const double state_bytes = 4.0 * schedule.block_tiles * panel_width * (depth + (3 * value_depth));
  const double merge = segment_count == 1 ? 0 : kMergeCycles * value_depth * (state_bytes > l2_bytes ? 1.5 : 1);
  const double panel = (get_nominal(segment_count) * (products + (vectors * ((keys * kSoftmaxCycles) + merge)))) +
                       (vectors * (depth + value_depth) * kTransposeCycles);
  const double packing = kPackCycles * get_nominal(key_count) * (depth + value_depth) / lane_count;
  return ((get_nominal(panel_count) * panel) + (get_nominal(block_count) * packing)) * op.head_count *
         get_nominal(batch);
}

template <>
bool ScheduleSpace<CpuAttentionSchedule>::contains(const CpuAttentionSchedule& s) const {
  if (!is_in_range(s.tile_rows, 1, kMaxAttentionTileRows) ||
      !is_in_range(s.tile_vectors, 1, kMaxAttentionTileVectors) || !is_in_range(s.block_tiles, 1, kMaxBlockSize)) {
    return false;
  }
  const AttentionLayout layout(workload, s, target);
  // A tile also needs a register for each vector of one operand, and one for a broadcast of the other.
  return is_in_range(s.unroll, 1, kMaxAttentionUnroll) &&
         ((s.tile_rows + 1) * s.tile_vectors) + 1 <= target.vector_registers &&
         s.block_tiles * layout.panel_width <= kMaxBlockSize && s.block_tiles <= layout.panel_count.nominal();
}

template <>
CpuAttentionSchedule ScheduleSpace<CpuAttentionSchedule>::adapt(CpuAttentionSchedule s) const {
  s.block_tiles = std::min(s.block_tiles, ceil_div(workload.input.width, s.tile_vectors * target.get_lane_count()));
  return s;
}

template <>
std::vector<CpuAttentionSchedule> ScheduleSpace<CpuAttentionSchedule>::enumerate(const DeviceInfo& /*device*/,
                                                                                 int /*thread_count*/) const {
  using S = CpuAttentionSchedule;
  std::vector<S> tiles{{.unroll = 4}};
  expand_field(tiles, &S::tile_vectors, {1, 2, 3, 4});
  expand_field(tiles, &S::tile_rows, {1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14});
  std::vector<S> all;
  for (S s : tiles) {
    const int panel_width = s.tile_vectors * target.get_lane_count();
    const int panel_count = ceil_div(workload.input.width, panel_width);
    for (int block_count = ceil_div(panel_count, kMaxBlockSize / panel_width);; block_count *= 2) {
      s.block_tiles = ceil_div(panel_count, block_count);
      all.push_back(s);
      if (s.block_tiles == 1) break;
    }
  }
  return all;
}

}  // namespace hone
