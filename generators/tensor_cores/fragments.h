#pragma once

#include <array>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "generators/tensor_cores/block_context.h"

// The operands and accumulators of mma.sync, and the instructions that load, convert, multiply and store them.
//
// mma.sync gives lane 4g + t the LHS words (row g or g + 8, depth t or t + 4), the RHS words (depth t or t + 4,
// column g), and the sums (row g or g + 8, column 2t or 2t + 1). A lane loads the RHS as vectors, so column c of
// instruction i among four is column 4c + i of the tile, and the lane's sums are vectors too.
namespace hone::generators {

inline constexpr int kQuadSize = 4;  // The number of consecutive lanes that hold the same rows.
inline constexpr int kHalfTileRows = kMmaRows / 2;

template <std::size_t kWordCount>
using Fragment = std::array<PtxValue, kWordCount>;
using LhsFragment = Fragment<4>;
using RhsFragment = Fragment<2>;

// The operands of one step of the depth.
struct Fragments {
  std::vector<LhsFragment> lhs;  // The words of each 16 rows.
  std::vector<RhsFragment> rhs;  // The words of each instruction's 8 columns.
};

// A warp's sums, by 16 rows and by instruction.
using Accumulators = std::vector<std::vector<PtxVector>>;

// Returns new registers that hold zeros.
Accumulators make_accumulators(PtxBuilder& ptx, int row_count, int column_count);
void clear_sums(PtxBuilder& ptx, const Accumulators& sums);
// Returns the lane's sums in the rows from kHalfTileRows * `half_tile`.
std::vector<PtxValue> get_row_sums(const Accumulators& sums, int half_tile);
// Returns the result of the binary `opcode` on the values of the four lanes that hold the same rows.
PtxValue reduce_quad(PtxBuilder& ptx, std::string_view opcode, PtxValue value);

// Loads a warp's fragments from a tile in shared memory, given the address of its stage.
class LhsReader {
 public:
  // The lane supplies the address of `lane_row`, which becomes row lane % 16 of the first fragment.
  LhsReader(const BlockContext& block, const SwizzledTile& tile, const PtxValue& lane_row);
  [[nodiscard]] LhsFragment load_fragment(const PtxValue& stage_address, int row, int word) const;

 private:
  PtxBuilder& ptx_;
  SwizzledTile tile_;
  PtxValue offset_;
};

class RhsReader {
 public:
  RhsReader(const BlockContext& block, const SwizzledTile& tile, const PtxValue& first_column);
  // Returns the fragments of kFragmentColumns columns.
  [[nodiscard]] std::vector<RhsFragment> load_fragments(const PtxValue& stage_address, int depth, int column) const;

 private:
  PtxBuilder& ptx_;
  SwizzledTile tile_;
  PtxValue offset_;
};

// Rounds the floats of two consecutive steps to one fp16 fragment. Each word holds the depths t and t + 4 of a step.
template <std::size_t kWordCount>
Fragment<kWordCount> convert_to_fp16(PtxBuilder& ptx, const Fragment<kWordCount>& first,
                                     const Fragment<kWordCount>& second);

// Adds the product of `lhs` and `rhs` to `sums`.
void emit_mma(PtxBuilder& ptx, TensorCoreMode mode, const PtxVector& sums, const LhsFragment& lhs,
              const RhsFragment& rhs);

// Calls `accumulate` on new accumulators, and adds those to `sums` with ordinary additions. A tensor core truncates its
// sums, so the error of one long float sum would grow with the depth.
void add_partial_sums(PtxBuilder& ptx, const Accumulators& sums,
                      const std::function<void(const Accumulators&)>& accumulate);

// These functions add the products of float fragments to `sums`, with three instructions for each, on operands that
// are split into two parts. If a float or its high part is not finite, neither is any of its products.
void accumulate_split_tf32_products(PtxBuilder& ptx, const Accumulators& sums, const Fragments& floats);
// The floats are those of two consecutive steps. A low part has an absolute error of 2^-25.
void accumulate_split_fp16_products(PtxBuilder& ptx, const Accumulators& sums, const Fragments& first,
                                    const Fragments& second);

// Writes a warp's sums to the row-major matrix that its block's shared memory holds after the main loop.
class SumWriter {
 public:
  SumWriter(const BlockContext& block, int row_words, const PtxValue& first_row, const PtxValue& first_column);

  void store_sums(const Accumulators& sums, int column) const;
  // Stores each of `words` in the last vector of the lane's row of that half tile.
  void store_row_words(std::span<const PtxValue> words) const;

 private:
  PtxBuilder& ptx_;
  int row_bytes_;
  PtxValue row_address_;
  PtxValue column_;  // The lane's first column.
};

}  // namespace hone::generators
