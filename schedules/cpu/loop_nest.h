#pragma once

#include <Halide.h>

#include <string_view>

#include "schedules/cpu/gemm_layout.h"

// The Halide stages that the generators define, and the loop nests that a schedule gives them. Every pipeline computes
// one task. Its output is a flat buffer, written by updates over reduction domains, so a tile can be stored at any
// index. The comments list a Func's arguments and an RDom's axes innermost first.
namespace hone {

// Halide orders stages and loops by these names, so changing one can change the generated code.
struct LoopVars {
  Halide::Var lane{"lane"};
  Halide::Var vector{"vector"};  // The vector of columns within a panel.
  Halide::Var panel{"panel"};
  Halide::Var row{"row"};          // The row within a register tile.
  Halide::Var tile{"tile"};        // The register tile within a block.
  Halide::Var element{"element"};  // The operand within a slice.
  Halide::Var slice{"half"};
  Halide::Var segment{"group"};
  Halide::Var x{"x"};  // A GEMM position, or a pixel of a Winograd tile.
  Halide::Var y{"y"};

  [[nodiscard]] std::vector<Halide::Var> get_tile_vars() const { return {lane, vector, x, y, row, tile, panel}; }
};

// A reduction to one value per row: first each lane reduces its part of the depth, and then the lanes are reduced.
struct RowReduction {
  Halide::Func by_lane;  // The partial result of each lane, indexed by (lane, row, tile, x, y).
  Halide::RDom depth;    // The reduction domain of `by_lane`: (operand of the lane, vector, further axes).
  Halide::Func total;    // The result over all lanes, indexed by (row, tile, x, y).
  Halide::RDom lanes;
};

// The name prefix of a stage that holds a flag for each row of a block. A loop whose predicate tests such a flag skips
// every iteration whose flag is 0. The prefix sorts last, so the guard runs after the LHS packing, which prefetches.
inline constexpr std::string_view kFlagStage = "z_flag_";

// The stages of a guarded layer. Flag stages are indexed by the row within the block.
struct GuardStages {
  Halide::Func unscaled_range;  // With Winograd, each channel's maximum and minimum |input| over `pixels`.
  Halide::RDom pixels;          // The reduction domain over a Winograd tile's pixels: (x, y).
  Halide::Func channel_range;   // The magnitudes of `unscaled_range`, indexed by (lane, vector, block row).
  RowReduction max_abs;         // The maximum magnitude and, with Winograd, the maximum of the channels' minima.
  Halide::Func recheck_flags;   // The flags of the rows that need a second pass over their inputs.
  Halide::Func range_flags;     // The flags of the rows that fail the second pass, updated over `recheck_rows`.
  Halide::RDom recheck_rows;
  Halide::Func fallback_flags;  // The flags of the rows to recompute from the unpacked weights.
  Halide::Func unpaired_rows;   // The bit mask of the rows that the micro-kernel must not pair, indexed by the tile.
  RowReduction score;           // The sum of the channels' scores, which without Winograd is the second pass.
  RowReduction pixel_max;       // Winograd's second pass: each pixel's maximum magnitude.
  Halide::Func min_pixel;       // The minimum of `pixel_max` over a Winograd tile, indexed by (row, tile).
  Halide::Func direct_sum;      // A flagged row's fallback result, indexed by (lane, vector, x, y, block row, panel).
  Halide::RDom taps;
  Halide::RDom store;  // The domain of the fallback's store: (lane, x, vector, y, panel, block row).
};

// The stages that round one row of a float LHS to int16.
struct Int16Stages {
  Halide::Func floats;  // The row before rounding, indexed by (lane, vector, slice, segment, x, y, row, tile).
  RowReduction squared_norm;
  Halide::Func scale;  // Each position's stored scale and its reciprocal, indexed by (row, tile, x, y).
};

// The stages of a product that skips the zeros of its LHS.
struct SparseStages {
  Halide::Func masks;  // The bit mask of the nonzero steps of a row's k block, indexed by (tile, x, y).
  Halide::Func sums;   // A block's row-major sums for one panel, indexed by (element, panel).
};

// The stages of a CPU GEMM. A stage that the schedule does not need stays undefined.
struct CpuGemmStages : LoopVars {
  // Each pixel's input index and a mask that is 0 for padding, indexed by (x, y, block row, 0). Float Winograd only.
  Halide::Func pixel_table;
  GuardStages guard;
  Halide::Func row_scales;      // The factor that inverts a row's equilibration, indexed by (row, tile, pixel).
  Halide::Func tap_flags;       // Whether a tile multiplies a tap, and so packs it, indexed by (y, tile).
  Halide::Func vertical_input;  // The input after the vertical transform.
  Halide::Func packed_lhs;      // The packed block, flat, in the order of CpuGemmLayout.
  // The packing domain: (operand, transform x/y, vector, slice, segment, k block x/y, row, tile). With `int16`, it is
  // (operand, vector, x, y, row, tile).
  Halide::RDom packing;
  Int16Stages int16;
  RowReduction row_correction;  // The offset to subtract from every sum of a row.

  SparseStages sparse;
  Halide::Func packed_rhs;        // One panel of a MatMul's RHS, indexed by (lane, vector, element, x, panel).
  Halide::Func lhs_lanes;         // The operands of a row's unrolled steps, if one register holds them.
  Halide::Func microkernel_tile;  // The micro-kernel's output.
  Halide::RDom initial_tile;      // The domain that initializes `microkernel_tile`: (lane, vector, row).
  // The accumulator. Every stage from `accumulator` to `transformed` is indexed by get_tile_vars().
  Halide::Func accumulator;
  Halide::RDom depth;        // The accumulator's domain: (operand of the k step, slice, unrolled step, step, segment).
  Halide::Func k_block_sum;  // The sum over a direct convolution's k blocks.
  Halide::RDom k_blocks;
  Halide::Func products;         // A transform's GEMM results, by position.
  Halide::Func vertical_output;  // `products` after the vertical output transform.
  Halide::Func transformed;      // `products` after both output transforms.

  Halide::Func output;
  Halide::RDom store;  // The domain of the output store: (lane, vector, x, y, row, tile, panel).
};

void apply_schedule(const CpuGemmLayout& gemm, CpuGemmStages& stages);

// The stages that pack the weights. One task writes one packed panel.
struct PackingStages : LoopVars {
  Halide::Func weights;                         // Transformed weights, by (lane, vector, element, slice, segment).
  std::vector<Halide::Func> column_reductions;  // The reductions that the header needs, indexed by (lane, vector).
  Halide::Func output;
  Halide::RDom store;  // The domain of the weight store: (operand of the k step, lane, vector, slice, step, segment).
  Halide::Func header_output;
  Halide::RDom header;  // The domain of the header store: (lane, vector, header row).
};

void apply_schedule(PackingStages& stages);

}  // namespace hone
