#pragma once

#include <vector>

#include "schedules/cpu/loop_nest.h"

// The stages and the loop nests of the layers that are neither GEMMs nor axis reductions. The conventions are those of
// loop_nest.h.
namespace hone {

// One update definition of a pipeline's output.
struct OutputUpdate {
  Halide::Func output;
  int update_index = 0;
  Halide::RDom store;  // The update's domain.

  [[nodiscard]] Halide::Stage get_stage() { return output.update(update_index).allow_race_conditions(); }
};

// The stages of a layer that computes one pixel at a time. The domain of `store` is (lane, vector, panel, pixel).
struct ElementwiseStages : LoopVars, OutputUpdate {};

void apply_schedule(ElementwiseStages& stages);

// The domain of `store` has the axes of `accumulator`, where `y` is the output row. In panel-major order, `panel` is
// last.
struct DepthwisePoolStages : LoopVars, OutputUpdate {
  Halide::Func accumulator;  // The accumulator, indexed by (lane, vector, row, panel, tile, y), where `row` is a pixel.
  std::vector<Halide::RDom>
      windows;                // The domain of each update of `accumulator`: (x, y) of the taps, or of their pairs.
  bool is_by_column = false;  // Whether x is instead a column of the whole tile's windows.
  bool is_gpu = false;
};

void apply_schedule(const Window& window, const CpuWindowSchedule& schedule, DepthwisePoolStages& stages);

// The domain of `store` is (lane, vector, panel, image).
struct GlobalPoolStages : LoopVars, OutputUpdate {
  Halide::Func segment_total;  // The result of consecutive pixels, indexed by (lane, vector, panel, y, segment).
  Halide::Func total;          // The result of image `y`, indexed by (lane, vector, panel, y).
  int panel_count = 1;
};

void apply_schedule(GlobalPoolStages& stages);

// The domain of `store` is (unrolled index, vectorized index, the tiles of each axis).
struct StridedCopyStages : LoopVars, OutputUpdate {
  // A tile that is transposed in registers, indexed by (x, y, element). `x` is the store's vectorized index, `y` is its
  // unrolled index, and `element` is the input index of the tile's first element. It may be undefined.
  Halide::Func transposed;
};

void apply_schedule(StridedCopyStages& stages);

}  // namespace hone
