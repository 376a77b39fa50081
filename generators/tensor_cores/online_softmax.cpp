#include "generators/tensor_cores/online_softmax.h"

#include <limits>
#include <numbers>
#include <ranges>

namespace hone::generators {
namespace {

// The reference changes only if a score exceeds it by more than this. Each rescaling then reduces the earlier weights
// enough that the rounding errors of many rescalings do not add up.
constexpr float kMaxScoreExcess = 2;
// In fp16 mode, weights are multiplied by 2 to this power, which is the most that keeps e^kMaxScoreExcess finite.
constexpr float kFp16WeightExponent = 12;
// Underflow changes an fp16 value by up to 2^-25, so a query whose results are all below this needs the fallback.
constexpr float kMinFp16Result = 0x1p-12F;

}  // namespace

std::vector<PtxValue> OnlineSoftmax::State::get_weighted_sums(int row) const {
  std::vector<PtxValue> values;
  for (const Accumulators& panel : sums) values.append_range(get_row_sums(panel, row));
  return values;
}

std::vector<PtxValue> OnlineSoftmax::State::get_all_sums(int row) const {
  std::vector<PtxValue> values = get_weighted_sums(row);
  values.push_back(totals[row]);
  return values;
}

OnlineSoftmax::OnlineSoftmax(PtxBuilder& ptx, const TensorCoreAttentionLayout& layout)
    : ptx_(ptx),
      layout_(layout),
      row_count_(layout.schedule.warp_rows / kHalfTileRows),
      current_(make_state()),
      earlier_(layout.has_segments() ? make_state() : State{}) {}

// A finite reference gives a masked key the weight 0, even if all keys are masked.
OnlineSoftmax::State OnlineSoftmax::make_state() const {
  State state;
  for (int panel = 0; panel < layout_.get_value_panel_count(); ++panel)
    state.sums.push_back(make_accumulators(ptx_, layout_.schedule.warp_rows, kAttentionPanelWords));
  for (int row = 0; row < row_count_; ++row) {
    state.totals.push_back(ptx_.make_float(0));
    state.references.push_back(ptx_.make_float(std::numeric_limits<float>::lowest()));
  }
  return state;
}

PtxValue OnlineSoftmax::compute_weight(const PtxValue& score, const PtxValue& reference, float exponent) const {
  const PtxValue difference = ptx_.emit_operation("sub.rn.f32", score, reference);
  const PtxValue log2e = ptx_.make_float(std::numbers::log2e_v<float>);
  return ptx_.emit_operation("ex2.approx.ftz.f32",
                             ptx_.emit_operation("fma.rn.f32", difference, log2e, ptx_.make_float(exponent)));
}

void OnlineSoftmax::change_reference(const State& state, int row, const PtxValue& reference) const {
  const PtxValue factor = compute_weight(state.references[row], reference);
  for (const PtxValue& sum : state.get_all_sums(row)) ptx_.emit_instruction("mul.rn.f32 {0}, {0}, {1}", sum, factor);
  ptx_.assign_variable(state.references[row], reference);
}

// The maximum ignores NaN. A score of NaN or +infinity has the weight NaN, which reaches the total.
void OnlineSoftmax::convert_to_weights(const Accumulators& scores) const {
  const float exponent = layout_.mode == TensorCoreMode::fp16 ? kFp16WeightExponent : 0;
  for (int row = 0; row < row_count_; ++row) {
    const std::vector<PtxValue> row_scores = get_row_sums(scores, row);
    const PtxValue& reference = current_.references[row];
    const PtxValue maximum = reduce_quad(ptx_, "max.f32", ptx_.reduce_values("max.f32", row_scores));
    const PtxValue is_exceeded = ptx_.compare_floats("gt", ptx_.emit_operation("sub.rn.f32", maximum, reference),
                                                     ptx_.make_float(kMaxScoreExcess));
    change_reference(current_, row, ptx_.select_value(is_exceeded, maximum, reference));
    for (const PtxValue& score : row_scores) ptx_.assign_variable(score, compute_weight(score, reference, exponent));
    ptx_.emit_instruction("add.rn.f32 {0}, {0}, {1}", current_.totals[row],
                          ptx_.reduce_values("add.rn.f32", row_scores));
  }
}

void OnlineSoftmax::finish_segment() const {
  for (int row = 0; row < row_count_ && layout_.has_segments(); ++row) {
    change_reference(earlier_, row, current_.references[row]);
    for (const auto& [sum, term] : std::views::zip(earlier_.get_all_sums(row), current_.get_all_sums(row))) {
      ptx_.emit_instruction("add.rn.f32 {0}, {0}, {1}", sum, term);
      ptx_.assign_variable(term, 0);
    }
  }
}

// A sum that is not finite may be the result of splitting or rounding an operand, so its query needs the fallback.
void OnlineSoftmax::store_results(const SumWriter& writer) const {
  finish_segment();
  const State& state = layout_.has_segments() ? earlier_ : current_;
  for (int column = 0; const Accumulators& panel : state.sums) {
    writer.store_sums(panel, column);
    column += kAttentionPanelWords;
  }
  const PtxValue infinity = ptx_.make_float(std::numeric_limits<float>::infinity());
  std::vector<PtxValue> totals(row_count_);
  for (int row = 0; row < row_count_; ++row) {
    std::vector<PtxValue> magnitudes = state.get_weighted_sums(row);
    for (PtxValue& magnitude : magnitudes) magnitude = ptx_.emit_operation("abs.f32", magnitude);
    const PtxValue max_magnitude = reduce_quad(ptx_, "max.NaN.f32", ptx_.reduce_values("max.NaN.f32", magnitudes));
    const PtxValue total = reduce_quad(ptx_, "add.rn.f32", state.totals[row]);
    totals[row] = ptx_.select_value(ptx_.compare_floats("lt", max_magnitude, infinity), total, infinity);
    if (layout_.mode != TensorCoreMode::fp16) continue;
    const PtxValue min_magnitude = ptx_.emit_operation("mul.rn.f32", total, ptx_.make_float(kMinFp16Result));
    totals[row] = ptx_.select_value(ptx_.compare_floats("lt", max_magnitude, min_magnitude), infinity, totals[row]);
  }
  writer.store_row_words(totals);
}

}  // namespace hone::generators
