#include "graph/ir/resampling.h"

#include <variant>

#include "runtime/resampling.h"

namespace hone {

std::vector<InterpolationTap> compute_taps(const AxisMapping& mapping, std::int64_t input_size) {
  const hone_axis_mapping axis{mapping.coordinate_mode,       mapping.rounding_mode,       mapping.scale, input_size,
                               mapping.output_size.nominal(), mapping.pad_before.nominal()};
  std::vector<InterpolationTap> taps;
  for (std::int64_t index = 0; index < axis.output_size; ++index) {
    const auto [first, second, fraction] = hone_compute_tap(&axis, index);
    taps.push_back({first, second, fraction});
  }
  return taps;
}

void bind_nominal_shape(Operator& op, const Value& input) {
  if (input.constant) return;
  const SymbolicShape sizes = input.get_sizes();
  const bool is_static_image = sizes[1].is_constant() && sizes[2].is_constant();
  const auto bind_window = [&](auto* pool) {
    if (pool == nullptr || !pool->is_global) return;
    pool->window = {{static_cast<int>(input.shape[1])}, {static_cast<int>(input.shape[2])}};
    pool->is_global = !is_static_image;
  };
  bind_window(std::get_if<MaxPool>(&op));
  bind_window(std::get_if<AveragePool>(&op));

  auto* resample = std::get_if<Resample>(&op);
  if (resample == nullptr || !resample->mappings) return;
  const auto [rows, columns] = *resample->mappings;
  check_tensor_size("a resampled image", {rows.output_size.nominal(), columns.output_size.nominal()});
  resample->rows = compute_taps(rows, input.shape[1]);
  resample->columns = compute_taps(columns, input.shape[2]);
  if (is_static_image &&
      SymbolicShape{rows.output_size, rows.pad_before, columns.output_size, columns.pad_before}.is_constant()) {
    resample->mappings.reset();
  }
}

}  // namespace hone
