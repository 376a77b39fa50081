#include "schedules/gpu/loop_nest.h"

namespace hone {
namespace {

using Halide::Func;
using Halide::MemoryType;

// Vectorizes the first axis of `loops` if `lanes` > 1, and unrolls the others.
void vectorize_and_unroll(Halide::Stage update, const Halide::RDom& loops, int lanes = kGpuLanes) {
  update.allow_race_conditions();
  for (int axis = lanes > 1 ? 1 : 0; axis < loops.dimensions(); ++axis) update.unroll(loops[axis]);
  if (lanes > 1) update.vectorize(loops[0]);
}

}  // namespace

void apply_schedule(const GpuGemmLayout& gemm, int output_lanes, GpuGemmStages& stages) {
  const GpuGemmSchedule& schedule = gemm.schedule;
  GpuGemmStages& s = stages;
  const auto compute_in_registers = [&](Func& f, const Halide::RVar& loop) -> Func& {
    return f.compute_at(s.accumulator, loop).store_in(MemoryType::Register);
  };
  const Halide::RVar quads("quads");
  const Halide::RVar unrolled("unrolled");

  s.accumulator.compute_root()
      .store_in(MemoryType::Register)
      .bound(s.lane, 0, kGpuLanes)
      .bound(s.vector, 0, schedule.tile_vectors + (gemm.has_row_sums ? 1 : 0))
      .bound(s.row, 0, schedule.tile_rows)
      .vectorize(s.lane)
      .unroll(s.vector)
      .unroll(s.row);
  s.accumulator.update()
      .split(s.depth[1], quads, unrolled, schedule.unroll)
      .reorder(s.lane, s.vector, s.row, s.depth[0], unrolled, quads, s.depth[2])
      .vectorize(s.lane)
      .unroll(s.vector)
      .unroll(s.row)
      .unroll(s.depth[0])
      .unroll(unrolled);
  compute_in_registers(s.lhs_fragment, unrolled).vectorize(s.word).unroll(s.row);
  compute_in_registers(s.rhs_fragment, s.depth[0])
      .bound(s.vector, 0, schedule.tile_vectors)
      .vectorize(s.lane)
      .unroll(s.vector);

  compute_in_registers(s.shared_tiles, s.depth[2]).bound(s.word, 0, gemm.get_shared_tile_words());
  int update = 0;
  for (FragmentCopy* fragments : {&s.lhs, &s.rhs}) {
    compute_in_registers(fragments->fetched, s.depth[2])
        .bound(s.iteration, 0, fragments->store[1].extent())
        .unroll(s.iteration);
    if (fragments == &s.rhs && gemm.has_unaligned_rhs) {
      fragments->fetched.unroll(s.lane);
    } else {
      fragments->fetched.vectorize(s.lane);
    }
    vectorize_and_unroll(s.shared_tiles.update(update++), fragments->store);
  }

  if (s.slice_sums.defined()) {
    s.slice_sums.compute_root().bound(s.word, 0, schedule.sliced_k * gemm.get_slice_words());
    vectorize_and_unroll(s.slice_sums.update(), s.slice_store);
  }
  vectorize_and_unroll(s.output.update(), s.store, output_lanes);
}

void apply_schedule(int output_lanes, GpuAuxiliaryStages& stages) {
  for (Func& f : stages.register_stages) {
    f.compute_root().store_in(MemoryType::Register);
    for (const Halide::Var& axis : f.args()) f.unroll(axis);
  }
  if (Func& sum = stages.direct_sum; sum.defined()) {
    sum.compute_root().store_in(MemoryType::Register).unroll(stages.x).unroll(stages.y);
    const std::vector<Halide::RVar> taps = sum.rvars();
    sum.update().reorder(stages.x, stages.y, taps[0], taps[1], taps[2]).unroll(stages.x).unroll(stages.y);
  }
  vectorize_and_unroll(stages.output.update(), stages.store, output_lanes);
}

void apply_schedule(int thread_count, GpuReductionStages& stages) {
  const auto unroll_terms = [](Func& f) {
    f.update().unroll(f.rvars().front(), kUnrolledTerms, Halide::TailStrategy::GuardWithIf);
  };
  for (SlicedReduction& reduction : stages.reductions) {
    unroll_terms(reduction.segment_total.compute_at(reduction.thread_total, reduction.thread_total.rvars().front()));
    reduction.thread_total.compute_root();
    reduction.shared_totals.compute_root().bound(stages.word, 0, thread_count).update().unscheduled();
    unroll_terms(reduction.total.compute_root());
  }
  stages.output.update().unscheduled();
}

}  // namespace hone
