#include "schedules/tensor_cores/attention_layout.h"

#include <algorithm>

namespace hone {

TensorCoreAttentionLayout::TensorCoreAttentionLayout(const Workload& workload,
                                                     const TensorCoreSchedule& tensor_core_schedule)
    : AttentionShape(workload),
      schedule(tensor_core_schedule),
      mode(schedule.is_16_bit != 0 ? TensorCoreMode::fp16 : TensorCoreMode::tf32),
      key_load_words(count_words_per_load(workload.operands[0].tensor, depth)),
      value_load_words(count_words_per_load(workload.operands[1].tensor, value_depth)),
      has_bias(workload.operands.size() > 3) {}

int TensorCoreAttentionLayout::get_shared_bytes() const {
  return std::max(get_query_tile_bytes() + (schedule.stage_count * get_stage_bytes()),
                  4 * get_block_rows() * get_sum_row_words());
}

int TensorCoreAttentionLayout::count_stage_copies() const {
  return get_stage_keys() * ((get_key_words() / key_load_words) + (get_value_words() / value_load_words)) /
         schedule.get_block_size();
}

int TensorCoreAttentionLayout::estimate_registers() const {
  constexpr int kIndexRegisters = 56;
  const int row_tiles = schedule.warp_rows / kMmaRows;
  const int sums = row_tiles * (4 + (get_value_words() / 2)) * (has_segments() ? 2 : 1);
  const int scores = row_tiles * get_stage_keys() / 2 * (has_bias ? 2 : 1);
  const int fragments = 3 * ((4 * row_tiles) + (2 * get_stage_keys() / kMmaColumns));
  return sums + scores + fragments + kIndexRegisters;
}

}  // namespace hone
