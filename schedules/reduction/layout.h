#pragma once

#include <cstdint>

#include "schedules/schedule.h"
#include "targets/target.h"

namespace hone {

// Returns whether the layer is a softmax or a Normalize, whose output has the shape of its input.
bool is_normalization(const Workload& workload);
// Returns whether each result of the layer depends on a whole axis of its input, so that ReductionLayout applies.
bool is_axis_reduction(const Workload& workload);
// Returns the input axis, 2 (W) or 3 (C), along which such a layer reduces.
int get_reduced_axis(const Workload& workload);
// Returns the number of values that a pool or an axis reduction folds into one. It is 1 for any other layer, and for a
// cumulative sum, whose terms cannot be divided among threads.
Size get_reduced_length(const Workload& workload);
inline std::int64_t count_reduced_terms(const Workload& workload) { return get_reduced_length(workload).nominal(); }
// Returns how many times an axis reduction reads each term.
int count_reduction_passes(const Workload& workload);

// The tiling of an axis reduction, except by a cooperative GPU block. `term_count` and the row counts are nominal.
//
// A tile is `tile_size` independent reductions, whose dependency chains overlap: adjacent channels if the axis is W,
// and adjacent pixels if it is C. Vectors run across the tile if `term_lanes` is 1, and otherwise along each reduction.
// The last tile along an axis overlaps the previous one, so nothing is masked and nothing outside a tensor is read.
struct ReductionLayout {
  ReductionLayout(const Workload& workload, const Schedule& schedule, const Target& target);

  bool is_along_channels = true;
  int term_count = 1;      // The length of the reduced axis.
  int row_count = 1;       // The number of pixels if the axis is C, and of image rows if it is W.
  int lane_count = 1;      // The lanes of a native vector.
  int tile_size = 1;       // A power of two.
  int term_lanes = 1;      // The number of partial results of each reduction, which is a power of two.
  int panel_count = 1;     // The number of tiles that cover a row's channels, if the axis is W.
  int store_width = 1;     // The channels that one iteration stores, if the layer normalizes its input.
  int row_task_count = 1;  // The number of tasks that divide the rows.

  [[nodiscard]] int get_rows_per_tile() const { return is_along_channels ? tile_size : 1; }
};

}  // namespace hone
