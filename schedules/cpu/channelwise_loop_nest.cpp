#include "schedules/cpu/channelwise_loop_nest.h"

#include <algorithm>
#include <ranges>

#include "schedules/cpu/channelwise_layout.h"

namespace hone {
namespace {

using Halide::MemoryType;

constexpr int kMaxUnrolledTiles = 4;
constexpr int kMaxUnrolledRowTaps = 100;  // The limit on a window's taps times the unrolled tiles.

// Returns whether the extent of `variable` is a constant of at most `limit`.
bool is_at_most(const Halide::RVar& variable, int limit) {
  const auto extent = Halide::Internal::as_const_int(Halide::Internal::simplify(variable.extent()));
  return extent && *extent <= limit;
}

}  // namespace

void apply_schedule(ElementwiseStages& stages) {
  stages.get_stage().vectorize(stages.store[0]).unroll(stages.store[1]);
}

void apply_schedule(const Window& window, const CpuWindowSchedule& schedule, DepthwisePoolStages& stages) {
  const Halide::RDom& r = stages.store;
  const Halide::RVar tile = r[schedule.is_panel_major != 0 ? 3 : 4];
  Halide::Stage store = stages.get_stage().vectorize(r[0]).unroll(r[1]).unroll(r[2]);
  // Unrolling a short row makes its bounds checks constant, which removes the taps in the left and right padding.
  const bool is_padded = window.x.pad_before > 0 || window.x.pad_after > 0;
  const int max_tile_count = std::min(kMaxUnrolledTiles, kMaxUnrolledRowTaps / window.x.size / window.y.size);
  if (!stages.is_gpu && is_padded && is_at_most(tile, max_tile_count)) store.unroll(tile);
  stages.accumulator.compute_at(stages.output, r[3])
      .store_in(MemoryType::Register)
      .bound(stages.lane, 0, r[0].extent())
      .bound(stages.vector, 0, r[1].extent())
      .bound(stages.row, 0, r[2].extent())
      .bound_extent(stages.tile, 1)
      .vectorize(stages.lane)
      .unroll(stages.vector)
      .unroll(stages.row);
  for (const auto& [index, taps] : std::views::enumerate(stages.windows)) {
    Halide::Stage update = stages.accumulator.update(static_cast<int>(index));
    if (stages.is_by_column) {
      update.reorder(stages.lane, stages.row, taps[0], stages.vector, taps[1]).unroll(taps[0]);
    } else if (is_at_most(taps[0], kMaxUnrolledTaps)) {
      update.reorder(stages.lane, taps[0], stages.row, stages.vector, taps[1]).unroll(taps[0]);
    } else {
      update.reorder(stages.lane, stages.row, stages.vector, taps[0], taps[1]);
    }
    if (!stages.is_gpu && is_at_most(taps[1], kMaxUnrolledTaps)) update.unroll(taps[1]);
    update.vectorize(stages.lane).unroll(stages.vector).unroll(stages.row);
  }
}

// All panels read a segment before the next, so the image is read from memory once.
void apply_schedule(GlobalPoolStages& stages) {
  const Halide::RDom& r = stages.store;
  stages.get_stage().vectorize(r[0]).unroll(r[1]);
  stages.total.compute_at(stages.output, r[3])
      .bound_storage(stages.panel, stages.panel_count)
      .update()
      .reorder(stages.lane, stages.vector, stages.panel, stages.total.rvars()[0]);
  stages.segment_total.compute_at(stages.total, stages.panel)
      .store_in(MemoryType::Register)
      .update()
      .reorder(stages.lane, stages.vector, stages.segment_total.rvars()[0]);
  for (Halide::Func total : {stages.total, stages.segment_total}) {
    total.bound(stages.lane, 0, r[0].extent())
        .bound(stages.vector, 0, r[1].extent())
        .vectorize(stages.lane)
        .unroll(stages.vector);
    total.update().vectorize(stages.lane).unroll(stages.vector);
  }
}

// Halide merges unrolled strided stores into an interleaving shuffle, and unrolled strided loads into dense loads.
void apply_schedule(StridedCopyStages& stages) {
  stages.get_stage().unroll(stages.store[0]).vectorize(stages.store[1]);
  if (!stages.transposed.defined()) return;
  stages.transposed.compute_at(stages.output, stages.store[2])
      .store_in(MemoryType::Register)
      .bound_extent(stages.element, 1)
      .unroll(stages.x)
      .vectorize(stages.y);
}

}  // namespace hone
