#include "schedules/cpu/loop_nest.h"

#include "support/arithmetic.h"

namespace hone {
namespace {

using Halide::Func;
using Halide::LoopLevel;
using Halide::MemoryType;
using Halide::RVar;

// The named axes of CpuGemmStages::store.
struct StoreLoops {
  explicit StoreLoops(const Halide::RDom& store)
      : lane(store[0]), vector(store[1]), x(store[2]), y(store[3]), row(store[4]), tile(store[5]), panel(store[6]) {}
  RVar lane, vector, x, y, row, tile, panel;
};

// Halide identifies a Var by its name, so the inherited variables are those of the stages.
class GemmLoopScheduler : LoopVars {
 public:
  GemmLoopScheduler(const CpuGemmLayout& gemm, CpuGemmStages& stages) : gemm_(gemm), stages_(stages) {}

  void schedule_stages() {
    if (stages_.pixel_table.defined()) {
      constexpr int kTableLanes = 4;
      stages_.pixel_table.compute_root()
          .bound(x, 0, round_up(gemm_.get_transform_x().get_pixel_count(), kTableLanes))
          .bound(y, 0, gemm_.get_transform_y().get_pixel_count())
          .bound_storage(row, get_block_row_count())
          .vectorize(x);
    }
    if (gemm_.is_guarded()) schedule_guard();
    if (stages_.row_scales.defined()) bound_to_block(stages_.row_scales).compute_root();
    if (stages_.packed_lhs.defined()) schedule_lhs_packing();
    if (stages_.row_correction.total.defined())
      reduce_rows(stages_.row_correction, gemm_.instruction.operand != OperandType::f32);

    auto store =
        stages_.output.update(0).allow_race_conditions().vectorize(store_.lane).unroll(store_.vector).unroll(store_.x);
    if (stages_.sparse.sums.defined()) {
      schedule_sparse_product();
    } else if (stages_.products.defined()) {
      schedule_accumulator(schedule_output_transform());
    } else if (stages_.k_block_sum.defined()) {
      schedule_accumulator(schedule_k_blocks());
    } else {
      store.unroll(store_.row);
      schedule_accumulator(LoopLevel(stages_.output, store_.tile));
    }
    if (stages_.packed_rhs.defined()) schedule_rhs_packing();
  }

 private:
  [[nodiscard]] int get_block_row_count() const { return gemm_.get_tiles_per_block() * gemm_.schedule.tile_rows; }

  // Scratch is sized at compile time, so every extent is fixed. Halide would otherwise narrow some in the last block.
  Func& bound_to_block(Func& f) const {
    return f.bound_storage(row, gemm_.schedule.tile_rows).bound_storage(tile, gemm_.get_tiles_per_block());
  }

  Func& bound_to_tile(Func& f) const {
    return f.bound(lane, 0, gemm_.lane_count)
        .bound(vector, 0, gemm_.schedule.tile_vectors)
        .bound(row, 0, gemm_.schedule.tile_rows)
        .bound_extent(panel, 1);
  }

  Func& bound_to_row(Func& f) const {
    return f.bound(lane, 0, gemm_.lane_count)
        .bound(y, 0, gemm_.outputs_y)
        .bound_extent(row, 1)
        .bound_extent(tile, 1)
        .bound_extent(panel, 1)
        .vectorize(lane);
  }

  template <class Definition>
  void unroll_tile(Definition&& definition) const {
    definition.vectorize(lane).unroll(vector).unroll(row);
  }

  // A tile's rows are reduced in the same loop, so that their dependency chains overlap.
  void reduce_rows(RowReduction& reduction, bool is_dot_product) const {
    bound_to_block(reduction.total).compute_root();
    reduction.total.update().atomic().vectorize(reduction.lanes).unroll(row);
    reduction.by_lane.compute_at(reduction.total, tile).store_in(MemoryType::Register);
    reduction.by_lane.vectorize(lane).unroll(row);
    std::vector<Halide::VarOrRVar> order{reduction.depth[0], lane, row};
    for (int i = 1; i < reduction.depth.dimensions(); ++i) order.emplace_back(reduction.depth[i]);
    auto update = reduction.by_lane.update().reorder(order);
    if (is_dot_product) update.atomic().vectorize(reduction.depth[0]);
    update.vectorize(lane).unroll(row);
  }

  void reduce_by_lane(RowReduction& reduction) const {
    std::vector<Halide::VarOrRVar> order{lane};
    for (int i = 0; i < reduction.depth.dimensions(); ++i) order.emplace_back(reduction.depth[i]);
    reduction.by_lane.update().reorder(order).vectorize(lane);
  }

  void reduce_row_by_row(RowReduction& reduction) const {
    reduction.total.update().atomic().vectorize(reduction.lanes);
    reduction.by_lane.compute_at(reduction.total, row).store_in(MemoryType::Register).vectorize(lane);
    reduce_by_lane(reduction);
  }

  // Reduces one row at a time, inside the loop `level`.
  void reduce_one_row(RowReduction& reduction, const LoopLevel& level) const {
    reduction.total.compute_at(level).store_in(MemoryType::Register);
    reduction.total.update().atomic().vectorize(reduction.lanes);
    reduction.by_lane.compute_at(level).store_in(MemoryType::Register).vectorize(lane);
    reduce_by_lane(reduction);
  }

  void schedule_channel_ranges() const {
    guard_.channel_range.compute_root()
        .bound(lane, 0, gemm_.lane_count)
        .bound_storage(row, get_block_row_count())
        .vectorize(lane);
    guard_.unscaled_range.compute_at(guard_.channel_range, vector).store_in(MemoryType::Register).vectorize(lane);
    guard_.unscaled_range.update()
        .reorder(lane, guard_.pixels.x, guard_.pixels.y)
        .vectorize(lane)
        .unroll(guard_.pixels.x);
  }

  void schedule_guard() const {
    const auto schedule_flags = [&](Func& flags) { flags.compute_root().bound_storage(row, get_block_row_count()); };
    if (gemm_.schedule.is_winograd()) {
      bound_to_block(guard_.max_abs.total).compute_root();
      reduce_row_by_row(guard_.max_abs);
      schedule_channel_ranges();
    } else {
      reduce_rows(guard_.max_abs, false);
    }
    schedule_flags(guard_.fallback_flags);
    if (guard_.recheck_flags.defined()) {
      schedule_flags(guard_.recheck_flags);
      schedule_flags(guard_.range_flags);
    }
    if (guard_.unpaired_rows.defined())
      guard_.unpaired_rows.compute_root().bound_storage(tile, gemm_.get_tiles_per_block());
    if (guard_.min_pixel.defined()) {
      guard_.min_pixel.compute_at(guard_.range_flags, guard_.recheck_rows.x).store_in(MemoryType::Register);
      reduce_one_row(guard_.pixel_max, {guard_.min_pixel, guard_.min_pixel.rvars().front()});
    }
    if (gemm_.schedule.is_winograd()) {
      guard_.score.total.compute_root().bound_storage(row, get_block_row_count());
      reduce_row_by_row(guard_.score);
    } else if (gemm_.algorithm.mixes_channels()) {
      reduce_one_row(guard_.score, {guard_.range_flags, guard_.recheck_rows.x});
      for (Func* stage : {&guard_.score.total, &guard_.score.by_lane}) stage->unroll(x).update().unroll(x);
    }
    schedule_fallback();
  }

  // The fallback accumulates one row of a Winograd tile at a time, or else the vectors of a panel.
  void schedule_fallback() const {
    const bool is_by_pixel = gemm_.outputs_x > 1;
    // In a partitioned loop over the rows, Halide may fail to prove that the sums have a constant size.
    stages_.output.update(1).allow_race_conditions().vectorize(guard_.store[0]).never_partition_all();
    // The sums stay in scratch. Halide reuses stack slots, and one that is indexed by a variable would keep the main
    // loop's registers in memory too.
    guard_.direct_sum.compute_at(stages_.output, guard_.store[is_by_pixel ? 2 : 3])
        .bound(lane, 0, gemm_.lane_count)
        .vectorize(lane);
    guard_.direct_sum.update()
        .reorder(lane, vector, x, guard_.taps.x, guard_.taps.y, guard_.taps.z)
        .vectorize(lane)
        .unroll(vector)
        .unroll(x);
  }

  void schedule_lhs_packing() const {
    const Halide::RDom& r = stages_.packing;
    stages_.packed_lhs.compute_root().bound(element, 0,
                                            static_cast<int>(gemm_.get_lhs_bytes() / gemm_.get_operand_bytes()));
    auto packing = stages_.packed_lhs.update().allow_race_conditions().vectorize(r[0]);
    if (stages_.tap_flags.defined()) stages_.tap_flags.compute_root().bound_storage(tile, gemm_.get_tiles_per_block());
    if (stages_.int16.floats.defined()) {
      schedule_int16_rows({stages_.packed_lhs, r[4]});
      return;
    }
    if (!stages_.vertical_input.defined()) {
      if (gemm_.get_lhs_slice_stride() <= 4 * gemm_.get_store_width()) packing.unroll(r[3]).unroll(r[4]);
      return;
    }
    packing.unroll(r[1]).unroll(r[2]);
    schedule_vertical_input({stages_.packed_lhs, r[3]});
  }

  void schedule_int16_rows(const LoopLevel& row_loop) const {
    Int16Stages& int16 = stages_.int16;
    int16.scale.compute_at(row_loop);
    int16.squared_norm.total.compute_at(row_loop);
    reduce_row_by_row(int16.squared_norm);
    const Halide::Var half("store_half");
    int16.floats.compute_at(row_loop).split(lane, half, lane, gemm_.lane_count).vectorize(lane);
    if (!stages_.vertical_input.defined()) {
      int16.floats.unroll(half);
      if (gemm_.get_vectors_per_slice() <= 2) int16.floats.unroll(vector);
      return;
    }
    // A transform writes every position at once, so the positions are adjacent in memory.
    int16.floats.reorder_storage(lane, x, y, vector, slice, segment)
        .reorder(lane, x, y, half, vector, slice, segment)
        .unroll(x)
        .unroll(y);
    schedule_vertical_input({int16.floats, half});
  }

  void schedule_vertical_input(const LoopLevel& level) const {
    schedule_vertical_pass(stages_.vertical_input.compute_at(level).vectorize(element));
  }

  // A large float tile spills most of AVX2's 16 registers. A loop over its columns keeps the matrix's constants in
  // registers instead, and its results in scratch.
  void schedule_vertical_pass(Func& pass) const {
    constexpr int kMaxLoopedRegisters = 16;
    constexpr int kMinLoopedPositions = 36;
    pass.reorder(y, x).unroll(y);
    const bool is_looped = gemm_.schedule.is_winograd() && !gemm_.is_quantized &&
                           gemm_.target_register_count <= kMaxLoopedRegisters &&
                           gemm_.get_position_count() >= kMinLoopedPositions;
    if (!is_looped) pass.store_in(MemoryType::Register).unroll(x);
  }

  void schedule_rhs_packing() const {
    const LoopLevel level = stages_.k_block_sum.defined() ? LoopLevel(stages_.k_block_sum, stages_.k_blocks[0])
                                                          : LoopLevel(stages_.output, store_.panel);
    stages_.packed_rhs.compute_at(level)
        .bound(lane, 0, gemm_.lane_count)
        .bound(vector, 0, gemm_.schedule.tile_vectors)
        .bound(element, 0, gemm_.slice_depth)
        .bound_extent(x, 1)
        .bound_extent(panel, 1)
        .vectorize(lane)
        .unroll(vector);
  }

  // schedule_k_blocks and schedule_output_transform return the loop that computes one register tile. Each packed panel
  // is reused by the whole block before the next.
  [[nodiscard]] LoopLevel schedule_k_blocks() const {
    bound_to_tile(bound_to_block(stages_.k_block_sum)).compute_at(stages_.output, store_.panel);
    stages_.k_block_sum.vectorize(lane).unroll(vector);
    unroll_tile(
        stages_.k_block_sum.update().reorder(lane, vector, row, tile, stages_.k_blocks[0], stages_.k_blocks[1], x, y));
    return {stages_.k_block_sum, tile};
  }

  [[nodiscard]] LoopLevel schedule_output_transform() const {
    bound_to_tile(bound_to_block(stages_.products)).compute_at(stages_.output, store_.panel);
    unroll_tile(stages_.products.reorder(lane, vector, row, tile, x, y));
    // The epilogue is a separate loop, so that neither the epilogue nor the transform spills registers.
    bound_to_row(stages_.transformed)
        .compute_at(stages_.output, store_.row)
        .bound(vector, 0, gemm_.schedule.tile_vectors);
    stages_.transformed.bound(x, 0, gemm_.outputs_x).reorder(x, y, vector).unroll(x).unroll(y);
    schedule_vertical_pass(bound_to_row(stages_.vertical_output).compute_at(stages_.transformed, vector));
    return {stages_.products, tile};
  }

  // The masks follow the order of the LHS in memory.
  void schedule_sparse_product() const {
    Func& masks = stages_.sparse.masks.compute_root().bound_storage(tile, gemm_.get_tiles_per_block());
    if (gemm_.is_lhs_in_place) masks.reorder(x, y, tile);
    stages_.sparse.sums.compute_at(stages_.output, store_.panel)
        .bound_extent(panel, 1)
        .bound(element, 0, (gemm_.get_tiles_per_block() * gemm_.get_panel_width()) + 1)
        .update()
        .unscheduled();
  }

  void schedule_accumulator(const LoopLevel& level) const {
    if (stages_.microkernel_tile.defined()) {
      stages_.microkernel_tile.compute_at(level).bound_extent(tile, 1).bound_extent(panel, 1);
      stages_.microkernel_tile.bound(element, 0, (gemm_.schedule.tile_rows * gemm_.get_panel_width()) + 1);
      if (const Halide::RDom& r = stages_.initial_tile; r.defined())
        stages_.microkernel_tile.update().allow_race_conditions().vectorize(r.x).unroll(r.y).unroll(r.z);
      return;
    }
    bound_to_tile(stages_.accumulator).bound_extent(tile, 1).compute_at(level).store_in(MemoryType::Register);
    unroll_tile(stages_.accumulator);
    const Halide::RDom& depth = stages_.depth;
    auto update =
        stages_.accumulator.update().reorder(depth[0], lane, vector, depth[1], row, depth[2], depth[3], depth[4], x, y);
    // A vector reduction over a lane's operands is the pattern that Halide lowers to a dot-product instruction.
    if (gemm_.instruction.k > 1) update.atomic().vectorize(depth[0]);
    unroll_tile(update.unroll(depth[1]).unroll(depth[2]));
    if (stages_.lhs_lanes.defined()) {
      stages_.lhs_lanes.compute_at(stages_.accumulator, depth[3])
          .store_in(MemoryType::Register)
          .vectorize(element)
          .unroll(row);
    }
  }

  const CpuGemmLayout& gemm_;
  CpuGemmStages& stages_;
  GuardStages& guard_ = stages_.guard;
  StoreLoops store_{stages_.store};
};

}  // namespace

void apply_schedule(const CpuGemmLayout& gemm, CpuGemmStages& stages) {
  GemmLoopScheduler(gemm, stages).schedule_stages();
}

void apply_schedule(PackingStages& stages) {
  stages.output.update().allow_race_conditions().unroll(stages.store[0]).vectorize(stages.store[1]);
  if (!stages.header_output.defined()) return;

  stages.weights.compute_root().vectorize(stages.lane);
  for (Func& reduction : stages.column_reductions) {
    std::vector<Halide::VarOrRVar> order{stages.lane, stages.vector};
    order.append_range(reduction.rvars());
    reduction.compute_root().vectorize(stages.lane);
    reduction.update().reorder(order).vectorize(stages.lane).unroll(stages.vector);
  }
  stages.header_output.update().allow_race_conditions().vectorize(stages.header[0]).unroll(stages.header[2]);
}

}  // namespace hone
