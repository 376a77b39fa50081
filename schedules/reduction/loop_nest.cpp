#include "schedules/reduction/loop_nest.h"

namespace hone {

using Halide::Func;
using Halide::LoopLevel;
using Halide::MemoryType;

void apply_schedule(const ReductionLayout& layout, ReductionStages& stages) {
  // Halide turns the strided loads of an unrolled loop into dense loads and shuffles.
  constexpr int kMaxUnrolledSteps = 8;
  const Halide::RDom& store = stages.store;
  const bool is_vectorized_along_terms = layout.term_lanes > 1;
  const LoopLevel tile_loop(stages.output, store[3]);

  auto output = stages.get_stage();
  if (is_vectorized_along_terms && !Halide::Internal::is_const_one(store[0].extent())) {
    output.vectorize(store[0]);
  } else {
    output.unroll(store[0]).vectorize(store[2]);
  }

  const auto schedule_tile = [&](Halide::Stage stage) {
    stage.vectorize(is_vectorized_along_terms ? stages.element : stages.lane)
        .unroll(is_vectorized_along_terms ? stages.lane : stages.element);
  };
  const auto schedule_accumulator = [&](Func& total, const LoopLevel& level, bool is_unrolled) {
    schedule_tile(total.compute_at(level).store_in(MemoryType::Register));
    const Halide::RVar step = total.rvars().front();
    schedule_tile(total.update().reorder(stages.element, stages.lane, step));
    if (is_unrolled) total.update().unroll(step);
  };
  for (ReductionPass& pass : stages.passes) {
    const bool is_segmented = pass.segment_total.defined();
    const bool is_short = pass.step_count * (is_vectorized_along_terms ? 4 : 1) <= kMaxUnrolledSteps;
    schedule_accumulator(pass.partial_total, tile_loop, !is_segmented && is_short);
    if (is_segmented)
      schedule_accumulator(pass.segment_total, {pass.partial_total, pass.partial_total.rvars().front()}, false);
    if (!pass.short_total.defined()) continue;
    // Halide merges the transposed stores into shuffles. Transposed loads would stall on store forwarding.
    pass.short_total.compute_at(tile_loop).store_in(MemoryType::Register).reorder_storage(stages.lane, stages.element);
    schedule_tile(pass.short_total);
  }

  // A statistic that is indexed by a loop variable stays in scratch. Halide reuses stack slots, so it would otherwise
  // keep the accumulators in memory too.
  for (Func& statistic : stages.statistics) {
    statistic.compute_at(tile_loop).vectorize(stages.lane);
    if (!is_vectorized_along_terms) statistic.store_in(MemoryType::Register);
  }
  for (Func& terms : stages.cached_terms) {
    terms.compute_at(tile_loop).bound(stages.element, 0, layout.term_count);
    terms.vectorize(stages.element, layout.store_width, Halide::TailStrategy::ShiftInwards);
  }
}

void apply_schedule(CumulativeSumStages& stages) {
  const auto schedule_sum = [&](Func& sum, const LoopLevel& level) {
    sum.compute_at(level).vectorize(stages.lane);
    sum.update().reorder(stages.lane, sum.rvars().front()).vectorize(stages.lane);
  };
  stages.get_stage().vectorize(stages.store[0]);
  schedule_sum(stages.prefix, {stages.output, stages.store[2]});
  if (!stages.segment_start.defined()) return;
  if (stages.max_extent > 0) {
    stages.prefix.bound_storage(stages.element, stages.max_extent + 1);
    stages.segment_start.bound_storage(stages.segment, stages.max_extent);
  }
  schedule_sum(stages.segment_start, {stages.output, stages.store[3]});
  schedule_sum(stages.segment_total.store_in(MemoryType::Register),
               {stages.segment_start, stages.segment_start.rvars().front()});
}

}  // namespace hone
