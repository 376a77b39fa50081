// The schedule space of the CPU GEMM.
#include <algorithm>
#include <limits>

#include "schedules/cpu/gemm_layout.h"
#include "schedules/cpu/sparse_search_space.h"
#include "schedules/enumeration.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

constexpr int kMaxTileRows = 16;
constexpr int kMaxTileVectors = 8;
constexpr int kMaxUnroll = 8;
constexpr int kMaxPositions = 100;
constexpr int kMaxFp16TileRows = 12;  // The micro-kernel has a general register for each row.
// The relative error of a sum of 16-bit operands that share a scale grows as the square root of their number.
constexpr int kMaxInt16Depth = 4096;
constexpr std::int64_t kMaxLhsBytes = std::int64_t{8} << 20;
constexpr std::int64_t kMaxGrowthPerTile = std::int64_t{2} << 20;
constexpr std::int64_t kLargeWeightBytes = std::int64_t{10} << 20;
constexpr std::int64_t kMinMultipliesPerByte = 8;

// Transformed inputs and weights must fit in int16, and so must their sums, which the paired product computes.
bool fits_int16(const CpuGemmLayout& gemm) {
  const WinogradTransform y = gemm.get_transform_y();
  const WinogradTransform x = gemm.get_transform_x();
  return (kWinogradInputOffset * compute_infinity_norm(y.input) * compute_infinity_norm(x.input)) +
             (255 * compute_infinity_norm(y.filter) * compute_infinity_norm(x.filter)) <=
         std::numeric_limits<std::int16_t>::max();
}

// Winograd's larger weights stay resident, and a layer with only a few tiles cannot amortize them.
bool is_weight_growth_bounded(const CpuGemmLayout& gemm) {
  const auto direct_bytes =
      std::int64_t{gemm.shape.get_depth()} * gemm.shape.get_column_count() * gemm.get_operand_bytes();
  return gemm.get_packed_bytes() - direct_bytes <= kMaxGrowthPerTile * gemm.row_count;
}

// Returns whether large transformed weights save too few multiplies, relative to some smaller tile, for the memory that
// they add. That happens on a small image, and sooner with a stride.
bool has_wasted_weights(const Workload& workload, const CpuGemmLayout& gemm) {
  if (gemm.get_packed_bytes() <= kLargeWeightBytes) return false;
  for (int y = std::min(2, gemm.algorithm.winograd_y); y <= gemm.algorithm.winograd_y; ++y) {
    for (int x = std::min(2, gemm.algorithm.winograd_x); x <= gemm.algorithm.winograd_x; ++x) {
      const GemmShape smaller(workload, {y, x}, 1);
      const std::int64_t saved_multiplies = (std::int64_t{smaller.row_count} * smaller.get_position_count()) -
                                            (std::int64_t{gemm.row_count} * gemm.get_position_count());
      const int added_bytes = (gemm.get_position_count() - smaller.get_position_count()) * gemm.get_operand_bytes();
      if (added_bytes > 0 && saved_multiplies < kMinMultipliesPerByte * added_bytes) return true;
    }
  }
  return false;
}

// Strassen saves a small fraction of the multiplies, so it may enlarge large weights only in a layer with many pixels.
bool is_strassen_worth_its_weights(const CpuGemmLayout& gemm) {
  constexpr double kSmallGrowthBytes = 3 << 19;
  constexpr double kMinSavedMultipliesPerByte = 24;
  const double weight_count = 1.0 * gemm.shape.get_depth() * gemm.shape.get_column_count();
  const double packed_count = weight_count * gemm.get_position_count() / (gemm.part_count * gemm.part_count);
  const double added_bytes = (packed_count * gemm.get_operand_bytes()) - (weight_count * gemm.get_operand_bytes());
  const double pixel_count = static_cast<double>(gemm.shape.batch.nominal()) * gemm.shape.x.input;
  const double saved_multiplies = (weight_count * pixel_count) - (packed_count * gemm.row_count);
  return saved_multiplies > 0 &&
         (added_bytes <= kSmallGrowthBytes || saved_multiplies >= kMinSavedMultipliesPerByte * added_bytes);
}

// A transform's rounding error grows with its size, so narrower operands allow fewer positions in each phase.
int get_max_phase_positions(const Workload& workload, const GemmAlgorithm& algorithm, const Target& target) {
  constexpr int kMaxFp16Positions = 4;
  constexpr int kMaxFloat32Positions = 8;
  if (algorithm.is_16_bit && target.find_instruction(OperandType::f16) != nullptr) return kMaxFp16Positions;
  return workload.is_quantized() || algorithm.is_16_bit ? kMaxPhasePositions : kMaxFloat32Positions;
}

// The errors of the two axes multiply. The limit admits F(5x5,3x3) and F(4x6,3x3), with 2.3 times F(4x4,3x3)'s error.
bool is_error_bounded(const CpuGemmLayout& gemm) {
  constexpr int kMaxPositionSum = 14;
  return count_phase_positions(gemm.outputs_y, gemm.shape.y.window) +
             count_phase_positions(gemm.outputs_x, gemm.shape.x.window) <=
         kMaxPositionSum;
}

// The micro-kernel of depth pairing is for AVX2.
bool can_pair_by_depth(const Target& target) { return target.vector_bytes == 32; }

// Many rows of Gelu's results fail the guard, which is cheap only with the micro-kernel's unpaired fallback.
bool suits_gelu_input(const CpuGemmLayout& gemm) {
  return !gemm.algorithm.mixes_channels() || gemm.has_unpaired_fallback();
}

bool is_algorithm_legal(const Workload& workload, const GemmAlgorithm& algorithm, const Target& target) {
  if (!can_use_winograd(make_conv_shape(workload), algorithm, get_max_phase_positions(workload, algorithm, target)))
    return false;
  if (algorithm.strassen_levels != 0 && !can_use_strassen(workload, algorithm.strassen_levels)) return false;
  CpuGemmSchedule unpaired = CpuGemmSchedule::make_minimal(algorithm);
  unpaired.paired_rows = 0;
  const CpuGemmLayout gemm(workload, unpaired, target);
  if (algorithm.mixes_channels()) {
    if (!workload.has_packed_weights()) return false;
    // Floats are equilibrated by one scale for each row of the weights, which would have to apply to every group.
    if (!gemm.is_quantized && gemm.shape.group_count > 1) return false;
  }
  // The sum of two operands must fit in an operand, and the LHS must be a broadcast vector that can be added to.
  if (algorithm.is_paired && (gemm.instruction.operand == OperandType::bytes || gemm.instruction.holds_lhs))
    return false;
  // int16 is faster than float32 only with an instruction that sums several products in each lane.
  if (algorithm.is_16_bit && (gemm.is_quantized || (gemm.instruction.k == 1 && !gemm.is_fp16()))) return false;
  // The pixels of a Strassen tile would share one int16 step, which is too coarse for a pixel with one large channel.
  if (gemm.is_strassen()) return !algorithm.is_16_bit && is_strassen_worth_its_weights(gemm);
  return !algorithm.is_winograd() ||
         (gemm.get_position_count() <= kMaxPositions && is_error_bounded(gemm) && is_weight_growth_bounded(gemm) &&
          !has_wasted_weights(workload, gemm) && (!gemm.is_quantized || fits_int16(gemm)));
}

bool is_loop_nest_legal(const Workload& workload, const CpuGemmSchedule& s, const Target& target) {
  if (!is_in_range(s.tile_rows, 1, kMaxTileRows) || !is_in_range(s.tile_vectors, 1, kMaxTileVectors) ||
      !is_in_range(s.paired_rows, 0, s.tile_rows) || !is_in_range(s.unroll, 1, kMaxUnroll) || s.k_block_count < 1 ||
      s.block_tiles < 1) {
    return false;
  }
  const CpuGemmLayout gemm(workload, s, target);
  const MultiplyInstruction& instruction = gemm.instruction;
  if (s.is_depth_paired != 0 && (s.is_depth_paired != 1 || s.unroll > 1 || s.paired_rows != s.tile_rows ||
                                 !can_pair_by_depth(target) || (s.prefetch_input && !s.is_winograd()))) {
    return false;
  }
  if (gemm.is_fp16() && (s.tile_vectors % 2 != 0 || s.tile_rows > kMaxFp16TileRows)) return false;
  if (gemm.count_registers() > target.vector_registers || s.tile_rows % instruction.m != 0) return false;
  // A micro-kernel has its own loop.
  if (instruction.has_microkernel && (s.unroll > 1 || s.prefetch_weights || s.prefetch_input || s.prefetch_output))
    return false;
  if (instruction.holds_lhs && s.unroll * instruction.k > gemm.get_operands_per_vector()) return false;
  if (s.k_block_count > 1 && (gemm.is_transformed() || s.k_block_count != gemm.get_position_count() ||
                              gemm.positions_x > gemm.contiguous_depth)) {
    return false;
  }
  if (gemm.is_strassen() && gemm.vectors_per_phase % s.tile_vectors != 0) return false;
  if (s.prefetch_weights && !workload.has_packed_weights()) return false;
  if (s.prefetch_input && !s.is_winograd() && !gemm.shape.has_contiguous_input()) return false;
  // Each kernel has one canonical schedule, so `block_tiles` is no larger than a block's actual tile count. A
  // stored schedule may instead be canonical for a single row group.
  const int tile_count = ceil_div(gemm.row_count, s.tile_rows);
  const bool is_canonical = s.block_tiles == gemm.get_tiles_per_block() ||
                            s.block_tiles == ceil_div(tile_count, ceil_div(tile_count, s.block_tiles));
  return s.tile_rows <= round_up(gemm.row_count, instruction.m) &&
         s.tile_vectors <= gemm.shape.get_phase_count() * gemm.vectors_per_phase && is_canonical &&
         is_in_range(s.column_groups, 1, gemm.panel_count) && gemm.get_step_count() % s.unroll == 0 &&
         (s.block_tiles == 1 || gemm.get_lhs_bytes() <= kMaxLhsBytes) &&
         gemm.get_packed_bytes() <= std::numeric_limits<std::int32_t>::max();
}

// Returns 1, and the counts that leave a depth of 64 to 512 in each k block.
std::set<int> list_k_block_counts(const ConvShape& shape) {
  std::set<int> counts{1};
  for (int count = shape.get_segment_count(); shape.get_depth() / count >= 64; count *= 2) {
    if (shape.get_depth() / count <= 512) counts.insert(count);
  }
  return counts;
}

std::set<int> list_block_sizes(int tile_count) {
  std::set<int> sizes;
  for (const int size : {1, 2, 3, 4, 6, 8, 14, 28}) sizes.insert(ceil_div(tile_count, ceil_div(tile_count, size)));
  return sizes;
}

}  // namespace

template <>
bool ScheduleSpace<CpuGemmSchedule>::contains(const CpuGemmSchedule& s) const {
  if (s.is_sparse != 0) return is_sparse_schedule_legal(workload, s, target);
  if (!is_algorithm_legal(workload, s.get_algorithm(), target) || !is_loop_nest_legal(workload, s, target))
    return false;
  const CpuGemmLayout gemm(workload, s, target);
  return (s.is_16_bit == 0 || gemm.get_lhs_row_depth() <= kMaxInt16Depth) &&
         (!workload.follows_gelu || suits_gelu_input(gemm));
}

template <>
CpuGemmSchedule ScheduleSpace<CpuGemmSchedule>::adapt(CpuGemmSchedule s) const {
  if (!can_use_strassen(workload, s.strassen_levels)) s.strassen_levels = 0;
  if (s.strassen_levels > 0) s.k_block_count = 1;
  if (!s.is_paired()) s.is_depth_paired = 0;
  if (s.is_depth_paired != 0) {
    s.paired_rows = s.tile_rows;
    s.unroll = 1;
  }
  const CpuGemmLayout gemm(workload, s, target);
  s.block_tiles = gemm.get_tiles_per_block();
  s.column_groups = std::min(s.column_groups, gemm.panel_count);
  s.prefetch_weights = s.prefetch_weights && workload.has_packed_weights();
  s.prefetch_input =
      s.prefetch_input && (s.is_winograd() || (gemm.shape.has_contiguous_input() && s.is_depth_paired == 0));
  if (gemm.instruction.holds_lhs) s.unroll = std::min(s.unroll, gemm.get_operands_per_vector() / gemm.instruction.k);
  while (gemm.get_step_count() % s.unroll != 0) --s.unroll;
  if (gemm.instruction.has_microkernel) {
    s.unroll = 1;
    s.prefetch_weights = s.prefetch_input = s.prefetch_output = false;
  }
  return s;
}

template <>
std::vector<CpuGemmSchedule> ScheduleSpace<CpuGemmSchedule>::enumerate(const DeviceInfo& device,
                                                                       int thread_count) const {
  using S = CpuGemmSchedule;
  const auto make_layout = [&](const S& s) { return CpuGemmLayout(workload, s, target); };
  std::vector<S> all(1);
  expand_field(all, &S::winograd_y, {1, 2, 3, 4, 5, 6});
  expand_field(all, &S::winograd_x, {1, 2, 3, 4, 5, 6});
  expand_field(all, &S::paired_rows, {0, 1});
  expand_field(all, &S::strassen_levels, {0, 1, 2});
  if (math_mode == MathMode::mixed) expand_field(all, &S::is_16_bit, {0, 1});
  const bool is_symmetric = workload.window.y == workload.window.x && workload.input.height == workload.input.width;
  std::erase_if(all, [&](const S& s) {
    return (is_symmetric && s.winograd_y > s.winograd_x) || !is_algorithm_legal(workload, s.get_algorithm(), target);
  });

  expand_field(all, &S::tile_vectors, {1, 2, 3, 4, 5, 8});
  expand_field(all, &S::tile_rows, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14});
  std::erase_if(all, [&](const S& s) {
    // A tile that uses at most half of the registers is kept only if the layer has no more rows to add.
    const CpuGemmLayout gemm = make_layout(s);
    return !is_loop_nest_legal(workload, s, target) || (2 * gemm.count_registers() <= target.vector_registers &&
                                                        2 * s.tile_rows <= std::min(gemm.row_count, kMaxTileRows - 2));
  });
  // With 16 registers a paired tile has only 8 accumulators, and an unpaired row's two consecutive multiplies would
  // wait for each other. Depth pairing treats every row alike.
  for (S& s : all) s.is_depth_paired = s.is_paired() && can_pair_by_depth(target) ? 1 : 0;
  // Pairing two rows in three loads the multipliers and the adders equally.
  expand_field(all, &S::paired_rows, [](const S& s) {
    if (s.is_depth_paired != 0) return std::set{s.tile_rows};
    return s.is_paired() ? std::set{std::max(1, 2 * s.tile_rows / 3), ceil_div(2 * s.tile_rows, 3)} : std::set{0};
  });
  const std::set<int> k_block_counts = list_k_block_counts(make_conv_shape(workload));
  expand_field(all, &S::k_block_count,
               [&](const S& s) { return s.is_winograd() || s.strassen_levels > 0 ? std::set{1} : k_block_counts; });
  expand_field(all, &S::block_tiles, [&](const S& s) { return list_block_sizes(make_layout(s).row_tile_count); });
  expand_field(all, &S::column_groups, [&](const S& s) {
    return std::set{1, make_layout(s).get_task_count() < kTasksPerThread * thread_count ? thread_count : 1};
  });

  const auto exceeds_l2 = [&](const TensorDesc& tensor) {
    return tensor.get_element_count() * get_element_size(workload.type) > device.l2_bytes;
  };
  for (S& s : all) {
    const CpuGemmLayout gemm = make_layout(s);
    s.unroll = s.is_paired() ? 1 : 2;
    if (gemm.instruction.holds_lhs) s.unroll = gemm.get_operands_per_vector() / gemm.instruction.k;
    s.prefetch_weights = gemm.get_packed_bytes() > 100'000;
    s.prefetch_input = exceeds_l2(workload.input) && (s.is_winograd() || s.block_tiles == 1);
    s.prefetch_output = !s.is_winograd() || exceeds_l2(workload.output);
    s = adapt(s);
  }
  all.append_range(list_sparse_schedules(workload, target, thread_count));
  return all;
}

}  // namespace hone
