#include "generators/layers/elementwise_generator.h"

#include <numeric>

#include "generators/common/epilogue.h"
#include "generators/common/footprints.h"

namespace hone::generators {
namespace {

// An elementwise layer with few channels on a CPU, whose vectors each hold several whole pixels.
class MergedPixelsGenerator : public ElementwiseGenerator {
 public:
  using ElementwiseGenerator::ElementwiseGenerator;

  static bool is_applicable(const KernelSpec& kernel_spec) {
    constexpr int kMaxChannels = 15;
    const auto is_dense = [](const TensorDesc& tensor) {
      const TensorSizes sizes = tensor.get_sizes();
      return sizes.channels.is_constant() && sizes.pixel_stride == sizes.channels;
    };
    const auto& [workload, layer_schedule, layer_target] = kernel_spec;
    return !layer_target.is_gpu() && is_dense(workload.input) && is_dense(workload.output) &&
           workload.output.channels <= kMaxChannels && workload.output.channels % layer_target.get_lane_count() != 0;
  }

 private:
  void define_algorithm() override {
    const int channel_count = spec.workload.output.channels;
    const int lane_count = spec.target.get_lane_count();
    const int tile_size = lane_count / std::gcd(lane_count, channel_count);
    split_pixels(TaskGrid(*this), tile_size);
    const OverlappingTiles tiles{tasks_->lines, tile_size};
    const auto store_pixel = [&](const Expr& pixel, const Expr& channel) {
      store_result(*this, stages_.output, compute_anchor(pixel, channel), pixel, channel, tasks_->image);
    };
    stages_.output = get_output();
    stages_.store = make_rdom({channel_count, tile_size, tiles.count_tiles()});
    store_pixel(tiles.get_start(stages_.store[2]) + stages_.store[1], stages_.store[0]);
    if (!tasks_->has_partial_tile) return;
    const RDom untiled = make_rdom({channel_count, tiles.get_untiled_range()});
    store_pixel(untiled[1], untiled[0]);
    stages_.output.update(1).unscheduled();
  }

  void schedule_loops() override { stages_.get_stage().vectorize(stages_.store[0]).vectorize(stages_.store[1]); }
};

}  // namespace

void ElementwiseGenerator::set_anchor_footprints() {
  const TensorSizes output = spec.workload.output.get_sizes();
  set_footprint(BufferRole::input, 0,
                make_pixel_footprint(spec.workload.input, spec.workload.type, output.height * output.width));
}

void ElementwiseGenerator::split_pixels(const TaskGrid& grid, int pixels_per_tile) {
  const Workload& workload = spec.workload;
  const TensorSizes output = workload.output.get_sizes();
  const LineLayout layout{output.batch, output.height * output.width, output.channels, panels_.tiling.block_tiles,
                          pixels_per_tile};
  tasks_ = std::make_unique<LineTasks>(*this, grid, layout, signature_);
  if (spec.target.is_gpu()) return;
  set_output_footprints(signature_, workload,
                        make_pixel_footprint(workload.output, workload.get_output_type(), layout.lines_per_image));
  set_anchor_footprints();
}

void ElementwiseGenerator::define_algorithm() {
  TaskGrid grid(*this);
  const IndexRange panels = panels_.split_panels(grid);
  split_pixels(grid);
  signature_.overread_bytes = panels_.get_overread_bytes();

  stages_.output = get_output();
  stages_.store = make_rdom({panels_.lane_count, panels_.tiling.tile_vectors, panels, tasks_->lines});
  const auto [lane, vector, panel, pixel] = get_rvars<4>(stages_.store);
  const Expr channel = panels_.get_channel(lane, vector, panel);
  panels_.mask_store(stages_.store, channel);

  store_result(*this, stages_.output, compute_anchor(pixel, channel), pixel, channel, tasks_->image);
}

std::unique_ptr<KernelGenerator> make_elementwise_generator(const KernelSpec& spec) {
  if (MergedPixelsGenerator::is_applicable(spec)) return std::make_unique<MergedPixelsGenerator>(spec);
  return std::make_unique<ElementwiseGenerator>(spec);
}

}  // namespace hone::generators
