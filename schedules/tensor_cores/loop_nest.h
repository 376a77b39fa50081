#pragma once

#include "schedules/gpu/loop_nest.h"

namespace hone {

// The stages that follow a tensor-core main loop. A thread handles one vector of columns, in batches of rows.
struct TensorCoreStages : GpuVars {
  Halide::Func shared_sums;  // The shared memory that the main loop has written, if any, indexed by word.
  int batch_rows = 1;
  std::vector<Halide::Func> register_stages;  // The steps of the thread's sums, indexed by (lane, row, iteration).
  Halide::Func fallback_flag;  // Whether any of a batch's float sums is not finite, indexed by iteration.
  Halide::Func direct_sums;    // The direct fallback's sums in a float GEMM, indexed by (lane, row, iteration).
  Halide::Func output;
  Halide::RDom store;  // The domain of the output store: (lane, row, iteration).
};

void apply_schedule(int shared_bytes, int output_lanes, TensorCoreStages& stages);

}  // namespace hone
