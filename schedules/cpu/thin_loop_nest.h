#pragma once

#include "schedules/cpu/channelwise_loop_nest.h"
#include "schedules/cpu/thin_layout.h"

namespace hone {

// The stages of a thin layer. `y` is an output row within the task's block, and `row` is a row of a register tile. The
// other conventions are those of loop_nest.h.
struct ThinStages : LoopVars {
  Halide::Func staged_input;  // The staged block, flat. It is undefined if the tiles read the input in place.
  Halide::RDom staging;       // The domain of `staged_input`: (operand, vector, pixel, input row).

  Halide::Func accumulator;  // The accumulator, indexed by (lane, vector, row, tile, panel, y).
  // The accumulator's domain: (operand of the lane, unrolled step, iteration, segment of the window's row, window row).
  Halide::RDom depth;
  // The accumulators of an output row in the output's order, with their depth lanes. The indices are (element, y).
  Halide::Func lane_sums;
  Halide::RDom tiles;  // The domain of `lane_sums`: (lane, vector, row, tile, panel).
  Halide::Func sums;   // The sums over the depth lanes, indexed by (element, y). It is undefined if there is one lane.
  Halide::RDom depth_lanes;

  // The stores of groups of pixels, and then those of any remaining pixels. Their domains are (lane, pixel of the
  // group, vector, group, y).
  std::vector<OutputUpdate> stores;
};

void apply_schedule(const ThinLayout& layout, ThinStages& stages);

}  // namespace hone
