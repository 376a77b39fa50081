#include "schedules/cpu/thin_layout.h"

#include <algorithm>
#include <numeric>

#include "schedules/cpu/cost_terms.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

constexpr int kMaxThinChannels = 4;
constexpr int kMinThinWidth = 8;  // A narrower image, such as a dense layer's, has too few pixels for a register tile.
constexpr int kMaxChannels = 1 << 14;
constexpr int kMaxWindowExtent = 64;
constexpr int kMaxStride = 8;

// These constants are in cycles.
constexpr double kStageVectorCycles = 2;
constexpr double kStageRangeCycles = 2;
constexpr double kLaneSumCycles = 1.5;  // The cost of adding the depth lanes, for each accumulator.
constexpr double kRowOverhead = 30;

int count_staged_pixels(const WindowAxis& window, int step_count) {
  return ((step_count - 1) * window.stride) + static_cast<int>(window.get_dilated_size());
}

}  // namespace

bool is_thin_layer(const Workload& workload) {
  const auto is_small = [](const WindowAxis& axis) {
    return axis.stride <= kMaxStride && axis.get_dilated_size() <= kMaxWindowExtent &&
           std::max(axis.pad_before, axis.pad_after) <= kMaxWindowExtent;
  };
  return workload.has_packed_weights() && workload.group_count == 1 && !workload.has_absent_taps &&
         std::min(workload.input.channels, workload.output.channels) <= kMaxThinChannels &&
         std::max(workload.input.get_pixel_stride(), workload.output.channels) <= kMaxChannels &&
         std::min(workload.input.width, workload.output.width) >= kMinThinWidth && is_small(workload.window.y) &&
         is_small(workload.window.x);
}

ThinLayout::ThinLayout(const Workload& workload, const CpuThinSchedule& thin_schedule, const Target& target)
    : schedule(thin_schedule),
      shape(make_conv_shape(workload)),
      instruction(*target.find_instruction(workload.is_quantized() ? OperandType::i16 : OperandType::f32)),
      lane_count(target.get_lane_count()),
      operand_bytes(workload.is_quantized() ? 2 : 4),
      column_count(shape.x.phase_count * shape.output_channels),
      vector_columns(lane_count / schedule.depth_lanes),
      panel_count(ceil_div(column_count, vector_columns * schedule.tile_vectors)),
      step_depth(schedule.depth_lanes * instruction.k) {
  // A zero weight would propagate a float NaN, so a float step never extends into the next tap, and a tap that some
  // phase lacks is a segment of its own.
  const bool has_whole_steps = shape.input_channels % step_depth == 0;
  const bool merges_taps =
      shape.x.window.dilation == 1 && (workload.is_quantized() || (has_whole_steps && !shape.has_absent_weights));
  segments_per_row = merges_taps ? 1 : shape.x.window.size;
  segment_depth = shape.input_channels * shape.x.window.size / segments_per_row;
  step_count = ceil_div(segment_depth, step_depth);

  is_input_in_place = !workload.is_quantized() && has_whole_steps && shape.is_pointwise();
  staged_pixel_stride = merges_taps ? shape.input_channels : round_up(shape.input_channels, step_depth);
  is_staged_by_row = staged_pixel_stride == shape.input_channels && shape.pixel_stride == shape.input_channels &&
                     shape.input_channels < 2 * get_operands_per_vector();
  if (is_input_in_place) staged_pixel_stride = shape.pixel_stride;
}

int ThinLayout::get_staged_width() const { return count_staged_pixels(shape.x.window, get_block_width()); }

int ThinLayout::get_staged_height() const { return count_staged_pixels(shape.y.window, schedule.block_height); }

// A row has one more vector, for the last pixel's store and the last step's load.
std::int64_t ThinLayout::get_staged_row_stride() const {
  const int vector_size = get_operands_per_vector();
  return round_up(std::int64_t{get_staged_width()} * staged_pixel_stride, vector_size) + vector_size;
}

std::int64_t ThinLayout::get_packed_bytes() const {
  return std::int64_t{shape.y.phase_count} * panel_count * get_segment_count() * step_count * schedule.tile_vectors *
         lane_count * instruction.k * operand_bytes;
}

// The count is a multiple of the phases, so that each lane's bias is the same in every iteration.
int ThinLayout::count_store_pixels(const Workload& workload) const {
  if (shape.output_channels >= lane_count || workload.output.pixel_padding > 0) return 1;
  return std::lcm(shape.x.phase_count, lane_count / std::gcd(lane_count, shape.output_channels));
}

int ThinLayout::count_registers() const {
  const int operand_count = instruction.holds_lhs ? schedule.tile_rows + schedule.tile_vectors
                                                  : std::min(schedule.tile_rows, schedule.tile_vectors);
  return (schedule.tile_rows * schedule.tile_vectors) + operand_count + instruction.temporary_registers;
}

int ThinLayout::get_task_count() const {
  return static_cast<int>(shape.batch.nominal()) * ceil_div(shape.y.step_count, schedule.block_height) *
         ceil_div(shape.x.step_count, get_block_width());
}

double ThinLayout::estimate_cycles(const Workload& workload, const CostModel::CoreModel& core) const {
  const double accumulators = schedule.tile_rows * schedule.tile_vectors;
  const double operations = accumulators * (instruction.has_separate_add ? 2 : 1);
  const double step = overlap_costs({accumulators / kMultiplyPorts, operations / core.vector_ports,
                                     (schedule.tile_rows + schedule.tile_vectors) / kLoadPorts,
                                     instruction.has_separate_add ? 1.0 : kMultiplyLatency}) +
                      (0.5 / schedule.unroll);
  const double lane_sums = schedule.depth_lanes > 1 ? kLaneSumCycles : 0;
  const double tile = (((step * step_count) + kSegmentOverhead) * get_segment_count()) +
                      (accumulators * (kAccumulatorOverhead + lane_sums));
  const double row_count = 1.0 * workload.output.batch * workload.output.height;
  const double block_count = ceil_div(shape.x.step_count, get_block_width());
  double cycles = row_count * ((tile * panel_count * ceil_div(shape.x.step_count, schedule.tile_rows)) +
                               (block_count * kRowOverhead));

  if (!is_input_in_place) {
    const int range_count = is_staged_by_row ? 1 : get_staged_width();
    const int vectors = ceil_div(get_staged_width() * staged_pixel_stride / range_count, get_operands_per_vector());
    // A block that exceeds L1 is reloaded once, and again for each window row if one row's windows exceed it too.
    const auto bytes = static_cast<double>(get_staged_bytes());
    const double window_bytes = (bytes * shape.y.window.size / get_staged_height()) +
                                (static_cast<double>(get_packed_bytes()) / shape.y.phase_count);
    const double reload_count = estimate_miss_rate(bytes, core.l1_bytes) +
                                (estimate_miss_rate(window_bytes, core.l1_bytes) * shape.y.window.size);
    cycles += get_task_count() *
              ((1.0 * get_staged_height() * range_count * ((vectors * kStageVectorCycles) + kStageRangeCycles)) +
               (reload_count * bytes / kL2Bandwidth));
  }
  // The sums of one row of a block pass through the scratch.
  const double output_vectors = 1.0 * workload.output.get_element_count() / lane_count;
  const double sum_bytes = 4.0 * get_block_width() * column_count * schedule.depth_lanes;
  const double epilogue = (1.0 + static_cast<double>(workload.epilogue.size())) * (workload.is_quantized() ? 3 : 0.5);
  cycles += output_vectors * (epilogue + (estimate_miss_rate(2 * sum_bytes, core.l1_bytes) * 2));
  const double output_bytes = output_vectors * lane_count * static_cast<double>(get_element_size(workload.type));
  return cycles + (estimate_miss_rate(output_bytes, core.l2_bytes) * output_bytes / kL3Bandwidth / 2) +
         (get_task_count() * kTaskOverhead);
}

}  // namespace hone
