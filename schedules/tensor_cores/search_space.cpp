#include "schedules/tensor_cores/search_space.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <set>
#include <utility>

#include "schedules/cost_model.h"
#include "schedules/enumeration.h"
#include "schedules/search_space.h"
#include "schedules/tensor_cores/attention_layout.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

constexpr int kMaxWarpTileSize = 64;
constexpr int kMaxWarps = 8;  // In a block of at most this many warps, each thread can have 255 registers.
constexpr int kMaxEstimatedRegisters = 232;
constexpr int kMaxStageCount = 6;
constexpr int kMaxSharedBytes = 227 << 10;
// A stage holds half or all of a 128-byte line of each LHS row.
constexpr int kMinStageWords = 16;
constexpr int kMaxStageWords = 32;
constexpr int kMaxHeadDepth = 256;  // The loops over a head's channels are unrolled.
constexpr int kMaxSplitK = 16;
constexpr std::int64_t kMaxPartialWords = std::int64_t{1} << 27;

bool is_power_of_two_in_range(int value, int minimum, int maximum) {
  return is_in_range(value, minimum, maximum) && std::has_single_bit(static_cast<unsigned>(value));
}

bool has_fields_in_range(const TensorCoreSchedule& s) {
  return is_power_of_two_in_range(s.warp_rows, kMmaRows, kMaxWarpTileSize) &&
         is_power_of_two_in_range(s.warp_columns, kFragmentColumns, kMaxWarpTileSize) &&
         is_power_of_two_in_range(s.warps_m, 1, kMaxWarps) &&
         is_power_of_two_in_range(s.warps_n, 1, kMaxWarps / s.warps_m) &&
         is_power_of_two_in_range(s.stage_steps, 1, kMaxStageWords / kMmaWords) &&
         is_in_range(s.stage_count, 2, kMaxStageCount) && is_in_range(s.split_k, 1, kMaxSplitK) &&
         is_in_range(s.is_16_bit, 0, 1);
}

// The fp16 weights are packed in advance. An absent weight would let an unrelated input determine a row's scale.
bool can_use_fp16(const GpuGemmLayout& gemm) {
  return !gemm.is_quantized && !gemm.has_activation_rhs() && !gemm.shape.has_absent_weights;
}

bool is_attention_legal(const TensorCoreAttentionLayout& layout) {
  const TensorCoreSchedule& s = layout.schedule;
  return s.warps_n == 1 && s.stage_steps == 1 && s.split_k == 1 &&
         std::max(layout.depth, layout.value_depth) <= kMaxHeadDepth &&
         layout.estimate_registers() <= kMaxEstimatedRegisters && layout.get_shared_bytes() <= kMaxSharedBytes;
}

std::vector<TensorCoreSchedule> enumerate_attention_schedules() {
  using S = TensorCoreSchedule;
  std::vector<S> all{{.stage_steps = 1}};
  expand_field(all, &S::warp_rows, {16, 32});
  expand_field(all, &S::warp_columns, {32, 64});
  expand_field(all, &S::warps_m, {2, 4, 8});
  expand_field(all, &S::stage_count, {2, 3});
  expand_field(all, &S::is_16_bit, {0, 1});
  return all;
}

}  // namespace

template <>
bool ScheduleSpace<TensorCoreSchedule>::contains(const TensorCoreSchedule& s) const {
  if (!has_fields_in_range(s)) return false;
  if (!workload.is_gemm()) return is_attention_legal({workload, s});
  const TensorCoreLayout layout(workload, s);
  const GpuGemmLayout& gemm = layout.gemm;
  const bool has_empty_slice = (s.split_k - 1) * gemm.get_stage_count() * gemm.get_stage_depth() >= gemm.depth;
  return (s.is_16_bit == 0 || can_use_fp16(gemm)) && !has_empty_slice &&
         is_in_range(layout.get_lhs_stage_words(), kMinStageWords, kMaxStageWords) &&
         layout.get_lhs_pass_rows() <= layout.get_block_rows() &&
         is_in_range(layout.get_rhs_pass_rows(), 1, layout.get_rhs_stage_words()) &&
         layout.estimate_registers() <= kMaxEstimatedRegisters && layout.get_shared_bytes() <= kMaxSharedBytes &&
         layout.get_packed_words() <= std::numeric_limits<std::int32_t>::max() &&
         (s.split_k == 1 || gemm.get_partial_words() <= kMaxPartialWords);
}

template <>
TensorCoreSchedule ScheduleSpace<TensorCoreSchedule>::adapt(TensorCoreSchedule s) const {
  if (!has_fields_in_range(s) || !workload.is_gemm()) return s;
  const GpuGemmLayout gemm = TensorCoreLayout(workload, s).gemm;
  s.split_k = ceil_div(gemm.depth, gemm.get_stage_count() * gemm.get_stage_depth());
  return s;
}

template <>
std::vector<TensorCoreSchedule> ScheduleSpace<TensorCoreSchedule>::enumerate(const DeviceInfo& /*device*/,
                                                                             int /*thread_count*/) const {
  if (!workload.is_gemm()) return enumerate_attention_schedules();
  using S = TensorCoreSchedule;
  std::vector<S> all(1);
  expand_field(all, &S::warp_rows, {16, 32, 64});
  expand_field(all, &S::warp_columns, {32, 64});
  expand_field(all, &S::warps_m, {2, 4});
  expand_field(all, &S::warps_n, {1, 2});
  expand_field(all, &S::is_16_bit, {0, 1});
  expand_field(all, &S::stage_steps, [&](const S& s) {
    if (s.is_16_bit != 0) return std::set{1, 2};
    // ptxas overlaps the steps of a stage, which can make a large TF32 tile spill.
    const bool may_spill = !workload.is_quantized() && s.warp_rows * s.warp_columns > 32 * 32;
    return may_spill ? std::set{2} : std::set{2, 4};
  });
  expand_field(all, &S::stage_count, {3, 4});
  expand_field(all, &S::split_k, {1, 2, 4, 8});
  return all;
}

int get_shared_bytes(const Workload& workload, const TensorCoreSchedule& schedule) {
  if (workload.is_gemm()) return TensorCoreLayout(workload, schedule).get_shared_bytes();
  return TensorCoreAttentionLayout(workload, schedule).get_shared_bytes();
}

std::vector<Schedule> rank_tensor_core_schedules(const Workload& workload, const Target& target,
                                                 const DeviceInfo& device, MathMode math_mode) {
  constexpr int kTilesPerPrecision = 3;
  if (!can_use_tensor_cores(workload) || device.gpu.compute_capability < kTensorCoreCapability) return {};
  std::set<std::pair<double, TensorCoreSchedule>> ranked;
  for (const TensorCoreSchedule& s : ScheduleSpace<TensorCoreSchedule>{workload, target}.enumerate(device, 1)) {
    if (is_legal(workload, s, target, math_mode) && is_within_limits(workload, s, device))
      ranked.emplace(estimate_gpu_seconds(workload, s, device.gpu), s);
  }
  std::array<std::set<TileKey>, 2> tiles_by_precision;
  std::vector<Schedule> schedules;
  for (const auto& [seconds, s] : ranked) {
    std::set<TileKey>& tiles = tiles_by_precision.at(s.is_16_bit);
    if (tiles.size() < kTilesPerPrecision && tiles.insert(s.get_tile_key()).second) schedules.emplace_back(s);
  }
  return schedules;
}

DeviceInfo assume_tensor_cores(DeviceInfo device) {
  constexpr std::size_t kMinSharedBytes = 99 << 10;
  if (device.gpu.api == GpuApi::cuda && device.gpu.compute_capability == 0) {
    device.gpu.compute_capability = kTensorCoreCapability;
    device.gpu.max_shared_bytes = kMinSharedBytes;
  }
  return device;
}

}  // namespace hone
