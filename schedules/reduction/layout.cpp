#include "schedules/reduction/layout.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <variant>

#include "schedules/gpu/gemm_layout.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

constexpr int kAccumulatorCount = 8;  // The number of independent vectors that hides the latency of an addition.
constexpr int kMinVectorTerms = 8;    // A shorter pixel is transposed, unless it fills a vector.
constexpr int kMaxStoreVectors = 4;

int floor_to_power_of_two(int value) { return static_cast<int>(std::bit_floor(static_cast<unsigned>(value))); }

}  // namespace

bool is_normalization(const Workload& workload) {
  return workload.kind == LayerKind::softmax || workload.kind == LayerKind::normalize;
}

bool is_axis_reduction(const Workload& workload) {
  return is_normalization(workload) || workload.kind == LayerKind::reduce || workload.kind == LayerKind::cumulative_sum;
}

int get_reduced_axis(const Workload& workload) {
  if (const auto* reduce = std::get_if<Reduce>(&workload.tensor_op)) return reduce->axis;
  const auto* sum = std::get_if<CumulativeSum>(&workload.tensor_op);
  return sum != nullptr ? sum->axis : 3;
}

Size get_reduced_length(const Workload& workload) {
  const TensorSizes input = workload.input.get_sizes();
  if (workload.is_global_pool) return input.height * input.width;
  if (is_normalization(workload) || workload.kind == LayerKind::reduce)
    return get_reduced_axis(workload) == 3 ? input.channels : input.width;
  const bool is_pool = workload.kind == LayerKind::max_pool || workload.kind == LayerKind::average_pool;
  return is_pool ? std::int64_t{workload.window.y.size} * workload.window.x.size : 1;
}

int count_reduction_passes(const Workload& workload) {
  if (const auto* reduce = std::get_if<Reduce>(&workload.tensor_op)) return reduce->is_index() ? 2 : 1;
  if (const auto* normalize = std::get_if<Normalize>(&workload.tensor_op))
    return normalize->kind == NormKind::rms ? 2 : 3;
  return workload.kind == LayerKind::softmax ? 3 : 2;
}

ReductionLayout::ReductionLayout(const Workload& workload, const Schedule& schedule, const Target& target)
    : is_along_channels(get_reduced_axis(workload) == 3),
      term_count(is_along_channels ? workload.input.channels : workload.input.width),
      row_count(workload.input.get_pixel_count() / (is_along_channels ? 1 : term_count)) {
  const int channel_count = workload.input.channels;
  if (target.is_gpu()) {
    if (is_normalization(workload)) store_width = term_lanes = lane_count = get_gpu_lane_count(workload);
    if (!is_along_channels) panel_count = channel_count;
    row_task_count = row_count;
    return;
  }

  const auto [tile_vectors, block_tiles] = std::get<CpuElementwiseSchedule>(schedule);
  lane_count = target.get_lane_count();
  const int width = floor_to_power_of_two(std::min(channel_count, lane_count * tile_vectors));
  if (!is_along_channels) {
    tile_size = width;
    panel_count = ceil_div(channel_count, width);
  } else if (channel_count < std::min(lane_count, kMinVectorTerms) || workload.kind == LayerKind::cumulative_sum) {
    tile_size = floor_to_power_of_two(std::min(row_count, lane_count));
    store_width = channel_count;
  } else {
    tile_size = floor_to_power_of_two(std::min(row_count, ceil_div(kAccumulatorCount, tile_vectors)));
    term_lanes = width;
    store_width = std::min(floor_to_power_of_two(channel_count),
                           lane_count * std::gcd(ceil_div(channel_count, lane_count), kMaxStoreVectors));
  }
  row_task_count = std::min(row_count / get_rows_per_tile(), ceil_div(workload.output.get_pixel_count(), block_tiles));
}

}  // namespace hone
