#pragma once

#include <vector>

#include "generators/tensor_cores/fragments.h"

namespace hone::generators {

// The accumulators of one warp of a GEMM, and the instructions that multiply its part of a stage.
class WarpTile {
 public:
  explicit WarpTile(const GemmContext& block);

  void clear_accumulators();
  // In fp16 mode, each 16 rows have two LHS fragments of floats.
  [[nodiscard]] Fragments load_fragments(const PtxValue& stage_address, int step) const;
  void accumulate_products(const Fragments& fragments);
  // In fp16 mode, rescales the rows whose magnitudes were out of range. Returns the condition that this thread has one.
  PtxValue update_row_scales();
  // Writes the sums to shared memory, in the layout that TensorCoreLayout describes.
  void store_sums();

 private:
  // The scaling of one of the lane's rows in fp16 mode.
  struct RowScale {
    PtxValue scale;
    PtxValue max_magnitude;  // The largest magnitude of the inputs that the lane has loaded, ignoring NaN.
  };

  // These functions return the origin of the warp's tile within the block's.
  [[nodiscard]] PtxValue get_first_row() const;
  [[nodiscard]] PtxValue get_first_column() const;
  LhsFragment scale_rows(std::size_t row_tile, LhsFragment floats);
  [[nodiscard]] PtxValue compute_row_factor(const RowScale& row) const;

  const GemmContext& block_;
  PtxBuilder& ptx_;
  const TensorCoreLayout& layout_;
  LhsReader lhs_;
  RhsReader rhs_;
  Accumulators sums_;
  Accumulators row_sums_;             // The sums of the inputs, if the layout has row sums.
  std::vector<RowScale> row_scales_;  // The scales by 8 rows, in fp16 mode.
};

}  // namespace hone::generators
