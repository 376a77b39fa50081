#pragma once

#include <cstdint>

#include "schedules/gpu/gemm_layout.h"

namespace hone {

// The shape of one mma.sync instruction. Its depth is counted in the 32-bit words of an operand.
inline constexpr int kMmaRows = 16;
inline constexpr int kMmaColumns = 8;
inline constexpr int kMmaWords = 8;
// The columns that a warp loads with one vector per thread. They are the operands of kGpuLanes instructions.
inline constexpr int kFragmentColumns = kMmaColumns * kGpuLanes;

enum class TensorCoreMode : std::uint8_t {
  int8,  // One exact product of uint8 inputs and int8 weights.
  fp16,  // One product of fp16 operands, which are scaled for each row and each column.
  tf32,  // Three products of the high and low TF32 parts of fp32 operands.
};

// The blocking and the memory layout of a GEMM on tensor cores. A thread block computes a block tile over one split-k
// slice of the depth, and each of its warps computes a warp tile.
//
// During the main loop, shared memory is a ring of `stage_count` stages, each with an LHS tile by row and an RHS tile
// by depth. Afterwards it holds the block's sums by row. Each row is followed by one vector, whose first word is the
// row's sum of inputs in int8 mode, and the reciprocal of its scale in fp16 mode.
struct TensorCoreLayout {
  TensorCoreLayout(const Workload& workload, const TensorCoreSchedule& tensor_core_schedule);

  TensorCoreSchedule schedule;
  TensorCoreMode mode;
  // The layout of the ordinary GEMM with the same block tile, stage depth and split, which defines the grid, the depth
  // and the packed weights. In fp16 mode its depth counts floats, as the LHS is converted only in registers.
  GpuGemmLayout gemm;

  [[nodiscard]] int get_block_rows() const { return gemm.get_block_rows(); }
  [[nodiscard]] int get_block_columns() const { return gemm.get_block_vectors() * kGpuLanes; }
  // These functions return the depth of a stage, and of the whole RHS, in words.
  [[nodiscard]] int get_lhs_stage_words() const { return gemm.get_stage_depth(); }
  [[nodiscard]] int get_rhs_stage_words() const { return schedule.stage_steps * kMmaWords; }
  [[nodiscard]] int get_rhs_depth() const;

  // The threads copy a tile in passes of whole rows. These functions return the number of rows in one pass.
  [[nodiscard]] int get_lhs_pass_rows() const {
    return schedule.get_block_size() * gemm.words_per_load / get_lhs_stage_words();
  }
  [[nodiscard]] int get_rhs_pass_rows() const {
    return schedule.get_block_size() * get_rhs_load_words() / get_block_columns();
  }
  [[nodiscard]] int get_rhs_load_words() const { return gemm.has_unaligned_rhs ? 1 : kGpuLanes; }
  // The epilogue reads the sums in passes too, with one vector per thread.
  [[nodiscard]] int get_sum_pass_rows() const { return schedule.get_block_size() / gemm.get_block_vectors(); }

  [[nodiscard]] int get_lhs_tile_bytes() const { return 4 * get_block_rows() * get_lhs_stage_words(); }
  [[nodiscard]] int get_stage_bytes() const {
    return get_lhs_tile_bytes() + (4 * get_rhs_stage_words() * get_block_columns());
  }
  [[nodiscard]] int get_sum_row_words() const { return get_block_columns() + kGpuLanes; }
  [[nodiscard]] int get_shared_bytes() const;
  // Returns the estimated registers per thread.
  [[nodiscard]] int estimate_registers() const;

  // The packed buffer starts with the weights of `gemm`. In fp16 mode only the direct fallback reads those. They are
  // followed by the reciprocal of each column's scale, and then by the scaled fp16 weights, by matrix, depth and
  // column. Words 4i to 4i + 3 of their depth hold weights 8i to 8i + 3 in the low halves, and the next four in the
  // high halves. These functions return offsets and sizes in words.
  [[nodiscard]] std::int64_t get_column_factor_offset() const { return gemm.get_packed_words(); }
  [[nodiscard]] int get_column_factor_count() const { return gemm.matrix_count * gemm.vector_count * kGpuLanes; }
  [[nodiscard]] std::int64_t get_rhs_offset() const;
  [[nodiscard]] std::int64_t get_packed_words() const;
};

}  // namespace hone
