#include "schedules/cost_model.h"

#include <algorithm>
#include <cmath>

#include "schedules/cpu/attention_layout.h"
#include "schedules/cpu/channelwise_cost_model.h"
#include "schedules/cpu/cost_terms.h"
#include "schedules/cpu/gemm_layout.h"
#include "schedules/cpu/thin_layout.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

// These constants are fitted to trials of both built-in models on an AMD Zen 5.
// Throughputs, in instructions per cycle.
constexpr double kIssueWidth = 5.9;
constexpr double kPortUtilization = 0.94;  // The fraction of the vector ports that an instruction mix keeps busy.
constexpr double kTransformPortUtilization = 0.77;
// Bandwidths to one core, in bytes per cycle.
constexpr double kMemoryBandwidth = 7.2;
// Latencies and overheads, in cycles.
constexpr double kPackVectorCycles = 1.8;
constexpr double kPackSegmentCycles = 2.5;
constexpr double kEquilibrateCycles = 1.7;
constexpr double kRowSumCycles = 1.2;
constexpr double kTransformCycles = 2.9;
// These constants are fitted to trials of Strassen's algorithm, depth pairing and 16-bit operands on an AMD Zen 3.
constexpr double kStrassenInputOperations = 2;  // The arithmetic per vector of a position, for each level.
constexpr double kStrassenOutputOperations = 1.5;
constexpr double kRoundVectorCycles = 4;
constexpr double kSecondGuardPassCycles = 6;  // For each vector of 16-bit operands without a transform.
constexpr double kRowScaleCycles = 16;
constexpr double kMaskedVectorCycles = 16;  // The cost of im2col's padding masks, for each vector of 16-bit operands.
constexpr double kMaskedSegmentCycles = 50;
constexpr double kMaxSeparateAddPorts = 3.2;  // The ports that a multiply with a separate add keeps busy.
constexpr double kMaxPairedIntegerPorts = 3.55;
constexpr double kMicrokernelCallCycles = 24;
constexpr double kDepthPairingPenalty = 1.06;
constexpr double kDepthPairingLoadPenalty = 0.5;
constexpr double kDepthPairingMissPenalty = 0.12;  // The additional slowdown if every weight misses L1.
constexpr double kSparseStepCycles = 2;
constexpr double kSparseVectorCycles = 0.5;
constexpr double kSparseCallCycles = 12;
constexpr double kSparseMaskCycles = 12;
constexpr double kSparseLineCycles = 4;  // The cost of a block's first use of each cache line of weights.
// The expected fractions of nonzero k steps in a sparse input, which are typical of a trained network. A step of two
// integers is 0 only if both are.
constexpr double kFloatStepDensity = 0.36;
constexpr double kIntegerStepDensity = 0.64;
// The fractions of each memory transfer that the arithmetic does not hide.
constexpr double kLhsStallFraction = 0.081;
constexpr double kLhsSpillStallFraction = 0.19;
constexpr double kOutputStallFraction = 0.022;
constexpr double kPanelStallFraction = 0.13;
// The slowdown from reloading operands, when a tile uses the last register or is both paired and unrolled.
constexpr double kRegisterPressurePenalty = 1.02;

// Estimates the cycles that one thread would spend on each part of a GEMM layer.
struct GemmCostModel {
  const Workload& workload;
  const CpuGemmLayout& gemm;
  const Target& target;
  const CostModel::CoreModel& core;
  double known_step_cycles = 0;

  const CpuGemmSchedule& s = gemm.schedule;
  int block_tiles = gemm.get_tiles_per_block();
  int position_count = gemm.get_position_count();
  double padded_row_count = 1.0 * gemm.row_tile_count * s.tile_rows;
  double panel_bytes = static_cast<double>(gemm.get_panel_bytes());
  double lhs_bytes = static_cast<double>(gemm.get_lhs_bytes());
  double weight_bytes = static_cast<double>(gemm.get_packed_bytes());

  [[nodiscard]] double estimate_cycles() const {
    const double group_count = gemm.shape.group_count;
    return (group_count * ((estimate_packing() * s.column_groups) + estimate_epilogue())) +
           add_weight_traffic(group_count * estimate_multiplies()) + estimate_cache_traffic() + estimate_rhs_reads() +
           (gemm.get_task_count() * kTaskOverhead);
  }

  // Each block packs a MatMul's RHS, or else each tile reads it in place, which stalls if its rows are not adjacent.
  [[nodiscard]] double estimate_rhs_reads() const {
    const double vectors = weight_bytes / target.vector_bytes;
    if (gemm.is_rhs_packed_by_task) return vectors * gemm.block_count * kPackVectorCycles;
    const bool is_strided = gemm.has_activation_rhs() && gemm.rhs_row_stride != gemm.get_panel_width();
    return is_strided ? vectors * gemm.row_tile_count * kPackVectorCycles / 2 : 0;
  }

  [[nodiscard]] double estimate_arithmetic(double operations) const {
    return operations / (kTransformPortUtilization * core.vector_ports);
  }

  // Returns a Winograd tile's height plus its width. Beyond 4 pixels, an axis has denser matrices and spills registers.
  [[nodiscard]] double get_transform_size() const {
    const auto get_axis_size = [](int outputs) { return outputs > 4 ? 1.5 * outputs : outputs; };
    return get_axis_size(s.winograd_y) + get_axis_size(s.winograd_x);
  }

  [[nodiscard]] double estimate_k_step() const {
    const MultiplyInstruction& instruction = gemm.instruction;
    const double vectors = gemm.count_row_registers();
    const double multiplies = vectors * gemm.count_row_multiplies();
    const double saved_multiplies = (s.tile_rows * gemm.slice_count) - gemm.count_row_multiplies();
    const double operations = (multiplies * (instruction.has_separate_add ? 2 : 1)) + (2 * vectors * saved_multiplies);
    const double lines = gemm.slice_count * vectors;
    const int unroll = s.unroll * gemm.get_depth_multiple() / instruction.k;
    const double prefetches =
        s.prefetch_weights ? std::ceil(lines * unroll * target.vector_bytes / kCacheLine / block_tiles) / unroll : 0;
    // An LHS that is held in registers is loaded once for all the unrolled steps.
    const double lhs_loads =
        1.0 * gemm.slice_count * s.tile_rows / instruction.m / (instruction.holds_lhs ? unroll : 1);
    const double loads = (lines * instruction.m) + lhs_loads + prefetches;
    const double latency = (instruction.has_separate_add ? 1 : kMultiplyLatency) *
                           (s.paired_rows < s.tile_rows ? gemm.slice_count : gemm.count_row_multiplies() / s.tile_rows);
    const double tile_bytes =
        1.0 * s.tile_rows * gemm.segment_count * gemm.slice_count * gemm.slice_depth * gemm.get_operand_bytes();
    const double l1_miss_rate =
        std::max(1.0 / block_tiles, estimate_miss_rate(panel_bytes + tile_bytes, core.l1_bytes));
    const double refill = l1_miss_rate * gemm.slice_count * gemm.get_panel_width() * instruction.k *
                          gemm.get_operand_bytes() / kL2Bandwidth;
    if (known_step_cycles > 0) return overlap_costs({known_step_cycles, refill});
    const bool is_port_limited = instruction.has_separate_add || gemm.is_depth_paired();
    const bool is_paired_integer = instruction.has_separate_add && gemm.is_depth_paired();
    const double max_ports = is_paired_integer ? kMaxPairedIntegerPorts : kMaxSeparateAddPorts;
    const double ports = is_port_limited ? std::min(core.vector_ports, max_ports) : core.vector_ports;
    // Depth pairing balances its multiplies, loads and latency by design, so an L1 miss is not hidden.
    if (gemm.is_depth_paired()) {
      const double bound = std::max({multiplies / kMultiplyPorts, operations / ports, loads / kLoadPorts, latency});
      // A tile of 4x2 loads 0.75 vectors for each accumulator.
      const double extra_loads = (1 / vectors) + (1.0 / s.tile_rows) - 0.75;
      return bound * (kDepthPairingPenalty + (kDepthPairingMissPenalty * l1_miss_rate) +
                      (kDepthPairingLoadPenalty * extra_loads));
    }
    return overlap_costs({multiplies / kMultiplyPorts, operations / (kPortUtilization * ports), loads / kLoadPorts,
                          (operations + loads + (3.0 / unroll)) / kIssueWidth, latency, refill});
  }

  [[nodiscard]] double get_step_density() const { return gemm.is_quantized ? kIntegerStepDensity : kFloatStepDensity; }

  // Each nonzero k step loads its operand and a row of weights.
  [[nodiscard]] double estimate_sparse_multiplies() const {
    const double refill = estimate_miss_rate(panel_bytes, core.l1_bytes) * target.vector_bytes / kL2Bandwidth;
    const double step = kSparseStepCycles + (s.tile_vectors * (kSparseVectorCycles + refill));
    const double step_count = gemm.get_step_count() * get_step_density();
    const double call = kSparseCallCycles + (gemm.estimate_active_fraction() *
                                             ((s.tile_vectors * kAccumulatorOverhead) + (step * step_count)));
    return (padded_row_count * position_count * ((call * gemm.panel_count) + (kSparseMaskCycles * s.column_groups))) +
           (weight_bytes / kCacheLine * kSparseLineCycles * gemm.block_count);
  }

  [[nodiscard]] double estimate_multiplies() const {
    if (gemm.algorithm.is_sparse) return estimate_sparse_multiplies();
    const double accumulators = s.tile_rows * s.tile_vectors;
    const bool has_reloads = gemm.count_registers() == target.vector_registers || (s.is_paired() && s.unroll > 1);
    const double step = (has_reloads ? kRegisterPressurePenalty : 1) * estimate_k_step();
    // Flushing an fp16 accumulator takes a conversion and an addition for each float32 vector.
    const double flush = gemm.is_fp16() ? 2 * accumulators / kMultiplyPorts / kFp16FlushSteps : 0;
    const double tile = ((((step + flush) * gemm.get_step_count()) + kSegmentOverhead) * gemm.segment_count) +
                        kTileOverhead + (accumulators * kAccumulatorOverhead * (s.is_paired() ? 2 : 1)) +
                        (gemm.is_depth_paired() ? kMicrokernelCallCycles : 0);
    return tile * gemm.row_tile_count * gemm.panel_count * position_count * gemm.estimate_active_fraction();
  }

  // The first block loads the weights from memory, and the others from the cache that holds them. Without
  // prefetching, only a block's first tile overlaps the transfer.
  [[nodiscard]] double add_weight_traffic(double compute_cycles) const {
    const auto estimate_block = [&](double transfer) {
      if (gemm.algorithm.is_sparse && !s.prefetch_weights)
        transfer *= 1 - std::pow(1 - get_step_density(), block_tiles);
      const double compute = compute_cycles / gemm.block_count;
      const double overlapping = s.prefetch_weights ? compute : compute / block_tiles;
      return compute - overlapping + overlap_costs({overlapping, transfer});
    };
    const double l3_transfer =
        estimate_miss_rate(weight_bytes + lhs_bytes, core.l2_bytes) * weight_bytes / kL3Bandwidth;
    return estimate_block(weight_bytes / kMemoryBandwidth) + ((gemm.block_count - 1) * estimate_block(l3_transfer));
  }

  // A packed LHS that exceeds L2 is written back, and reloaded for each panel. A packed panel that exceeds L1 is
  // reloaded for each tile.
  [[nodiscard]] double estimate_cache_traffic() const {
    const double sum_bytes =
        4.0 * gemm.get_panel_width() * s.tile_rows * block_tiles * (gemm.is_transformed() ? position_count : 1);
    const double lhs_reuse_distance = lhs_bytes + sum_bytes + (panel_bytes * position_count);
    const double lhs_transfer = lhs_bytes * gemm.block_count / kL3Bandwidth;
    const double weight_transfer = weight_bytes * gemm.row_tile_count / kL2Bandwidth;
    return (kLhsStallFraction * estimate_miss_rate(lhs_reuse_distance, core.l2_bytes) * lhs_transfer *
            gemm.panel_count) +
           (kLhsSpillStallFraction * estimate_miss_rate(lhs_bytes, core.l2_bytes) * lhs_transfer * s.column_groups) +
           (kPanelStallFraction * estimate_miss_rate(panel_bytes, core.l1_bytes) * weight_transfer);
  }

  [[nodiscard]] double estimate_packing() const {
    const bool is_equilibrated = gemm.is_equilibrated();
    const double rows = padded_row_count * position_count;
    const double vectors = rows * gemm.segment_count * gemm.slice_count * gemm.get_vectors_per_slice();
    // Floats that are rounded to int16 are first packed as twice as many vectors.
    const double unrounded_vectors = gemm.algorithm.is_16_bit ? 2 * vectors : vectors;
    double cycles = gemm.algorithm.is_16_bit ? (vectors * kRoundVectorCycles) + (rows * kRowScaleCycles) : 0;
    if (gemm.algorithm.is_16_bit && !gemm.is_transformed()) cycles += vectors * kSecondGuardPassCycles;
    if (!gemm.is_lhs_in_place) {
      const double transform =
          s.is_winograd() ? 1.5 * get_transform_size() : kStrassenInputOperations * s.strassen_levels;
      const bool has_segments = !s.is_winograd() && !gemm.shape.is_pointwise();
      cycles += (unrounded_vectors * (kPackVectorCycles + estimate_arithmetic(transform))) +
                (has_segments ? kPackSegmentCycles * rows * gemm.segment_count * (is_equilibrated ? 4 : 1) : 0);
      if (has_segments && gemm.algorithm.is_16_bit)
        cycles += (vectors * kMaskedVectorCycles) + (rows * gemm.segment_count * kMaskedSegmentCycles);
    }
    if (is_equilibrated) {
      const double inputs_per_position =
          gemm.is_strassen() ? 1.0 * gemm.part_count * gemm.part_count / position_count : 1;
      cycles += (unrounded_vectors * inputs_per_position * kEquilibrateCycles) +
                (padded_row_count * gemm.part_count * kLaneReductionCycles);
    }
    const double corrected_fraction = 1.0 * gemm.corrected_row_count / s.tile_rows;
    return cycles + (corrected_fraction * ((vectors * kRowSumCycles) + (rows * kLaneReductionCycles)));
  }

  [[nodiscard]] double estimate_epilogue() const {
    const double tiles = padded_row_count * gemm.panel_count * s.tile_vectors;
    const double steps = 1.0 + static_cast<double>(workload.epilogue.size());
    double cycles = tiles * gemm.outputs_y * gemm.outputs_x * estimate_arithmetic(steps * (gemm.is_quantized ? 10 : 1));
    if (gemm.is_transformed()) {
      const double transform =
          s.is_winograd() ? 0.5 * get_transform_size() : kStrassenOutputOperations * s.strassen_levels;
      cycles += tiles * position_count * (kTransformCycles + estimate_arithmetic(transform));
    }
    // Each sum of 16-bit operands is converted, and multiplied by two scales.
    if (gemm.algorithm.is_16_bit) cycles += tiles * position_count * estimate_arithmetic(3);
    // Tensors that exceed L2 stall the stores, especially if a panel writes only a few bytes of each pixel.
    const auto tensor_count =
        static_cast<double>(1 + std::ranges::count_if(workload.epilogue, &EpilogueStep::has_tensor_operand));
    const double bytes = tensor_count * workload.output.get_element_count() *
                         static_cast<double>(get_element_size(workload.type)) / gemm.shape.group_count;
    const double scatter_penalty = block_tiles > 1 ? 1.0 + (2.0 / s.tile_vectors) : 1;
    return cycles + (estimate_miss_rate(bytes, core.l2_bytes) * bytes / kL3Bandwidth * scatter_penalty *
                     kOutputStallFraction * (s.prefetch_output ? 1 : 2));
  }
};

}  // namespace

CostModel::CostModel(const Target& target, const DeviceInfo& device, int thread_count)
    : target_(target),
      gpu_(device.gpu),
      core_{.l1_bytes = std::max(static_cast<double>(device.l1_bytes), 32768.0),
            .l2_bytes = std::max(static_cast<double>(device.l2_bytes), 262144.0)},
      thread_count_(thread_count) {
  // Zen's two adders have dedicated ports. Intel has a third port only for vectors under 512 bits.
  if (device.vendor == "amd") {
    core_.vector_ports = 4;
  } else if (target.vector_bytes == 32) {
    core_.vector_ports = 2.5;
  }
}

double CostModel::estimate_seconds(const Workload& workload, const Schedule& schedule, double step_cycles) const {
  if (target_.is_gpu()) return estimate_gpu_seconds(workload, schedule, gpu_);
  if (const auto* attention = std::get_if<CpuAttentionSchedule>(&schedule)) {
    const AttentionLayout layout(workload, *attention, target_);
    const double cycles = layout.estimate_cycles(core_.l2_bytes);
    return apply_load_imbalance(cycles, layout.get_task_count(), thread_count_) / kClockHertz;
  }
  if (const auto* thin = std::get_if<CpuThinSchedule>(&schedule)) {
    const ThinLayout layout(workload, *thin, target_);
    const double cycles = layout.estimate_cycles(workload, core_);
    return apply_load_imbalance(cycles, layout.get_task_count(), thread_count_) / kClockHertz;
  }
  if (!workload.is_gemm())
    return estimate_channelwise_cycles(workload, schedule, target_, core_, thread_count_) / kClockHertz;
  const CpuGemmLayout gemm(workload, std::get<CpuGemmSchedule>(schedule), target_);
  const double cycles = GemmCostModel{workload, gemm, target_, core_, step_cycles}.estimate_cycles();
  // An uneven division of the tiles or the panels makes some tasks larger than the average.
  const double largest_task = cycles * gemm.get_tiles_per_block() / gemm.row_tile_count *
                              ceil_div(gemm.panel_count, gemm.schedule.column_groups) / gemm.panel_count;
  return std::max(apply_load_imbalance(cycles, gemm.get_task_count(), thread_count_), largest_task) / kClockHertz;
}

}  // namespace hone
