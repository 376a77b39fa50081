#pragma once

#include <array>
#include <compare>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <variant>

#include "schedules/workload.h"

// A schedule is a value type that specifies how one layer is computed: its algorithm and loops. Each kind of kernel
// has its own schedule type, whose `visit_fields` lists every field once. JSON, printing and the neighbor search are
// all derived from that list.
namespace hone {

// The part of a GEMM schedule that changes the arithmetic. The default is direct convolution.
struct GemmAlgorithm {
  int winograd_y = 1;  // Output rows per Winograd tile.
  int winograd_x = 1;  // Output columns per Winograd tile.
  bool is_paired = false;
  bool is_split_k = false;  // Whether a GPU sums slices of the depth in a separate launch.
  bool is_16_bit = false;   // Whether a float layer multiplies 16-bit operands, which needs MathMode::mixed.
  int strassen_levels = 0;  // The number of levels of Strassen's algorithm.
  bool uses_tensor_cores = false;
  bool is_thin = false;    // Whether a direct convolution runs without im2col; see CpuThinSchedule.
  bool is_sparse = false;  // Whether a direct convolution skips the products of its input's zeros.

  [[nodiscard]] bool is_winograd() const { return winograd_y > 1 || winograd_x > 1; }
  // Returns whether the inner product adds values of different input channels before it multiplies them.
  [[nodiscard]] bool mixes_channels() const { return is_paired || is_16_bit || strassen_levels > 0; }
  [[nodiscard]] bool is_direct() const { return !is_winograd() && !mixes_channels() && !uses_tensor_cores; }
  // Returns a display name, such as "Winograd 4x4 paired".
  [[nodiscard]] std::string get_name() const {
    if (uses_tensor_cores) return is_16_bit ? "tensor cores 16-bit" : "tensor cores";
    if (is_sparse) return "sparse";
    const std::string tile = std::to_string(winograd_y) + "x" + std::to_string(winograd_x);
    const std::string pointwise = strassen_levels > 0 ? "Strassen " + std::to_string(strassen_levels) : "direct";
    return (is_winograd() ? "Winograd " + tile : pointwise) + (is_paired ? " paired" : "") +
           (is_16_bit ? " 16-bit" : "");
  }
  auto operator<=>(const GemmAlgorithm&) const = default;
};

template <class T>
struct ScheduleField {
  const char* key;  // The JSON key, which stored records depend on.
  T& value;
  std::string_view format;         // The format string for describe_schedule, or a flag's label under "prefetch".
  std::array<int, 4> neighbors{};  // The neighboring values. Values below `minimum` are ignored.
  int minimum = 1;                 // The default value, at which the field is not printed.
  bool is_always_printed = false;
  int print_scale = 1;
};

// The properties of a workload and its target that a field's neighbors depend on.
struct NeighborContext {
  int window_height = 1;
  int row_step = 1;  // The multiply instruction's m.
};

constexpr std::array<int, 4> halve_and_double(int value) { return {value / 2, value * 2}; }
constexpr std::array<int, 4> get_vector_neighbors(int value) { return {value / 2, value + 1, value * 2}; }
constexpr std::array<int, 4> get_block_neighbors(int value) { return {value / 2, value - 1, value + 1, value * 2}; }

// The key of a schedule's tile sizes. The neighbor search optimizes the fields that are not part of the key.
using TileKey = std::array<int, 5>;

// The schedule of a convolution or a dense layer on a CPU. CpuGemmLayout describes the blocking.
struct CpuGemmSchedule {
  int winograd_y = 1;
  int winograd_x = 1;
  int tile_rows = 1;      // The number of rows of a register tile.
  int tile_vectors = 1;   // The columns of a register tile, in vectors.
  int paired_rows = 0;    // The number of tile rows that replace half of their multiplies by additions.
  int k_block_count = 1;  // The number of k blocks of a direct sum, which keeps each block's weights in L1.
  int block_tiles = 1;    // The number of register tiles that are packed together and reuse one pass over the weights.
  int column_groups = 1;  // The number of tasks that divide one block's panels. Each task packs the block itself.
  int unroll = 1;         // The number of k steps per loop iteration.
  bool prefetch_weights = false;
  bool prefetch_input = false;
  bool prefetch_output = false;
  int is_16_bit = 0;  // A boolean that is an int, because describe_schedule lists bool fields as prefetches.
  int strassen_levels = 0;
  int is_depth_paired = 0;  // Whether the pairs are within each LHS vector, in which case every row is paired.
  int is_sparse = 0;        // Whether a tile, which is then one row, skips the k steps whose LHS operands are 0.

  void visit_fields(this auto& s, auto visit, NeighborContext context = {}) {
    const auto [window_height, row_step] = context;
    const int more_paired_rows = s.is_paired() ? s.paired_rows + 1 : 2 * s.tile_rows / 3;
    const int k_blocks = s.k_block_count;
    visit(ScheduleField{"winograd_y", s.winograd_y, "", {s.winograd_y - 1, s.winograd_y + 1}});
    visit(ScheduleField{"winograd_x", s.winograd_x, "", {s.winograd_x - 1, s.winograd_x + 1}});
    visit(
        ScheduleField{"tile_rows", s.tile_rows, "tile {}", {s.tile_rows - row_step, s.tile_rows + row_step}, 1, true});
    visit(ScheduleField{"tile_vectors", s.tile_vectors, "x{}", get_vector_neighbors(s.tile_vectors), 1, true});
    visit(ScheduleField{"paired_rows", s.paired_rows, ", {} paired", {0, s.paired_rows - 1, more_paired_rows}, 0});
    visit(ScheduleField{"is_depth_paired", s.is_depth_paired, " by depth", {0, 1}, 0});
    visit(ScheduleField{"block_tiles", s.block_tiles, ", block {}", get_block_neighbors(s.block_tiles), 1, true});
    visit(ScheduleField{"chunks", s.k_block_count, ", {} chunks", {1, k_blocks / 2, k_blocks * 2, window_height}});
    visit(ScheduleField{"column_groups", s.column_groups, ", {} groups", halve_and_double(s.column_groups)});
    visit(ScheduleField{"unroll", s.unroll, ", unroll {}", {s.unroll / 2, s.unroll * 2, 3}});
    visit(ScheduleField{"prefetch_weights", s.prefetch_weights, "weights", {0, 1}, 0});
    visit(ScheduleField{"prefetch_input", s.prefetch_input, "input", {0, 1}, 0});
    visit(ScheduleField{"prefetch_output", s.prefetch_output, "output", {0, 1}, 0});
    visit(ScheduleField{"is_16_bit", s.is_16_bit, "", {0, 1}, 0});
    visit(ScheduleField{"strassen_levels", s.strassen_levels, "", {0, 1, 2}, 0});
    visit(ScheduleField{"is_sparse", s.is_sparse, "", {0, 1}, 0});
  }

  // Returns the simplest schedule that computes with `algorithm`.
  static CpuGemmSchedule make_minimal(const GemmAlgorithm& algorithm) {
    return {.winograd_y = algorithm.winograd_y,
            .winograd_x = algorithm.winograd_x,
            .paired_rows = algorithm.is_paired ? 1 : 0,
            .is_16_bit = algorithm.is_16_bit ? 1 : 0,
            .strassen_levels = algorithm.strassen_levels};
  }
  [[nodiscard]] bool is_winograd() const { return get_algorithm().is_winograd(); }
  [[nodiscard]] bool is_paired() const { return paired_rows > 0; }
  [[nodiscard]] GemmAlgorithm get_algorithm() const {
    return {.winograd_y = winograd_y,
            .winograd_x = winograd_x,
            .is_paired = is_paired(),
            .is_16_bit = is_16_bit != 0,
            .strassen_levels = strassen_levels,
            .is_sparse = is_sparse != 0};
  }
  [[nodiscard]] TileKey get_tile_key() const { return {tile_rows, tile_vectors, block_tiles == 1}; }
  [[nodiscard]] CpuGemmSchedule get_packing_schedule() const {
    CpuGemmSchedule packing = make_minimal(get_algorithm());
    packing.tile_vectors = tile_vectors;
    packing.k_block_count = k_block_count;
    packing.is_depth_paired = is_depth_paired;
    return packing;
  }
  auto operator<=>(const CpuGemmSchedule&) const = default;
};

// The schedule of a convolution with few input or output channels on a CPU, as an alternative to a GEMM. ThinLayout
// describes the blocking.
struct CpuThinSchedule {
  int tile_rows = 1;     // The number of adjacent window positions of a register tile.
  int tile_vectors = 1;  // The columns of a register tile, in vectors.
  int depth_lanes = 1;   // The number of lanes of a vector that divide the depth of one column.
  int block_tiles = 1;   // The number of register tiles along a row of a task's block.
  int block_height = 1;  // The number of window positions along the height of a task's block.
  int unroll = 1;        // The number of k steps per loop iteration.
  bool prefetch_input = false;
  bool prefetch_output = false;

  void visit_fields(this auto& s, auto visit, NeighborContext /*context*/ = {}) {
    visit(ScheduleField{"tile_rows", s.tile_rows, "thin tile {}", get_block_neighbors(s.tile_rows), 1, true});
    visit(ScheduleField{"tile_vectors", s.tile_vectors, "x{}", get_vector_neighbors(s.tile_vectors), 1, true});
    // The minimum of 0 keeps this key in the JSON, where it identifies the type.
    visit(ScheduleField{"depth_lanes", s.depth_lanes, "x{}", halve_and_double(s.depth_lanes), 0, true});
    visit(ScheduleField{"block_height", s.block_height, ", block {}", halve_and_double(s.block_height), 1, true});
    visit(ScheduleField{"block_tiles", s.block_tiles, "x{}", halve_and_double(s.block_tiles), 1, true});
    visit(ScheduleField{"unroll", s.unroll, ", unroll {}", {s.unroll / 2, s.unroll * 2, 3, s.unroll * 3}});
    visit(ScheduleField{"prefetch_input", s.prefetch_input, "input", {0, 1}, 0});
    visit(ScheduleField{"prefetch_output", s.prefetch_output, "output", {0, 1}, 0});
  }

  [[nodiscard]] static GemmAlgorithm get_algorithm() { return {.is_thin = true}; }
  [[nodiscard]] TileKey get_tile_key() const { return {tile_rows, tile_vectors, depth_lanes}; }
  [[nodiscard]] CpuThinSchedule get_packing_schedule() const {
    return {.tile_vectors = tile_vectors, .depth_lanes = depth_lanes};
  }
  auto operator<=>(const CpuThinSchedule&) const = default;
};

// The schedule of a depthwise convolution or a pool on a CPU.
struct CpuWindowSchedule {
  int tile_rows = 1;       // The number of adjacent output pixels of a register tile.
  int tile_vectors = 1;    // The channels of a register tile, in vectors.
  int block_tiles = 1;     // The number of output rows per task.
  int column_groups = 1;   // The number of tasks that divide an output row's channels.
  int is_panel_major = 0;  // Whether a task finishes each panel of channels, instead of each tile, before the next.
  bool prefetch_input = false;
  bool prefetch_output = false;

  void visit_fields(this auto& s, auto visit, NeighborContext context = {}) {
    const int row_step = context.row_step;
    visit(
        ScheduleField{"tile_rows", s.tile_rows, "tile {}", {s.tile_rows - row_step, s.tile_rows + row_step}, 1, true});
    visit(ScheduleField{"tile_vectors", s.tile_vectors, "x{}", get_vector_neighbors(s.tile_vectors), 1, true});
    visit(ScheduleField{"block_tiles", s.block_tiles, ", block {}", get_block_neighbors(s.block_tiles), 1, true});
    visit(ScheduleField{"column_groups", s.column_groups, ", {} groups", halve_and_double(s.column_groups)});
    visit(ScheduleField{"is_panel_major", s.is_panel_major, ", panel major", {0, 1}, 0});
    visit(ScheduleField{"prefetch_input", s.prefetch_input, "input", {0, 1}, 0});
    visit(ScheduleField{"prefetch_output", s.prefetch_output, "output", {0, 1}, 0});
  }

  [[nodiscard]] TileKey get_tile_key() const { return {tile_rows, tile_vectors, block_tiles == 1, is_panel_major}; }
  auto operator<=>(const CpuWindowSchedule&) const = default;
};

// The schedule of attention on a CPU. AttentionLayout describes the blocking.
struct CpuAttentionSchedule {
  int tile_rows = 1;     // The rows of a register tile: keys in the first product, and queries in the second.
  int tile_vectors = 1;  // The columns of a register tile, in vectors: queries, and then channels of the values.
  int block_tiles = 1;   // The number of panels of queries per task.
  int unroll = 1;        // The number of k steps per loop iteration.

  void visit_fields(this auto& s, auto visit, NeighborContext /*context*/ = {}) {
    visit(ScheduleField{"tile_rows", s.tile_rows, "tile {}", {s.tile_rows - 1, s.tile_rows + 1}, 1, true});
    visit(ScheduleField{"tile_vectors", s.tile_vectors, "x{}", get_vector_neighbors(s.tile_vectors), 1, true});
    visit(ScheduleField{"block_tiles", s.block_tiles, ", block {}", get_block_neighbors(s.block_tiles), 1, true});
    visit(ScheduleField{"unroll", s.unroll, ", unroll {}", halve_and_double(s.unroll)});
  }

  [[nodiscard]] TileKey get_tile_key() const { return {tile_rows, tile_vectors}; }
  auto operator<=>(const CpuAttentionSchedule&) const = default;
};

// The schedule of any other layer on a CPU, such as an elementwise chain, a reduction or a strided copy.
struct CpuElementwiseSchedule {
  int tile_vectors = 1;  // The channels per loop iteration, in vectors.
  int block_tiles = 1;   // The number of pixels per task.

  void visit_fields(this auto& s, auto visit, NeighborContext /*context*/ = {}) {
    visit(ScheduleField{"tile_vectors", s.tile_vectors, "tile 1x{}", get_vector_neighbors(s.tile_vectors), 1, true});
    visit(ScheduleField{"block_tiles", s.block_tiles, ", block {}", get_block_neighbors(s.block_tiles), 1, true});
  }

  [[nodiscard]] TileKey get_tile_key() const { return {tile_vectors, block_tiles == 1}; }
  auto operator<=>(const CpuElementwiseSchedule&) const = default;
};

// The schedule of a convolution or a dense layer on a GPU. GpuGemmLayout describes the blocking.
struct GpuGemmSchedule {
  int winograd_y = 1;
  int winograd_x = 1;
  int tile_rows = 1;     // The number of rows of a thread's register tile.
  int tile_vectors = 1;  // The columns of a thread's register tile, in vectors of four.
  int split_k = 1;       // The number of thread blocks that divide the depth of one block tile.
  int unroll = 1;        // The number of vectors of depth per loop iteration.
  int threads_m = 1;     // The number of threads along a block tile's rows.
  int threads_n = 1;     // The number of threads along a block tile's columns.
  int sliced_k = 1;      // The number of groups of threads_m x threads_n threads that divide a stage's depth.
  int stage_depth = 1;   // The depth that each sliced-k group reads from a stage, in vectors of four 32-bit words.

  void visit_fields(this auto& s, auto visit, NeighborContext /*context*/ = {}) {
    visit(ScheduleField{"winograd_y", s.winograd_y, "", {s.winograd_y - 1, s.winograd_y + 1}});
    visit(ScheduleField{"winograd_x", s.winograd_x, "", {s.winograd_x - 1, s.winograd_x + 1}});
    visit(ScheduleField{"tile_rows", s.tile_rows, "tile {}", get_block_neighbors(s.tile_rows), 1, true});
    visit(ScheduleField{"tile_vectors", s.tile_vectors, "x{}", halve_and_double(s.tile_vectors), 1, true});
    visit(ScheduleField{"threads_down", s.threads_m, ", threads {}", halve_and_double(s.threads_m), 1, true});
    visit(ScheduleField{"threads_across", s.threads_n, "x{}", halve_and_double(s.threads_n), 1, true});
    visit(ScheduleField{"teams", s.sliced_k, ", {} teams", halve_and_double(s.sliced_k)});
    visit(ScheduleField{"stage_quads", s.stage_depth, ", stage {}", halve_and_double(s.stage_depth), 1, false, 4});
    visit(ScheduleField{"chunks", s.split_k, ", {} chunks", get_block_neighbors(s.split_k)});
    visit(ScheduleField{"unroll", s.unroll, ", unroll {}", halve_and_double(s.unroll)});
  }

  [[nodiscard]] bool is_winograd() const { return get_algorithm().is_winograd(); }
  [[nodiscard]] int get_block_size() const { return threads_m * threads_n * sliced_k; }
  [[nodiscard]] GemmAlgorithm get_algorithm() const { return {winograd_y, winograd_x, false, split_k > 1}; }
  [[nodiscard]] TileKey get_tile_key() const { return {tile_rows, tile_vectors, threads_m, threads_n, sliced_k == 1}; }
  [[nodiscard]] GpuGemmSchedule get_packing_schedule() const { return {winograd_y, winograd_x}; }
  auto operator<=>(const GpuGemmSchedule&) const = default;
};

// The schedule of a GEMM or of attention on an NVIDIA GPU's tensor cores. TensorCoreLayout and
// TensorCoreAttentionLayout describe the blocking.
struct TensorCoreSchedule {
  int warp_rows = 16;     // The number of rows of a warp tile.
  int warp_columns = 32;  // The number of columns of a warp tile.
  int warps_m = 1;        // The number of warps along a block tile's rows.
  int warps_n = 1;        // The number of warps along a block tile's columns.
  int stage_count = 2;    // The number of stages that shared memory holds.
  int stage_steps = 2;    // The depth of a stage, in multiply instructions.
  int split_k = 1;        // The number of thread blocks that divide the depth of one block tile.
  int is_16_bit = 0;      // Whether a float layer multiplies fp16 operands; see CpuGemmSchedule::is_16_bit.

  void visit_fields(this auto& s, auto visit, NeighborContext /*context*/ = {}) {
    visit(ScheduleField{"warp_rows", s.warp_rows, "warp tile {}", halve_and_double(s.warp_rows), 1, true});
    visit(ScheduleField{"warp_columns", s.warp_columns, "x{}", halve_and_double(s.warp_columns), 1, true});
    visit(ScheduleField{"warps_m", s.warps_m, ", warps {}", halve_and_double(s.warps_m), 1, true});
    visit(ScheduleField{"warps_n", s.warps_n, "x{}", halve_and_double(s.warps_n), 1, true});
    visit(ScheduleField{"stage_count", s.stage_count, ", {} stages", {s.stage_count - 1, s.stage_count + 1}});
    visit(ScheduleField{"stage_steps", s.stage_steps, " of {} steps", halve_and_double(s.stage_steps)});
    visit(ScheduleField{"chunks", s.split_k, ", {} chunks", get_block_neighbors(s.split_k)});
    visit(ScheduleField{"is_16_bit", s.is_16_bit, "", {0, 1}, 0});
  }

  [[nodiscard]] int get_block_size() const { return 32 * warps_m * warps_n; }
  [[nodiscard]] GemmAlgorithm get_algorithm() const {
    return {.is_split_k = split_k > 1, .is_16_bit = is_16_bit != 0, .uses_tensor_cores = true};
  }
  [[nodiscard]] TileKey get_tile_key() const { return {warp_rows, warp_columns, warps_m, warps_n}; }
  [[nodiscard]] TensorCoreSchedule get_packing_schedule() const { return {.is_16_bit = is_16_bit}; }
  auto operator<=>(const TensorCoreSchedule&) const = default;
};

// The schedule of a non-GEMM layer on a GPU.
struct GpuElementwiseSchedule {
  int tile_rows = 1;     // The number of adjacent output pixels per thread, in a depthwise convolution or a pool.
  int tile_vectors = 1;  // The channels per thread, in vectors.
  int threads_n = 1;     // The number of threads of a block that compute different outputs.
  int sliced_k = 1;      // The number of threads that divide the terms of one output, in a pool or a reduction.

  void visit_fields(this auto& s, auto visit, NeighborContext /*context*/ = {}) {
    visit(ScheduleField{"tile_rows", s.tile_rows, "tile {}", get_block_neighbors(s.tile_rows), 1, true});
    visit(ScheduleField{"tile_vectors", s.tile_vectors, "x{}", halve_and_double(s.tile_vectors), 1, true});
    visit(ScheduleField{"threads_across", s.threads_n, ", threads 1x{}", halve_and_double(s.threads_n), 1, true});
    visit(ScheduleField{"teams", s.sliced_k, ", {} teams", halve_and_double(s.sliced_k)});
  }

  [[nodiscard]] int get_block_size() const { return threads_n * sliced_k; }
  [[nodiscard]] TileKey get_tile_key() const { return {tile_rows, tile_vectors, threads_n, sliced_k == 1}; }
  auto operator<=>(const GpuElementwiseSchedule&) const = default;
};

using Schedule = std::variant<CpuGemmSchedule, CpuWindowSchedule, CpuElementwiseSchedule, GpuGemmSchedule,
                              GpuElementwiseSchedule, CpuAttentionSchedule, TensorCoreSchedule, CpuThinSchedule>;

// Returns a schedule of the type that `workload` takes, with every field at its default.
Schedule make_schedule(const Workload& workload, bool is_gpu);

// Returns the algorithm of `schedule`, which is direct convolution for a non-GEMM schedule.
GemmAlgorithm get_algorithm(const Schedule& schedule);
inline std::string get_algorithm_name(const Schedule& schedule) { return get_algorithm(schedule).get_name(); }
TileKey get_tile_key(const Schedule& schedule);
// Returns the number of threads per block of a GPU schedule, and 1 for a CPU schedule.
int get_block_size(const Schedule& schedule);
// Returns `schedule` with only the fields that the packed weights depend on.
Schedule get_packing_schedule(const Schedule& schedule);
// Returns the register tile and the task sizes of a non-GEMM schedule, for the generators that CPUs and GPUs
// have in common.
CpuWindowSchedule get_channel_tiling(const Schedule& schedule);

// Returns a description of `schedule`, such as "tile 6x2, 4 paired, block 5, prefetch weights".
std::string describe_schedule(const Schedule& schedule);

// The JSON does not name the schedule's type, so parsing needs the workload.
void to_json(nlohmann::json& json, const Schedule& schedule);
Schedule parse_schedule(const nlohmann::json& json, const Workload& workload);

}  // namespace hone
