// The generator of attention on a CPU. AttentionLayout describes the blocking.
#include "generators/layers/attention_generator.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "generators/common/transcendental.h"
#include "generators/gpu/attention_generator.h"
#include "schedules/attention_loop_nest.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

class CpuAttentionGenerator : public AttentionGenerator {
 public:
  explicit CpuAttentionGenerator(const KernelSpec& kernel_spec)
      : AttentionGenerator(kernel_spec),
        layout_(spec.workload, std::get<CpuAttentionSchedule>(spec.schedule), spec.target) {}

 private:
  void define_algorithm() override {
    TaskGrid tasks(*this);
    const IndexRange panels = tasks.split_axis(layout_.panel_count, layout_.block_count);
    select_head(tasks);
    first_query_ = panels.first * layout_.panel_width;
    signature_.overread_bytes = (layout_.panel_width + layout_.schedule.tile_rows + layout_.lane_count) * sizeof(float);
    stages_.depth = RDom(0, shape_.depth);
    stages_.keys = RDom(0, to_expr(shape_.segment_size));
    define_scores();
    define_sums();
    define_results();
    define_output(panels.size);
  }

  void schedule_loops() override { apply_schedule(layout_, stages_); }

  // These functions return indices within the image.
  [[nodiscard]] Expr get_query(const Expr& query, const Expr& panel) const {
    return first_query_ + panel * layout_.panel_width + query;
  }
  [[nodiscard]] Expr get_key() const { return stages_.segment * to_expr(shape_.segment_size) + stages_.key; }

  void define_scores() {
    CpuAttentionStages& s = stages_;
    const Expr query = get_query(s.query, s.panel);
    const Expr key = min(get_key(), key_count_ - 1);
    s.query_rows = Func("query_rows");
    s.query_rows(s.channel, s.query, s.panel) = load_scaled_query(min(query, query_count_ - 1), s.channel);
    s.query_columns = Func("query_columns");
    s.query_columns(s.query, s.channel, s.panel) = s.query_rows(s.channel, s.query, s.panel);
    s.packed_keys = Func("packed_keys");
    s.packed_keys(s.channel, s.key, s.segment) = load_key(key, s.channel);

    const std::vector variables{s.query, s.key, s.panel, s.segment};
    s.products = Func("products");
    s.products(variables) = 0.0F;
    s.products(variables) += s.query_columns(s.query, s.depth, s.panel) * s.packed_keys(s.depth, s.key, s.segment);
    s.scores = Func("scores");
    s.scores(variables) = compute_score(s.products(variables), query, key);
  }

  // A score of NaN or +infinity has a weight of 0, and is recorded only in the maximum.
  void define_sums() {
    CpuAttentionStages& s = stages_;
    const std::vector row{s.query, s.panel, s.segment};
    s.maximum = Func("maximum");
    s.maximum(row) = kLowest;
    s.maximum(row) = compute_maximum(s.maximum(row), s.scores(s.query, s.keys, s.panel, s.segment));
    s.weights = Func("weights");
    s.weights(s.query, s.key, s.panel, s.segment) = pad_keys(get_key(), [&](const Expr& /*key*/) {
      return compute_softmax_weight(subtract_strictly(s.scores(s.query, s.key, s.panel, s.segment), s.maximum(row)));
    });
    const Expr weight = s.weights(s.query, s.keys, s.panel, s.segment);
    s.total = Func("total");
    s.total(row) = 0.0F;
    s.total(row) += weight;

    s.packed_values = Func("packed_values");
    s.packed_values(s.row, s.key, s.tile, s.segment) = pad_keys(
        get_key(), [&](const Expr& key) { return load_value(key, s.tile * layout_.schedule.tile_rows + s.row); });
    const std::vector variables{s.query, s.row, s.tile, s.panel, s.segment};
    s.sums = Func("sums");
    s.sums(variables) = 0.0F;
    s.sums(variables) += weight * s.packed_values(s.row, s.keys, s.tile, s.segment);
  }

  // The elements of the state of one value channel. The maximum is last, because Halide stores the elements in order,
  // and the other two must read its previous value.
  enum StateField : std::uint8_t { kSum, kTotal, kMaximum };

  [[nodiscard]] Tuple get_segment_state(const Expr& segment) const {
    const CpuAttentionStages& s = stages_;
    return {s.sums(s.query, s.row, s.tile, s.panel, segment), s.total(s.query, s.panel, segment),
            s.maximum(s.query, s.panel, segment)};
  }

  static Tuple merge_states(const Tuple& a, const Tuple& b) {
    const Expr difference = subtract_strictly(a[kMaximum], b[kMaximum]);
    const Expr ratio = compute_softmax_weight(Halide::strict_float(-abs(difference)));
    const Expr is_a_smaller = Halide::reinterpret<std::int32_t>(difference) < 0;
    const auto merge_sums = [&](StateField field) {
      return select(is_a_smaller, a[field], b[field]) * ratio + select(is_a_smaller, b[field], a[field]);
    };
    return {merge_sums(kSum), merge_sums(kTotal), compute_maximum(a[kMaximum], b[kMaximum])};
  }

  void define_results() {
    CpuAttentionStages& s = stages_;
    const std::vector variables{s.query, s.row, s.tile, s.panel};
    Tuple state = get_segment_state(0);
    Tuple row_state = state;
    if (shape_.segment_count != 1) {
      s.segments = RDom(0, to_expr(shape_.segment_count));
      s.merged = Func("merged");
      s.merged(variables) = {0.0F, 0.0F, kLowest};
      s.merged(variables) = merge_states(s.merged(variables), get_segment_state(s.segments));
      state = s.merged(variables);
      row_state = s.merged(s.query, 0, 0, s.panel);
    }
    s.factor = Func("factor");
    s.factor(s.query, s.panel) =
        compute_factor(add_strictly(row_state[kTotal], subtract_strictly(row_state[kMaximum], row_state[kMaximum])));
    s.results = Func("results");
    s.results(variables) = multiply_strictly(state[kSum], s.factor(s.query, s.panel));
  }

  // The last vector of channels overlaps the previous one, unless it is the only one.
  void define_output(const Expr& panel_count) {
    CpuAttentionStages& s = stages_;
    const int rows = layout_.schedule.tile_rows;
    const int lanes = layout_.lane_count;
    const Expr stored_channel = min(s.channel, shape_.value_depth - 1);
    s.result_columns = Func("result_columns");
    s.result_columns(s.query, s.channel, s.panel) =
        s.results(s.query, stored_channel % rows, stored_channel / rows, s.panel);
    s.result_rows = Func("result_rows");
    s.result_rows(s.channel, s.query, s.panel) = s.result_columns(s.query, s.channel, s.panel);
    s.result_rows.bound(s.channel, 0, round_up(shape_.value_depth, lanes));

    s.output = get_output();
    s.store = make_rdom({lanes, ceil_div(shape_.value_depth, lanes), layout_.panel_width, panel_count});
    const auto [lane, vector, row, panel] = get_rvars<4>(s.store);
    const Expr channel = min(vector * lanes, std::max(shape_.value_depth - lanes, 0)) + lane;
    // The last query is stored repeatedly. With a predicate instead, Halide would not infer that one panel is needed.
    const Expr query = clamp(min(row, query_count_ - 1 - get_query(0, panel)), 0, layout_.panel_width - 1);
    if (shape_.value_depth < lanes) s.store.where(channel < shape_.value_depth);
    store_channel(s.output, s.result_rows(channel, query, panel), get_query(query, panel), channel);
  }

  Expr first_query_;
  AttentionLayout layout_;
  CpuAttentionStages stages_;
};

}  // namespace

std::unique_ptr<KernelGenerator> make_attention_generator(const KernelSpec& spec) {
  if (spec.target.is_gpu()) return make_gpu_attention_generator(spec);
  return std::make_unique<CpuAttentionGenerator>(spec);
}

}  // namespace hone::generators
