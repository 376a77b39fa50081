// The generators of Resample, AxisFilter and GridSample, which read whole channel vectors at computed pixels.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "generators/common/epilogue.h"
#include "generators/common/footprints.h"
#include "generators/layers/elementwise_generator.h"
#include "generators/layers/resample_taps.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

// A generator with separate loops over the output's rows and columns, so that no division is needed per pixel. The
// domain of its store is (lane, vector, panel, x, row), where `row` counts the rows of all images.
class RowGenerator : public ElementwiseGenerator {
 public:
  using ElementwiseGenerator::ElementwiseGenerator;

 protected:
  // Defines the updates of the output for the task's `rows`.
  virtual void define_rows(const IndexRange& rows) = 0;

  // Adds an update of the output that stores compute_element(row, x, channel).
  void store_rows(ElementwiseStages& stages, const IndexRange& rows, const auto& compute_element) {
    stages.output = get_output();
    stages.update_index = stages.output.num_update_definitions();
    stages.store = make_rdom({panels_.lane_count, panels_.tiling.tile_vectors, task_panels_, task_columns_, rows});
    const auto [lane, vector, panel, x, row] = get_rvars<5>(stages.store);
    const Expr channel = panels_.get_channel(lane, vector, panel);
    panels_.mask_store(stages.store, channel);
    store_result(*this, stages.output, compute_element(row, x, channel), row * to_expr(output_.width) + x, channel);
  }

  // Returns the index, among the rows of all images, of input row `y` in the image of the output's `row`.
  [[nodiscard]] Expr get_input_row(const Expr& row, const Expr& y) const {
    return tasks_->get_image(row) * to_expr(input_.height) + clamp(y, 0, to_expr(input_.height - 1));
  }
  [[nodiscard]] Expr clamp_column(const Expr& x) const { return clamp(x, 0, to_expr(input_.width - 1)); }
  [[nodiscard]] Expr load_source(const Expr& input_row, const Expr& x, const Expr& channel) const {
    return load_input(*this, input_row * to_expr(input_.width) + clamp_column(x), channel);
  }

  TensorSizes input_ = spec.workload.input.get_sizes();
  TensorSizes output_ = spec.workload.output.get_sizes();
  // Whether several tasks divide a row. A GPU thread has one pixel.
  bool splits_rows_ = spec.target.is_gpu() || panels_.tiling.block_tiles < spec.workload.output.width;

 private:
  void define_algorithm() override {
    const Workload& workload = spec.workload;
    const int pixels_per_task = panels_.tiling.block_tiles;
    TaskGrid grid(*this);
    task_panels_ = panels_.split_panels(grid);
    task_columns_ = grid.split_axis(output_.width, splits_rows_ ? ceil_div(output_.width, pixels_per_task) : 1);
    const LineLayout layout{output_.batch, output_.height, output_.width * output_.channels,
                            ceil_div(pixels_per_task, workload.output.width)};
    tasks_ = std::make_unique<LineTasks>(*this, grid, layout, signature_);
    signature_.overread_bytes = panels_.get_overread_bytes();
    define_rows(tasks_->lines);
    if (spec.target.is_gpu()) return;
    set_output_footprints(signature_, workload, make_row_footprint(workload.output, workload.get_output_type()));
    set_anchor_footprints();
  }

  IndexRange task_panels_{1};
  IndexRange task_columns_{1};
};

class ResampleGenerator : public RowGenerator {
 public:
  using RowGenerator::RowGenerator;

 private:
  static constexpr int kMaxBufferElements = 1 << 16;

  void declare_buffers() override {
    if (spec.workload.mappings) taps_.size_words = declare_input("size_words", Halide::Int(32), {BufferRole::sizes});
    RowGenerator::declare_buffers();
  }

  void set_anchor_footprints() override { set_footprint(BufferRole::input, 0, taps_.make_input_footprint()); }

  [[nodiscard]] Expr interpolate_rows(const Expr& row, const Expr& source_x, const Expr& element) const {
    return taps_.interpolate_pair(tasks_->get_line_in_image(row), [&](const Expr& source_y) {
      return load_source(get_input_row(row, source_y), source_x, element);
    });
  }

  [[nodiscard]] Expr copy_nearest(const Expr& row, const Expr& x, const Expr& channel) const {
    const Expr y = tasks_->get_line_in_image(row);
    const Expr source_y = taps_.load_word(y, 0);
    const Expr source_x = taps_.load_word(taps_.get_column_tap(x), 0);
    // On a CPU, a row of padding loads and discards the first row of its footprint.
    const Expr loaded_y = spec.target.is_gpu() ? source_y : max(source_y, taps_.get_first_source_row(y));
    return select(min(source_y, source_x) == InterpolationTap::kFill, load_float(offsets.fill),
                  load_source(get_input_row(row, loaded_y), source_x, channel));
  }

  // Returns whether to interpolate each pair of input rows into a buffer first, which halves the loads per pixel.
  [[nodiscard]] bool has_row_buffer() const {
    const Workload& workload = spec.workload;
    return workload.window.x.size == 2 && !splits_rows_ && workload.output.width > workload.input.width &&
           workload.input.pixel_padding == 0 && workload.input.width * workload.input.channels <= kMaxBufferElements;
  }

  void define_rows(const IndexRange& rows) override {
    const auto interpolate = [&](const Expr& row, const Expr& x, const Expr& channel) {
      return taps_.interpolate_pair(taps_.get_column_tap(x),
                                    [&](const Expr& source_x) { return interpolate_rows(row, source_x, channel); });
    };
    if (spec.workload.window.x.size == 1) {
      store_rows(stages_, rows, std::bind_front(&ResampleGenerator::copy_nearest, this));
    } else if (!has_row_buffer()) {
      store_rows(stages_, rows, interpolate);
    } else if (input_.width.is_constant()) {
      store_buffered_rows(rows);
    } else {
      const Expr fits_buffer = to_expr(input_.width * input_.channels) <= kMaxBufferElements;
      store_buffered_rows(make_range(rows.first, select(fits_buffer, rows.size, 0)));
      store_rows(wide_row_stages_, make_range(rows.first, select(fits_buffer, 0, rows.size)), interpolate);
    }
  }

  void store_buffered_rows(const IndexRange& rows) {
    row_buffer_(stages_.element, stages_.row) = interpolate_rows(stages_.row, 0, stages_.element);
    signature_.overread_bytes += spec.target.get_lane_count() * sizeof(float);
    store_rows(stages_, rows, [&](const Expr& row, const Expr& x, const Expr& channel) {
      return taps_.interpolate_pair(taps_.get_column_tap(x), [&](const Expr& source_x) -> Expr {
        return row_buffer_(clamp_column(source_x) * to_expr(input_.channels) + channel, row);
      });
    });
  }

  void schedule_loops() override {
    RowGenerator::schedule_loops();
    if (!has_row_buffer()) return;
    row_buffer_.compute_at(stages_.output, stages_.store[4])
        .vectorize(stages_.element, spec.target.get_lane_count(), Halide::TailStrategy::RoundUp);
    if (input_.width.is_constant()) return;
    row_buffer_.bound_storage(stages_.element, kMaxBufferElements + panels_.width + spec.target.get_lane_count());
    apply_schedule(wide_row_stages_);
  }

  ResampleTaps taps_{this};
  Func row_buffer_{"row_buffer"};
  ElementwiseStages wide_row_stages_;  // The update for a dynamic input row that exceeds the buffer.
};

class AxisFilterGenerator : public RowGenerator {
 public:
  using RowGenerator::RowGenerator;

 private:
  void set_anchor_footprints() override {
    const Workload& w = spec.workload;
    set_footprint(BufferRole::input, 0,
                  is_vertical_ ? make_image_footprint(w.input, w.type) : make_row_footprint(w.input, w.type));
  }

  void define_rows(const IndexRange& rows) override {
    const ElementwiseStages& s = stages_;
    const Expr y = tasks_->get_line_in_image(s.row);
    const Expr entry = (is_vertical_ ? y : s.x) * tap_count_ + tap_;
    const Expr index = load_operand(0, entry);
    const Expr value = load_source(get_input_row(s.row, is_vertical_ ? index : y), is_vertical_ ? s.x : index,
                                   panels_.get_channel(s.lane, s.vector, s.panel));
    const std::vector<Halide::Var> axes{s.lane, s.vector, s.panel, s.x, s.row};
    sum_(axes) = 0.0F;
    sum_(axes) = add_strictly(sum_(axes), value * load_operand(1, entry));
    store_rows(stages_, rows, [&](const Expr& row, const Expr& x, const Expr& /*channel*/) -> Expr {
      return sum_(s.store[0], s.store[1], s.store[2], x, row);
    });
  }

  void schedule_loops() override {
    constexpr int kMaxUnrolledTaps = 8;
    const ElementwiseStages& s = stages_;
    RowGenerator::schedule_loops();
    sum_.compute_at(s.output, s.store[2])
        .store_in(Halide::MemoryType::Register)
        .bound(s.lane, 0, panels_.lane_count)
        .bound(s.vector, 0, panels_.tiling.tile_vectors)
        .vectorize(s.lane)
        .unroll(s.vector);
    sum_.update().reorder(s.lane, s.vector, tap_.x).vectorize(s.lane).unroll(s.vector);
    if (tap_count_ <= kMaxUnrolledTaps) sum_.update().unroll(tap_.x);
  }

  bool is_vertical_ = std::get<AxisFilter>(spec.workload.tensor_op).axis == 1;
  int tap_count_ = spec.workload.operands[0].tensor.channels;
  RDom tap_{0, tap_count_};
  Func sum_{"sum"};
};

// A CPU computes the taps of a vector of pixels at once, and then applies each pixel's taps to its channels.
class GridSampleGenerator : public ElementwiseGenerator {
 public:
  using ElementwiseGenerator::ElementwiseGenerator;

 private:
  // The elements of the tuple `taps_` that describe one tap along one axis.
  enum TapField : std::uint8_t { kPixelOffset, kWeight, kMask, kTapFieldCount };

  void set_anchor_footprints() override {
    const Workload& w = spec.workload;
    const AnchorOperand& grid = w.operands[0];
    set_footprint(BufferRole::input, 0, make_image_footprint(w.input, w.type));
    if (grid.source != OperandSource::tensor) return;
    const TensorSizes output = w.output.get_sizes();
    set_footprint(BufferRole::input, 1, make_pixel_footprint(grid.tensor, grid.type, output.height * output.width));
  }

  [[nodiscard]] Expr apply_padding(const Expr& index, const Size& extent) const {
    if (op_.padding != SamplePadding::reflection || extent == 1) return clamp(index, 0, to_expr(extent - 1));
    // A dynamic extent of 1 can make `period` 0, for which Halide's remainder is 0.
    const Expr period = to_expr(op_.aligns_corners ? 2 * (extent - 1) : 2 * extent);
    return min(index % period, (op_.aligns_corners ? period : period - 1) - index % period);
  }

  // Returns the weight of the tap at `offset` from the pixel that precedes the position by `fraction`.
  [[nodiscard]] Expr compute_weight(int offset, const Expr& fraction) const {
    constexpr float kA = -0.75F;
    const Expr near = offset <= 0 ? fraction : 1 - fraction;
    Expr far = offset <= 0 ? 1 - fraction : fraction;
    if (op_.mode != SampleMode::cubic) return far;
    return offset == 0 || offset == 1 ? ((kA + 2) * near - (kA + 3)) * near * near + 1 : kA * near * far * far;
  }

  // Appends the fields of the taps at the grid coordinate `normalized`, whose pixels are first_pixel + index * stride.
  void append_taps(std::vector<Expr>& fields, const Expr& normalized, const Size& extent, const Size& stride,
                   const Expr& first_pixel) const {
    const auto denormalize = [&](const Expr& value, const Expr& factor) {
      const Expr scaled = (value + 1) * factor;
      return (op_.aligns_corners ? scaled : scaled - 1) * 0.5F;
    };
    // The position is limited to a range that converts to int32, in which NaN becomes the minimum.
    constexpr float kMaxPosition = 0x1p30F;
    const Expr exact_position =
        evaluate_strictly(denormalize, normalized, cast<float>(to_expr(op_.aligns_corners ? extent - 1 : extent)));
    const Expr position = select(is_nan_strictly(exact_position), -kMaxPosition,
                                 clamp_above(clamp_below(exact_position, -kMaxPosition), kMaxPosition));
    const Expr base = op_.mode == SampleMode::nearest ? Halide::round(position) : Halide::floor(position);
    // The second term is NaN if the position is not finite, and otherwise 0.
    const Expr fraction = add_strictly(position - base, subtract_strictly(exact_position, exact_position));
    for (int tap = 0; tap < tap_count_; ++tap) {
      const int offset = tap - ((tap_count_ - 1) / 2);
      const Expr index = cast<std::int32_t>(base) + offset;
      fields.insert(fields.end(),
                    {first_pixel + apply_padding(index, extent) * to_expr(stride), compute_weight(offset, fraction),
                     select(index >= 0 && index < to_expr(extent), -1, 0)});
    }
  }

  void define_taps() {
    const TensorSizes input = spec.workload.input.get_sizes();
    const TensorDesc& grid = spec.workload.operands[0].tensor;
    const Expr pixel = min(stages_.row, tasks_->lines.first + tasks_->lines.size - 1);
    const Expr first_pixel = tasks_->get_image(pixel) * to_expr(input.height * input.width);
    std::vector<Expr> fields;
    append_taps(fields, load_operand(0, pixel * grid.get_pixel_stride()), input.width, 1, 0);
    append_taps(fields, load_operand(0, pixel * grid.get_pixel_stride() + 1), input.height, input.width, first_pixel);
    taps_(stages_.row) = Tuple(fields);
  }

  Expr compute_anchor(const Expr& pixel, const Expr& channel) override {
    define_taps();
    const auto get_field = [&](int tap, TapField field) -> Expr {
      return taps_(pixel)[(tap * kTapFieldCount) + field];
    };
    const auto sum_taps = [&](int first_tap, const std::function<Expr(int)>& get_value) {
      if (op_.mode == SampleMode::nearest) return get_value(first_tap);
      const int last_tap = first_tap + tap_count_ - 1;
      Expr sum = multiply_strictly(get_value(last_tap), get_field(last_tap, kWeight));
      for (int tap = first_tap; tap < last_tap; ++tap) sum += get_value(tap) * get_field(tap, kWeight);
      return sum;
    };
    const auto load_tap = [&](int y_tap, int x_tap) {
      const Expr source =
          Halide::unsafe_promise_clamped(get_field(y_tap, kPixelOffset) + get_field(x_tap, kPixelOffset), 0,
                                         to_expr(spec.workload.input.get_sizes().get_pixel_count() - 1));
      Expr value = load_input(*this, source, channel);
      if (op_.padding != SamplePadding::zeros) return value;
      // A zero weight would propagate the NaN or infinity of the pixel that is loaded instead of the padding.
      const Expr mask = get_field(y_tap, kMask) & get_field(x_tap, kMask);
      return Halide::reinterpret<float>(Halide::reinterpret<std::int32_t>(value) & mask);
    };
    const Expr sum = sum_taps(tap_count_, [&](int y_tap) { return sum_taps(0, std::bind_front(load_tap, y_tap)); });
    return op_.mode == SampleMode::nearest ? sum : add_strictly(sum, 0.0F);
  }

  void schedule_loops() override {
    ElementwiseGenerator::schedule_loops();
    const int block_size = spec.target.is_gpu() ? 1 : spec.target.get_lane_count();
    const Halide::RVar block("pixel_block");
    const Halide::RVar pixel("block_pixel");
    stages_.output.update().split(stages_.store[3], block, pixel, block_size, Halide::TailStrategy::GuardWithIf);
    taps_.compute_at(stages_.output, block).bound_extent(stages_.row, block_size).vectorize(stages_.row);
  }

  const GridSample& op_ = std::get<GridSample>(spec.workload.tensor_op);
  int tap_count_ = op_.mode == SampleMode::cubic ? 4 : op_.mode == SampleMode::linear ? 2 : 1;
  Func taps_{"taps"};  // The TapFields of a pixel's taps along x, followed by those along y.
};

}  // namespace

std::unique_ptr<KernelGenerator> make_resampling_generator(const KernelSpec& spec) {
  if (spec.workload.kind == LayerKind::grid_sample) return std::make_unique<GridSampleGenerator>(spec);
  if (spec.workload.kind == LayerKind::axis_filter) return std::make_unique<AxisFilterGenerator>(spec);
  if (auto planar = make_planar_resize_generator(spec)) return planar;
  return std::make_unique<ResampleGenerator>(spec);
}

}  // namespace hone::generators
