#include "schedules/tensor_cores/loop_nest.h"

namespace hone {

void apply_schedule(int shared_bytes, int output_lanes, TensorCoreStages& stages) {
  TensorCoreStages& s = stages;
  // A stage has one iteration per batch, or none past the last row. Unrolling it keeps the register indices constant.
  const auto compute_per_batch = [&](Halide::Func& f) -> Halide::Func& {
    return f.compute_at(s.output, s.store[2]).store_in(Halide::MemoryType::Register).unroll(s.iteration);
  };
  const auto compute_vectors = [&](Halide::Func& f) -> Halide::Func& {
    return compute_per_batch(f)
        .bound(s.lane, 0, kGpuLanes)
        .bound(s.row, 0, s.batch_rows)
        .vectorize(s.lane)
        .unroll(s.row);
  };
  if (s.shared_sums.defined()) s.shared_sums.compute_root().bound(s.word, 0, shared_bytes / 4);
  for (Halide::Func& f : s.register_stages) compute_vectors(f);
  if (s.fallback_flag.defined()) compute_per_batch(s.fallback_flag);
  if (s.direct_sums.defined()) {
    const std::vector<Halide::RVar> taps = s.direct_sums.rvars();
    Halide::Stage update = compute_vectors(s.direct_sums).update().never_partition_all();
    update.reorder(s.lane, s.row, taps[0], taps[1], taps[2]).unroll(s.lane).unroll(s.row).unroll(s.iteration);
  }
  Halide::Stage store = s.output.update().allow_race_conditions().never_partition_all().unroll(s.store[1]);
  if (output_lanes > 1) {
    store.vectorize(s.store[0]);
  } else {
    store.unroll(s.store[0]);
  }
}

}  // namespace hone
