#include "schedules/cpu/thin_loop_nest.h"

#include <vector>

#include "support/arithmetic.h"

namespace hone {
namespace {

constexpr int kMaxUnrolledVectors = 8;

void schedule_staging(const ThinLayout& layout, ThinStages& s) {
  s.staged_input.compute_root().bound(s.element, 0, static_cast<int>(layout.get_staged_bytes() / layout.operand_bytes));
  auto copy = s.staged_input.update().allow_race_conditions().vectorize(s.staging[0]);
  if (!layout.is_staged_by_row && layout.staged_pixel_stride <= kMaxUnrolledVectors * layout.get_operands_per_vector())
    copy.unroll(s.staging[1]);
}

void schedule_accumulator(const ThinLayout& layout, ThinStages& s) {
  const CpuThinSchedule& schedule = layout.schedule;
  s.lane_sums.update().allow_race_conditions().vectorize(s.tiles[0]).unroll(s.tiles[1]).unroll(s.tiles[2]);
  s.accumulator.compute_at(s.lane_sums, s.tiles[3])
      .store_in(Halide::MemoryType::Register)
      .bound(s.lane, 0, layout.lane_count)
      .bound(s.vector, 0, schedule.tile_vectors)
      .bound(s.row, 0, schedule.tile_rows)
      .bound_extent(s.tile, 1)
      .bound_extent(s.panel, 1)
      .bound_extent(s.y, 1)
      .vectorize(s.lane)
      .unroll(s.vector)
      .unroll(s.row);

  // The operands along the shorter side of the tile stay in registers for a whole step.
  const bool holds_weights = schedule.tile_vectors <= schedule.tile_rows;
  auto update = s.accumulator.update();
  update.reorder(s.depth[0], s.lane, holds_weights ? s.vector : s.row, holds_weights ? s.row : s.vector, s.depth[1],
                 s.depth[2], s.depth[3], s.depth[4]);
  if (layout.instruction.k > 1) update.atomic().vectorize(s.depth[0]);
  update.vectorize(s.lane).unroll(s.vector).unroll(s.row).unroll(s.depth[1]);
  // Only the first segment of a row needs a mask for absent taps.
  if (layout.shape.has_absent_weights) update.unroll(s.depth[3]);
}

}  // namespace

void apply_schedule(const ThinLayout& layout, ThinStages& stages) {
  const CpuThinSchedule& schedule = layout.schedule;
  if (stages.staged_input.defined()) schedule_staging(layout, stages);
  schedule_accumulator(layout, stages);
  for (OutputUpdate& update : stages.stores) {
    auto store = update.get_stage().vectorize(update.store[0]).vectorize(update.store[1]);
    if (layout.shape.output_channels <= kMaxUnrolledVectors * layout.lane_count) store.unroll(update.store[2]);
  }

  const int sum_count = round_up(layout.get_block_width() * layout.column_count, layout.lane_count);
  stages.lane_sums.bound(stages.element, 0, sum_count * schedule.depth_lanes);
  Halide::Func sums = stages.sums.defined() ? stages.sums : stages.lane_sums;
  if (stages.stores.size() == 1) {
    sums.compute_at(stages.stores[0].output, stages.stores[0].store[4]).bound_extent(stages.y, 1);
  } else {
    sums.compute_root().bound_storage(stages.y, schedule.block_height * layout.shape.y.phase_count);
  }
  if (!stages.sums.defined()) return;

  stages.lane_sums.compute_at(sums, stages.y).bound_extent(stages.y, 1);
  sums.bound(stages.element, 0, sum_count).vectorize(stages.element, layout.lane_count);
  sums.update().atomic().vectorize(stages.depth_lanes).vectorize(stages.element, layout.lane_count);
}

}  // namespace hone
