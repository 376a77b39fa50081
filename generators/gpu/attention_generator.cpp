#include "generators/gpu/attention_generator.h"

#include <algorithm>
#include <string>

#include "generators/common/transcendental.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

// A thread computes one panel of channels of one query. Adjacent threads have adjacent queries, so a warp loads each
// key once.
class DirectAttentionGenerator : public GpuAttentionGenerator {
 public:
  using GpuAttentionGenerator::GpuAttentionGenerator;

 private:
  void define_algorithm() override {
    constexpr int kChannelsPerVector = 16;
    const int width =
        std::min(shape_.value_depth, kChannelsPerVector * std::get<GpuElementwiseSchedule>(spec.schedule).tile_vectors);
    GpuAttentionStages& s = direct_stages_;
    TaskGrid tasks(*this);
    const Expr query = tasks.add_axis(shape_.query_count);
    const Expr first_channel =
        min(tasks.add_axis(ceil_div(shape_.value_depth, width)) * width, shape_.value_depth - width);
    select_head(tasks);
    define_direct_sums(query, first_channel + min(s.lane, width - 1), width, Halide::Internal::const_true());
    s.output = get_output();
    s.store = RDom(0, width);
    store_channel(s.output, get_direct_result(s.store, 0), query, first_channel + s.store);
  }

  void schedule_loops() override { apply_schedule(shape_, direct_stages_); }
};

}  // namespace

void GpuAttentionGenerator::define_direct_sums(const Expr& query, const Expr& channel, int lane_count,
                                               const Expr& is_required) {
  GpuAttentionStages& s = direct_stages_;
  total_lane_ = lane_count;
  s.query(s.element, s.iteration) = load_scaled_query(query, s.element);
  const auto define_score = [&](const Expr& key) {
    Func& product = s.products.emplace_back("product" + std::to_string(s.products.size()));
    const RDom depth(0, shape_.depth);
    product(s.row, s.iteration) = 0.0F;
    product(s.row, s.iteration) += s.query(depth, s.iteration) * load_key(s.row, depth);
    return compute_score(product(key, s.iteration), query, key);
  };
  s.keys = RDom(0, key_count_);
  s.keys.where(is_required);
  s.maximum(s.iteration) = kLowest;
  s.maximum(s.iteration) = fold_max(s.maximum(s.iteration), define_score(s.keys));
  s.weight(s.row, s.iteration) = pad_keys(s.row, [&](const Expr& key) {
    return compute_exp(subtract_strictly(define_score(key), s.maximum(s.iteration)));
  });

  s.segment_keys = RDom(0, to_expr(shape_.segment_size));
  s.segment_keys.where(is_required);
  const Expr key = s.segment * to_expr(shape_.segment_size) + s.segment_keys;
  // The sum of the weights keeps a NaN that zeroes_nan removes from the other sums.
  const Expr weight = s.weight(key, s.iteration);
  const Expr kept_weight = shape_.op.zeroes_nan ? select(is_nan_strictly(weight), 0.0F, weight) : weight;
  const Expr value = pad_keys(key, [&](const Expr& row) { return load_value(row, channel); });
  s.segment_sums(s.lane, s.iteration, s.segment) = 0.0F;
  s.segment_sums(s.lane, s.iteration, s.segment) += select(s.lane == total_lane_, weight, kept_weight * value);
  if (shape_.segment_count == 1) {
    s.sums(s.lane, s.iteration) = s.segment_sums(s.lane, s.iteration, 0);
    return;
  }
  s.segments = RDom(0, to_expr(shape_.segment_count));
  s.sums(s.lane, s.iteration) = 0.0F;
  s.sums(s.lane, s.iteration) += s.segment_sums(s.lane, s.iteration, s.segments);
}

Expr GpuAttentionGenerator::get_direct_result(const Expr& lane, const Expr& iteration) const {
  const Func& sums = direct_stages_.sums;
  return multiply_strictly(sums(lane, iteration), compute_factor(sums(total_lane_, iteration)));
}

std::unique_ptr<KernelGenerator> make_gpu_attention_generator(const KernelSpec& spec) {
  return std::make_unique<DirectAttentionGenerator>(spec);
}

}  // namespace hone::generators
