#include "generators/layers/line_tasks.h"

#include <algorithm>
#include <utility>

namespace hone::generators {

LineTasks::LineTasks(KernelGenerator& kernel, TaskGrid tasks, const LineLayout& layout, KernelSignature& signature)
    : lines_per_image_(kernel.to_expr(layout.lines_per_image)) {
  const bool is_gpu = kernel.spec.target.is_gpu();
  const int tile_size = layout.lines_per_tile;
  const Size lines_per_task =
      min_size(layout.lines_per_task, max_size(floor_div(kMaxTaskElements, layout.elements_per_line), 1));
  const bool is_per_image =
      !is_gpu && (layout.is_always_per_image ||
                  layout.lines_per_image.nominal() >= std::max<std::int64_t>(lines_per_task.nominal(), tile_size));
  const Size group_count = is_per_image ? layout.batch : 1;
  const Size line_count = is_per_image ? layout.lines_per_image : layout.batch * layout.lines_per_image;
  const Size tile_count = ceil_div(line_count, tile_size);
  const bool has_remainder = floor_mod(line_count, tile_size) != 0;
  Size part_count = ceil_div(tile_count, ceil_div(lines_per_task, tile_size));
  // An incomplete last tile must be in the same task as the tile that it overlaps.
  if (has_remainder) part_count = min_size(part_count, max_size(floor_div(tile_count, 2), 1));
  has_partial_tile = has_remainder && !is_always_at_least(line_count, tile_size);
  if (!is_gpu) {
    signature.task_order = {.group_count = group_count,
                            .part_count = part_count,
                            .tasks_per_part = tasks.count(),
                            .item_count = line_count,
                            .items_per_unit = tile_size,
                            .lines_per_image = layout.lines_per_image};
  }

  const auto bind_value = [&](const Expr& value) { return is_gpu ? value : kernel.bind_task_value(value); };
  const IndexRange tiles = tasks.split_axis(tile_count, part_count);
  lines = make_range(bind_value(tiles.first * tile_size), tiles.size * tile_size);
  lines.size = bind_value(has_remainder ? min(lines.size, kernel.to_expr(line_count) - lines.first) : lines.size);
  if (is_per_image) {
    image = bind_value(tasks.add_axis(group_count));
    lines.first += image * lines_per_image_;
  }
  signature.task_count = tasks.count();
}

Expr LineTasks::get_image(const Expr& line) const {
  const bool avoids_division = image.defined() && !Halide::Internal::is_const(lines_per_image_);
  return avoids_division ? image : divide_index(line, lines_per_image_);
}

Expr LineTasks::get_line_in_image(const Expr& line) const {
  if (Halide::Internal::is_const(lines_per_image_)) return line % lines_per_image_;
  return line - get_image(line) * lines_per_image_;
}

IndexRange make_range(const Expr& first, const Expr& size) {
  IndexRange range(size);
  range.first = first;
  return range;
}

Expr OverlappingTiles::count_tiles() const {
  return tile_size == 1 ? range.size : select(has_tiles(), (range.size - 1) / tile_size + 1, 0);
}

// Bounds inference evaluates this even for a range that has no tiles.
Expr OverlappingTiles::get_start(const Expr& tile) const {
  return range.first + (tile_size == 1 ? tile : min(tile * tile_size, max(range.size - tile_size, 0)));
}

IndexRange OverlappingTiles::get_untiled_range() const {
  return make_range(range.first, select(has_tiles(), 0, range.size));
}

Footprint make_pixel_footprint(const TensorDesc& tensor, DType type, const Size& lines_per_image,
                               const Size& pixels_per_line) {
  return {.row_bytes = pixels_per_line * tensor.get_sizes().pixel_stride * get_element_size(type),
          .rows_per_image = lines_per_image};
}

Footprint make_image_footprint(const TensorDesc& tensor, DType type) {
  const TensorSizes sizes = tensor.get_sizes();
  Footprint footprint = make_pixel_footprint(tensor, type, 1, sizes.height * sizes.width);
  footprint.multiplier = 0;
  return footprint;
}

void set_input_footprint(KernelSignature& signature, std::size_t index, const Footprint& footprint) {
  for (KernelArgument& argument : signature.arguments) {
    if (argument.role == BufferRole::input && std::cmp_equal(argument.index, index)) argument.footprint = footprint;
  }
}

void set_operand_footprint(KernelSignature& signature, const Workload& workload, std::size_t index) {
  const auto& [source, type, tensor] = workload.operands.at(index);
  if (source != OperandSource::tensor || tensor.get_sizes().batch != workload.output.get_sizes().batch) return;
  set_input_footprint(signature, workload.get_input_index(index), make_image_footprint(tensor, type));
}

}  // namespace hone::generators
