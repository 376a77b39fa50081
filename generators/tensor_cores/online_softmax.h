#pragma once

#include <vector>

#include "generators/tensor_cores/fragments.h"
#include "schedules/tensor_cores/attention_layout.h"

namespace hone::generators {

// The running softmax of a warp's queries. A key's weight is a constant times e^(score - reference). The reference is a
// recent maximum of the query's scores, and when it changes, the sums of the earlier keys are rescaled.
class OnlineSoftmax {
 public:
  // The constructor emits the initial state.
  OnlineSoftmax(PtxBuilder& ptx, const TensorCoreAttentionLayout& layout);

  // Replaces one stage's `scores` by their weights. The caller then adds the weighted values to get_sums().
  void convert_to_weights(const Accumulators& scores) const;
  // Returns the sums of the value channels in `panel`, over the current segment of the keys.
  [[nodiscard]] const Accumulators& get_sums(int panel) const { return current_.sums[panel]; }
  // If the layout has segments, adds the current one to the earlier ones, and starts another.
  void finish_segment() const;
  // Writes the sums and each query's total weight, as TensorCoreAttentionLayout describes.
  void store_results(const SumWriter& writer) const;

 private:
  // The state of a range of keys. Rows are indexed by half tile.
  struct State {
    std::vector<Accumulators> sums;    // The weighted sums of each panel of the values.
    std::vector<PtxValue> totals;      // The sum of the lane's own weights in each row.
    std::vector<PtxValue> references;  // The reference of each row.

    [[nodiscard]] std::vector<PtxValue> get_weighted_sums(int row) const;
    // Returns the weighted sums and the total of `row`.
    [[nodiscard]] std::vector<PtxValue> get_all_sums(int row) const;
  };

  [[nodiscard]] State make_state() const;
  // Returns 2^exponent * e^(score - reference).
  [[nodiscard]] PtxValue compute_weight(const PtxValue& score, const PtxValue& reference, float exponent = 0) const;
  void change_reference(const State& state, int row, const PtxValue& reference) const;

  PtxBuilder& ptx_;
  const TensorCoreAttentionLayout& layout_;
  int row_count_;  // The number of the lane's rows.
  State current_;
  State earlier_;  // The state of the finished segments, which is empty if the layout has no segments.
};

}  // namespace hone::generators
