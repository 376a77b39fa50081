// The depthwise and pooling generators.
#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>
#include <vector>

#include "generators/common/epilogue.h"
#include "generators/common/footprints.h"
#include "generators/layers/window_accumulator.h"
#include "schedules/cpu/channelwise_layout.h"
#include "schedules/cpu/channelwise_loop_nest.h"

namespace hone::generators {
namespace {

class DepthwisePoolGenerator : public KernelGenerator {
 public:
  using KernelGenerator::KernelGenerator;

  [[nodiscard]] std::string_view get_halide_feature() const override {
    return multiplies_tap_pairs(workload_, spec.target) ? spec.target.get_integer_instruction().halide_feature : "";
  }

 private:
  void define_algorithm() override {
    // A GPU thread computes one register tile.
    const bool is_gpu = spec.target.is_gpu();
    const Size tile_count = ceil_div(output_.width, panels_.tiling.tile_rows);
    TaskGrid grid(*this);
    const IndexRange panels = panels_.split_panels(grid);
    const IndexRange tiles = grid.split_axis(tile_count, is_gpu ? tile_count : 1);
    const LineLayout layout{output_.batch, output_.height, output_.width * output_.channels,
                            panels_.tiling.block_tiles};
    tasks_ = std::make_unique<LineTasks>(*this, grid, layout, signature_);
    signature_.overread_bytes = panels_.get_overread_bytes();
    for (const TileSequence& sequence : list_tile_sequences(tiles)) define_tiles(sequence, panels);
    if (is_gpu) return;

    const WindowAxis& y = workload_.window.y;
    set_footprint(BufferRole::input, 0,
                  make_row_footprint(workload_.input, workload_.type, y.stride, -y.pad_before, y.get_dilated_size()));
    set_output_footprints(signature_, workload_, make_row_footprint(workload_.output, workload_.get_output_type()));
  }

  void schedule_loops() override {
    for (DepthwisePoolStages& stages : updates_) apply_schedule(workload_.window, panels_.tiling, stages);
  }

  // The last tile of a row overlaps the previous tile. If the width is dynamic, a CPU instead computes a short
  // remainder, or a row that is narrower than a tile, in tiles of half the width.
  [[nodiscard]] std::vector<TileSequence> list_tile_sequences(const IndexRange& tiles) const {
    const int tile_width = panels_.tiling.tile_rows;
    const Expr width = to_expr(output_.width);
    const auto get_overlapping = [=](const Expr& tile) { return min(tile * tile_width, width - tile_width); };
    if (output_.width.is_constant() || tile_width == 1) return {{tile_width, tiles, get_overlapping}};
    if (spec.target.is_gpu()) return {{tile_width, tiles, [=](const Expr& tile) { return tile * tile_width; }, true}};

    const int half_width = ceil_div(tile_width, 2);
    const Expr tile_count = select(width >= tile_width, (width + (tile_width - half_width - 1)) / tile_width, 0);
    const Expr first = min(tile_count * tile_width, width);
    return {{tile_width, tile_count, get_overlapping},
            {half_width, (width - first + (half_width - 1)) / half_width,
             [=](const Expr& tile) { return first + tile * half_width; }, true}};
  }

  void define_tiles(const TileSequence& sequence, const IndexRange& panels) {
    DepthwisePoolStages& stages = updates_.emplace_back();
    stages.output = get_output();
    stages.is_gpu = spec.target.is_gpu();
    stages.update_index = stages.output.num_update_definitions();
    const CpuWindowSchedule& tiling = panels_.tiling;
    const bool is_panel_major = tiling.is_panel_major != 0;
    const std::array outer = is_panel_major ? std::array{sequence.tiles, tasks_->lines, panels}
                                            : std::array{panels, sequence.tiles, tasks_->lines};
    stages.store =
        make_rdom({panels_.lane_count, tiling.tile_vectors, sequence.tile_width, outer[0], outer[1], outer[2]});
    auto variables = get_rvars<6>(stages.store);
    if (is_panel_major) std::ranges::rotate(variables.begin() + 3, variables.begin() + 5, variables.end());
    const auto& [lane, vector, pixel, panel, tile, row] = variables;
    const Expr channel = panels_.get_channel(lane, vector, panel);
    const Expr x = sequence.get_first_pixel(tile) + pixel;
    const Expr width = to_expr(output_.width);
    panels_.mask_store(stages.store, channel);
    if (sequence.may_overhang) stages.store.where(x < width);

    define_window_accumulator(*this, panels_, *tasks_, sequence, stages);
    const Expr total = stages.accumulator(lane, vector, pixel, panel, tile, row);
    const Expr result = workload_.kind == LayerKind::depthwise
                            ? apply_bias(*this, total, channel)
                            : scale_pool_result(*this, total, tasks_->get_line_in_image(row), x);
    store_result(*this, stages.output, result, row * width + x, channel);
  }

  const Workload& workload_ = spec.workload;
  TensorSizes output_ = workload_.output.get_sizes();
  ChannelPanels panels_{*this};
  std::unique_ptr<LineTasks> tasks_;
  std::vector<DepthwisePoolStages> updates_;  // The stages of each TileSequence.
};

// A pool over whole images on a CPU. It sums segments of pixels in float32 and the segments in float64, which is exact
// for quantized values.
class GlobalPoolGenerator : public KernelGenerator {
 public:
  using KernelGenerator::KernelGenerator;

  static bool is_applicable(const KernelSpec& kernel_spec) {
    const Workload& w = kernel_spec.workload;
    const TensorSizes input = w.input.get_sizes();
    const bool covers_image =
        input.height == w.window.y.size && input.width == w.window.x.size &&
        w.window == Window{{w.input.height, w.window.y.stride}, {w.input.width, w.window.x.stride}};
    return w.is_global_pool || (!kernel_spec.target.is_gpu() && w.kind == LayerKind::average_pool && covers_image &&
                                w.input.height * w.input.width > kMaxFloatTerms);
  }

 private:
  void define_algorithm() override {
    if (spec.target.is_gpu()) throw std::logic_error("a dynamic global pool on a GPU needs sliced_k > 1");
    const Workload& workload = spec.workload;
    const TensorSizes input = workload.input.get_sizes();
    const Size pixel_count = input.height * input.width;
    TaskGrid grid(*this);
    const IndexRange panels = panels_.split_panels(grid);
    const LineLayout layout{input.batch, 1, pixel_count * input.channels, panels_.tiling.block_tiles};
    const LineTasks tasks(*this, grid, layout, signature_);
    signature_.overread_bytes = panels_.get_overread_bytes();
    set_footprint(BufferRole::input, 0, make_image_footprint(workload.input, workload.type));
    set_output_footprints(signature_, workload, make_row_footprint(workload.output, workload.get_output_type()));

    define_totals(pixel_count);
    stages_.panel_count = ceil_div(workload.output.channels, panels_.width);
    stages_.output = get_output();
    stages_.store = make_rdom({panels_.lane_count, panels_.tiling.tile_vectors, panels, tasks.lines});
    const auto [lane, vector, panel, image] = get_rvars<4>(stages_.store);
    const Expr channel = panels_.get_channel(lane, vector, panel);
    panels_.mask_store(stages_.store, channel);
    const Expr result = scale_pool_result(*this, stages_.total(lane, vector, panel, image), 0, 0);
    store_result(*this, stages_.output, result, image, channel);
  }

  void define_totals(const Size& pixel_count) {
    GlobalPoolStages& s = stages_;
    const bool is_max = spec.workload.kind == LayerKind::max_pool;
    const auto define_fold = [&](Halide::FuncRef total, const Expr& term) {
      total = is_max ? Expr(get_max_pool_identity(spec.workload)) : cast(term.type(), 0);
      total = is_max ? fold_max_pool(spec.workload, total, term) : total + term;
    };
    RDom step(0, kMaxFloatTerms);
    const Expr pixel = s.segment * kMaxFloatTerms + step;
    step.where(pixel < to_expr(pixel_count));
    s.segment_total = Func("segment_total");
    define_fold(s.segment_total(s.lane, s.vector, s.panel, s.y, s.segment),
                load_input(*this, s.y * to_expr(pixel_count) + pixel, panels_.get_channel(s.lane, s.vector, s.panel)));
    const RDom segment(0, to_expr(ceil_div(pixel_count, kMaxFloatTerms)));
    s.total = Func("total");
    define_fold(s.total(s.lane, s.vector, s.panel, s.y),
                cast(Halide::Float(is_max ? 32 : 64), s.segment_total(s.lane, s.vector, s.panel, s.y, segment)));
  }

  void schedule_loops() override { apply_schedule(stages_); }

  ChannelPanels panels_{*this};
  GlobalPoolStages stages_;
};

}  // namespace

std::unique_ptr<KernelGenerator> make_depthwise_pool_generator(const KernelSpec& spec) {
  if (GlobalPoolGenerator::is_applicable(spec)) return std::make_unique<GlobalPoolGenerator>(spec);
  return std::make_unique<DepthwisePoolGenerator>(spec);
}

}  // namespace hone::generators
