#include "schedules/tensor_cores/layout.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace hone {
namespace {

TensorCoreMode select_mode(const Workload& workload, const TensorCoreSchedule& schedule) {
  if (workload.is_quantized()) return TensorCoreMode::int8;
  return schedule.is_16_bit != 0 ? TensorCoreMode::fp16 : TensorCoreMode::tf32;
}

GpuGemmSchedule make_equivalent_schedule(const TensorCoreSchedule& s, TensorCoreMode mode) {
  const int lhs_words_per_step = mode == TensorCoreMode::fp16 ? 2 * kMmaWords : kMmaWords;
  return {.split_k = s.split_k,
          .threads_m = s.warps_m * s.warp_rows,
          .threads_n = s.warps_n * s.warp_columns / kGpuLanes,
          .stage_depth = s.stage_steps * lhs_words_per_step / kGpuLanes};
}

}  // namespace

TensorCoreLayout::TensorCoreLayout(const Workload& workload, const TensorCoreSchedule& tensor_core_schedule)
    : schedule(tensor_core_schedule),
      mode(select_mode(workload, schedule)),
      gemm(workload, make_equivalent_schedule(schedule, mode)) {}

int TensorCoreLayout::get_rhs_depth() const {
  return mode == TensorCoreMode::fp16 ? round_up(gemm.depth, 2 * kGpuLanes) / 2 : gemm.depth;
}

int TensorCoreLayout::get_shared_bytes() const {
  return std::max(schedule.stage_count * get_stage_bytes(), 4 * get_block_rows() * get_sum_row_words());
}

int TensorCoreLayout::estimate_registers() const {
  constexpr int kIndexRegisters = 32;
  const int row_tiles = schedule.warp_rows / kMmaRows;
  const int column_tiles = schedule.warp_columns / kMmaColumns;
  const int sums = 4 * row_tiles * (column_tiles + (gemm.has_row_sums || mode == TensorCoreMode::fp16 ? 1 : 0));
  const int fragments = ((4 * row_tiles) + (2 * column_tiles)) * (mode == TensorCoreMode::tf32 ? 3 : 1);
  const bool is_padded = gemm.shape.y.is_padded() || gemm.shape.x.is_padded();
  const int row_origins =
      get_block_rows() / get_lhs_pass_rows() * ((is_padded ? 4 : 2) + (gemm.has_byte_loads ? 4 : 0));
  return sums + fragments + row_origins + kIndexRegisters;
}

std::int64_t TensorCoreLayout::get_rhs_offset() const {
  return mode == TensorCoreMode::fp16 ? get_column_factor_offset() + get_column_factor_count() : 0;
}

std::int64_t TensorCoreLayout::get_packed_words() const {
  return get_rhs_offset() + (std::int64_t{get_rhs_depth()} * get_column_factor_count());
}

}  // namespace hone
