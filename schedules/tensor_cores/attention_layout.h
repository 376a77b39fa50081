#pragma once

#include "schedules/cpu/attention_layout.h"
#include "schedules/tensor_cores/layout.h"
#include "support/arithmetic.h"

namespace hone {

// Shared memory holds a head's channels in panels of this width. Zeros pad the last panel.
inline constexpr int kAttentionPanelWords = kFragmentColumns;

// The blocking and the memory layout of attention on tensor cores. A thread block computes a block of queries of one
// head, and each of its warps computes `warp_rows` of them. It iterates over the keys in stages of `warp_columns`, so a
// warp tile is a tile of scores, which stay in registers. The schedule's `warps_n`, `stage_steps` and `split_k` are 1.
//
// During the main loop, shared memory holds the queries and a ring of `stage_count` stages, each with keys and values.
// Afterwards it holds the weighted sums by query. Each row is followed by one vector, whose first word is the query's
// total weight, or is not finite if the query needs the direct fallback.
struct TensorCoreAttentionLayout : AttentionShape {
  TensorCoreAttentionLayout(const Workload& workload, const TensorCoreSchedule& tensor_core_schedule);

  TensorCoreSchedule schedule;
  TensorCoreMode mode;
  int key_load_words;  // The number of words that one copy reads from the keys. The next is that of the values.
  int value_load_words;
  bool has_bias;

  [[nodiscard]] int get_block_rows() const { return schedule.warps_m * schedule.warp_rows; }
  [[nodiscard]] Size get_query_block_count() const { return ceil_div(query_count, get_block_rows()); }
  [[nodiscard]] int get_stage_keys() const { return schedule.warp_columns; }
  [[nodiscard]] Size get_iteration_count() const { return ceil_div(key_count, get_stage_keys()); }
  // Returns the number of floats of the depth that one instruction multiplies.
  [[nodiscard]] int get_step_depth() const { return mode == TensorCoreMode::fp16 ? 2 * kMmaWords : kMmaWords; }
  // Returns whether each segment of the keys is summed separately, in a second set of accumulators.
  [[nodiscard]] bool has_segments() const { return segment_count != 1; }

  // These functions return the padded channels of a head.
  [[nodiscard]] int get_key_words() const { return round_up(depth, kAttentionPanelWords); }
  [[nodiscard]] int get_value_words() const { return round_up(value_depth, kAttentionPanelWords); }
  [[nodiscard]] int get_value_panel_count() const { return get_value_words() / kAttentionPanelWords; }

  [[nodiscard]] int get_query_tile_bytes() const { return 4 * get_block_rows() * get_key_words(); }
  [[nodiscard]] int get_key_tile_bytes() const { return 4 * get_stage_keys() * get_key_words(); }
  [[nodiscard]] int get_stage_bytes() const {
    return get_key_tile_bytes() + (4 * get_stage_keys() * get_value_words());
  }
  [[nodiscard]] int get_sum_row_words() const { return get_value_words() + kGpuLanes; }
  [[nodiscard]] int get_shared_bytes() const;
  // Returns the number of copy instructions per thread and stage.
  [[nodiscard]] int count_stage_copies() const;
  // Returns the estimated registers per thread.
  [[nodiscard]] int estimate_registers() const;
};

// Returns the number of words that one copy can read from a float `tensor` whose heads have `depth` channels.
inline int count_words_per_load(const TensorDesc& tensor, int depth) {
  return tensor.get_alignment(DType::f32) >= kGpuLanes && depth % kGpuLanes == 0 ? kGpuLanes : 1;
}

}  // namespace hone
