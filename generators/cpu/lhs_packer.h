#pragma once

#include "generators/cpu/inner_product.h"

namespace hone::generators {

// The state that the classes which define a CPU GEMM's stages have in common.
class GemmStageBuilder {
 public:
  GemmStageBuilder(const KernelGenerator& kernel, const CpuGemmLayout& gemm, const InnerProduct& inner_product,
                   CpuGemmStages& stages)
      : kernel_(kernel), gemm_(gemm), inner_product_(inner_product), stages_(stages) {}

 protected:
  const KernelGenerator& kernel_;
  const CpuGemmLayout& gemm_;
  const InnerProduct& inner_product_;
  CpuGemmStages& stages_;
};

// The rows that one task computes.
struct RowBlock {
  GemmRow first_row;
  Expr tile_count;
};

// Defines the left operand (LHS) of one block's GEMMs: the input, gathered by im2col or transformed. The
// current row, below, is the one that the loop variables in `stages` select.
class LhsPacker : public GemmStageBuilder {
 public:
  // Defines the packed LHS, the row correction and, for a guarded layer, each row's maximum magnitude.
  LhsPacker(const GemmStageBuilder& builder, RowBlock block, const Expr& filter_group);

  // Returns the GEMM row that is `row` of the block's `tile`.
  [[nodiscard]] GemmRow get_row(const Expr& row, const Expr& tile) const;

  // Returns whether window tap `tap` is inside the image for any row of the block's `tile`.
  [[nodiscard]] Expr is_tap_inside(const Expr& tap, const Expr& tile) const;

  // Loads one LHS element of the current row.
  [[nodiscard]] Expr load_operand(const Expr& element, const Expr& slice, const Expr& segment) const;
  // Returns the scale of the current row's operands, if they are floats that were rounded to 16 bits.
  [[nodiscard]] Expr get_row_scale() const;
  // Returns the amount, the same for every column, to subtract from the current row's dot products.
  [[nodiscard]] Expr get_row_correction() const;

  // Returns the magnitude (see guard.h) of `channel` at pixel (x, y) of the current row's Winograd tile.
  [[nodiscard]] Expr get_pixel_magnitude(const Expr& channel, const Expr& x, const Expr& y) const;

  // Reduces map(magnitudes) over each row with `combine`. With Winograd, `magnitudes` is a channel's maximum and
  // minimum over the tile. Otherwise it is the magnitude of one input. With Strassen, x selects a pixel of the tile.
  [[nodiscard]] RowReduction reduce_magnitudes(const std::string& name, const std::function<Tuple(const Tuple&)>& map,
                                               const BinaryFunction& combine) const;

  [[nodiscard]] std::size_t get_overread_bytes() const;

 private:
  struct InputElement {
    Expr index;
    Expr is_inside;  // The bounds predicate, which is false if the element is padding.
  };

  [[nodiscard]] InputElement locate_input(const DepthCoordinates& tap, const Expr& x) const;
  [[nodiscard]] Expr prefetch_input(const Expr& value) const;
  [[nodiscard]] Expr gather_input(const Expr& element, const Expr& slice, const Expr& segment, const Expr& x,
                                  const Expr& y) const;
  [[nodiscard]] Expr load_strassen_input(const Expr& pixel, const Expr& channel) const;
  [[nodiscard]] Expr load_scaled(const Expr& x, const Expr& y) const;
  void define_pixel_table();
  [[nodiscard]] Expr get_block_row() const;
  [[nodiscard]] Expr get_pixel_index(const Expr& x, const Expr& y) const;
  [[nodiscard]] Expr load_pixel(const Expr& channel, const Expr& x, const Expr& y, bool zeroes_padding) const;
  [[nodiscard]] Expr scale_channel(const Expr& value, const Expr& channel) const;
  void define_channel_ranges();
  [[nodiscard]] Expr get_lhs_index(const Expr& element, const Expr& slice, const Expr& segment) const;
  Expr define_input_transform();
  void pack_block(const Expr& value);
  void pack_int16_block(const Expr& value);
  void define_row_correction();

  RowBlock block_;
  Expr first_channel_;
};

// Defines the stages that test the first `row_count` rows of a block against the guard (see guard.h), and flag the
// rows that fail. A second pass over the inputs runs only if a cheaper bound is inconclusive.
void define_row_guard(const LhsPacker& lhs, const Expr& row_count);

}  // namespace hone::generators
