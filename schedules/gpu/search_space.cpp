// The schedule spaces of GPU kernels.
#include <algorithm>
#include <functional>
#include <limits>

#include "schedules/enumeration.h"
#include "schedules/gpu/gemm_layout.h"
#include "schedules/reduction/layout.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

// The highest limits of any GPU that Hone supports.
constexpr int kMaxThreads = 1024;
constexpr int kMaxSharedBytes = 48 << 10;
constexpr int kBlockRegisters = 65536;
constexpr int kMaxRegisters = 255;
// The fraction of a thread's registers that the estimate may reach, so that the assembler does not spill.
constexpr double kMaxRegisterFraction = 0.85;
// In a block of at most this many threads, each thread can have kMaxRegisters.
constexpr int kPreferredMaxThreads = 256;

constexpr int kMaxTileRows = 16;
constexpr int kMaxTileVectors = 4;
constexpr int kMaxStageDepth = 16;
constexpr int kMaxSlicedK = 64;
constexpr int kMaxSplitK = 32;
constexpr int kMaxPositions = 36;  // A thread holds all of a Winograd tile's positions in registers.
constexpr std::int64_t kMaxScratchWords = std::int64_t{1} << 27;

// Winograd does not speed up quantized layers, because the transformed operands do not fit in dp4a's bytes.
bool is_algorithm_legal(const Workload& workload, const GemmAlgorithm& algorithm) {
  const ConvShape shape = make_conv_shape(workload);
  return can_use_winograd(shape, algorithm) &&
         (!algorithm.is_winograd() || (!workload.is_quantized() && shape.group_count == 1 &&
                                       GemmShape(workload, algorithm, 1).get_position_count() <= kMaxPositions));
}

bool has_common_fields_in_range(const auto& s) {
  return is_in_range(s.tile_rows, 1, kMaxTileRows) && is_in_range(s.tile_vectors, 1, kMaxTileVectors) &&
         is_in_range(s.threads_n, 1, kMaxThreads) && is_in_range(s.sliced_k, 1, kMaxSlicedK) &&
         is_in_range(s.get_block_size(), kWarpSize, kMaxThreads);
}

bool is_gemm_within_limits(const GpuGemmLayout& gemm) {
  const GpuGemmSchedule& s = gemm.schedule;
  const int registers = std::min(kMaxRegisters, kBlockRegisters / round_up(s.get_block_size(), 4 * kWarpSize));
  const bool has_empty_slice = (s.split_k - 1) * gemm.get_stage_count() * gemm.get_stage_depth() >= gemm.depth;
  return !has_empty_slice && gemm.estimate_registers() <= kMaxRegisterFraction * registers &&
         gemm.get_shared_bytes() <= kMaxSharedBytes &&
         gemm.get_transformed_words() + gemm.get_partial_words() <= kMaxScratchWords &&
         gemm.get_packed_words() <= std::numeric_limits<std::int32_t>::max();
}

int get_max_tile_vectors(const Workload& workload) {
  if (workload.kind == LayerKind::strided_copy || is_axis_reduction(workload)) return 1;
  return ceil_div(workload.output.channels, get_gpu_lane_count(workload));
}

// Returns the smallest of `values`, and those that are less than twice `sufficient`.
std::set<int> limit_choices(std::set<int> values, std::int64_t sufficient) {
  std::erase_if(values,
                [&, smallest = *values.begin()](int value) { return value > smallest && value >= 2 * sufficient; });
  return values;
}

}  // namespace

template <>
bool ScheduleSpace<GpuGemmSchedule>::contains(const GpuGemmSchedule& s) const {
  return is_in_range(s.threads_m, 1, kMaxThreads) && has_common_fields_in_range(s) &&
         is_in_range(s.stage_depth, 1, kMaxStageDepth) && is_in_range(s.split_k, 1, kMaxSplitK) && s.unroll >= 1 &&
         s.stage_depth % s.unroll == 0 && is_algorithm_legal(workload, s.get_algorithm()) &&
         is_gemm_within_limits({workload, s});
}

template <>
GpuGemmSchedule ScheduleSpace<GpuGemmSchedule>::adapt(GpuGemmSchedule s) const {
  while (s.stage_depth % s.unroll != 0) --s.unroll;
  const GpuGemmLayout gemm(workload, s);
  s.split_k = ceil_div(gemm.depth, gemm.get_stage_count() * gemm.get_stage_depth());
  return s;
}

template <>
std::vector<GpuGemmSchedule> ScheduleSpace<GpuGemmSchedule>::enumerate(const DeviceInfo& device,
                                                                       int /*thread_count*/) const {
  constexpr std::int64_t kSaturatingThreadsPerSm = 1024;
  constexpr int kMinSliceDepth = 32;
  constexpr int kMaxUnrolledProducts = 1024;  // A longer loop body would exceed the instruction cache.
  using S = GpuGemmSchedule;
  const int sm_count = device.gpu.multiprocessor_count;
  const auto make_layout = [&](const S& s) { return GpuGemmLayout(workload, s); };
  std::vector<S> all(1);
  expand_field(all, &S::winograd_y, {1, 2, 4});
  expand_field(all, &S::winograd_x,
               [](const S& s) { return s.is_winograd() ? std::set{1, s.winograd_y} : std::set{1, 2, 4}; });
  const bool is_square = workload.window.y.size == workload.window.x.size;
  std::erase_if(all, [&](const S& s) {
    return (is_square && s.winograd_y != s.winograd_x) || !is_algorithm_legal(workload, s.get_algorithm());
  });

  const auto expand_bounded_field = [&](int S::* field, const std::set<int>& values, const auto& get_sufficient) {
    expand_field(all, field,
                 [&](const S& s) { return limit_choices(values, std::invoke(get_sufficient, make_layout(s))); });
  };
  expand_bounded_field(&S::tile_rows, {1, 2, 4, 7, 8}, &GpuGemmLayout::row_count);
  expand_bounded_field(&S::tile_vectors, {1, 2, 4}, &GpuGemmLayout::vector_count);
  expand_bounded_field(&S::threads_n, {1, 2, 4, 8, 16, 32}, &GpuGemmLayout::get_grid_n);
  expand_bounded_field(&S::threads_m, {1, 2, 4, 8, 16, 32, 64}, [](const GpuGemmLayout& gemm) {
    return std::max(gemm.get_grid_m(), kWarpSize / gemm.schedule.threads_n);
  });
  // A layer whose tiles cannot saturate the GPU divides its depth too.
  expand_bounded_field(&S::sliced_k, {1, 2, 4, 8, 16}, [&](const GpuGemmLayout& gemm) {
    const bool is_saturating =
        gemm.get_block_count() * gemm.schedule.get_block_size() >= sm_count * kSaturatingThreadsPerSm;
    return is_saturating ? 1 : gemm.depth / kMinSliceDepth;
  });
  std::erase_if(all, [](const S& s) { return !is_in_range(s.get_block_size(), kWarpSize, kPreferredMaxThreads); });
  expand_bounded_field(&S::stage_depth, {1, 2, 4, 8}, &GpuGemmLayout::get_stage_count);
  std::erase_if(all, [&](const S& s) { return !is_gemm_within_limits(make_layout(s)); });
  expand_bounded_field(&S::split_k, {1, 2, 4, 8, 16}, [&](const GpuGemmLayout& gemm) {
    return std::min<std::int64_t>(gemm.get_stage_count() / 2, sm_count / gemm.get_block_count());
  });
  for (S& s : all) {
    const int products_per_step = s.tile_rows * s.tile_vectors * kGpuLanes * kGpuLanes;
    s.unroll = s.stage_depth;
    while (s.unroll > 1 && s.unroll * products_per_step > kMaxUnrolledProducts) s.unroll /= 2;
  }
  return all;
}

template <>
bool ScheduleSpace<GpuElementwiseSchedule>::contains(const GpuElementwiseSchedule& s) const {
  constexpr int kMaxAccumulators = 8;
  if (!has_common_fields_in_range(s) || s.get_block_size() > kPreferredMaxThreads) return false;
  // Only a cooperative block reduces a dynamic number of terms.
  const Size term_count = get_reduced_length(workload);
  if (s.sliced_k > 1) return s.tile_rows == 1 && s.tile_vectors == 1 && s.sliced_k <= term_count.get_bounds().max;
  if (!term_count.is_constant()) return false;
  // A single thread would need float64 for a long sum.
  if (workload.kind != LayerKind::max_pool && count_reduced_terms(workload) > kMaxFloatTerms) return false;
  return s.tile_rows <= (workload.is_depthwise_or_pool() ? workload.output.width : 1) &&
         s.tile_vectors <= get_max_tile_vectors(workload) && s.tile_rows * s.tile_vectors <= kMaxAccumulators;
}

template <>
GpuElementwiseSchedule ScheduleSpace<GpuElementwiseSchedule>::adapt(GpuElementwiseSchedule s) const {
  s.tile_rows = std::min(s.tile_rows, workload.output.width);
  s.tile_vectors = std::min(s.tile_vectors, get_max_tile_vectors(workload));
  return s;
}

template <>
std::vector<GpuElementwiseSchedule> ScheduleSpace<GpuElementwiseSchedule>::enumerate(const DeviceInfo& /*device*/,
                                                                                     int /*thread_count*/) const {
  using S = GpuElementwiseSchedule;
  std::vector<S> all(1);
  expand_field(all, &S::threads_n, {32, 64, 128, 256});
  expand_field(all, &S::tile_vectors, {1, 2, 4});
  expand_field(all, &S::tile_rows, {1, 2, 4, 7});
  std::vector<S> sliced(1);
  expand_field(sliced, &S::sliced_k, {4, 8, 16, 32, 64});
  expand_field(sliced, &S::threads_n, {1, 4, 8, 16, 32});
  all.append_range(sliced);
  return all;
}

}  // namespace hone
