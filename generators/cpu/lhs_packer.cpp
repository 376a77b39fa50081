#include "generators/cpu/lhs_packer.h"

#include <limits>
#include <numeric>
#include <utility>

#include "generators/common/gemm_indexing.h"
#include "generators/common/guard.h"
#include "generators/common/linear_transform.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

std::vector<double> compute_row_sums(const Matrix& matrix) {
  std::vector<double> sums;
  for (const auto& row : matrix) sums.push_back(std::accumulate(row.begin(), row.end(), 0.0));
  return sums;
}

// Returns whether a tile of `output_count` outputs can read outside the image along `axis`.
bool needs_bounds_check(const ConvAxis& axis, int output_count) {
  return axis.is_padded() || !try_divide(axis.sizes.step_count, output_count);
}

}  // namespace

LhsPacker::LhsPacker(const GemmStageBuilder& builder, RowBlock block, const Expr& filter_group)
    : GemmStageBuilder(builder), block_(std::move(block)), first_channel_(filter_group * gemm_.shape.input_channels) {
  if (gemm_.schedule.is_winograd() && !gemm_.is_quantized) define_pixel_table();
  if (gemm_.is_guarded()) {
    if (gemm_.schedule.is_winograd()) define_channel_ranges();
    stages_.guard.max_abs = reduce_magnitudes("peak", std::identity{}, fold_max);
  }
  if (!gemm_.is_lhs_in_place) {
    const Expr value = gemm_.is_transformed() ? define_input_transform() : load_scaled(stages_.x, stages_.y);
    if (gemm_.algorithm.is_16_bit) {
      pack_int16_block(value);
    } else {
      pack_block(value);
    }
  }
  if (gemm_.corrected_row_count > 0) define_row_correction();
}

GemmRow LhsPacker::get_row(const Expr& row, const Expr& tile) const {
  GemmRow result = block_.first_row;
  result.index = result.index + tile * gemm_.schedule.tile_rows + row;
  return result;
}

Expr LhsPacker::is_tap_inside(const Expr& tap, const Expr& tile) const {
  const WindowAxis& x = gemm_.shape.x.window;
  const Expr offset_y = tap / x.size * gemm_.shape.y.window.dilation;
  const Expr offset_x = tap % x.size * x.dilation;
  Expr is_inside = Halide::Internal::const_false();
  for (int row = 0; row < gemm_.schedule.tile_rows; ++row)
    is_inside = is_inside || InputIndex(kernel_, gemm_, get_row(row, tile), offset_y, offset_x, false).is_inside;
  return is_inside;
}

Expr LhsPacker::load_operand(const Expr& element, const Expr& slice, const Expr& segment) const {
  if (!gemm_.is_lhs_in_place) return stages_.packed_lhs(get_lhs_index(element, slice, segment));
  const DepthCoordinates tap(gemm_, element, slice, segment, stages_.x, stages_.y);
  return (*kernel_.inputs[0])(locate_input(tap, stages_.x).index);
}

Expr LhsPacker::get_row_scale() const {
  return decode_row_scale(stages_.packed_lhs(get_lhs_index(gemm_.get_lhs_row_depth(), 0, 0)));
}

Expr LhsPacker::get_row_correction() const {
  if (!stages_.row_correction.total.defined()) return cast(get_accumulator_type(gemm_), 0);
  const int row_count = gemm_.corrected_row_count;
  return select(stages_.row < row_count,
                stages_.row_correction.total(min(stages_.row, row_count - 1), stages_.tile, stages_.x, stages_.y), 0);
}

std::size_t LhsPacker::get_overread_bytes() const {
  // Vector loads extend past the end of a segment, and a segment that starts in the padding is loaded before masking.
  const WindowAxis& axis = gemm_.shape.x.window;
  const int pixel_count =
      (gemm_.shape.has_contiguous_rows() ? std::abs(axis.pad_before) + axis.pad_after + axis.size : 0) +
      gemm_.schedule.tile_rows;
  const int rounding =
      (gemm_.positions_x * gemm_.slice_count * gemm_.get_depth_multiple()) + gemm_.get_operands_per_vector();
  return ((static_cast<std::size_t>(pixel_count) * gemm_.shape.pixel_stride) + rounding) * sizeof(float);
}

LhsPacker::InputElement LhsPacker::locate_input(const DepthCoordinates& tap, const Expr& x) const {
  const ConvShape& shape = gemm_.shape;
  const bool is_winograd = gemm_.schedule.is_winograd();
  const auto get_index = [&](const Expr& pixel) { return pixel * shape.pixel_stride + first_channel_ + tap.offset; };
  Expr is_inside = Halide::Internal::const_true();
  const GemmRow row = get_row(stages_.row, stages_.tile);
  if (shape.is_pointwise()) return {get_index(row.index), is_inside};

  const bool is_per_pixel = is_winograd || !shape.has_contiguous_rows();
  Expr vertical = tap.segment;
  Expr horizontal = is_winograd ? x : Expr(0);
  if (is_per_pixel && !is_winograd) {
    vertical = tap.segment / shape.x.window.size;
    horizontal = tap.segment % shape.x.window.size;
  }
  const auto get_coordinate = [](const Expr& step, const WindowAxis& axis, const Expr& index) {
    return step * axis.stride - axis.pad_before + index * axis.dilation;
  };
  const RowCoordinates origin(kernel_, gemm_, row);
  const Expr height = kernel_.to_expr(shape.y.sizes.input);
  const Expr width = kernel_.to_expr(shape.x.sizes.input);
  Expr input_row = get_coordinate(origin.y, shape.y.window, vertical);
  Expr pixel = get_coordinate(origin.x, shape.x.window, horizontal);
  if (needs_bounds_check(shape.y, gemm_.schedule.winograd_y)) {
    is_inside = is_in_bounds(input_row, height);
    input_row = clamp(input_row, 0, height - 1);
  }
  if (needs_bounds_check(shape.x, gemm_.schedule.winograd_x)) {
    is_inside = is_per_pixel ? is_inside && is_in_bounds(pixel, width)
                             : is_in_row(get_index(pixel), width * shape.pixel_stride, is_inside);
    if (is_per_pixel) pixel = clamp(pixel, 0, width - 1);
  }
  return {get_index((origin.image * height + input_row) * width + pixel), is_inside};
}

// Computing a pixel's address costs more than transforming one vector, so it is done once for all channels.
void LhsPacker::define_pixel_table() {
  const auto [index, is_inside] = locate_input(DepthCoordinates(gemm_, 0, 0, 0, stages_.x, stages_.y), stages_.x);
  stages_.pixel_table = Func("pixel_table");
  // Halide clamps every use of an index whose bounds it can infer. Storing the index as a float hides its bounds.
  stages_.pixel_table(stages_.x, stages_.y, stages_.row, stages_.tile) = {Halide::reinterpret<float>(index),
                                                                          select(is_inside, -1, 0)};
}

Expr LhsPacker::get_pixel_index(const Expr& x, const Expr& y) const {
  const ConvShape& shape = gemm_.shape;
  const Expr last = kernel_.to_expr((shape.batch * shape.y.sizes.input * shape.x.sizes.input * shape.pixel_stride) - 1);
  return unsafe_promise_clamped(Halide::reinterpret<std::int32_t>(stages_.pixel_table(x, y, get_block_row(), 0)[0]), 0,
                                last);
}

// Loads a float input through the pixel table. Padding reads as 0 if `zeroes_padding`, or else the nearest pixel.
Expr LhsPacker::load_pixel(const Expr& channel, const Expr& x, const Expr& y, bool zeroes_padding) const {
  Expr value = (*kernel_.inputs[0])(get_pixel_index(x, y) + channel);
  if (!zeroes_padding) return value;
  const Expr mask = stages_.pixel_table(x, y, get_block_row(), 0)[1];
  return Halide::reinterpret<float>(Halide::reinterpret<std::int32_t>(value) & mask);
}

Expr LhsPacker::get_block_row() const { return stages_.tile * gemm_.schedule.tile_rows + stages_.row; }

// Loads the input for the current row and tile, as the operand type. Padding reads as the zero point, and lanes beyond
// the depth read as the value that adds nothing to the row correction.
Expr LhsPacker::gather_input(const Expr& element, const Expr& slice, const Expr& segment, const Expr& x,
                             const Expr& y) const {
  const bool is_winograd = gemm_.schedule.is_winograd();
  const DepthCoordinates tap(gemm_, element, slice, segment, x, y);
  const auto [index, is_inside] = locate_input(tap, x);
  Expr value = (*kernel_.inputs[0])(index);
  if (!gemm_.is_quantized) {
    const bool is_padded = needs_bounds_check(gemm_.shape.y, gemm_.schedule.winograd_y) ||
                           needs_bounds_check(gemm_.shape.x, gemm_.schedule.winograd_x);
    if (is_winograd) value = load_pixel(tap.offset, x, y, is_padded);
    value =
        inner_product_.scale_input(value, is_winograd ? tap.offset : tap.segment * gemm_.contiguous_depth + tap.offset);
    return select(is_winograd ? tap.is_valid : is_inside && tap.is_valid, value, 0.0F);
  }
  const Halide::Type type = get_operand_type(gemm_, false);
  const Expr zero_point = cast(type, load_input_zero_point(kernel_));
  return select(tap.is_valid, select(is_inside, cast(type, value), zero_point), is_winograd ? kWinogradInputOffset : 0);
}

// A pixel past the end of the image repeats the last one.
Expr LhsPacker::load_strassen_input(const Expr& pixel, const Expr& channel) const {
  const InputIndex source(kernel_, gemm_, get_row(stages_.row, stages_.tile), 0, pixel,
                          needs_bounds_check(gemm_.shape.x, gemm_.tile_width));
  const Expr value = (*kernel_.inputs[0])(source.index * gemm_.shape.pixel_stride + channel);
  return inner_product_.scale_input(cast(get_operand_type(gemm_, false), value), channel);
}

Expr LhsPacker::load_scaled(const Expr& x, const Expr& y) const {
  if (!gemm_.is_strassen())
    return inner_product_.scale_row(gather_input(stages_.element, stages_.slice, stages_.segment, x, y), stages_, 0);
  const TileElement element(gemm_, x, y);
  const DepthCoordinates depth(gemm_, stages_.element, stages_.slice, 0, 0, 0);
  const Expr value = load_strassen_input(element.pixel_x, element.part * gemm_.contiguous_depth + depth.offset);
  return inner_product_.scale_row(select(depth.is_valid, value, 0), stages_, element.pixel_x);
}

Expr LhsPacker::get_pixel_magnitude(const Expr& channel, const Expr& x, const Expr& y) const {
  return scale_channel(load_pixel(channel, x, y, has_empty_windows(gemm_.shape)), channel);
}

// Returns the guard magnitude of `value` in `channel`, or 0 for a lane past the last channel.
Expr LhsPacker::scale_channel(const Expr& value, const Expr& channel) const {
  const Expr magnitude = get_scaled_magnitude(kernel_, value, channel);
  return gemm_.contiguous_depth % gemm_.lane_count == 0 ? magnitude
                                                        : select(channel < gemm_.contiguous_depth, magnitude, 0);
}

void LhsPacker::define_channel_ranges() {
  GuardStages& guard = stages_.guard;
  const std::vector<Halide::Var> variables{stages_.lane, stages_.vector, stages_.row, stages_.tile};
  const Expr channel = stages_.vector * gemm_.lane_count + stages_.lane;
  guard.pixels = make_rdom({gemm_.get_transform_x().get_pixel_count(), gemm_.get_transform_y().get_pixel_count()});
  const Expr bits =
      get_magnitude_bits(load_pixel(channel, guard.pixels.x, guard.pixels.y, has_empty_windows(gemm_.shape)));
  Func& range = guard.unscaled_range = Func("unscaled_range");
  range(variables) = {0, std::numeric_limits<std::int32_t>::max()};
  range(variables) = {max(range(variables)[0], bits), min(range(variables)[1], bits)};
  const auto scale_bound = [&](int index) {
    return scale_channel(Halide::reinterpret<float>(range(stages_.lane, stages_.vector, stages_.row, 0)[index]),
                         channel);
  };
  guard.channel_range = Func("channel_range");
  guard.channel_range(stages_.lane, stages_.vector, stages_.row) = {scale_bound(0), scale_bound(1)};
}

RowReduction LhsPacker::reduce_magnitudes(const std::string& name, const std::function<Tuple(const Tuple&)>& map,
                                          const BinaryFunction& combine) const {
  RowReduction reduction{Func("lane_" + name), {}, Func(name), RDom(0, gemm_.lane_count)};
  std::vector<Expr> magnitudes;
  if (gemm_.schedule.is_winograd()) {
    reduction.depth = make_rdom({1, ceil_div(gemm_.contiguous_depth, gemm_.lane_count)});
    magnitudes = Tuple(stages_.guard.channel_range(stages_.lane, reduction.depth.y, get_block_row())).as_vector();
  } else if (gemm_.is_strassen()) {
    reduction.depth = make_rdom({1, gemm_.shape.input_channels / gemm_.lane_count});
    const Expr channel = reduction.depth.y * gemm_.lane_count + stages_.lane;
    magnitudes.push_back(get_magnitude_bits(load_strassen_input(stages_.x, channel)));
  } else {
    reduction.depth = make_rdom({1, ceil_div(gemm_.slice_depth, gemm_.lane_count), gemm_.slice_count,
                                 gemm_.segment_count, gemm_.positions_x, gemm_.positions_y});
    const auto [unused, vector, slice, segment, block_x, block_y] = get_rvars<6>(reduction.depth);
    const Expr element = vector * gemm_.lane_count + stages_.lane;
    magnitudes.push_back(get_magnitude_bits(gather_input(element, slice, segment, block_x, block_y)));
  }

  // Zero is the identity of both sum and maximum, because magnitudes are non-negative.
  const auto define_reduction = [&](const auto& stage, const Tuple& terms) {
    stage() = Tuple(std::vector<Expr>(terms.size(), 0));
    Tuple values = get_values(stage());
    for (std::size_t i = 0; i < terms.size(); ++i) values[i] = combine(values[i], terms[i]);
    stage() = values;
  };
  define_reduction([&] { return reduction.by_lane(stages_.lane, stages_.row, stages_.tile, stages_.x, stages_.y); },
                   map(Tuple(magnitudes)));
  define_reduction([&] { return reduction.total(stages_.row, stages_.tile, stages_.x, stages_.y); },
                   get_values(reduction.by_lane(reduction.lanes, stages_.row, stages_.tile, stages_.x, stages_.y)));
  return reduction;
}

Expr LhsPacker::get_lhs_index(const Expr& element, const Expr& slice, const Expr& segment) const {
  const int row_stride = gemm_.get_lhs_row_stride();
  const Expr block = (stages_.y * gemm_.positions_x + stages_.x) *
                         static_cast<int>(gemm_.get_lhs_position_bytes() / gemm_.get_operand_bytes()) +
                     stages_.tile * (gemm_.schedule.tile_rows * row_stride);
  const Expr depth = (segment * gemm_.slice_count + slice) * gemm_.get_lhs_slice_stride() + element;
  const int m = gemm_.get_interleaved_row_count();
  const int k = gemm_.get_store_width();
  if (m == 1) return block + stages_.row * row_stride + depth;
  return block + (stages_.row / m * row_stride + depth / k * k) * m + stages_.row % m * k + depth % k;
}

// Stores `value`, an expression in the loop variables, into the packed LHS for the whole block.
void LhsPacker::pack_block(const Expr& value) {
  const bool is_transformed = gemm_.is_transformed();
  const int width = gemm_.get_store_width();
  stages_.packing = make_rdom({width, is_transformed ? gemm_.positions_x : 1, is_transformed ? gemm_.positions_y : 1,
                               gemm_.get_lhs_slice_stride() / width, gemm_.slice_count, gemm_.segment_count,
                               is_transformed ? 1 : gemm_.positions_x, is_transformed ? 1 : gemm_.positions_y,
                               gemm_.schedule.tile_rows, block_.tile_count});
  const auto [lane, transform_x, transform_y, vector, slice, segment, block_x, block_y, row, tile] =
      get_rvars<10>(stages_.packing);
  if (gemm_.skips_padding_taps() && !gemm_.is_guarded()) {
    stages_.tap_flags = Func(std::string(kFlagStage) + "inside");
    stages_.tap_flags(stages_.y, stages_.tile) = cast<std::int32_t>(is_tap_inside(stages_.y, stages_.tile));
    stages_.packing.where(stages_.tap_flags(block_y, tile) != 0);
  }
  Func entry("entry");
  entry(stages_.element, stages_.slice, stages_.segment, stages_.x, stages_.y, stages_.row, stages_.tile) = {
      get_lhs_index(stages_.element, stages_.slice, stages_.segment), value};
  const Tuple indexed =
      entry(vector * width + lane, slice, segment, transform_x + block_x, transform_y + block_y, row, tile);
  stages_.packed_lhs = Func("staged");
  stages_.packed_lhs(stages_.element) = Halide::undef(value.type());
  stages_.packed_lhs(indexed[0]) = indexed[1];
}

// Rounds the float `value` to int16, one row at a time, and stores it as pack_block does.
void LhsPacker::pack_int16_block(const Expr& value) {
  Func operands("operands");
  operands(stages_.element, stages_.slice, stages_.segment, stages_.x, stages_.y, stages_.row, stages_.tile) = value;
  const int width = gemm_.get_store_width();
  stages_.packing = make_rdom({width, (gemm_.get_lhs_row_depth() / width) + 1, gemm_.positions_x, gemm_.positions_y,
                               gemm_.schedule.tile_rows, block_.tile_count});
  const auto [lane, vector, x, y, row, tile] = get_rvars<6>(stages_.packing);
  Func entry("entry");
  entry(stages_.lane, stages_.vector, stages_.x, stages_.y, stages_.row, stages_.tile) = {
      get_lhs_index(stages_.vector * width + stages_.lane, 0, 0),
      define_int16_rows(gemm_, stages_, operands, stages_.lane, stages_.vector)};
  const Tuple indexed = entry(lane, vector, x, y, row, tile);
  stages_.packed_lhs = Func("staged");
  stages_.packed_lhs(stages_.element) = Halide::undef<std::int16_t>();
  stages_.packed_lhs(indexed[0]) = indexed[1];
}

Expr LhsPacker::define_input_transform() {
  const std::vector<Halide::Var> variables{stages_.element, stages_.slice, stages_.segment, stages_.x,
                                           stages_.y,       stages_.row,   stages_.tile};
  const Matrix vertical = gemm_.get_transform_y().input;
  const Matrix horizontal = gemm_.get_transform_x().input;
  stages_.vertical_input = Func("half_input");
  stages_.vertical_input(variables) =
      apply_matrix(vertical, stages_.y, [&](int y) { return load_scaled(stages_.x, y); });
  Expr value = apply_matrix(horizontal, stages_.x, [&](int x) {
    return stages_.vertical_input(stages_.element, stages_.slice, stages_.segment, x, stages_.y, stages_.row,
                                  stages_.tile);
  });
  if (gemm_.is_quantized && gemm_.schedule.is_winograd()) {
    // Subtracting the input offset after the transform affects only the few positions with nonzero row sums.
    value -= select_constant(stages_.y, compute_row_sums(vertical), value.type()) *
             select_constant(stages_.x, compute_row_sums(horizontal), value.type()) * kWinogradInputOffset;
  }
  return gemm_.schedule.prefetch_input && !gemm_.is_strassen() ? prefetch_input(value) : value;
}

// Each position prefetches one of the pixels that a later tile's window has in addition to its predecessor's.
Expr LhsPacker::prefetch_input(const Expr& value) const {
  const int advance = gemm_.schedule.winograd_x * gemm_.shape.x.window.stride;
  const DepthCoordinates tap(gemm_, stages_.element, stages_.slice, stages_.segment, stages_.x, stages_.y);
  const Expr index = stages_.pixel_table.defined() ? get_pixel_index(stages_.x, stages_.y) + tap.offset
                                                   : locate_input(tap, stages_.x).index;
  const Expr prefetch_index = cast<std::int64_t>(index) + kPrefetchTileDistance * advance * gemm_.shape.pixel_stride;
  const int bytes = static_cast<int>(get_element_size(kernel_.spec.workload.type));
  return select(stages_.x < advance, attach_prefetch(KernelGenerator::get_input_name(0), prefetch_index * bytes, value),
                value);
}

void LhsPacker::define_row_correction() {
  const int per_lane = gemm_.get_operands_per_vector() / gemm_.lane_count;
  RowReduction& term = stages_.row_correction;
  term = {Func("lane_term"), make_rdom({per_lane, gemm_.get_vectors_per_slice(), gemm_.segment_count}),
          Func("row_term"), RDom(0, gemm_.is_depth_paired() ? gemm_.count_paired_steps() : gemm_.lane_count)};
  const auto [lane_operand, vector, segment] = get_rvars<3>(term.depth);
  const Expr element = (vector * gemm_.lane_count + stages_.lane) * per_lane + lane_operand;
  const auto load_slice = [&](const Expr& slice) {
    return gemm_.is_depth_paired() ? load_operand(element + slice * (gemm_.count_paired_steps() * per_lane), 0, segment)
                                   : load_operand(element, slice, segment);
  };
  const Expr factor = inner_product_.get_correction_factor(load_slice);
  // A micro-kernel's packed rows are interleaved rather than whole vectors, so the input is loaded again.
  const Expr operand =
      gemm_.instruction.m > 1 ? gather_input(element, 0, segment, stages_.x, stages_.y) : load_slice(0);
  const Halide::Type type = get_accumulator_type(gemm_);
  const auto get_lane_sum = [&](const Expr& lane) {
    return term.by_lane(lane, stages_.row, stages_.tile, stages_.x, stages_.y);
  };
  get_lane_sum(stages_.lane) = cast(type, 0);
  get_lane_sum(stages_.lane) += cast(type, operand) * cast(type, factor);
  term.total(stages_.row, stages_.tile, stages_.x, stages_.y) = cast(type, 0);
  term.total(stages_.row, stages_.tile, stages_.x, stages_.y) += get_lane_sum(term.lanes);
}

}  // namespace hone::generators
