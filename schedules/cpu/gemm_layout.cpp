#include "schedules/cpu/gemm_layout.h"

#include <algorithm>
#include <functional>

#include "support/arithmetic.h"

namespace hone {
namespace {

// An image with this many window positions has enough rows to reuse the weights and to amortize a partial last tile.
constexpr int kMinSeparateImageSteps = 512;
// A line is a row group if it has this many register tiles, and its image's input or output has this many bytes.
constexpr int kMinSeparateLineTiles = 24;
constexpr std::int64_t kLargeImageBytes = std::int64_t{16} << 20;

int count_large_image_steps(const Workload& workload, const ConvShape& shape) {
  const std::int64_t input_elements = std::int64_t{shape.y.window.stride} * shape.x.window.stride * shape.pixel_stride;
  const std::int64_t output_elements = std::int64_t{shape.get_phase_count()} * workload.output.get_pixel_stride();
  const auto element_bytes = static_cast<std::int64_t>(get_element_size(workload.type));
  return static_cast<int>(ceil_div(kLargeImageBytes / element_bytes, std::max(input_elements, output_elements)));
}

// Returns the row groups for the sizes that `project` maps the layout's to. Nominal sizes avoid symbolic arithmetic.
RowGroups make_row_groups(const CpuGemmLayout& gemm, const auto& project) {
  const auto get_size = [&](const Size& size) -> Size { return std::invoke(project, size); };
  const auto is_at_least = [](const Size& value, int minimum) { return min_size(floor_div(value, minimum), 1); };
  const Size batch = get_size(gemm.shape.batch);
  const Size tiles_y = get_size(gemm.sizes.tiles_y);
  const Size tiles_x = get_size(gemm.sizes.tiles_x);
  const Size step_count = get_size(gemm.shape.y.sizes.step_count) * get_size(gemm.shape.x.sizes.step_count);
  // This flag is 0 or 1. A dynamic kernel evaluates it at run time.
  const Size is_per_line = is_at_least(tiles_x, kMinSeparateLineTiles * gemm.schedule.tile_rows) *
                           is_at_least(step_count, gemm.min_large_image_steps);
  const auto select_size = [&](const Size& per_line, const Size& otherwise) {
    return otherwise + (is_per_line * (per_line - otherwise));
  };
  return {select_size(batch * tiles_y, gemm.is_per_image ? batch : 1),
          select_size(1, gemm.is_per_image ? tiles_y : batch * tiles_y) * tiles_x};
}

// Transformed values, and weights with a zero point for each channel, need 16 bits.
const MultiplyInstruction& select_instruction(const Workload& workload, const GemmAlgorithm& algorithm,
                                              const Target& target) {
  if (!workload.is_quantized()) {
    if (!algorithm.is_16_bit) return *target.find_instruction(OperandType::f32);
    const MultiplyInstruction* fp16 = target.find_instruction(OperandType::f16);
    return fp16 != nullptr ? *fp16 : *target.find_instruction(OperandType::i16);
  }
  const bool needs_i16 = algorithm.is_winograd() || algorithm.strassen_levels > 0 ||
                         workload.weight_zero_points == WeightZeroPoints::per_channel;
  return needs_i16 ? *target.find_instruction(OperandType::i16) : target.get_integer_instruction();
}

// Returns the fraction of the taps along `axis` that are inside the image for any of `run_length` consecutive windows.
double estimate_inside_fraction(const ConvAxis& axis, int run_length) {
  const WindowAxis& window = axis.window;
  double sum = 0;
  for (int tap = 0; tap < window.size; ++tap) {
    const double offset = (1.0 * tap * window.dilation) - window.pad_before;
    const double first = std::max(0.0, -offset / window.stride);
    const double end = std::min<double>(axis.step_count, (axis.input - offset) / window.stride);
    if (end > first) sum += std::min(1.0, (end - first + run_length - 1) / axis.step_count);
  }
  return sum / window.size;
}

double estimate_inside_fraction(const CpuGemmLayout& gemm) {
  return estimate_inside_fraction(gemm.shape.y, 1) * estimate_inside_fraction(gemm.shape.x, gemm.schedule.tile_rows);
}

}  // namespace

CpuGemmLayout::CpuGemmLayout(const Workload& workload, const CpuGemmSchedule& gemm_schedule, const Target& target)
    : GemmShape(workload, gemm_schedule.get_algorithm(), gemm_schedule.tile_rows),
      schedule(gemm_schedule),
      instruction(select_instruction(workload, algorithm, target)),
      lane_count(target.get_lane_count()),
      target_register_count(target.vector_registers),
      contiguous_depth(shape.input_channels / part_count),
      is_per_image(shape.batch != 1 && shape.y.step_count * shape.x.step_count >= kMinSeparateImageSteps),
      min_large_image_steps(count_large_image_steps(workload, shape)),
      vectors_per_phase(ceil_div(shape.output_channels / part_count, lane_count)),
      panel_count(ceil_div(shape.get_phase_count() * vectors_per_phase, schedule.tile_vectors)) {
  const auto [row_group_count, rows_per_group] = make_row_groups(*this, &Size::nominal);
  has_m_remainder = !try_divide(workload.is_dynamic() ? sizes.tiles_x : rows_per_group, schedule.tile_rows);
  const std::int64_t tiles_per_group = ceil_div(rows_per_group.nominal(), schedule.tile_rows);
  row_tile_count = static_cast<int>(row_group_count.nominal() * tiles_per_group);
  block_count = static_cast<int>(row_group_count.nominal() * ceil_div(tiles_per_group, schedule.block_tiles));

  const OperandType operand = instruction.operand;
  // Byte weights are multiplied as w - weight_offset, so unless that is the zero point each row needs its sum.
  const bool is_offset_exact =
      instruction.weight_offset == 128 && workload.weight_zero_points == WeightZeroPoints::symmetric;
  if (operand == OperandType::bytes && !is_offset_exact) corrected_row_count = schedule.tile_rows;
  if (schedule.is_paired()) {
    slice_count = is_depth_paired() ? 1 : 2;
    corrected_row_count = schedule.paired_rows;
    header_row_count = 1;
  }
  // The header holds each column's correction if it is paired, and then its scale.
  if (!is_quantized && (schedule.is_paired() || algorithm.is_16_bit)) ++header_row_count;

  if (!is_transformed()) {
    (schedule.k_block_count > 1 ? positions_y : segment_count) = shape.get_segment_count();
    positions_x = ceil_div(schedule.k_block_count, positions_y);
    contiguous_depth = shape.get_depth() / shape.get_segment_count();
  }
  slice_depth =
      round_up(ceil_div(contiguous_depth, slice_count * (is_transformed() ? 1 : positions_x)), get_depth_multiple());

  // A row's correction is summed in whole vectors.
  is_lhs_in_place = shape.is_pointwise() && algorithm.is_direct() && operand != OperandType::i16 &&
                    instruction.m == 1 && !has_k_remainder() &&
                    (corrected_row_count == 0 || slice_depth % get_operands_per_vector() == 0);
  // Packing makes a panel contiguous for the tiles that reuse it, and zeroes the rows beyond the depth.
  is_rhs_packed_by_task =
      has_activation_rhs() && (has_k_remainder() || (get_tiles_per_block() > 1 && rhs_row_stride != get_panel_width()));
}

RowGroups CpuGemmLayout::get_row_groups() const { return make_row_groups(*this, std::identity{}); }

int CpuGemmLayout::get_operand_bytes() const {
  if (instruction.operand == OperandType::bytes) return 1;
  return instruction.operand == OperandType::f32 ? 4 : 2;
}

// A quantized layer's padding is the zero point, whose products the bias has already subtracted.
bool CpuGemmLayout::skips_padding_taps() const {
  constexpr double kMaxInsideFraction = 0.9;
  return !is_quantized && !algorithm.is_sparse && schedule.k_block_count > 1 && !shape.has_contiguous_rows() &&
         estimate_inside_fraction(*this) <= kMaxInsideFraction;
}

double CpuGemmLayout::estimate_active_fraction() const {
  return skips_padding_taps() || algorithm.is_sparse ? estimate_inside_fraction(*this) : 1;
}

int CpuGemmLayout::count_accumulator_sets() const {
  constexpr int kMinFloatAccumulators = 7;
  return is_quantized ? 1 : ceil_div(kMinFloatAccumulators, schedule.tile_vectors);
}

int CpuGemmLayout::get_vectors_per_slice() const { return ceil_div(slice_depth, get_operands_per_vector()); }

int CpuGemmLayout::get_tiles_per_block() const { return ceil_div(row_tile_count, block_count); }

bool CpuGemmLayout::has_k_remainder() const {
  return slice_depth * slice_count * (is_transformed() ? 1 : positions_x) != contiguous_depth;
}

int CpuGemmLayout::count_registers() const {
  const int accumulators = schedule.tile_rows * count_row_registers();
  if (schedule.is_paired()) return accumulators + (2 * schedule.tile_vectors) + 4;
  // A micro-kernel streams the weights through its temporaries.
  return accumulators + instruction.temporary_registers + (instruction.has_microkernel ? 0 : schedule.tile_vectors) +
         (instruction.holds_lhs ? schedule.tile_rows / instruction.m : 0);
}

double CpuGemmLayout::count_row_multiplies() const {
  return (schedule.tile_rows * slice_count) -
         (is_depth_paired() ? 1.0 * count_paired_steps() / lane_count : 1) * schedule.paired_rows;
}

std::int64_t CpuGemmLayout::get_panel_bytes() const {
  return get_header_bytes() +
         (std::int64_t{segment_count} * slice_count * slice_depth * get_panel_width() * get_operand_bytes());
}

int CpuGemmLayout::get_lhs_slice_stride() const { return round_up(slice_depth, get_store_width()); }

int CpuGemmLayout::get_lhs_row_stride() const {
  constexpr int kAliasingBytes = 2048;  // Rows whose stride is a multiple of kAliasingBytes map to one or two L1 sets.
  const int operands = get_lhs_row_depth() + (algorithm.is_16_bit ? get_store_width() : 0);
  const bool is_aliased = operands * get_operand_bytes() % kAliasingBytes == 0 && get_interleaved_row_count() == 1;
  return operands + (is_aliased ? kCacheLine / get_operand_bytes() : 0);
}

std::int64_t CpuGemmLayout::get_lhs_position_bytes() const {
  const std::int64_t operands = std::int64_t{get_lhs_row_stride()} * schedule.tile_rows * get_tiles_per_block();
  return (ceil_div(operands * get_operand_bytes(), kCacheLine) | 1) * kCacheLine;
}

}  // namespace hone
