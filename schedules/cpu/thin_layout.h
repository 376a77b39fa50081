#pragma once

#include <cstdint>

#include "schedules/cost_model.h"
#include "schedules/gemm_shape.h"
#include "targets/target.h"

namespace hone {

// Returns whether a CPU can compute `workload` with a CpuThinSchedule. A thin layer is a convolution or a transposed
// convolution with at most 4 input or output channels, for which im2col would cost about as much as the multiplies.
bool is_thin_layer(const Workload& workload);

// The blocking and the memory layout of a thin layer.
//
// A task computes `block_height` x (`block_tiles` * `tile_rows`) window positions. It copies their input pixels once to
// its scratch, with the padding, and its register tiles read overlapping windows from that staged block.
//
// A register tile is `tile_rows` adjacent window positions of one output row. Its columns are the output channels of
// each phase along x. A vector holds `vector_columns` columns, each in `depth_lanes` adjacent lanes that divide the
// depth and are added afterwards. The last vectors overlap the previous ones, so no lane is outside the columns.
struct ThinLayout {
  ThinLayout(const Workload& workload, const CpuThinSchedule& thin_schedule, const Target& target);

  CpuThinSchedule schedule;
  ConvShape shape;
  const MultiplyInstruction& instruction;
  int lane_count = 0;
  int operand_bytes = 0;

  int column_count = 0;
  int vector_columns = 0;
  int panel_count = 0;  // The number of register tiles that cover the columns.

  // The depth is a sequence of segments that are contiguous in the staged block: the window's rows, or else its taps.
  int segments_per_row = 1;
  int segment_depth = 0;
  int step_depth = 0;  // The number of operands that one k step reads at each window position.
  int step_count = 0;  // The number of k steps in a segment, of which the last may extend past `segment_depth`.

  bool is_input_in_place = false;  // Whether the tiles read the input tensor instead of a staged block.
  // Whether a staged row is copied as one range, instead of pixel by pixel.
  bool is_staged_by_row = false;
  int staged_pixel_stride = 0;  // The number of operands between two pixels that the tiles read.

  [[nodiscard]] int get_operands_per_vector() const { return 4 * lane_count / operand_bytes; }
  [[nodiscard]] int get_block_width() const { return schedule.block_tiles * schedule.tile_rows; }
  [[nodiscard]] int get_staged_width() const;
  [[nodiscard]] int get_staged_height() const;
  [[nodiscard]] std::int64_t get_staged_row_stride() const;
  [[nodiscard]] std::int64_t get_staged_bytes() const {
    return get_staged_row_stride() * get_staged_height() * operand_bytes;
  }
  [[nodiscard]] int get_segment_count() const { return shape.y.window.size * segments_per_row; }
  // The packed weights are ordered by phase along y, panel, segment, step, vector, lane and operand of the lane.
  [[nodiscard]] std::int64_t get_packed_bytes() const;
  // Returns the number of adjacent output pixels that the epilogue computes at once.
  [[nodiscard]] int count_store_pixels(const Workload& workload) const;
  [[nodiscard]] int count_registers() const;
  [[nodiscard]] int get_task_count() const;
  // Returns the cycles that one thread would spend on all tasks.
  [[nodiscard]] double estimate_cycles(const Workload& workload, const CostModel::CoreModel& core) const;
};

}  // namespace hone
