// Thin convolutions and transposed convolutions on a CPU. A task stages the input of one block, multiplies the register
// tiles of each output row, adds their depth lanes, and stores the sums through the epilogue. See ThinLayout.
#include <algorithm>
#include <functional>
#include <memory>

#include "generators/common/epilogue.h"
#include "generators/common/footprints.h"
#include "generators/cpu/register_tile.h"
#include "generators/cpu/thin_indexing.h"
#include "generators/layers/line_tasks.h"
#include "schedules/cpu/thin_loop_nest.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

// The extent of a task's block along one axis.
struct BlockAxis {
  IndexRange steps{1};  // The window positions within the image.
  Expr first_input;     // The input coordinate of the first window's first tap, which is negative in the padding.
  Expr origin;          // The output coordinate of the first window's first phase, which is negative if it is cropped.
  IndexRange outputs{1};  // The outputs that are not cropped, relative to `origin`.
};

class ThinGenerator : public KernelGenerator {
 public:
  using KernelGenerator::KernelGenerator;

  [[nodiscard]] std::string_view get_halide_feature() const override {
    const std::string_view cpu_feature = layout_.instruction.cpu_feature;
    const bool is_enabled = !cpu_feature.empty() && std::ranges::contains(spec.target.cpu_features, cpu_feature);
    return is_enabled ? spec.target.get_integer_instruction().halide_feature : "";
  }

 private:
  void declare_buffers() override {
    weights_ = declare_input("lines", get_operand_type(layout_), {BufferRole::packed});
    KernelGenerator::declare_buffers();
  }

  void define_algorithm() override {
    locate_block();
    describe_accesses();
    if (!layout_.is_input_in_place) stage_input();
    define_accumulator();
    store_rows(define_sums());
  }

  void schedule_loops() override { apply_schedule(layout_, stages_); }

  BlockAxis make_block_axis(const ConvAxis& axis, const Expr& first_step, const Expr& step_count) {
    BlockAxis block;
    block.steps = make_range(bind_task_value(first_step), bind_task_value(step_count));
    block.first_input = block.steps.first * axis.window.stride - axis.window.pad_before;
    block.origin = block.steps.first * axis.phase_count - axis.crop;
    block.outputs = block.steps.size;
    if (axis.phase_count == 1) return block;
    const Expr first = axis.crop == 0 ? Expr(0) : bind_task_value(max(-block.origin, 0));
    const Expr end = min(block.steps.size * axis.phase_count, to_expr(axis.sizes.output) - block.origin);
    block.outputs = make_range(first, bind_task_value(end - first));
    return block;
  }

  void locate_block() {
    const int block_width = layout_.get_block_width();
    TaskGrid grid(*this);
    const Expr first_x = grid.add_axis(ceil_div(shape_.x.sizes.step_count, block_width)) * block_width;
    const LineLayout lines{.batch = shape_.batch,
                           .lines_per_image = shape_.y.sizes.step_count,
                           .lines_per_task = schedule_.block_height,
                           .is_always_per_image = true};
    const LineTasks tasks(*this, grid, lines, signature_);
    image_ = tasks.image;
    x_ = make_block_axis(shape_.x, first_x, min(to_expr(shape_.x.sizes.step_count) - first_x, block_width));
    y_ = make_block_axis(shape_.y, tasks.lines.first - image_ * to_expr(shape_.y.sizes.step_count), tasks.lines.size);
    tile_count_ = (x_.steps.size + (schedule_.tile_rows - 1)) / schedule_.tile_rows;
  }

  void describe_accesses() {
    const Workload& workload = spec.workload;
    const WindowAxis& window = shape_.y.window;
    const int phase_count = shape_.y.phase_count;
    signature_.packed_bytes = layout_.get_packed_bytes();
    // In place, the last tile of a row can extend past it.
    signature_.overread_bytes = layout_.is_input_in_place
                                    ? sizeof(float) * schedule_.tile_rows * shape_.pixel_stride
                                    : std::size_t{2} * layout_.get_operands_per_vector() * layout_.operand_bytes;
    set_footprint(BufferRole::input, 0,
                  make_row_footprint(workload.input, workload.type, window.stride, -window.pad_before,
                                     window.get_dilated_size()));
    set_output_footprints(
        signature_, workload,
        make_row_footprint(workload.output, workload.get_output_type(), phase_count, -shape_.y.crop, phase_count));
  }

  // These functions return the index of the first pixel of row `y` of the task's image.
  [[nodiscard]] Expr get_input_row(const Expr& y) const {
    return (image_ * to_expr(shape_.y.sizes.input) + y) * to_expr(shape_.x.sizes.input);
  }
  [[nodiscard]] Expr get_output_row(const Expr& y) const {
    return (image_ * to_expr(shape_.y.sizes.output) + y) * to_expr(shape_.x.sizes.output);
  }

  // Quantized values are staged with their zero point, which is also their padding. The bias corrects for it.
  void stage_input() {
    const auto count_pixels = [](const WindowAxis& window, const Expr& step_count) {
      return (step_count - 1) * window.stride + static_cast<int>(window.get_dilated_size());
    };
    const int vector_size = layout_.get_operands_per_vector();
    const int stride = layout_.staged_pixel_stride;
    const Expr pixel_count = count_pixels(shape_.x.window, tile_count_ * schedule_.tile_rows);
    const Expr range_size = layout_.is_staged_by_row ? pixel_count * stride : Expr(stride);
    stages_.staging =
        make_rdom({vector_size, (range_size + (vector_size - 1)) / vector_size,
                   layout_.is_staged_by_row ? Expr(1) : pixel_count, count_pixels(shape_.y.window, y_.steps.size)});
    const auto [lane, vector, pixel, row] = get_rvars<4>(stages_.staging);

    const Expr height = to_expr(shape_.y.sizes.input);
    const Expr width = to_expr(shape_.x.sizes.input);
    const Expr y = y_.first_input + row;
    const Expr x = x_.first_input + pixel;
    Expr is_inside = is_in_bounds(y, height);
    Expr first;  // The offset of the vector within the input row.
    if (layout_.is_staged_by_row) {
      const Expr unclamped = x_.first_input * stride + vector * vector_size;
      is_inside = is_in_row(unclamped + lane, width * stride, is_inside);
      first = clamp(unclamped, -vector_size, width * stride);
    } else {
      is_inside = is_inside && is_in_bounds(x, width);
      if (stride > shape_.input_channels) is_inside = is_inside && vector * vector_size + lane < shape_.input_channels;
      first = clamp(x, 0, width - 1) * shape_.pixel_stride + vector * vector_size;
    }
    const Halide::Type type = get_operand_type(layout_);
    const Expr value = (*inputs[0])(get_input_row(clamp(y, 0, height - 1)) * shape_.pixel_stride + first + lane);
    const Expr padding = spec.workload.is_quantized() ? load_input_zero_point(*this) : Expr(0);

    // A pixel's last vector may extend into the next pixels, which are written later.
    const Func& staged = stages_.staged_input = Func("staged_input");
    staged(stages_.element) = Halide::undef(type);
    staged(row * row_stride_ + pixel * stride + vector * vector_size + lane) =
        select(is_inside, cast(type, value), cast(type, padding));
  }

  // Loads operand `offset` of a segment of the current window.
  [[nodiscard]] Expr load_window(const Expr& segment_x, const Expr& segment_y, const Expr& offset) const {
    const WindowAxis& window_x = shape_.x.window;
    const WindowAxis& window_y = shape_.y.window;
    const Expr x = (stages_.tile * schedule_.tile_rows + stages_.row) * window_x.stride + segment_x * window_x.dilation;
    const Expr y = stages_.y / shape_.y.phase_count * window_y.stride + segment_y * window_y.dilation;
    if (!layout_.is_input_in_place)
      return stages_.staged_input(y * row_stride_ + x * layout_.staged_pixel_stride + offset);
    return (*inputs[0])((get_input_row(y_.first_input + y) + x_.first_input + x) * shape_.pixel_stride + offset);
  }

  // Returns the number of phases that have the first tap of `axis`. Every phase has the other taps.
  [[nodiscard]] static int count_full_phases(const ConvAxis& axis, const WindowAxis& original) {
    return axis.phase_count == 1 ? 1 : original.size - (axis.phase_count * (axis.window.size - 1));
  }

  void define_accumulator() {
    ThinStages& s = stages_;
    s.depth = make_rdom({layout_.instruction.k, schedule_.unroll, layout_.step_count / schedule_.unroll,
                         layout_.segments_per_row, shape_.y.window.size});
    const auto [k, unrolled_step, iteration, segment_x, segment_y] = get_rvars<5>(s.depth);
    const Expr step = iteration * schedule_.unroll + unrolled_step;
    const Expr phase_y = s.y % shape_.y.phase_count;
    const Expr first_column = get_first_column(layout_, s.panel, s.vector);
    Expr input = load_window(segment_x, segment_y, get_segment_offset(layout_, step, s.lane, k));
    Expr weight =
        (*weights_)(get_packed_index(layout_, phase_y * layout_.panel_count + s.panel,
                                     segment_y * layout_.segments_per_row + segment_x, step, s.vector, s.lane, k));

    // The zero weight of an absent tap would propagate a float NaN.
    const int full_phases_y = count_full_phases(shape_.y, spec.workload.window.y);
    const int full_columns = count_full_phases(shape_.x, spec.workload.window.x) * shape_.output_channels;
    if (full_phases_y < shape_.y.phase_count) s.depth.where(segment_y > 0 || phase_y < full_phases_y);
    if (full_columns < layout_.column_count && !spec.workload.is_quantized())
      input = select(segment_x > 0 || first_column + s.lane / schedule_.depth_lanes < full_columns, input, 0.0F);

    const Halide::Type type = spec.workload.is_quantized() ? Halide::Int(32) : Halide::Float(32);
    Expr initial = cast(type, 0);
    if (schedule_.prefetch_input) weight = prefetch_next_block(weight);
    if (schedule_.prefetch_output) {
      const Expr x = x_.origin + (s.tile * schedule_.tile_rows + s.row) * shape_.x.phase_count;
      initial = prefetch_output(spec, get_output_row(y_.origin + s.y) + x, first_column, s.vector, initial);
    }
    const std::vector variables{s.lane, s.vector, s.row, s.tile, s.panel, s.y};
    s.accumulator = Func("accumulator");
    s.accumulator(variables) = initial;
    s.accumulator(variables) += cast(type, input) * cast(type, weight);
  }

  // Prefetches the last window row of the corresponding tile of the next block, spread over the tile's iterations.
  [[nodiscard]] Expr prefetch_next_block(const Expr& value) const {
    const auto [k, unrolled_step, iteration, segment_x, segment_y] = get_rvars<5>(stages_.depth);
    const WindowAxis& window_y = shape_.y.window;
    const int pixel_bytes = shape_.pixel_stride * static_cast<int>(get_element_size(spec.workload.type));
    const int tile_width = schedule_.tile_rows * shape_.x.window.stride;
    const int iteration_count = layout_.step_count / schedule_.unroll;
    const int stride = ceil_div(tile_width * pixel_bytes, layout_.get_segment_count() * iteration_count);
    const Expr y = y_.first_input + stages_.y / shape_.y.phase_count * window_y.stride +
                   static_cast<int>(window_y.get_dilated_size() - 1);
    const Expr pixel = get_input_row(y) + x_.first_input + (stages_.tile + schedule_.block_tiles) * tile_width;
    const Expr index = (segment_y * layout_.segments_per_row + segment_x) * iteration_count + iteration;
    const Expr first = cast<std::int64_t>(pixel) * pixel_bytes + cast<std::int64_t>(index * stride);
    Expr result = value;
    for (int offset = 0; offset < stride; offset += kCacheLine)
      result = attach_prefetch(get_input_name(0), first + offset, result);
    return select(stages_.row == 0 && stages_.vector == 0 && unrolled_step == 0, result, value);
  }

  // Returns the sums of each output row of the block, indexed by (pixel * channel count + channel, y).
  Func define_sums() {
    ThinStages& s = stages_;
    const int depth_lanes = schedule_.depth_lanes;
    s.tiles =
        make_rdom({layout_.lane_count, schedule_.tile_vectors, schedule_.tile_rows, tile_count_, layout_.panel_count});
    const auto [lane, vector, row, tile, panel] = get_rvars<5>(s.tiles);
    const Expr first =
        (tile * schedule_.tile_rows + row) * layout_.column_count + get_first_column(layout_, panel, vector);
    s.lane_sums = Func("lane_sums");
    s.lane_sums(s.element, s.y) = Halide::undef(s.accumulator.type());
    s.lane_sums(first * depth_lanes + lane, s.y) = s.accumulator(lane, vector, row, tile, panel, s.y);
    if (depth_lanes == 1) return s.lane_sums;

    s.depth_lanes = RDom(0, depth_lanes);
    s.sums = Func("sums");
    s.sums(s.element, s.y) = cast(s.accumulator.type(), 0);
    s.sums(s.element, s.y) += s.lane_sums(s.element * depth_lanes + s.depth_lanes, s.y);
    return s.sums;
  }

  // A group of pixels starts at the first phase, so that each of its lanes has a constant phase. The pixels before the
  // first group and after the last are stored one at a time.
  void store_rows(const Func& sums) {
    const int group_size = layout_.count_store_pixels(spec.workload);
    const IndexRange& pixels = x_.outputs;
    if (group_size == 1) {
      store_pixels(sums, pixels.size, 1, [&](const Expr& index) { return pixels.first + index; });
      return;
    }
    const Expr leading_count = shape_.x.crop == 0 ? Expr(0) : min(-pixels.first % shape_.x.phase_count, pixels.size);
    const Expr group_count = (pixels.size - leading_count) / group_size;
    const Expr grouped_count = group_count * group_size;
    store_pixels(sums, group_count, group_size,
                 [&](const Expr& group) { return pixels.first + leading_count + group * group_size; });
    store_pixels(sums, pixels.size - grouped_count, 1, [&](const Expr& index) {
      return pixels.first + index + select(index < leading_count, 0, grouped_count);
    });
  }

  // Stores `group_count` groups of `group_size` pixels of each row. A group starts at get_first_pixel(group).
  void store_pixels(const Func& sums, const Expr& group_count, int group_size,
                    const std::function<Expr(const Expr&)>& get_first_pixel) {
    const int channel_count = shape_.output_channels;
    const int lane_count = std::min(layout_.lane_count, channel_count);
    OutputUpdate& update = stages_.stores.emplace_back();
    update.output = get_output();
    update.update_index = update.output.num_update_definitions();
    update.store = make_rdom({lane_count, group_size, ceil_div(channel_count, lane_count), group_count, y_.outputs});
    const auto [lane, pixel, vector, group, y] = get_rvars<5>(update.store);
    const Expr channel = min(vector * lane_count, channel_count - lane_count) + lane;
    const Expr x = get_first_pixel(group) + pixel;
    const Expr phase_x = (group_size > 1 ? Expr(pixel) : x) % shape_.x.phase_count;
    const Expr phase_index = y % shape_.y.phase_count * shape_.x.phase_count + phase_x;
    const Expr result = apply_bias(*this, sums(x * channel_count + channel, y), phase_index * channel_count + channel);
    store_result(*this, update.output, result, get_output_row(y_.origin + y) + x_.origin + x, channel, image_);
  }

  ThinLayout layout_{spec.workload, std::get<CpuThinSchedule>(spec.schedule), spec.target};
  const CpuThinSchedule& schedule_ = layout_.schedule;
  const ConvShape& shape_ = layout_.shape;
  int row_stride_ = static_cast<int>(layout_.get_staged_row_stride());
  Expr image_;
  BlockAxis y_;
  BlockAxis x_;
  Expr tile_count_;
  ThinStages stages_;
  FlatBuffer* weights_ = nullptr;
};

}  // namespace

std::unique_ptr<KernelGenerator> make_thin_generator(const KernelSpec& spec) {
  return std::make_unique<ThinGenerator>(spec);
}

}  // namespace hone::generators
