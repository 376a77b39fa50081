#pragma once

#include <array>
#include <concepts>
#include <utility>

#include "generators/common/kernel_generator.h"
#include "generators/common/strict_math.h"
#include "schedules/cpu/gemm_layout.h"
#include "schedules/gpu/gemm_layout.h"

// Index arithmetic shared by the kernels and their weight packing functions.
namespace hone::generators {

// The prefetch distance along an image row, in Winograd tiles.
inline constexpr int kPrefetchTileDistance = 2;

// Returns the first N variables of `domain`, for a structured binding.
template <int N>
std::array<Halide::RVar, N> get_rvars(const RDom& domain) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return std::array{domain[I]...};
  }(std::make_integer_sequence<int, N>{});
}

// Returns the values of `stage` as a Tuple, even if it has only one.
inline Tuple get_values(const Halide::FuncRef& stage) { return stage.size() == 1 ? Tuple(Expr(stage)) : Tuple(stage); }

// Return the quotient and the remainder of a non-negative `value` and a positive `divisor`. For a divisor that is not a
// constant, Halide's signed operators would add corrections for signs and for zero.
inline Expr divide_index(const Expr& value, const Expr& divisor) {
  if (Halide::Internal::is_const(divisor)) return value / divisor;
  return unsafe_promise_clamped(Halide::div_round_to_zero(value, divisor), 0, value);
}
inline Expr wrap_index(const Expr& value, const Expr& divisor) {
  if (Halide::Internal::is_const(divisor)) return value % divisor;
  return unsafe_promise_clamped(Halide::mod_round_to_zero(value, divisor), 0, divisor - 1);
}

struct IndexRange {
  // NOLINTNEXTLINE(modernize-pass-by-value): `extent` is often an int.
  IndexRange(const std::convertible_to<Expr> auto& extent) : first(0), size(extent) {}
  // Makes the range at index `part` among the `part_count` nearly equal ranges that partition [0, count).
  IndexRange(const KernelGenerator& kernel, const Size& count, const Size& part_count, const Expr& part)
      : size(kernel.to_expr(floor_div(count, part_count))) {
    first = part * size;
    if (floor_mod(count, part_count) == 0) return;
    const Expr remainder = kernel.to_expr(floor_mod(count, part_count));
    first += min(part, remainder);
    size += select(part < remainder, 1, 0);
  }
  Expr first;
  Expr size;
};

// Makes a reduction domain from ranges, or from extents that start at 0. The first of `axes` is the innermost.
inline RDom make_rdom(std::initializer_list<IndexRange> axes) {
  Halide::Region region;
  for (const IndexRange& axis : axes) region.emplace_back(axis.first, axis.size);
  return {region};
}

// Decodes a linear task index into coordinates along several axes. The first axis added varies fastest.
class TaskGrid {
 public:
  explicit TaskGrid(const KernelGenerator& kernel) : TaskGrid(kernel, kernel.task) {}
  TaskGrid(const KernelGenerator& kernel, Expr task) : kernel_(&kernel), task_(std::move(task)) {}

  IndexRange split_axis(const Size& extent, const Size& part_count) {
    return {*kernel_, extent, part_count, add_axis(part_count)};
  }
  // Adds an axis of size `part_count`, and returns the task's coordinate along it.
  Expr add_axis(const Size& part_count) {
    const Expr part = wrap_index(divide_index(task_, kernel_->to_expr(count_)), kernel_->to_expr(part_count));
    count_ *= part_count;
    return part;
  }
  [[nodiscard]] const Size& count() const { return count_; }

 private:
  const KernelGenerator* kernel_;
  Expr task_;
  Size count_ = 1;
};

// Decodes index (x, y) of a transform's inputs or outputs into a pixel of the tile and a range of channels. For the
// taps of Strassen's transform, `pixel_x` is the range of input channels.
struct TileElement {
  TileElement(const GemmShape& gemm, const Expr& x, const Expr& y) : pixel_x(x), pixel_y(y), part(0) {
    if (!gemm.is_strassen()) return;
    pixel_x = x / 2 + y / 2 * 2;
    pixel_y = 0;
    part = x % 2 + y % 2 * 2;
  }
  Expr pixel_x;
  Expr pixel_y;
  Expr part;
};

// Maps a GEMM column to its output channel and transposed-convolution phase.
struct ColumnCoordinates {
  Expr phase;
  Expr channel;
  Expr index;  // The column's index in the weight matrix.
  Expr is_valid;

  // Locates `lane` of `vector` within `filter_group`, on a GPU.
  ColumnCoordinates(const GpuGemmLayout& gemm, const Expr& filter_group, const Expr& vector, const Expr& lane) {
    const int channel_count = gemm.shape.output_channels;
    phase = gemm.shape.get_phase_count() > 1 ? min(vector / gemm.vectors_per_phase, gemm.shape.get_phase_count() - 1)
                                             : Expr(0);
    const Expr first = (vector - phase * gemm.vectors_per_phase) * kGpuLanes;
    // A predicate that is uniform across lanes keeps the store vectorized.
    is_valid = channel_count % kGpuLanes == 0 ? first < channel_count : first + lane < channel_count;
    channel = filter_group * channel_count + first + lane;
    index = phase * channel_count + channel;
  }

  // Locates `lane` of `vector` within `panel`, on a CPU. Panel indices run across all filter groups. `part` is
  // Strassen's range of output channels.
  ColumnCoordinates(const CpuGemmLayout& gemm, const Expr& panel, const Expr& vector, const Expr& lane,
                    const Expr& part = 0) {
    const bool is_grouped = gemm.shape.group_count > 1;
    const Expr linear_index = (is_grouped ? panel % gemm.panel_count : panel) * gemm.schedule.tile_vectors + vector;
    const bool has_phases = gemm.shape.get_phase_count() > 1;
    phase = has_phases ? min(linear_index / gemm.vectors_per_phase, gemm.shape.get_phase_count() - 1) : Expr(0);
    const Expr first = (linear_index - phase * gemm.vectors_per_phase) * gemm.lane_count;
    channel = first + lane;
    const int part_width = gemm.shape.output_channels / gemm.part_count;
    const bool is_always_valid =
        gemm.get_total_panel_count() * gemm.get_panel_width() * gemm.part_count == gemm.shape.get_column_count();
    // A predicate that is uniform across lanes is a branch, which is much cheaper than a masked store.
    const Expr tested_channel = part_width % gemm.lane_count == 0 ? first : channel;
    is_valid = is_always_valid ? Halide::Internal::const_true() : tested_channel < part_width;
    if (gemm.is_strassen()) channel += part * part_width;
    if (is_grouped) channel += panel / gemm.panel_count * gemm.shape.output_channels;
    index = phase * gemm.shape.output_channels + channel;
  }
};

// Maps an element of a depth slice to the input window. (x, y) is a pixel of the Winograd tile, or else a K block.
struct DepthCoordinates {
  DepthCoordinates(const CpuGemmLayout& gemm, const Expr& element, const Expr& slice, const Expr& segment_index,
                   const Expr& x, const Expr& y)
      : segment(segment_index + y),
        offset(slice * gemm.slice_depth + element),
        is_valid(Halide::Internal::const_true()) {
    if (!gemm.is_transformed()) offset += x * (gemm.slice_count * gemm.slice_depth);
    if (gemm.has_k_remainder()) is_valid = offset < gemm.contiguous_depth;
    if (gemm.slice_depth % gemm.get_operands_per_vector() != 0) is_valid = is_valid && element < gemm.slice_depth;
  }
  Expr segment;  // Index of the contiguous input segment: a window row, or else a tap.
  Expr offset;   // Element offset within the segment.
  Expr is_valid;
};

// A row of a GEMM. Its index may be past the end of its row group, which by default is all of the rows.
struct GemmRow {
  // NOLINTNEXTLINE(modernize-pass-by-value): `row` is often a loop variable.
  GemmRow(const std::convertible_to<Expr> auto& row) : index(row) {}

  [[nodiscard]] Expr get_end(const KernelGenerator& kernel, const GemmShape& gemm) const {
    return group_end.defined() ? group_end : kernel.to_expr(gemm.sizes.row_count);
  }

  Expr index;
  Expr group_end;
  Expr image;  // The index of the image, which is defined only if the row group is within one.
};

// Maps a GEMM row to its Winograd tile or window position. Rows past the end are clamped to the group's last row.
struct RowCoordinates {
  RowCoordinates(const KernelGenerator& kernel, const GemmShape& gemm, const GemmRow& row);
  Expr image;
  Expr y;  // (x, y) is the row's first window position, in output steps.
  Expr x;
};

// Tests whether `coordinate`, which may be negative, is in [0, extent).
inline Expr is_in_bounds(const Expr& coordinate, const Expr& extent) {
  return cast<std::uint32_t>(coordinate) < cast<std::uint32_t>(extent);
}

// Tests whether the vector `offset` is in [0, extent) and the scalar `is_row_inside` holds, with one vector comparison.
inline Expr is_in_row(const Expr& offset, const Expr& extent, const Expr& is_row_inside) {
  return cast<std::uint32_t>(offset) < cast<std::uint32_t>(extent) * cast<std::uint32_t>(is_row_inside);
}

// The input pixel at (offset_x, offset_y) from the origin of a GEMM row's window.
struct InputIndex {
  InputIndex(const KernelGenerator& kernel, const GemmShape& gemm, const GemmRow& row, const Expr& offset_y,
             const Expr& offset_x, bool may_overrun);
  Expr is_inside;
  Expr index;  // The pixel's linear index. Outside the image, it is the nearest pixel's on a CPU, and 0 on a GPU.
};

// The output pixel for pixel (x, y) of a GEMM row and the phase of `column`. `is_valid` is false outside the output.
struct OutputIndex {
  OutputIndex(const KernelGenerator& kernel, const GemmShape& gemm, const GemmRow& row, const Expr& x, const Expr& y,
              const ColumnCoordinates& column);
  Expr pixel;
  Expr is_valid;
};

// Returns the index of a weight in the packed buffer, in operands. CpuGemmLayout describes the layout.
inline Expr get_packed_index(const CpuGemmLayout& gemm, const Expr& packed_panel, const Expr& column, const Expr& k,
                             const Expr& step, const Expr& slice, const Expr& segment_index) {
  const Expr step_index = (segment_index * gemm.get_step_count() + step) * gemm.slice_count + slice;
  return packed_panel * static_cast<int>(gemm.get_panel_bytes() / gemm.get_operand_bytes()) +
         gemm.get_header_bytes() / gemm.get_operand_bytes() +
         (step_index * gemm.get_panel_width() + column) * gemm.instruction.k + k;
}

// Returns the index of a 32-bit header word of `packed_panel` in the packed buffer.
inline Expr get_header_index(const CpuGemmLayout& gemm, const Expr& packed_panel, const Expr& column, const Expr& row) {
  return packed_panel * static_cast<int>(gemm.get_panel_bytes() / 4) + row * gemm.get_panel_width() + column;
}

// Returns the int32 zero point of a quantized GEMM's input, which is an activation if the layer has one for it.
inline Expr load_input_zero_point(const KernelGenerator& kernel) {
  return kernel.spec.workload.operands.empty() ? kernel.load_int(kernel.offsets.input.zero_point)
                                               : cast<std::int32_t>(kernel.load_operand(0, 0));
}

inline Halide::Type get_operand_type(const CpuGemmLayout& gemm, bool is_weight) {
  if (gemm.instruction.operand == OperandType::bytes)
    return is_weight && gemm.instruction.weight_offset > 0 ? Halide::Int(8) : Halide::UInt(8);
  // Only a micro-kernel computes with fp16 operands, so Halide sees their bits.
  return gemm.instruction.operand == OperandType::f32 ? Halide::Float(32) : Halide::Int(16);
}

inline Halide::Type get_accumulator_type(const CpuGemmLayout& gemm) {
  return gemm.instruction.operand == OperandType::f32 || gemm.is_fp16() ? Halide::Float(32) : Halide::Int(32);
}

}  // namespace hone::generators
