#pragma once

#include <optional>
#include <vector>

#include "generators/tensor_cores/block_context.h"

// The copies of operands from global to shared memory. A thread copies the same column of a tile in every pass. A
// constructor emits the loop-invariant instructions, and the copy functions start asynchronous copies to the stage at
// the shared address `stage_address`.
namespace hone::generators {

// Gathers the rows of the implicit im2col matrix. Padding becomes the input's zero point, and words past the end of the
// depth become 0.
class LhsLoader {
 public:
  explicit LhsLoader(const GemmContext& block);

  // Must precede copy_stage, and reads an activation if the layer has a run-time zero point.
  void load_zero_point();
  void copy_stage(const PtxValue& stage, const PtxValue& stage_address) const;

 private:
  // The first pixel of a row's window, which may be outside the image.
  struct WindowOrigin {
    PtxValue element;
    PtxValue y{};
    PtxValue x{};
  };

  [[nodiscard]] WindowOrigin locate_window(const PtxValue& row) const;
  [[nodiscard]] PtxValue load_bytes(const PtxValue& address, const PtxValue& channel, const PtxCondition& is_in_depth,
                                    const PtxCondition& is_loaded) const;

  const GemmContext& block_;
  PtxBuilder& ptx_;
  const GpuGemmLayout& gemm_;
  PtxValue input_;
  PtxValue height_;
  PtxValue width_;
  PtxValue zero_point_;
  PtxValue column_;  // The thread's first word within a row of the tile.
  PtxValue shared_offset_;
  std::vector<WindowOrigin> origins_;  // The window of the thread's row in each pass.
};

// A row-major matrix of words in global memory. Words past its last row or column are copied as 0.
struct TileSource {
  PtxValue pointer;
  PtxValue first_word;
  int row_stride = 0;
  std::optional<PtxValue> row_count{};  // The number of rows, if a tile may extend past them.
  int column_count = 0;
  int words_per_load = kGpuLanes;
  std::optional<PtxValue> max_column{};  // If a load would start past this column of its panel, it starts here.
};

// Copies consecutive rows of a matrix, with all of their columns.
class TileLoader {
 public:
  TileLoader(const BlockContext& block, const SwizzledTile& tile, TileSource source);

  void copy_rows(const PtxValue& first_row, const PtxValue& stage_address) const;

 private:
  PtxBuilder& ptx_;
  SwizzledTile tile_;
  TileSource source_;
  int pass_rows_;
  PtxValue row_;             // The thread's row of the tile in the first pass.
  PtxValue column_;          // The thread's first word within a panel.
  PtxValue column_address_;  // The global address of `column_` in row 0.
  PtxValue shared_offset_;
};

// Returns the loader of a GEMM's packed weights, or of a MatMul's second activation.
TileLoader make_rhs_loader(const GemmContext& block);

}  // namespace hone::generators
