#pragma once

#include "generators/common/gemm_indexing.h"
#include "schedules/cpu/thin_layout.h"

// Index arithmetic shared by a thin layer's kernel and its weight packing function. ThinLayout describes the layout.
namespace hone::generators {

// Returns the column of the first lanes of `vector` within `panel`.
inline Expr get_first_column(const ThinLayout& layout, const Expr& panel, const Expr& vector) {
  const int panel_width = layout.schedule.tile_vectors * layout.vector_columns;
  const Expr column = panel * panel_width + vector * layout.vector_columns;
  return layout.column_count % panel_width == 0 ? column : min(column, layout.column_count - layout.vector_columns);
}

// Returns the index within a segment of operand `k` of `lane` at `step`.
inline Expr get_segment_offset(const ThinLayout& layout, const Expr& step, const Expr& lane, const Expr& k) {
  return step * layout.step_depth + (lane * layout.instruction.k + k) % layout.step_depth;
}

// Returns the index of a weight in the packed buffer, in operands. `phase_panel` counts the panels of all phases along
// y, and `segment` counts the segments of all window rows.
inline Expr get_packed_index(const ThinLayout& layout, const Expr& phase_panel, const Expr& segment, const Expr& step,
                             const Expr& vector, const Expr& lane, const Expr& k) {
  const Expr step_index = (phase_panel * layout.get_segment_count() + segment) * layout.step_count + step;
  return ((step_index * layout.schedule.tile_vectors + vector) * layout.lane_count + lane) * layout.instruction.k + k;
}

inline Halide::Type get_operand_type(const ThinLayout& layout) {
  return layout.instruction.operand == OperandType::i16 ? Halide::Int(16) : Halide::Float(32);
}

}  // namespace hone::generators
