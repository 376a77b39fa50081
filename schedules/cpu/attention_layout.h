#pragma once

#include "schedules/schedule.h"
#include "targets/target.h"

namespace hone {

// The sizes of an attention layer, on any target.
struct AttentionShape {
  explicit AttentionShape(const Workload& workload);

  Attention op;
  Size batch;
  Size query_count;
  Size key_count;
  int depth;  // The channels of one head of the queries and keys.
  int value_depth;
  // The keys are divided into equal segments, which bounds a sum's rounding error and a task's scratch. Keys whose
  // weight is 0 pad the last segment.
  Size segment_count;
  Size segment_size;
  int max_segment_size;
};

// The blocking of attention on a CPU. A task computes one block of queries of one head. For each segment it packs the
// keys and values, and then runs both products and the softmax on one panel of queries at a time. Queries lie along the
// vector lanes throughout, so the softmax needs no reduction across lanes. The segments' results are merged by
// rescaling them to their common maximum score.
struct AttentionLayout : AttentionShape {
  AttentionLayout(const Workload& workload, const CpuAttentionSchedule& attention_schedule, const Target& target);

  // These functions apply to the nominal shape.
  [[nodiscard]] int get_task_count() const { return static_cast<int>((block_count * op.head_count * batch).nominal()); }
  // Returns the estimated cycles of all tasks, on a core with `l2_bytes` of cache.
  [[nodiscard]] double estimate_cycles(double l2_bytes) const;

  CpuAttentionSchedule schedule;
  int lane_count;
  int panel_width;  // The number of queries of a register tile.
  Size panel_count;
  Size block_count;
  int value_tile_count;  // The number of register tiles along a head's value channels.
};

}  // namespace hone
