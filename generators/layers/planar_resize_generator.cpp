// Upsampling interpolation of images with one channel on a CPU, in vectors of adjacent pixels. A task interpolates its
// few input rows horizontally, which needs gathers, and then blends two of those rows into each output row.
#include <algorithm>
#include <memory>

#include "generators/common/epilogue.h"
#include "generators/layers/line_tasks.h"
#include "generators/layers/resample_taps.h"
#include "schedules/cpu/channelwise_loop_nest.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

constexpr int kMaxTaskRows = 64;
constexpr int kMaxTaskColumns = 1024;
constexpr int kMaxSourceRows = kMaxTaskRows + 8;
constexpr int kRowStride = kMaxTaskColumns + 16;  // The padding maps adjacent rows to different cache sets.

class PlanarResizeGenerator : public KernelGenerator {
 public:
  using KernelGenerator::KernelGenerator;

 private:
  void declare_buffers() override {
    if (spec.workload.mappings) taps_.size_words = declare_input("size_words", Halide::Int(32), {BufferRole::sizes});
    KernelGenerator::declare_buffers();
  }

  void define_algorithm() override {
    const Workload& workload = spec.workload;
    const int pixels_per_task = std::get<CpuElementwiseSchedule>(spec.schedule).block_tiles;
    TaskGrid grid(*this);
    const IndexRange columns = grid.split_axis(output_.width, ceil_div(output_.width, kMaxTaskColumns));
    const LineLayout layout{.batch = output_.batch,
                            .lines_per_image = output_.height,
                            .elements_per_line = output_.width,
                            .lines_per_task = std::min(ceil_div(pixels_per_task, workload.output.width), kMaxTaskRows),
                            .is_always_per_image = true};
    const LineTasks tasks(*this, grid, layout, signature_);
    set_footprint(BufferRole::input, 0, taps_.make_input_footprint());
    set_output_footprints(signature_, workload, make_row_footprint(workload.output, workload.get_output_type()));
    image_ = tasks.image;

    const IndexRange rows = make_range(tasks.lines.first - image_ * to_expr(output_.height), tasks.lines.size);
    const Expr first_source = bind_task_value(clamp_row(taps_.get_first_source_row(rows.first)));
    const Expr last_source =
        clamp_row(taps_.get_first_source_row(rows.first + rows.size - 1) + to_expr(taps_.source_rows.count - 1));
    const IndexRange sources = make_range(first_source, bind_task_value(last_source - first_source + 1));
    const OverlappingTiles tiles{make_range(bind_task_value(columns.first), bind_task_value(columns.size)),
                                 spec.target.get_lane_count()};
    const Expr is_buffered = tiles.has_tiles() && sources.size <= kMaxSourceRows;
    store_vectors(rows, sources, tiles, select(is_buffered, tiles.count_tiles(), 0));
    store_pixels(rows, make_range(columns.first, select(is_buffered, 0, columns.size)));
  }

  [[nodiscard]] Expr clamp_row(const Expr& y) const { return clamp(y, 0, to_expr(input_.height - 1)); }

  [[nodiscard]] Expr interpolate_columns(const Expr& source_y, const Expr& x) const {
    const Expr first_pixel = (image_ * to_expr(input_.height) + clamp_row(source_y)) * to_expr(input_.width);
    return taps_.interpolate_pair(taps_.get_column_tap(x), [&](const Expr& source_x) -> Expr {
      return (*inputs[0])((first_pixel + clamp(source_x, 0, to_expr(input_.width - 1))) * to_expr(input_.pixel_stride));
    });
  }

  void store_value(const Expr& value, const Expr& y, const Expr& x) {
    Func output = get_output();
    store_result(*this, output, value, (image_ * to_expr(output_.height) + y) * to_expr(output_.width) + x, 0, image_);
  }

  void store_vectors(const IndexRange& rows, const IndexRange& sources, const OverlappingTiles& tiles,
                     const Expr& tile_count) {
    const auto get_index = [&](const Expr& source_y, const Expr& x) {
      return clamp(source_y - sources.first, 0, kMaxSourceRows - 1) * kRowStride + x - tiles.range.first;
    };
    widening_ = make_rdom({tiles.tile_size, sources, tile_count});
    const Expr widened_x = tiles.get_start(widening_[2]) + widening_[0];
    widened_rows_(stages_.element) = Halide::undef<float>();
    widened_rows_(get_index(widening_[1], widened_x)) = interpolate_columns(widening_[1], widened_x);

    stages_.output = get_output();
    stages_.store = make_rdom({tiles.tile_size, tile_count, rows});
    const auto [lane, tile, y] = get_rvars<3>(stages_.store);
    const Expr x = tiles.get_start(tile) + lane;
    const auto load_row = [&](const Expr& source_y) -> Expr { return widened_rows_(get_index(source_y, x)); };
    store_value(taps_.interpolate_pair(y, load_row), y, x);
  }

  // Stores a task that is narrower than a vector, or whose dynamic input has too many rows for the buffer.
  void store_pixels(const IndexRange& rows, const IndexRange& columns) {
    const RDom store = make_rdom({columns, rows});
    const auto interpolate_row = [&](const Expr& source_y) { return interpolate_columns(source_y, store.x); };
    store_value(taps_.interpolate_pair(store.y, interpolate_row), store.y, store.x);
  }

  void schedule_loops() override {
    widened_rows_.compute_root().bound(stages_.element, 0, kMaxSourceRows * kRowStride);
    widened_rows_.update().allow_race_conditions().vectorize(widening_[0]);
    stages_.get_stage().vectorize(stages_.store[0]);
    stages_.output.update(1).unscheduled();
  }

  TensorSizes input_ = spec.workload.input.get_sizes();
  TensorSizes output_ = spec.workload.output.get_sizes();
  ResampleTaps taps_{this};
  Expr image_;
  Func widened_rows_{"widened_rows"};  // The task's input rows at the output's width, flat.
  RDom widening_;                      // The domain of `widened_rows_`: (lane, input row, tile).
  ElementwiseStages stages_;           // The domain of its store is (lane, tile, y).
};

}  // namespace

std::unique_ptr<KernelGenerator> make_planar_resize_generator(const KernelSpec& spec) {
  const Workload& workload = spec.workload;
  const bool is_applicable = !spec.target.is_gpu() && workload.kind == LayerKind::resample &&
                             workload.window.x.size == 2 && workload.output.get_pixel_stride() == 1 &&
                             workload.output.height > workload.input.height;
  return is_applicable ? std::make_unique<PlanarResizeGenerator>(spec) : nullptr;
}

}  // namespace hone::generators
