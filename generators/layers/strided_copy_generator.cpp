// The strided copy generator. Only these kernels read the caller's buffers, so they never read out of bounds.
#include <algorithm>
#include <ranges>
#include <vector>

#include "generators/layers/copy_layout.h"
#include "generators/layers/line_tasks.h"
#include "schedules/cpu/channelwise_loop_nest.h"

namespace hone::generators {
namespace {

constexpr int kElementsPerTask = 1 << 15;
constexpr int kMinLineCount = 16;  // With fewer lines, tasks also divide another axis.

class StridedCopyGenerator : public KernelGenerator {
 public:
  using KernelGenerator::KernelGenerator;

 private:
  void define_algorithm() override {
    stages_.output = get_output();
    input_start_ = to_expr(spec.workload.input_offset);
    if (spec.target.is_gpu()) {
      // A GPU thread copies one element.
      TaskGrid grid(*this);
      for (const CopyAxis& axis : layout_.axes) tiles_.push_back({grid.split_axis(axis.size, axis.size)});
      signature_.task_count = grid.count();
      copy_elements(Halide::Internal::const_true());
      return;
    }
    const bool may_lack_tiles = split_cpu_tasks();
    Expr has_tiles = Halide::Internal::const_true();
    for (const OverlappingTiles& tiles : tiles_) has_tiles = has_tiles && tiles.has_tiles();
    copy_tiles();
    if (may_lack_tiles) copy_elements(!has_tiles);
  }

  // Sets `tiles_`. Returns whether the task's range of some axis can be smaller than a tile.
  bool split_cpu_tasks() {
    const CopyAxis& line = layout_.axes[layout_.line_axis];
    const Size line_elements = layout_.count_line_elements();
    const CopyAxis& longest = *std::ranges::max_element(
        layout_.axes, {}, [&](const CopyAxis& axis) { return &axis == &line ? 0 : axis.size.nominal(); });
    const bool splits_lines = &longest != &line && is_always_at_least(kMinLineCount, line.size * layout_.images.size);
    bool may_lack_tiles = false;
    TaskGrid grid(*this);
    for (const CopyAxis& axis : layout_.axes) {
      const Size max_part_count = max_size(floor_div(axis.size, axis.tile_size), 1);
      const Size part_count =
          splits_lines && &axis == &longest ? min_size(ceil_div(line_elements, kElementsPerTask), max_part_count) : 1;
      tiles_.push_back({grid.split_axis(axis.size, part_count), axis.tile_size});
      may_lack_tiles = may_lack_tiles || (axis.tile_size > 1 && !is_always_at_least(axis.size, axis.tile_size));
    }

    const Size lines_per_task = max_size(floor_div(kElementsPerTask, line_elements), 1);
    const LineTasks tasks(
        *this, grid, {layout_.images.size, line.size, line_elements, lines_per_task, line.tile_size, true}, signature_);
    tiles_[layout_.line_axis].range =
        make_range(tasks.lines.first - tasks.image * to_expr(line.size), tasks.lines.size);
    input_start_ += tasks.image * to_expr(layout_.images.input_stride);
    output_start_ = tasks.image * to_expr(layout_.images.output_stride);
    set_footprint(BufferRole::input, 0, layout_.get_input_footprint(spec.workload));
    if (const auto footprint = layout_.get_output_footprint(spec.workload))
      set_footprint(BufferRole::output, 0, *footprint);
    return may_lack_tiles;
  }

  // Adds the offsets of `index` along `axis`.
  void add_offsets(const CopyAxis& axis, const Expr& index, Expr& input_index, Expr& output_index) const {
    input_index += index * to_expr(axis.input_stride);
    output_index += index * to_expr(axis.output_stride);
  }

  void copy_tiles() {
    const CopyAxis unrolled = layout_.unrolled_axis ? layout_.axes[*layout_.unrolled_axis] : CopyAxis{};
    const CopyAxis& vectorized = layout_.axes[layout_.vector_axis];
    Halide::Region region{{0, unrolled.tile_size}, {0, vectorized.tile_size}};
    for (const OverlappingTiles& tiles : tiles_) region.emplace_back(0, tiles.count_tiles());
    const RDom& store = stages_.store = RDom(region);

    Expr input_index = input_start_;
    Expr output_index = output_start_;
    for (const auto& [i, axis] : std::views::enumerate(layout_.axes))
      add_offsets(axis, tiles_[i].get_start(store[static_cast<int>(i) + 2]), input_index, output_index);
    const Expr tile_start = input_index;
    add_offsets(unrolled, store[0], input_index, output_index);
    add_offsets(vectorized, store[1], input_index, output_index);
    if (!layout_.is_transposed) {
      stages_.output(output_index) = (*inputs[0])(input_index);
      return;
    }
    stages_.transposed = Func("transposed");
    stages_.transposed(stages_.x, stages_.y, stages_.element) =
        (*inputs[0])(stages_.element + stages_.x * to_expr(vectorized.input_stride) + stages_.y);
    stages_.output(output_index) = stages_.transposed(store[1], store[0], tile_start);
  }

  // Copies the task's elements one at a time if `condition` holds.
  void copy_elements(const Expr& condition) {
    Halide::Region region;
    for (const OverlappingTiles& tiles : tiles_) region.emplace_back(tiles.range.first, tiles.range.size);
    region.back().extent = select(condition, region.back().extent, 0);
    const RDom store(region);
    Expr input_index = input_start_;
    Expr output_index = output_start_;
    for (const auto& [i, axis] : std::views::enumerate(layout_.axes))
      add_offsets(axis, store[static_cast<int>(i)], input_index, output_index);
    stages_.output(output_index) = (*inputs[0])(input_index);
    stages_.output.update(stages_.output.num_update_definitions() - 1).unscheduled();
  }

  void schedule_loops() override {
    if (!spec.target.is_gpu()) apply_schedule(stages_);
  }

  CopyLayout layout_{spec.workload, spec.target};
  std::vector<OverlappingTiles> tiles_;  // The task's range of each of CopyLayout::axes.
  Expr input_start_;                     // The indices of the first element of the task's image.
  Expr output_start_ = 0;
  StridedCopyStages stages_;
};

}  // namespace

std::unique_ptr<KernelGenerator> make_strided_copy_generator(const KernelSpec& spec) {
  return std::make_unique<StridedCopyGenerator>(spec);
}

}  // namespace hone::generators
