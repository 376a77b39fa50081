#include "graph/ir/strided_copy.h"

#include <ranges>
#include <utility>

namespace hone {

std::int64_t StridedCopy::get_source_index(std::int64_t element) const {
  std::int64_t source = offset.nominal();
  for (const StridedAxis& axis : std::views::reverse(axes)) {
    source += element % axis.size.nominal() * axis.stride.nominal();
    element /= axis.size.nominal();
  }
  return source;
}

std::vector<StridedAxis> merge_axes(std::span<const StridedAxis> axes) {
  std::vector<StridedAxis> result;
  for (const StridedAxis& axis : axes) {
    if (axis.size == 1) continue;
    if (!result.empty() && result.back().stride == axis.size * axis.stride) {
      result.back() = {result.back().size * axis.size, axis.stride};
    } else {
      result.push_back(axis);
    }
  }
  return result;
}

std::optional<std::vector<StridedAxis>> split_axes(std::span<const StridedAxis> axes, Size inner_count) {
  std::vector<StridedAxis> result(axes.begin(), axes.end());
  for (auto axis = result.end(); inner_count != 1 && inner_count != 0 && axis != result.begin();) {
    const auto [size, stride] = *--axis;
    if (const std::optional<Size> remaining = try_divide(inner_count, size)) {
      inner_count = *remaining;
      continue;
    }
    const std::optional<Size> outer_size = try_divide(size, inner_count);
    if (!outer_size) return std::nullopt;
    axis->size = inner_count;
    result.insert(axis, {*outer_size, stride * inner_count});
    break;
  }
  return result;
}

StridedCopy make_strided_copy(const SymbolicShape& view, std::span<const int> order, SymbolicShape shape) {
  const auto make_axis = [&](int axis) {
    return StridedAxis{view.at(axis), multiply_all(std::span(view).subspan(axis + 1))};
  };
  return {std::move(shape), merge_axes(std::ranges::to<std::vector>(order | std::views::transform(make_axis)))};
}

StridedCopy make_transpose(const SymbolicShape& input, const std::vector<int>& order) {
  SymbolicShape shape;
  for (const int axis : order) shape.push_back(input.at(axis));
  return make_strided_copy(input, order, std::move(shape));
}

StridedCopy make_identity_copy(const SymbolicShape& input) { return make_transpose(input, {0, 1, 2, 3}); }

}  // namespace hone
