#include "generators/tensor_cores/warp_tile.h"

#include <bit>
#include <cstdint>
#include <ranges>

#include "generators/tensor_cores/fp16_scaling.h"

namespace hone::generators {
namespace {

// A row keeps the initial scale if that puts its largest magnitude between these bounds. Activations usually are.
constexpr float kInitialRowScale = 16;
constexpr float kMinScaledMagnitude = 0.25F;
constexpr float kMaxScaledMagnitude = 65504;

int get_bits(float value) { return std::bit_cast<std::int32_t>(value); }

}  // namespace

WarpTile::WarpTile(const GemmContext& block)
    : block_(block),
      ptx_(block.ptx),
      layout_(block.layout),
      lhs_(block, block.lhs_tile, get_first_row() + block.thread % kMmaRows),
      rhs_(block, block.rhs_tile, get_first_column()),
      sums_(make_accumulators(ptx_, layout_.schedule.warp_rows, layout_.schedule.warp_columns)),
      row_sums_(make_accumulators(ptx_, layout_.gemm.has_row_sums ? layout_.schedule.warp_rows : 0, kMmaColumns)) {
  for (int row = 0; row < layout_.schedule.warp_rows && layout_.mode == TensorCoreMode::fp16; row += kHalfTileRows)
    row_scales_.push_back({ptx_.make_float(kInitialRowScale), ptx_.make_float(0)});
}

PtxValue WarpTile::get_first_row() const {
  return block_.thread / kWarpSize / layout_.schedule.warps_n * layout_.schedule.warp_rows;
}

PtxValue WarpTile::get_first_column() const {
  return block_.thread / kWarpSize % layout_.schedule.warps_n * layout_.schedule.warp_columns;
}

void WarpTile::clear_accumulators() {
  clear_sums(ptx_, sums_);
  clear_sums(ptx_, row_sums_);
}

Fragments WarpTile::load_fragments(const PtxValue& stage_address, int step) const {
  Fragments fragments;
  const int lhs_step_words = layout_.get_lhs_stage_words() / layout_.schedule.stage_steps;
  for (int row = 0; row < layout_.schedule.warp_rows; row += kMmaRows) {
    for (int word = step * lhs_step_words; word < (step + 1) * lhs_step_words; word += kMmaWords)
      fragments.lhs.push_back(lhs_.load_fragment(stage_address, row, word));
  }
  for (int column = 0; column < layout_.schedule.warp_columns; column += kFragmentColumns)
    fragments.rhs.append_range(rhs_.load_fragments(stage_address, step * kMmaWords, column));
  return fragments;
}

void WarpTile::accumulate_products(const Fragments& fragments) {
  if (layout_.mode == TensorCoreMode::tf32) {
    add_partial_sums(ptx_, sums_,
                     [&](const Accumulators& sums) { accumulate_split_tf32_products(ptx_, sums, fragments); });
    return;
  }
  for (std::size_t tile = 0; tile < sums_.size(); ++tile) {
    LhsFragment lhs = fragments.lhs[tile];
    if (layout_.mode == TensorCoreMode::fp16) {
      const LhsFragment first = scale_rows(tile, fragments.lhs[2 * tile]);
      lhs = convert_to_fp16(ptx_, first, scale_rows(tile, fragments.lhs[(2 * tile) + 1]));
    }
    for (const auto& [sum, rhs] : std::views::zip(sums_[tile], fragments.rhs))
      emit_mma(ptx_, layout_.mode, sum, lhs, rhs);
    if (row_sums_.empty()) continue;
    const PtxValue ones = ptx_.make_variable(kOneInEachByte);
    emit_mma(ptx_, layout_.mode, row_sums_[tile].front(), lhs, {ones, ones});
  }
}

LhsFragment WarpTile::scale_rows(std::size_t row_tile, LhsFragment floats) {
  for (std::size_t i = 0; i < floats.size(); ++i) {
    const RowScale& row = row_scales_[(2 * row_tile) + (i % 2)];
    ptx_.emit_instruction("max.f32 {0}, {0}, {1}", row.max_magnitude, ptx_.emit_operation("abs.f32", floats.at(i)));
    floats.at(i) = ptx_.emit_operation("mul.rn.f32", floats.at(i), row.scale);
  }
  return floats;
}

// Magnitudes are compared as integers, which have the same order. A row's scale depends only on its own inputs.
PtxValue WarpTile::update_row_scales() {
  const int min_bits = get_bits(kMinScaledMagnitude / kInitialRowScale);
  const int max_bits = get_bits(kMaxScaledMagnitude / kInitialRowScale);
  PtxValue changed_bits = 0;
  for (const auto& [scale, max_magnitude] : row_scales_) {
    ptx_.assign_variable(max_magnitude, reduce_quad(ptx_, "max.u32", max_magnitude));
    const PtxValue exponent = ptx_.emit_operation("and.b32", max_magnitude, kFloatExponentMask);
    const PtxValue factor =
        ptx_.emit_operation("max.s32", exponent + -kScaledMaxExponent * kFloatExponentStep, kFloatExponentStep);
    const PtxValue is_out_of_range =
        ptx_.test_less(max_bits - min_bits, max_magnitude + -min_bits, ptx_.test_less(0, max_magnitude));
    const PtxValue new_scale =
        ptx_.select_value(is_out_of_range, ptx_.emit_operation("sub.s32", kReciprocalBitsSum, factor), scale);
    changed_bits = ptx_.emit_operation("or.b32", new_scale ^ scale, changed_bits);
    ptx_.assign_variable(scale, new_scale);
  }
  return ptx_.test_less(0, changed_bits);
}

PtxValue WarpTile::compute_row_factor(const RowScale& row) const {
  return ptx_.select_value(ptx_.test_less(0, row.max_magnitude),
                           ptx_.emit_operation("sub.s32", kReciprocalBitsSum, row.scale), 0);
}

void WarpTile::store_sums() {
  const SumWriter writer(block_, layout_.get_sum_row_words(), get_first_row(), get_first_column());
  writer.store_sums(sums_, 0);
  std::vector<PtxValue> row_words(row_scales_.size() + (2 * row_sums_.size()));
  for (int row = 0; row < std::ssize(row_words); ++row)
    row_words[row] = row_sums_.empty() ? compute_row_factor(row_scales_[row]) : get_row_sums(row_sums_, row).front();
  writer.store_row_words(row_words);
}

}  // namespace hone::generators
