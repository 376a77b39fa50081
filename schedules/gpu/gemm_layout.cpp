#include "schedules/gpu/gemm_layout.h"

#include <algorithm>
#include <numeric>

#include "support/arithmetic.h"

namespace hone {

int get_gpu_lane_count(const Workload& workload) {
  const auto is_aligned = [](const TensorDesc& tensor, DType type) { return tensor.get_alignment(type) >= kGpuLanes; };
  const auto is_operand_aligned = [&](const EpilogueStep& step) {
    return !step.has_tensor_operand() || step.operand.channels == 1 || is_aligned(step.operand, step.operand_type);
  };
  bool is_anchor_aligned = workload.is_gemm() ? make_conv_shape(workload).output_channels % kGpuLanes == 0
                                              : is_aligned(workload.input, workload.type);
  // A Gather loads vectors of its data if the index is the same for all channels.
  if (workload.kind == LayerKind::gather)
    is_anchor_aligned =
        workload.input.channels == 1 && is_aligned(workload.operands[0].tensor, workload.operands[0].type);
  const bool is_vectorizable = is_anchor_aligned && is_aligned(workload.output, workload.get_output_type()) &&
                               std::ranges::all_of(workload.epilogue, is_operand_aligned);
  return is_vectorizable ? kGpuLanes : 1;
}

GpuGemmLayout::GpuGemmLayout(const Workload& workload, const GpuGemmSchedule& gemm_schedule)
    : GemmShape(workload, gemm_schedule.get_algorithm(), gemm_schedule.tile_rows * gemm_schedule.threads_m),
      schedule(gemm_schedule),
      matrix_count(get_position_count() * shape.group_count),
      words_per_tap(ceil_div(shape.input_channels, get_channels_per_word())),
      depth(shape.y.window.size * shape.x.window.size * words_per_tap),
      vectors_per_phase(ceil_div(shape.output_channels, kGpuLanes)),
      vector_count(shape.get_phase_count() * vectors_per_phase),
      has_row_sums(is_quantized && workload.weight_zero_points != WeightZeroPoints::symmetric) {
  int alignment = std::gcd(workload.input.get_alignment(workload.type), shape.input_channels);
  if (schedule.is_winograd()) {
    depth = words_per_tap = round_up(words_per_tap, kGpuLanes);
    alignment = kGpuLanes;
  }
  words_per_load = alignment == kGpuLanes * get_channels_per_word() ? kGpuLanes : 1;
  has_byte_loads = alignment < get_channels_per_word();
  has_unaligned_rhs = has_activation_rhs() && std::gcd(workload.operands[0].tensor.get_alignment(DType::f32),
                                                       shape.output_channels) < kGpuLanes;
}

int GpuGemmLayout::get_grid_m() const { return ceil_div(row_count, get_block_rows()); }

int GpuGemmLayout::get_grid_n() const { return ceil_div(vector_count, get_block_vectors()); }

std::int64_t GpuGemmLayout::get_block_count() const {
  return std::int64_t{get_grid_m()} * get_grid_n() * matrix_count * schedule.split_k;
}

int GpuGemmLayout::get_stage_count() const { return ceil_div(depth, get_stage_depth() * schedule.split_k); }

int GpuGemmLayout::count_iterations(int fragment_count) const {
  return ceil_div(fragment_count, schedule.get_block_size());
}

int GpuGemmLayout::get_shared_tile_words() const {
  return (get_block_rows() * get_shared_row_stride()) + (count_rhs_fragments() * kGpuLanes);
}

int GpuGemmLayout::get_shared_bytes() const {
  return 4 * std::max(get_shared_tile_words(), schedule.sliced_k > 1 ? schedule.sliced_k * get_slice_words() : 0);
}

int GpuGemmLayout::estimate_registers() const {
  constexpr int kIndexRegisters = 24;
  constexpr int kRegistersPerFragment = 3;
  const int sums = schedule.tile_rows * ((schedule.tile_vectors * kGpuLanes) + (has_row_sums ? 1 : 0));
  const int operands = kGpuLanes * (schedule.tile_rows + (2 * schedule.tile_vectors));
  const int fetched =
      (count_iterations(count_lhs_fragments()) * ((has_byte_loads ? 4 : words_per_load) + kRegistersPerFragment)) +
      (count_iterations(count_rhs_fragments()) * (kGpuLanes + kRegistersPerFragment));
  return sums + operands + fetched + kIndexRegisters;
}

GpuGemmLayout::ScratchWords GpuGemmLayout::get_scratch_words() const {
  constexpr int kLineWords = kCacheLine / 4;
  ScratchWords words;
  if (has_epilogue_launch())
    words.partial = sizes.row_count * (std::int64_t{schedule.split_k} * matrix_count * vector_count * kGpuLanes);
  if (schedule.is_winograd()) {
    words.transformed = round_up(sizes.row_count * (std::int64_t{matrix_count} * depth), Size(kLineWords));
    words.flags = sizes.row_count;
  }
  return words;
}

}  // namespace hone
