#pragma once

#include <Halide.h>

#include <vector>

#include "schedules/cpu/channelwise_loop_nest.h"
#include "schedules/reduction/layout.h"

// The stages of the layers that ReductionLayout describes, and their loop nests. The comments list a Func's arguments
// and an RDom's axes innermost first.
namespace hone {

struct ReductionVars {
  Halide::Var element{"element"};  // The index of a partial result, or of a term.
  Halide::Var segment{"segment"};  // The index of a range of consecutive terms.
  Halide::Var lane{"lane"};        // The reduction within a tile.
  Halide::Var panel{"panel"};
  Halide::Var tile{"tile"};
};

// One pass over the terms. Its stages are indexed by (element, lane, panel, tile).
struct ReductionPass {
  Halide::Func segment_total;  // The partial results of a segment, with a last argument `segment`. It may be undefined.
  Halide::Func partial_total;  // The partial results of all terms.
  Halide::Func short_total;    // `partial_total` folded to a 128-bit vector. It may be undefined.
  int step_count = 1;          // The extent of the innermost loop over the terms.
};

// The domain of `store` is (channel, group of channels, lane, panel, tile).
struct ReductionStages : ReductionVars, OutputUpdate {
  std::vector<ReductionPass> passes;
  std::vector<Halide::Func> statistics;    // Values that a reduction computes once, indexed by (lane, panel, tile).
  std::vector<Halide::Func> cached_terms;  // Terms that two passes read, indexed by (element, lane, panel, tile).
};

void apply_schedule(const ReductionLayout& layout, ReductionStages& stages);

// The domain of `store` is (lane, element, segment, panel, tile).
struct CumulativeSumStages : ReductionVars, OutputUpdate {
  Halide::Func segment_total;  // The sum of each segment, indexed by (lane, segment, panel, tile). It may be undefined.
  Halide::Func segment_start;  // The sum of the earlier segments, with the same arguments. It may be undefined.
  Halide::Func prefix;         // The sums within a segment, indexed by (lane, element, segment, panel, tile).
  int max_extent = 0;          // The upper limit of the segment size and count if they are dynamic, and otherwise 0.
};

void apply_schedule(CumulativeSumStages& stages);

}  // namespace hone
