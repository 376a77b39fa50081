#pragma once

#include <cmath>
#include <limits>

#include "generators/common/epilogue.h"
#include "generators/common/gemm_indexing.h"
#include "schedules/cpu/attention_layout.h"

namespace hone::generators {

// The operands and the arithmetic of one head of one image.
class AttentionGenerator : public KernelGenerator {
 public:
  explicit AttentionGenerator(const KernelSpec& kernel_spec) : KernelGenerator(kernel_spec), shape_(spec.workload) {}

 protected:
  static constexpr float kLowest = std::numeric_limits<float>::lowest();

  // Adds the head and the image as the outermost axes of `tasks`.
  void select_head(TaskGrid& tasks) {
    head_ = tasks.add_axis(shape_.op.head_count);
    image_ = tasks.add_axis(shape_.batch);
    signature_.task_count = tasks.count();
    query_count_ = to_expr(shape_.query_count);
    key_count_ = to_expr(shape_.key_count);
  }

  [[nodiscard]] Expr load_scaled_query(const Expr& query, const Expr& channel) const {
    const Expr pixel = image_ * query_count_ + query;
    return (*inputs[0])(pixel * spec.workload.input.get_pixel_stride() + head_ * shape_.depth + channel) *
           load_operand(2, 0);
  }
  [[nodiscard]] Expr load_key(const Expr& key, const Expr& channel) const {
    return load_row(0, shape_.depth, key, channel);
  }
  [[nodiscard]] Expr load_value(const Expr& key, const Expr& channel) const {
    return load_row(1, shape_.value_depth, key, channel);
  }

  // Adds the bias and the causal mask to the `product` of a query and a key.
  [[nodiscard]] Expr compute_score(Expr product, const Expr& query, const Expr& key) const {
    if (spec.workload.operands.size() > 3) {
      const TensorSizes bias = spec.workload.operands[3].tensor.get_sizes();
      const auto broadcast_index = [](const Expr& index, const Size& extent) { return extent != 1 ? index : Expr(0); };
      const Expr plane =
          wrap_index(image_, to_expr(bias.batch)) * to_expr(bias.height) + broadcast_index(head_, bias.height);
      const Expr pixel = plane * to_expr(bias.width) + broadcast_index(key, bias.width);
      const Expr term = load_operand(3, pixel * to_expr(bias.pixel_stride) + broadcast_index(query, bias.channels));
      product = add_strictly(product, term);
      const auto select_mask = [](const Expr& sum, const Expr& x) {
        return select(x < std::nextafter(Attention::kMaxMaskBias, 0.0F), x, sum);
      };
      if (shape_.op.selects_mask) product = evaluate_strictly(select_mask, product, term);
    }
    if (!shape_.op.is_causal) return product;
    return add_strictly(product, select(key > query, -std::numeric_limits<float>::infinity(), 0.0F));
  }

  // Returns get_value(key), or 0 for a key that pads the last segment.
  [[nodiscard]] Expr pad_keys(const Expr& key, const auto& get_value) const {
    if (shape_.segment_count * shape_.segment_size == shape_.key_count) return get_value(key);
    return select(key < key_count_, get_value(min(key, key_count_ - 1)), 0.0F);
  }

  // Returns the reciprocal of a query's `total` weight, or 0 if its probabilities are replaced by 0. The reciprocal is
  // infinite if every key is masked.
  [[nodiscard]] Expr compute_factor(const Expr& total) const {
    Expr factor = divide_strictly(1.0F, total);
    if (!shape_.op.zeroes_nan && !shape_.op.zeroes_masked_rows) return factor;
    const Expr bits = get_magnitude_bits(factor);
    return select(shape_.op.zeroes_nan ? bits >= kInfinityBits : bits == kInfinityBits, 0.0F, factor);
  }

  void store_channel(Func& output, const Expr& result, const Expr& query, const Expr& channel) const {
    store_result(*this, output, result, image_ * query_count_ + query, head_ * shape_.value_depth + channel);
  }

  const AttentionShape shape_;
  Expr query_count_;
  Expr key_count_;

 private:
  [[nodiscard]] Expr load_row(std::size_t operand, int depth, const Expr& key, const Expr& channel) const {
    const Expr key_head = head_ / (shape_.op.head_count / shape_.op.key_head_count);
    const int stride = spec.workload.operands[operand].tensor.get_pixel_stride();
    return load_operand(operand, (image_ * key_count_ + key) * stride + key_head * depth + channel);
  }

  Expr head_;
  Expr image_;
};

}  // namespace hone::generators
