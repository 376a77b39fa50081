#pragma once

#include <cstdint>

#include "schedules/gemm_shape.h"
#include "targets/target.h"

namespace hone {

// Equal ranges of a GEMM's rows, which no register tile or task straddles. A group is the whole batch, an image, or the
// rows of one line of an image. Smaller groups let the runtime keep less of each tensor in memory.
struct RowGroups {
  Size count = 1;
  Size row_count = 1;  // The number of rows in a group.
};

// The number of k steps that an fp16 accumulator sums before it is added to a float32 sum.
inline constexpr int kFp16FlushSteps = 16;
// The maximum number of k steps in a k block of a sparse product, which is the width of its mask.
inline constexpr int kMaxSparseSteps = 64;

// The blocking and the memory layout of a CPU GEMM, which follow from its schedule and its multiply instruction.
//
// M is split into register tiles of `tile_rows` rows, and consecutive tiles form a block. N is split into panels, each
// as wide as a register tile. A task packs one block of the LHS into its scratch, and then runs each of its panels over
// the block's tiles. One panel's weights are thus reused from L1 across the block, and the packed block is reused from
// L2 across the panels. Weights are packed once, when the library creates its first context. A task packs an RHS that
// is an activation into its scratch, one panel at a time.
//
// K is `segment_count` x `slice_count` slices of `slice_depth` operands, each contiguous in the input, and a k step
// covers the depth of one instruction. A layer is one GEMM for each position. The positions of Winograd and
// Strassen are the points of a transform, and their results are transformed back. Direct convolution's are its k
// blocks, whose results are added.
struct CpuGemmLayout : GemmShape {
  CpuGemmLayout(const Workload& workload, const CpuGemmSchedule& gemm_schedule, const Target& target);

  CpuGemmSchedule schedule;
  const MultiplyInstruction& instruction;
  int lane_count = 0;
  int target_register_count = 0;

  int segment_count = 1;
  int slice_count = 1;       // The number of slices of a segment that one k step reads together.
  int contiguous_depth = 0;  // The length of a segment in the input: a pixel, or a row of the window.
  int slice_depth = 0;       // The number of operands in a slice: see get_depth_multiple().

  bool is_per_image = false;      // Whether the batch can have several images, of which no row group spans two.
  int min_large_image_steps = 0;  // The number of window positions from which an image's lines may be row groups.
  // The nominal counts in all row groups. A larger image has more blocks, of at most get_tiles_per_block() tiles.
  int row_tile_count = 0;
  int block_count = 0;
  int vectors_per_phase = 0;  // The number of vectors of columns in each phase of a transposed convolution.
  int panel_count = 0;        // The number of panels in each group.

  int corrected_row_count = 0;   // The number of leading rows of each tile whose sums need a row correction.
  int header_row_count = 0;      // The number of 32-bit values per column that precede a packed panel's weights.
  bool is_lhs_in_place = false;  // Whether the LHS is read directly from the input, without packing.
  // Whether an RHS that is an activation is packed, rather than read in place.
  bool is_rhs_packed_by_task = false;

  [[nodiscard]] RowGroups get_row_groups() const;
  // Returns whether floats are scaled by channel, and whether by pixel or tile too, before they are combined.
  [[nodiscard]] bool is_equilibrated() const { return !is_quantized && algorithm.mixes_channels(); }
  [[nodiscard]] bool has_row_scales() const { return is_equilibrated() && !algorithm.is_16_bit; }
  [[nodiscard]] bool is_fp16() const { return instruction.operand == OperandType::f16; }
  [[nodiscard]] bool is_depth_paired() const { return schedule.is_depth_paired != 0; }
  // With depth pairing, step i of each LHS vector's 8 k steps is paired with step i + n, for each i below n. This
  // function returns n. The other half of a float vector is multiplied directly, which balances the ports.
  [[nodiscard]] int count_paired_steps() const { return instruction.operand == OperandType::f32 ? 2 : 4; }
  // Returns whether the micro-kernel can multiply the packed operands of a row that fails the guard without pairing.
  [[nodiscard]] bool has_unpaired_fallback() const {
    return is_depth_paired() && instruction.operand == OperandType::f32 && !is_transformed();
  }
  [[nodiscard]] bool has_microkernel() const {
    return instruction.has_microkernel || is_depth_paired() || algorithm.is_sparse;
  }
  // Returns the number of sets of accumulators that a sparse product alternates between, to hide a multiply's latency.
  [[nodiscard]] int count_accumulator_sets() const;
  // Returns the number of registers that hold one row of a tile's accumulators.
  [[nodiscard]] int count_row_registers() const { return schedule.tile_vectors / (is_fp16() ? 2 : 1); }
  // Returns whether a register tile skips the k blocks whose tap lies in the padding for all of its rows.
  [[nodiscard]] bool skips_padding_taps() const;
  // Returns the approximate fraction of the taps that a register tile does not skip as padding.
  [[nodiscard]] double estimate_active_fraction() const;
  [[nodiscard]] int get_step_count() const { return slice_depth / instruction.k; }
  [[nodiscard]] int get_operand_bytes() const;
  [[nodiscard]] int get_operands_per_vector() const { return 4 * lane_count / get_operand_bytes(); }
  // Returns the number of operands that a slice is a multiple of. Two micro-kernels run a whole LHS vector at a time.
  [[nodiscard]] int get_depth_multiple() const {
    return is_fp16() || is_depth_paired() ? get_operands_per_vector() : instruction.k;
  }
  [[nodiscard]] int get_vectors_per_slice() const;
  [[nodiscard]] int get_task_count() const { return block_count * schedule.column_groups * shape.group_count; }
  [[nodiscard]] int get_tiles_per_block() const;
  // Returns whether the slices extend past the end of their segment.
  [[nodiscard]] bool has_k_remainder() const;
  // Returns the number of vector registers that a tile needs for its accumulators, operands and temporaries.
  [[nodiscard]] int count_registers() const;
  // Returns the number of multiplies in one k step of a tile, per vector of columns, counted by row.
  [[nodiscard]] double count_row_multiplies() const;

  // The packed weights hold a packed panel for each panel and position: a header, and then one packed row per segment,
  // step and slice. A packed row holds k operands of each of the panel's columns, in column order.
  [[nodiscard]] int get_panel_width() const { return schedule.tile_vectors * lane_count; }
  [[nodiscard]] int get_header_bytes() const { return 4 * header_row_count * get_panel_width(); }
  [[nodiscard]] std::int64_t get_panel_bytes() const;
  [[nodiscard]] int get_total_panel_count() const { return panel_count * shape.group_count; }
  [[nodiscard]] std::int64_t get_packed_bytes() const {
    return get_panel_bytes() * get_total_panel_count() * get_position_count();
  }

  // The packed LHS is ordered by position, row, segment and slice, with each slice rounded up to whole stores.
  // Positions are an odd number of cache lines apart, since a transform writes all of them at once. If the instruction
  // takes m > 1 rows, each m rows are interleaved by k step. Depth pairing interleaves a tile's rows by vector. A row
  // of a float layer's 16-bit operands ends with one more store, which holds the high half of its float scale.
  [[nodiscard]] int get_store_width() const { return instruction.m > 1 ? instruction.k : get_operands_per_vector(); }
  [[nodiscard]] int get_interleaved_row_count() const { return is_depth_paired() ? schedule.tile_rows : instruction.m; }
  [[nodiscard]] int get_lhs_slice_stride() const;
  [[nodiscard]] int get_lhs_row_depth() const { return segment_count * slice_count * get_lhs_slice_stride(); }
  [[nodiscard]] int get_lhs_row_stride() const;
  [[nodiscard]] std::int64_t get_lhs_position_bytes() const;
  [[nodiscard]] std::int64_t get_lhs_bytes() const { return get_lhs_position_bytes() * get_position_count(); }
};

// Returns the number of work items (output rows, or pixels) that `block_tiles` divides in a non-GEMM layer.
inline int count_work_items(const Workload& workload) {
  return workload.output.get_pixel_count() / (workload.is_depthwise_or_pool() ? workload.output.width : 1);
}

}  // namespace hone
