#include "schedules/cost_model.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "schedules/gpu/gemm_layout.h"
#include "schedules/reduction/layout.h"
#include "schedules/tensor_cores/attention_layout.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

// The capacities of one multiprocessor.
constexpr int kSmRegisters = 65536;
constexpr int kSmThreads = 2048;
constexpr int kSmBlocks = 32;
constexpr int kSmSharedBytes = 164 << 10;
// The throughputs of one multiprocessor, in warp instructions or bytes per cycle.
constexpr double kWarpIssueRate = 4;
constexpr double kSharedBandwidth = 128;
constexpr double kL2Bandwidth = 24;
constexpr double kMemoryBandwidth = 11;
// Latencies, in cycles.
constexpr double kLaunchCycles = 3000;
constexpr double kLoadLatency = 500;
constexpr double kBarrierCycles = 80;
constexpr double kSingleWarpCpi = 1.5;   // The cycles per instruction when no other warp hides the stalls.
constexpr double kDotProductCycles = 2;  // dp4a issues at half the rate of a float multiply-add.
// Instruction counts per fragment copy and per epilogue step.
constexpr double kFragmentInstructions = 12;
constexpr double kStepInstructions = 3;
constexpr double kQuantizedStepInstructions = 16;
constexpr double kLoadsInFlight = 4;  // The number of concurrent loads of a loop that the assembler unrolls.
// The fraction of each smaller cost that the largest does not hide.
constexpr double kStallFraction = 0.2;

double overlap_costs(std::initializer_list<double> costs) {
  double sum = 0;
  for (const double cost : costs) sum += cost;
  return std::lerp(std::max(costs), sum, kStallFraction);
}

double count_epilogue_instructions(const Workload& workload) {
  const auto steps = static_cast<double>(workload.epilogue.size() + 1);
  return steps * (workload.is_quantized() ? kQuantizedStepInstructions : kStepInstructions);
}

// The cost of a launch whose threads are independent.
struct LaunchCostModel {
  double thread_count = 0;
  int block_size = kAuxiliaryBlockSize;
  double instruction_count = 0;  // Instructions per thread. `bytes` and `dependent_load_count` are also per thread.
  double bytes = 0;
  double dependent_load_count = 1;

  [[nodiscard]] double estimate_cycles(const GpuInfo& gpu) const {
    const double sm_load =
        std::ceil(thread_count / block_size / gpu.multiprocessor_count) * std::min<double>(thread_count, block_size);
    const double wave_count = std::ceil(sm_load / std::min(kSmThreads, kSmBlocks * block_size));
    return kLaunchCycles +
           overlap_costs({sm_load / kWarpSize * instruction_count / kWarpIssueRate, sm_load * bytes / kL2Bandwidth,
                          wave_count * ((dependent_load_count * kLoadLatency) + (instruction_count * kSingleWarpCpi))});
  }
};

double estimate_reduction_cycles(const Workload& workload, const GpuElementwiseSchedule& s, const GpuInfo& gpu) {
  constexpr double kSectorBytes = 32;
  const bool is_pool = !is_axis_reduction(workload);
  const bool is_along_channels = !is_pool && get_reduced_axis(workload) == 3;
  const auto term_count = static_cast<double>(count_reduced_terms(workload));
  const double iteration_count = std::ceil(term_count / s.sliced_k) * (is_pool ? 1 : count_reduction_passes(workload));
  // Adjacent channels are in adjacent slices if they are terms of one reduction, and otherwise in adjacent threads.
  const double bytes = std::max(static_cast<double>(get_element_size(workload.type)),
                                kSectorBytes / (is_along_channels ? s.sliced_k : s.threads_n));
  return LaunchCostModel{
      .thread_count = 1.0 * s.sliced_k *
                      (is_along_channels ? workload.output.get_pixel_count() : workload.output.get_element_count()),
      .block_size = s.get_block_size(),
      .instruction_count = (2 * (iteration_count + 1) * kFragmentInstructions) + (4 * s.sliced_k),
      .bytes = iteration_count * bytes,
      .dependent_load_count = 1 + (iteration_count / kLoadsInFlight)}
      .estimate_cycles(gpu);
}

double estimate_channelwise_cycles(const Workload& workload, const GpuElementwiseSchedule& s, const GpuInfo& gpu) {
  if (s.sliced_k > 1 || is_axis_reduction(workload)) return estimate_reduction_cycles(workload, s, gpu);
  const TensorDesc& out = workload.output;
  const Window& window = workload.window;
  const int width = workload.kind == LayerKind::strided_copy ? 1 : get_gpu_lane_count(workload) * s.tile_vectors;
  const double dependent_loads = window.y.size * std::ceil(window.x.size / (2 * kLoadsInFlight));
  const double instructions_per_value = (1.0 * window.y.size * window.x.size) + count_epilogue_instructions(workload);
  const double loads =
      window.y.size * std::min<double>(s.tile_rows * window.x.size, static_cast<int>(window.x.get_dilated_size()) +
                                                                        ((s.tile_rows - 1) * window.x.stride));
  // A thread's vectors are adjacent, so a warp's load of one vector uses only part of each sector.
  const double overfetch = std::sqrt(s.tile_vectors);
  return LaunchCostModel{
      .thread_count = 1.0 * out.batch * out.height * ceil_div(out.width, s.tile_rows) * ceil_div(out.channels, width),
      .block_size = s.threads_n,
      .instruction_count = (2 * kFragmentInstructions) + (width * (loads + (s.tile_rows * instructions_per_value))),
      .bytes = overfetch * width * static_cast<double>(get_element_size(workload.type)) * (loads + s.tile_rows),
      .dependent_load_count = dependent_loads}
      .estimate_cycles(gpu);
}

double estimate_gemm_cycles(const Workload& workload, const GpuGemmLayout& gemm, const GpuInfo& gpu,
                            int register_count) {
  const GpuGemmSchedule& s = gemm.schedule;
  const int warps = ceil_div(s.get_block_size(), kWarpSize);
  const int max_resident_blocks =
      std::min({kSmRegisters / (round_up(register_count, 8) * warps * kWarpSize), kSmThreads / (warps * kWarpSize),
                kSmSharedBytes / gemm.get_shared_bytes(), kSmBlocks});
  const double sm_load = std::ceil(static_cast<double>(gemm.get_block_count()) / gpu.multiprocessor_count);
  const double wave_count = std::ceil(sm_load / std::max(max_resident_blocks, 1));
  const double resident_blocks = sm_load / wave_count;

  // These costs are per warp and stage. A shared-memory vector load takes two cycles, or more with distinct addresses.
  const int columns = s.tile_vectors * kGpuLanes;
  const double products = s.stage_depth * kGpuLanes * s.tile_rows * (columns + (gemm.has_row_sums ? 1 : 0));
  const double fragments = (gemm.count_iterations(gemm.count_lhs_fragments()) * (gemm.has_byte_loads ? 4 : 1)) +
                           (gemm.count_iterations(gemm.count_rhs_fragments()) * (gemm.has_unaligned_rhs ? 4 : 1));
  const double other_instructions = (s.stage_depth * (s.tile_rows + columns)) + (fragments * kFragmentInstructions);
  const double issue = gemm.is_quantized ? std::max(kDotProductCycles * products, products + other_instructions)
                                         : products + other_instructions;
  const auto estimate_load = [](int distinct) {
    return std::max(2.0, std::min(distinct, kWarpSize) * 16 / kSharedBandwidth);
  };
  const int distinct_columns = std::min(s.threads_n, kWarpSize);
  const int slices_per_warp = ceil_div(kWarpSize, s.threads_m * s.threads_n);
  const double shared = (s.stage_depth * ((s.tile_rows * estimate_load(kWarpSize / distinct_columns)) +
                                          (columns * estimate_load(distinct_columns * slices_per_warp)))) +
                        (fragments * estimate_load(kWarpSize));
  // Memory is fetched in sectors of 32 bytes.
  const double fetched = (gemm.get_block_rows() * std::max(4 * gemm.get_stage_depth(), 32)) +
                         (gemm.get_stage_depth() * std::max(16 * gemm.get_block_vectors(), 32));
  const double stage =
      kBarrierCycles +
      overlap_costs({resident_blocks * warps * issue / kWarpIssueRate, resident_blocks * warps * shared,
                     resident_blocks * fetched / kL2Bandwidth, std::max(issue * kSingleWarpCpi, kLoadLatency)});

  const double stored = 1.0 * s.tile_rows * columns / s.sliced_k;
  const double epilogue_instructions =
      (stored * (gemm.has_epilogue_launch() ? 1 : count_epilogue_instructions(workload))) +
      (s.sliced_k > 1 ? s.tile_rows * columns : 0);
  const double epilogue_cycles = overlap_costs(
      {resident_blocks * warps * epilogue_instructions / kWarpIssueRate, epilogue_instructions * kSingleWarpCpi,
       resident_blocks * gemm.get_slice_words() * (gemm.is_quantized ? 1 : 4) / kL2Bandwidth});
  const double weights =
      4.0 * static_cast<double>(gemm.get_packed_words()) / kMemoryBandwidth / gpu.multiprocessor_count;
  return kLaunchCycles +
         overlap_costs(
             {wave_count * ((2 * kLoadLatency) + (gemm.get_stage_count() * stage) + epilogue_cycles), weights});
}

// The work of one warp of a tensor-core kernel in one stage.
struct WarpStageCost {
  double mma_count = 0;
  double instruction_count = 0;  // The instructions other than copies.
  double copy_count = 0;
  double fragment_words = 0;  // The words that each lane reads from shared memory.
  double load_latency = 0;    // The cycles of a global load that earlier stages do not hide.
};

// The distribution of a tensor-core kernel's blocks over the multiprocessors.
struct TensorCoreOccupancy {
  TensorCoreOccupancy(const auto& layout, std::int64_t block_count, const GpuInfo& gpu)
      : block_size(layout.schedule.get_block_size()), stage_bytes(layout.get_stage_bytes()) {
    const int max_resident_blocks =
        std::min(kSmRegisters / (layout.estimate_registers() * block_size), kSmSharedBytes / layout.get_shared_bytes());
    const double sm_load = std::ceil(static_cast<double>(block_count) / gpu.multiprocessor_count);
    wave_count = std::ceil(sm_load / std::max(max_resident_blocks, 1));
    resident_blocks = sm_load / wave_count;
    warps_per_scheduler = std::max(resident_blocks * block_size / kWarpSize / kWarpIssueRate, 1.0);
  }

  [[nodiscard]] double estimate_stage_cycles(const WarpStageCost& cost) const {
    constexpr double kMmaCycles = 8;  // The cycles for which an instruction occupies one of the four tensor cores.
    constexpr double kCopyInstructions = 6;
    const double shared_bytes = (4 * block_size * cost.fragment_words) + stage_bytes;
    return kBarrierCycles +
           overlap_costs({warps_per_scheduler * cost.mma_count * kMmaCycles,
                          estimate_issue_cycles(cost.instruction_count + (cost.copy_count * kCopyInstructions)),
                          resident_blocks * shared_bytes / kSharedBandwidth,
                          resident_blocks * stage_bytes / kL2Bandwidth, cost.load_latency});
  }
  [[nodiscard]] double estimate_issue_cycles(double instruction_count) const {
    return std::max(warps_per_scheduler, kSingleWarpCpi) * instruction_count;
  }

  int block_size;
  int stage_bytes;
  double wave_count = 1;
  double resident_blocks = 1;
  double warps_per_scheduler = 1;
};

double estimate_attention_cycles(const Workload& workload, const TensorCoreAttentionLayout& layout,
                                 const GpuInfo& gpu) {
  constexpr double kSoftmaxInstructions = 8;  // The number of instructions per score.
  const TensorCoreSchedule& s = layout.schedule;
  const TensorCoreOccupancy occupancy(
      layout, (layout.get_query_block_count() * layout.op.head_count * layout.batch).nominal(), gpu);

  // A split product takes three multiplies and about one addition, and splitting a word about three instructions.
  const bool is_tf32 = layout.mode == TensorCoreMode::tf32;
  const int depth = round_up(layout.depth, layout.get_step_depth());
  const double tiles_per_channel =
      1.0 * s.warp_rows / kMmaRows * s.warp_columns / kMmaColumns / layout.get_step_depth();
  const double split_tiles = tiles_per_channel * (depth + (is_tf32 ? layout.get_value_words() : 0));
  const double plain_tiles = is_tf32 ? 0 : tiles_per_channel * layout.get_value_words();
  const double words =
      1.0 * (((s.warp_rows + s.warp_columns) * depth) + (s.warp_columns * layout.get_value_words())) / kWarpSize;
  const double scores = 1.0 * s.warp_rows * s.warp_columns / kWarpSize;
  const double sums = 1.0 * s.warp_rows * layout.get_value_words() / kWarpSize;
  const double stage = occupancy.estimate_stage_cycles(
      {.mma_count = (3 * split_tiles) + plain_tiles,
       .instruction_count = (4 * split_tiles) + plain_tiles + (3 * words) + (scores * kSoftmaxInstructions) + sums,
       .copy_count = 1.0 * layout.count_stage_copies(),
       .fragment_words = words,
       .load_latency = kLoadLatency / (layout.has_bias ? 1 : s.stage_count - 1)});
  const double epilogue_cycles = occupancy.estimate_issue_cycles(sums * (1 + count_epilogue_instructions(workload)));
  const auto iteration_count = static_cast<double>(layout.get_iteration_count().nominal());
  return kLaunchCycles + (occupancy.wave_count * ((2 * kLoadLatency) + (iteration_count * stage) + epilogue_cycles));
}

double estimate_tensor_core_cycles(const Workload& workload, const TensorCoreLayout& layout, const GpuInfo& gpu) {
  const TensorCoreSchedule& s = layout.schedule;
  const GpuGemmLayout& gemm = layout.gemm;
  const TensorCoreOccupancy occupancy(layout, gemm.get_block_count(), gpu);

  // These costs are per warp and stage. Splitting or converting a word takes about three instructions.
  const bool is_tf32 = layout.mode == TensorCoreMode::tf32;
  const double tiles = 1.0 * s.stage_steps * s.warp_rows / kMmaRows *
                       ((1.0 * s.warp_columns / kMmaColumns) + (gemm.has_row_sums ? 1 : 0));
  const double lhs_words = 1.0 * s.warp_rows * layout.get_lhs_stage_words() / kWarpSize;
  const double rhs_words = 1.0 * s.warp_columns * layout.get_rhs_stage_words() / kWarpSize;
  const double copies = (1.0 * layout.get_block_rows() / layout.get_lhs_pass_rows() * (gemm.has_byte_loads ? 4 : 1)) +
                        (1.0 * layout.get_rhs_stage_words() / layout.get_rhs_pass_rows());
  const double stage = occupancy.estimate_stage_cycles(
      {.mma_count = tiles * (is_tf32 ? 3 : 1),
       .instruction_count =
           (tiles * (is_tf32 ? 7 : 1)) + (gemm.is_quantized ? 0 : 3 * lhs_words) + (is_tf32 ? 3 * rhs_words : 0),
       .copy_count = copies,
       .fragment_words = lhs_words + rhs_words,
       .load_latency = kLoadLatency / (gemm.has_byte_loads ? 1 : s.stage_count - 1)});

  const double epilogue_instructions =
      1.0 * s.warp_rows * s.warp_columns / kWarpSize * (s.split_k > 1 ? 2 : 1 + count_epilogue_instructions(workload));
  const double stored_bytes = gemm.get_slice_words() * (gemm.is_quantized && s.split_k == 1 ? 1 : 4);
  const double epilogue_cycles = overlap_costs({occupancy.estimate_issue_cycles(epilogue_instructions),
                                                occupancy.resident_blocks * stored_bytes / kL2Bandwidth});
  const double weights = 4.0 * static_cast<double>(layout.get_packed_words() - layout.get_rhs_offset()) /
                         kMemoryBandwidth / gpu.multiprocessor_count;
  return kLaunchCycles + overlap_costs({occupancy.wave_count *
                                            ((2 * kLoadLatency) + (gemm.get_stage_count() * stage) + epilogue_cycles),
                                        weights});
}

double estimate_auxiliary_cycles(const Workload& workload, const GpuGemmLayout& gemm, const GpuInfo& gpu) {
  constexpr double kTransformInstructions = 8;  // The number of instructions per Winograd position.
  const GpuGemmSchedule& s = gemm.schedule;
  double cycles = 0;
  if (s.is_winograd()) {
    cycles += LaunchCostModel{.thread_count = 1.0 * gemm.row_count * gemm.depth,
                              .instruction_count =
                                  (kTransformInstructions + kFragmentInstructions) * gemm.get_position_count(),
                              .bytes = 8.0 * gemm.get_position_count()}
                  .estimate_cycles(gpu);
    // The guard reads the same inputs.
    cycles += LaunchCostModel{.thread_count = 1.0 * gemm.row_count * gemm.depth,
                              .instruction_count = kFragmentInstructions * gemm.get_position_count(),
                              .bytes = 4.0 * gemm.get_position_count()}
                  .estimate_cycles(gpu);
  }
  if (gemm.has_epilogue_launch()) {
    const double sums = 1.0 * s.split_k * (s.is_winograd() ? gemm.get_position_count() : kGpuLanes);
    const double outputs = s.is_winograd() ? s.winograd_y * s.winograd_x : kGpuLanes;
    cycles += LaunchCostModel{.thread_count = static_cast<double>(gemm.get_partial_words()) / sums,
                              .instruction_count = (sums * (s.is_winograd() ? kTransformInstructions : 2)) +
                                                   (outputs * count_epilogue_instructions(workload)),
                              .bytes = 4 * (sums + outputs)}
                  .estimate_cycles(gpu);
  }
  return cycles;
}

}  // namespace

double estimate_gpu_seconds(const Workload& workload, const Schedule& schedule, const GpuInfo& gpu,
                            int register_count) {
  if (const auto* tensor_core = std::get_if<TensorCoreSchedule>(&schedule)) {
    if (!workload.is_gemm())
      return estimate_attention_cycles(workload, {workload, *tensor_core}, gpu) / gpu.clock_hertz;
    const TensorCoreLayout layout(workload, *tensor_core);
    const double reduction = tensor_core->split_k > 1 ? estimate_auxiliary_cycles(workload, layout.gemm, gpu) : 0;
    return (estimate_tensor_core_cycles(workload, layout, gpu) + reduction) / gpu.clock_hertz;
  }
  if (!workload.is_gemm())
    return estimate_channelwise_cycles(workload, std::get<GpuElementwiseSchedule>(schedule), gpu) / gpu.clock_hertz;
  const GpuGemmLayout gemm(workload, std::get<GpuGemmSchedule>(schedule));
  return (estimate_gemm_cycles(workload, gemm, gpu, register_count > 0 ? register_count : gemm.estimate_registers()) +
          estimate_auxiliary_cycles(workload, gemm, gpu)) /
         gpu.clock_hertz;
}

}  // namespace hone
