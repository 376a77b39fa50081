#pragma once

#include <string_view>

#include "schedules/cpu/loop_nest.h"
#include "schedules/gpu/gemm_layout.h"

// The stages that only GPUs have, and their loop nests. A pipeline is the program of one thread, because Halide's own
// GPU schedules cannot keep a thread's accumulators in registers across a loop in which its block fills shared memory.
// compiler/gpu_lowering.cpp lowers the pipeline to a kernel, and recognizes stages by the name prefixes below.
namespace hone {

// The name prefix of a shared-memory stage, which all threads write and then read. Only one such stage is live at once.
inline constexpr std::string_view kSharedStage = "shared_";
// The prefix of a stage that is computed one iteration early, so that its loads overlap the block's arithmetic.
inline constexpr std::string_view kPrefetchStage = "early_";

struct GpuVars : LoopVars {
  Halide::Var word{"word"};       // The word within a quad of the depth, or within shared memory.
  Halide::Var quad{"quad"};       // The four-word vector within a sliced-k group's part of a stage.
  Halide::Var iteration{"turn"};  // The index of one of the thread's fragments.
  Halide::Var stage{"stage"};     // The stage within a split-k slice.
};

// The fragments of one operand that a thread copies to shared memory.
struct FragmentCopy {
  Halide::Func fetched;  // The values loaded from global memory, indexed by (lane, iteration, stage).
  Halide::RDom store;    // The domain of the store to shared memory: (lane, iteration).
};

struct GpuGemmStages : GpuVars {
  FragmentCopy lhs;
  FragmentCopy rhs;
  Halide::Func shared_tiles;  // The shared-memory tiles, indexed by (word, stage), with one update per operand.
  Halide::Func lhs_fragment;  // The thread's LHS operands, indexed by (word, row, quad, stage).
  Halide::Func rhs_fragment;  // The thread's RHS operands, indexed by (lane, vector, word, quad, stage).
  Halide::Func accumulator;   // The accumulator, indexed by (lane, vector, row). An extra vector holds the row sums.
  Halide::RDom depth;         // The accumulator's reduction domain: (word, quad, stage).
  Halide::Func slice_sums;    // The partial sums of sliced-k, indexed by word.
  Halide::RDom slice_store;   // The domain of the store to `slice_sums`: (lane, vector, row).
  Halide::Func output;
  Halide::RDom store;  // The domain of the output store: (lane, vector, row).
};

void apply_schedule(const GpuGemmLayout& gemm, int output_lanes, GpuGemmStages& stages);

// The stages of a packing, transform or epilogue launch. Each thread keeps them entirely in registers.
struct GpuAuxiliaryStages : GpuVars {
  std::vector<Halide::Func> register_stages;
  Halide::Func direct_sum;  // The fallback's result, indexed by (x, y), in the epilogue launch of a guarded layer.
  Halide::Func output;
  Halide::RDom store;  // The domain of the output store, whose first axis is the vector lane.
};

void apply_schedule(int output_lanes, GpuAuxiliaryStages& stages);

inline constexpr int kUnrolledTerms = 8;  // The number of terms of a reduction whose loads are in flight together.

struct SlicedReduction {
  Halide::Func segment_total;  // The total of one segment of the thread's terms, indexed by iteration.
  Halide::Func thread_total;   // The total of all of the thread's terms.
  Halide::Func shared_totals;  // Every thread's total in shared memory, indexed by word.
  Halide::Func total;
};

// The stages of a pool or an axis reduction whose terms are divided among threads.
struct GpuReductionStages : GpuVars {
  std::vector<SlicedReduction> reductions;
  Halide::Func output;
  Halide::RDom store;
};

void apply_schedule(int thread_count, GpuReductionStages& stages);

}  // namespace hone
