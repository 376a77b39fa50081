#include "schedules/source_rows.h"

#include <algorithm>
#include <ranges>

#include "runtime/resampling.h"

namespace hone {
namespace {

// Upsampling, and downsampling by 2, read at most this many rows before and after the proportional row.
constexpr int kRowsBefore = 1;
constexpr int kRowsAfter = 2;

// A float32 source coordinate is accurate to less than the input's height divided by this.
constexpr int kCoordinatePrecision = 1 << 20;

SourceRows get_padding_rows(const AxisMapping& mapping, const Size& input_height, const Size& output_height) {
  if (mapping.coordinate_mode == HONE_PAD_WRAP) return {.multiplier = 0, .count = input_height};
  if (mapping.coordinate_mode != HONE_PAD_REFLECT) return {.offset = -mapping.pad_before};
  // A row at distance d outside the image is reflected by at most 2 * d rows.
  const Size before = 2 * max_size(output_height - input_height - mapping.pad_before, 0);
  const Size after = 2 * max_size(mapping.pad_before, 0);
  return {.offset = -mapping.pad_before - before, .count = before + after + 1};
}

}  // namespace

SourceRows get_source_rows(const Workload& workload) {
  const Size input_height = workload.input.get_sizes().height;
  const Size output_height = workload.output.get_sizes().height;
  if (!workload.mappings) {
    const int before = kRowsBefore + workload.window.y.pad_before;
    return {input_height, output_height, -before, before + kRowsAfter + workload.window.y.pad_after + 1};
  }
  const AxisMapping& mapping = workload.mappings->front();
  if (mapping.coordinate_mode >= HONE_PAD_CONSTANT) return get_padding_rows(mapping, input_height, output_height);
  // With r = input_height / output_height, every coordinate mode is within 1.5 * r + 1 of y * r.
  const Size margin = 2 + floor_div(2 * input_height, output_height) + floor_div(input_height, kCoordinatePrecision);
  return {input_height, output_height, -margin, (2 * margin) + 1};
}

void record_source_rows(std::span<const InterpolationTap> rows, Workload& workload) {
  WindowAxis& axis = workload.window.y;
  for (const auto& [y, tap] : std::views::enumerate(rows)) {
    if (tap.first == InterpolationTap::kFill) continue;
    const auto proportional = static_cast<int>(y * workload.input.height / workload.output.height);
    for (const int row : {tap.first, tap.fraction == 0 ? tap.first : tap.second}) {
      axis.pad_before = std::max(axis.pad_before, proportional - row - kRowsBefore);
      axis.pad_after = std::max(axis.pad_after, row - proportional - kRowsAfter);
    }
  }
}

}  // namespace hone
