#include "schedules/attention_loop_nest.h"

#include <algorithm>
#include <utility>

#include "support/arithmetic.h"

namespace hone {
namespace {

using Halide::Func;
using Halide::LoopLevel;
using Halide::MemoryType;
using Halide::RVar;
using Halide::TailStrategy;
using Halide::Var;

// Returns the largest divisor of `count` that is at most `limit`, or `limit` if that would be under half of it.
int select_unroll(int count, int limit) {
  int factor = std::min(count, limit);
  while (count % factor != 0) --factor;
  return 2 * factor > limit ? factor : std::min(count, limit);
}

class AttentionLoopScheduler {
 public:
  AttentionLoopScheduler(const AttentionLayout& layout, CpuAttentionStages& stages) : layout_(layout), s_(stages) {}

  void schedule_stages() {
    s_.output.update().allow_race_conditions().vectorize(s_.store[0]).never_partition_all();
    const LoopLevel output_panel(s_.output, s_.store[3]);
    schedule_transpose(s_.result_columns, s_.result_rows.compute_at(output_panel));
    vectorize_queries(s_.factor.compute_at(output_panel));
    bound_to_panel(s_.results).compute_at(output_panel).bound(s_.tile, 0, layout_.value_tile_count);
    vectorize_queries(s_.results).unroll(s_.row);
    if (!s_.merged.defined()) {
      schedule_transpose(s_.query_rows, s_.query_columns.compute_at(output_panel));
      schedule_segment(LoopLevel::root(), output_panel, {s_.results, s_.tile});
      return;
    }
    const int block_tiles = layout_.schedule.block_tiles;
    schedule_transpose(s_.query_rows, s_.query_columns.compute_root().bound_storage(s_.panel, block_tiles));
    bound_to_panel(s_.merged).compute_root().bound(s_.tile, 0, layout_.value_tile_count);
    vectorize_queries(s_.merged.bound_storage(s_.panel, block_tiles));
    vectorize_queries(s_.merged.update().reorder(s_.query, s_.row, s_.tile, s_.panel, s_.segments.x)).unroll(s_.row);
    schedule_segment({s_.merged, s_.segments.x}, {s_.merged, s_.panel}, {s_.merged, s_.tile});
  }

 private:
  template <class Definition>
  Definition&& vectorize_queries(Definition&& definition) const {
    definition.vectorize(s_.query, layout_.lane_count).unroll(s_.query);
    return std::forward<Definition>(definition);
  }

  Func& bound_to_panel(Func& f) const { return f.bound(s_.query, 0, layout_.panel_width).bound(s_.row, 0, rows_); }

  // Transposes square blocks in registers. The first variable of each Func is the second of the other.
  void schedule_transpose(Func& source, Func& result) const {
    const int side = std::min(layout_.lane_count, 8);
    const Var outer("outer");
    const Var inner("inner");
    const Var x = result.args()[0];
    const Var y = result.args()[1];
    result.bound(s_.query, 0, layout_.panel_width)
        .tile(x, y, outer, inner, x, y, side, side, TailStrategy::RoundUp)
        .vectorize(x)
        .unroll(y);
    source.compute_at(result, outer).store_in(MemoryType::Register).vectorize(y).unroll(x);
  }

  // The levels are the loops over the segments, over a segment's panels, and over a panel's tiles of value channels.
  void schedule_segment(const LoopLevel& segment, const LoopLevel& panel, const LoopLevel& tile) const {
    const int stored_key_count = round_up(layout_.max_segment_size, rows_);
    const int unroll = layout_.schedule.unroll;
    s_.packed_keys.compute_at(segment)
        .bound(s_.channel, 0, round_up(layout_.depth, layout_.lane_count))
        .bound_storage(s_.key, stored_key_count)
        .vectorize(s_.channel, layout_.lane_count);
    // Tiles are an odd number of 64-byte lines apart, because packing one key writes to all of them.
    constexpr int kMinLanes = 4;
    constexpr int kMaxUnrolledTiles = 16;
    s_.packed_values.compute_at(segment)
        .bound(s_.row, 0, round_up(rows_, kMinLanes))
        .bound_storage(s_.key, (ceil_div(layout_.max_segment_size, kMinLanes) | 1) * kMinLanes)
        .bound(s_.tile, 0, layout_.value_tile_count)
        .reorder(s_.row, s_.tile, s_.key)
        .vectorize(s_.row)
        .unroll(s_.tile, std::min(layout_.value_tile_count, kMaxUnrolledTiles));

    for (Func* stage : {&s_.scores, &s_.weights})
      stage->compute_at(panel).bound(s_.query, 0, layout_.panel_width).bound_storage(s_.key, stored_key_count);
    vectorize_queries(s_.scores);
    // One vector at a time leaves registers for the exponential's constants.
    const Var vector("vector");
    s_.weights.split(s_.query, vector, s_.query, layout_.lane_count)
        .reorder(s_.query, s_.key, vector)
        .vectorize(s_.query);
    s_.scores.split(s_.key, s_.tile, s_.key, rows_, TailStrategy::RoundUp).unroll(s_.key).never_partition(s_.tile);
    vectorize_queries(s_.products.compute_at(s_.scores, s_.tile).store_in(MemoryType::Register)).unroll(s_.key);
    const RVar iteration("iteration");
    const RVar step("step");
    vectorize_queries(s_.products.update()
                          .split(s_.depth.x, iteration, step, select_unroll(layout_.depth, unroll))
                          .reorder(s_.query, s_.key, step, iteration))
        .unroll(s_.key)
        .unroll(step);

    for (Func* reduction : {&s_.maximum, &s_.total}) {
      vectorize_queries(
          reduction->compute_at(panel).bound(s_.query, 0, layout_.panel_width).store_in(MemoryType::Register));
      vectorize_queries(reduction->update().reorder(s_.query, s_.keys.x));
    }
    vectorize_queries(bound_to_panel(s_.sums).compute_at(tile).store_in(MemoryType::Register)).unroll(s_.row);
    vectorize_queries(s_.sums.update().reorder(s_.query, s_.row, s_.keys.x))
        .unroll(s_.row)
        .unroll(s_.keys.x, std::min(layout_.max_segment_size, unroll));
  }

  const AttentionLayout& layout_;
  CpuAttentionStages& s_;
  int rows_ = layout_.schedule.tile_rows;
};

}  // namespace

void apply_schedule(const AttentionLayout& layout, CpuAttentionStages& stages) {
  AttentionLoopScheduler(layout, stages).schedule_stages();
}

// A stage has at most one iteration. Unrolling it keeps the register indices constant.
void schedule_direct_sums(const LoopLevel& level, GpuAttentionStages& s) {
  const auto compute_in_registers = [&](Func& f, const LoopLevel& loop) -> Func& {
    if (f.has_update_definition()) f.update().unroll(s.iteration).never_partition_all();
    return f.compute_at(loop).store_in(MemoryType::Register).unroll(s.iteration);
  };
  const auto schedule_sums = [&](Func& f, const LoopLevel& loop, const RVar& terms) {
    compute_in_registers(f, loop).unroll(s.lane).update().reorder(s.lane, terms).unroll(s.lane);
  };
  compute_in_registers(s.maximum, level);
  const bool is_segmented = s.sums.has_update_definition();
  if (is_segmented) schedule_sums(s.sums, level, s.segments.x);
  schedule_sums(s.segment_sums, is_segmented ? LoopLevel(s.sums, s.segments.x) : level, s.segment_keys.x);
  compute_in_registers(s.products[0], {s.maximum, s.keys.x}).bound_storage(s.row, 1);
  for (Func* stage : {&s.weight, &s.products[1]})
    compute_in_registers(*stage, {s.segment_sums, s.segment_keys.x}).bound_storage(s.row, 1);
}

void apply_schedule(const AttentionShape& shape, GpuAttentionStages& s) {
  constexpr int kMaxRegisterDepth = 128;
  s.output.update().allow_race_conditions().unroll(s.store[0]);
  schedule_direct_sums(LoopLevel::root(), s);
  if (shape.depth > kMaxRegisterDepth) return;
  s.query.compute_root().store_in(MemoryType::Register).unroll(s.element);
  for (Func& product : s.products) product.update().unroll(product.rvars().front());
}

}  // namespace hone
