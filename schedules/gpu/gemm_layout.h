#pragma once

#include <cstdint>

#include "schedules/gemm_shape.h"

namespace hone {

inline constexpr int kGpuLanes = 4;  // The number of 32-bit words that one instruction loads.
inline constexpr int kWarpSize = 32;
// The number of threads per block of a packing, transform or epilogue launch.
inline constexpr int kAuxiliaryBlockSize = 64;

// Returns the number of adjacent channels that a thread loads and stores as one vector: 1 if any tensor is not aligned
// for kGpuLanes. A GEMM's input is not considered.
int get_gpu_lane_count(const Workload& workload);

// The blocking and the memory layout of a GPU GEMM. A layer is one GEMM for each group, or for each Winograd position.
// Depth is counted in words, which hold one float or four bytes, and columns are counted in vectors.
//
// A thread block computes a block tile of one GEMM, over one split-k slice of the depth, in stages. In each stage all
// threads copy the LHS and RHS tiles to shared memory, and each thread then accumulates its register tile from there.
struct GpuGemmLayout : GemmShape {
  GpuGemmLayout(const Workload& workload, const GpuGemmSchedule& gemm_schedule);

  GpuGemmSchedule schedule;
  int matrix_count = 1;
  int words_per_tap = 0;  // The number of words that hold one pixel's channels, rounded up.
  int depth = 0;
  int vectors_per_phase = 0;
  int vector_count = 0;         // The number of vectors of columns in one matrix.
  int words_per_load = 1;       // The number of words of an LHS row that one load reads.
  bool has_byte_loads = false;  // Whether the input is loaded bytewise, because it is not word-aligned.
  // Whether each row's sum is needed. Weights are multiplied as w - 128, which is exact only for the zero point 128.
  bool has_row_sums = false;
  bool has_unaligned_rhs = false;  // Whether the RHS is an activation that must be loaded one word at a time.

  [[nodiscard]] int get_channels_per_word() const { return is_quantized ? 4 : 1; }
  [[nodiscard]] int get_block_rows() const { return schedule.threads_m * schedule.tile_rows; }
  [[nodiscard]] int get_block_vectors() const { return schedule.threads_n * schedule.tile_vectors; }
  [[nodiscard]] int get_grid_m() const;
  [[nodiscard]] int get_grid_n() const;
  [[nodiscard]] std::int64_t get_block_count() const;
  [[nodiscard]] int get_stage_depth() const { return kGpuLanes * schedule.stage_depth * schedule.sliced_k; }
  // Returns the number of stages in each split-k slice.
  [[nodiscard]] int get_stage_count() const;
  [[nodiscard]] bool has_k_remainder() const {
    return depth != get_stage_count() * get_stage_depth() * schedule.split_k;
  }

  // A stage is copied in fragments of one load each, which are assigned to the threads round-robin.
  [[nodiscard]] int count_lhs_fragments() const { return get_block_rows() * get_stage_depth() / words_per_load; }
  [[nodiscard]] int count_rhs_fragments() const { return get_block_vectors() * get_stage_depth(); }
  [[nodiscard]] int count_iterations(int fragment_count) const;

  // Shared memory holds the LHS rows, an odd number of vectors apart to avoid bank conflicts, and then the RHS by
  // depth. With sliced-k, it afterwards holds each slice's sums.
  [[nodiscard]] int get_shared_row_stride() const { return ((get_stage_depth() / kGpuLanes) | 1) * kGpuLanes; }
  [[nodiscard]] int get_shared_tile_words() const;
  [[nodiscard]] int get_slice_words() const { return get_block_rows() * get_block_vectors() * kGpuLanes; }
  [[nodiscard]] int get_shared_bytes() const;
  // Returns the estimated registers per thread.
  [[nodiscard]] int estimate_registers() const;

  // Packed weights are ordered by matrix, depth and column. Winograd's matrices are followed by one for each tap of
  // the untransformed filter, which the direct fallback reads.
  [[nodiscard]] int get_packed_matrix_count() const {
    return matrix_count + (schedule.is_winograd() ? shape.y.window.size * shape.x.window.size : 0);
  }
  [[nodiscard]] std::int64_t get_packed_words() const {
    return std::int64_t{get_packed_matrix_count()} * depth * vector_count * kGpuLanes;
  }
  // Scratch holds Winograd's transformed rows, by position, row and channel; then, if the epilogue is a separate
  // launch, the partial sums by split-k slice, matrix, row and column; and then the guard's flag for each Winograd
  // tile.
  [[nodiscard]] bool has_epilogue_launch() const { return is_guarded() || schedule.split_k > 1; }
  struct ScratchWords {
    Size transformed;
    Size partial;
    Size flags;
  };
  [[nodiscard]] ScratchWords get_scratch_words() const;
  // These two functions return nominal values.
  [[nodiscard]] std::int64_t get_transformed_words() const { return get_scratch_words().transformed.nominal(); }
  [[nodiscard]] std::int64_t get_partial_words() const { return get_scratch_words().partial.nominal(); }
};

}  // namespace hone
