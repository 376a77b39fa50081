#include "generators/common/gemm_indexing.h"

namespace hone::generators {

RowCoordinates::RowCoordinates(const KernelGenerator& kernel, const GemmShape& gemm, const GemmRow& row) {
  const Expr tiles_y = kernel.to_expr(gemm.sizes.tiles_y);
  const Expr tiles_x = kernel.to_expr(gemm.sizes.tiles_x);
  const Expr index = gemm.has_m_remainder ? min(row.index, row.get_end(kernel, gemm) - 1) : row.index;
  image = gemm.shape.batch == 1 ? Expr(0) : row.image;
  const Expr image_row = gemm.is_strassen() && image.defined() ? image : divide_index(index, tiles_x);
  if (!image.defined()) image = divide_index(image_row, tiles_y);
  y = (image_row - image * tiles_y) * gemm.tile_height;
  x = (index - image_row * tiles_x) * gemm.tile_width;
}

InputIndex::InputIndex(const KernelGenerator& kernel, const GemmShape& gemm, const GemmRow& row, const Expr& offset_y,
                       const Expr& offset_x, bool may_overrun)
    : is_inside(Halide::Internal::const_true()) {
  // A CPU kernel must stay within its footprint.
  const bool is_clamped = !kernel.spec.target.is_gpu();
  const auto map_axis = [&](const ConvAxis& axis, const Expr& outer, const Expr& step, const Expr& offset) {
    const Expr extent = kernel.to_expr(axis.sizes.input);
    Expr coordinate = step * axis.window.stride - axis.window.pad_before + offset;
    if (may_overrun || axis.is_padded()) {
      is_inside = is_inside && is_in_bounds(coordinate, extent);
      if (is_clamped) coordinate = clamp(coordinate, 0, extent - 1);
    }
    return outer * extent + coordinate;
  };
  const RowCoordinates origin(kernel, gemm, row);
  const Expr image_row = map_axis(gemm.shape.y, origin.image, origin.y, offset_y);
  const Expr pixel = map_axis(gemm.shape.x, image_row, origin.x, offset_x);
  index = is_clamped ? pixel : select(is_inside, pixel, 0);
}

OutputIndex::OutputIndex(const KernelGenerator& kernel, const GemmShape& gemm, const GemmRow& row, const Expr& x,
                         const Expr& y, const ColumnCoordinates& column)
    : pixel(row.index), is_valid(column.is_valid) {
  if (gemm.has_m_remainder) is_valid = is_valid && row.index < row.get_end(kernel, gemm);
  const ConvShape& shape = gemm.shape;
  if (!gemm.is_transformed() && shape.get_phase_count() == 1) return;
  const auto map_axis = [&](const ConvAxis& axis, const Size& covered_steps, const Expr& outer, const Expr& step,
                            const Expr& phase) {
    const Expr extent = kernel.to_expr(axis.sizes.output);
    const Expr output = step * axis.phase_count + phase - axis.crop;
    const bool is_exact_cover = covered_steps * axis.phase_count == axis.sizes.output;
    if (!is_exact_cover) is_valid = is_valid && is_in_bounds(output, extent);
    return outer * extent + output;
  };
  const RowCoordinates origin(kernel, gemm, row);
  const int phases_x = shape.x.phase_count;
  const Expr image_row =
      map_axis(shape.y, gemm.sizes.tiles_y * gemm.tile_height, origin.image, origin.y + y, column.phase / phases_x);
  pixel = map_axis(shape.x, gemm.sizes.tiles_x * gemm.tile_width, image_row, origin.x + x, column.phase % phases_x);
}

}  // namespace hone::generators
