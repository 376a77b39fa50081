#include "generators/layers/copy_layout.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <ranges>
#include <utility>

namespace hone::generators {
namespace {

constexpr int kMaxInterleaved = 4;          // The longest axis that is unrolled around shuffles.
constexpr int kMaxTransposedVectors = 8;    // The most vectors that a transposed tile stores.
constexpr int kMinImageElements = 1 << 12;  // A loop over smaller images would be too short.

Size count_image_elements(const TensorSizes& sizes) { return sizes.height * sizes.width * sizes.pixel_stride; }

// Returns the axes with an outermost one that is the batch of both tensors, if there is one and the images are large.
std::optional<std::vector<StridedAxis>> split_images(const Workload& workload) {
  const TensorSizes input = workload.input.get_sizes();
  const TensorSizes output = workload.output.get_sizes();
  const Size image_size = output.height * output.width * output.channels;
  if (output.batch == 1 || input.batch != output.batch || is_always_at_least(kMinImageElements, image_size))
    return std::nullopt;
  auto axes = split_axes(workload.strided_axes, image_size);
  return axes && axes->front() == StridedAxis{input.batch, count_image_elements(input)} ? axes : std::nullopt;
}

// Returns `input_axes` innermost first, with the strides of `output`.
std::vector<CopyAxis> add_output_strides(std::vector<StridedAxis> input_axes, const TensorSizes& output) {
  if (output.pixel_stride != output.channels) input_axes = split_axes(input_axes, output.channels).value_or(input_axes);
  std::vector<CopyAxis> axes;
  Size output_stride = 1;
  for (const auto& [size, stride] : std::views::reverse(input_axes)) {
    if (output_stride == output.channels) output_stride = output.pixel_stride;
    axes.push_back({size, stride, output_stride});
    output_stride *= size;
  }
  return axes;
}

bool is_short(const CopyAxis& axis) { return is_always_at_least(kMaxInterleaved, axis.size); }

int fit_tile(const CopyAxis& axis, int tile_size) {
  return axis.size.is_constant() ? static_cast<int>(std::min<std::int64_t>(axis.size.nominal(), tile_size)) : tile_size;
}

}  // namespace

CopyLayout::CopyLayout(const Workload& workload, const Target& target) {
  const auto image_axes = target.is_gpu() ? std::nullopt : split_images(workload);
  axes = add_output_strides(image_axes.value_or(workload.strided_axes), workload.output.get_sizes());
  if (image_axes) {
    images = axes.back();
    axes.pop_back();
  }
  if (axes.empty()) axes.push_back({1, 1, 1});
  if (target.is_gpu()) return;
  select_line_axis();
  select_tiles(target.get_lane_count(), static_cast<int>(get_element_size(workload.type)));
}

void CopyLayout::select_line_axis() {
  const auto input_outermost =
      std::ranges::max_element(axes, {}, [](const CopyAxis& axis) { return std::abs(axis.input_stride.nominal()); });
  const auto get_length = [](const CopyAxis& axis) { return std::pair(!axis.size.is_constant(), axis.size.nominal()); };
  line_axis = axes.size() - 1;
  if (get_length(*input_outermost) > get_length(axes.back())) line_axis = input_outermost - axes.begin();
}

void CopyLayout::select_tiles(int lane_count, int element_size) {
  const int vector_size = lane_count * 4 / element_size;
  const int shuffle_size = std::max(lane_count, 16 / element_size);
  CopyAxis& inner = axes.front();
  const auto contiguous = std::ranges::find(axes, Size(1), &CopyAxis::input_stride);
  if (contiguous == axes.begin()) {
    inner.tile_size = fit_tile(inner, inner.size.nominal() >= vector_size ? vector_size : shuffle_size);
  } else if (axes.size() > 1 && is_short(inner) && axes[1].output_stride == inner.size) {
    unrolled_axis = 0;
    vector_axis = 1;
    inner.tile_size = fit_tile(inner, kMaxInterleaved);
    axes[1].tile_size = fit_tile(axes[1], shuffle_size);
  } else {
    inner.tile_size = fit_tile(inner, shuffle_size);
    if (contiguous == axes.end()) return;
    unrolled_axis = contiguous - axes.begin();
    contiguous->tile_size = fit_tile(*contiguous, std::min(lane_count, kMaxTransposedVectors));
    is_transposed = !is_short(*contiguous) || inner.input_stride != contiguous->size;
    if (!is_transposed) return;
    // Only tiles whose sides are powers of two have cheap shuffles.
    for (CopyAxis* axis : {&inner, &*contiguous})
      axis->tile_size = static_cast<int>(std::bit_floor(static_cast<unsigned>(axis->tile_size)));
  }
}

Size CopyLayout::count_line_elements() const {
  Size count = 1;
  for (std::size_t i = 0; i < axes.size(); ++i) count *= i == line_axis ? 1 : axes[i].size;
  return count;
}

// A row of the input's footprint is one element. The sign of a stride is the same at every shape.
Footprint CopyLayout::get_input_footprint(const Workload& workload) const {
  const TensorSizes input = workload.input.get_sizes();
  const Size element_count = count_image_elements(input) * (images.size == 1 ? input.batch : 1);
  const bool is_descending = axes[line_axis].input_stride.nominal() < 0;
  Footprint footprint{.row_bytes = get_element_size(workload.type),
                      .rows_per_image = element_count,
                      .multiplier = is_descending ? 0 : axes[line_axis].input_stride,
                      .offset = workload.input_offset};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (i == line_axis && !is_descending) continue;
    const Size distance = (axes[i].size - 1) * axes[i].input_stride;
    const bool is_negative = axes[i].input_stride.nominal() < 0;
    if (is_negative) footprint.offset += distance;
    footprint.row_count += is_negative ? -distance : distance;
  }
  return footprint;
}

std::optional<Footprint> CopyLayout::get_output_footprint(const Workload& workload) const {
  if (line_axis + 1 != axes.size()) return std::nullopt;
  // A view's offset is within its first pixel, so each row of a view must consist of whole pixels.
  const TensorSizes output = workload.output.get_sizes();
  if (output.pixel_stride != output.channels && !try_divide(axes.back().output_stride, output.pixel_stride))
    return std::nullopt;
  return Footprint{.row_bytes = axes.back().output_stride * get_element_size(workload.type),
                   .rows_per_image = axes.back().size};
}

}  // namespace hone::generators
