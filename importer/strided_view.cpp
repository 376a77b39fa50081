#include "importer/strided_view.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>
#include <utility>

#include "graph/ir/graph.h"
#include "importer/import_error.h"

namespace hone::importer {

Permutation make_identity_order(std::size_t rank) {
  Permutation order(rank);
  std::ranges::iota(order, 0);
  return order;
}

Permutation make_nhwc_order(std::size_t rank) {
  Permutation order = make_identity_order(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Permutation invert_order(const Permutation& order) {
  Permutation result(order.size());
  for (int i = 0; i < std::ssize(order); ++i) result[order[i]] = i;
  return result;
}

Size multiply_sizes(const SymbolicShape& shape, std::size_t first_axis) {
  return multiply_all(std::span(shape).subspan(first_axis));
}

SymbolicShape permute_sizes(const SymbolicShape& shape, const Permutation& order) {
  return {std::from_range, order | std::views::transform([&](int axis) { return shape[axis]; })};
}

void check_shape(const SymbolicShape& shape) {
  constexpr std::size_t kMaxRank = 32;
  if (shape.size() > kMaxRank) reject_model("a shape of {} axes exceeds the limit of {}", shape.size(), kMaxRank);
  Shape nonempty_shape = shape.nominal();
  std::ranges::replace(nonempty_shape, 0, 1);
  if (std::ranges::any_of(nonempty_shape, [](std::int64_t size) { return size < 0; })) {
    reject_model("the shape {} has a negative size", format_shape(shape));
  }
  if (count_elements(nonempty_shape) > kMaxTensorElements) {
    reject_model("the shape {} exceeds the limit of under 2^31 elements. Use a smaller batch or image",
                 format_shape(shape));
  }
}

SymbolicShape collapse_to_4d(SymbolicShape shape) {
  for (; shape.size() > 4; shape.erase(shape.begin())) shape[1] *= shape[0];
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  return shape;
}

void reject_dynamic_sizes(const SymbolicShape& sizes) {
  std::set<int> symbols;
  for (const Size& size : sizes) symbols.insert_range(size.get_symbols());
  throw DynamicSizeError("one of its sizes cannot vary at run time", {symbols.begin(), symbols.end()});
}

StridedView::StridedView(SymbolicShape shape) : size_(multiply_all(shape)), is_static_(shape.is_constant()) {
  check_shape(shape);
  const StridedAxis contiguous_axis{size_, 1};
  mapping_ = {std::move(shape), merge_axes({&contiguous_axis, 1})};
}

StridedView StridedView::from_copy(StridedCopy copy) {
  StridedView view;
  view.mapping_ = std::move(copy);
  view.size_ = multiply_all(view.shape());
  view.is_static_ = view.list_sizes().is_constant();
  return view;
}

StridedView StridedView::from_factors(const AxisFactors& axes, const Size& offset) {
  StridedCopy mapping{{}, {}, offset};
  for (const auto& factors : axes) {
    Size& size = mapping.shape.emplace_back(1);
    for (const StridedAxis& factor : factors) size *= factor.size;
    mapping.axes.append_range(factors);
  }
  mapping.axes = merge_axes(mapping.axes);
  return from_copy(std::move(mapping));
}

SymbolicShape StridedView::list_sizes() const {
  SymbolicShape sizes = shape();
  sizes.push_back(mapping_.offset);
  for (const auto& [size, stride] : mapping_.axes) sizes.insert(sizes.end(), {size, stride});
  return sizes;
}

void StridedView::require_static() const {
  if (!is_static_) reject_dynamic_sizes(list_sizes());
}

std::optional<StridedView::AxisFactors> StridedView::split_by_axis() const {
  AxisFactors axes(shape().size());
  std::vector<StridedAxis> remaining = mapping_.axes;
  for (std::size_t axis = axes.size(); axis-- > 0;) {
    if (size() == 0) {
      axes[axis] = {{shape()[axis], 0}};
      continue;
    }
    const auto split = split_axes(remaining, shape()[axis]);
    if (!split) return std::nullopt;
    remaining = *split;
    for (Size factor_product = 1; factor_product != shape()[axis]; remaining.pop_back()) {
      if (remaining.empty()) return std::nullopt;
      axes[axis].insert(axes[axis].begin(), remaining.back());
      factor_product *= remaining.back().size;
    }
  }
  return axes;
}

bool StridedView::is_channel_slice(const Size& channels, const Size& pixel_stride) const {
  const std::optional<Size> pixel_count = try_divide(size(), channels);
  if (!pixel_count || !is_always_at_least(pixel_stride, mapping_.offset + channels)) return false;
  const std::vector<StridedAxis> axes{{*pixel_count, pixel_stride}, {channels, 1}};
  return mapping_.axes == merge_axes(axes);
}

StridedView StridedView::reshape_to(SymbolicShape shape) const {
  check_shape(shape);
  if (const Size count = multiply_all(shape); count != size()) {
    if (count.nominal() == size().nominal()) reject_dynamic_sizes({count - size()});
    reject_model("a tensor of shape {} cannot be reshaped to {}", format_shape(mapping_.shape), format_shape(shape));
  }
  return from_copy({std::move(shape), mapping_.axes, mapping_.offset});
}

std::optional<StridedView> StridedView::try_transpose(const Permutation& order) const {
  Permutation non_unit_axes = order;
  std::erase_if(non_unit_axes, [&](int axis) { return shape()[axis] == 1; });
  if (std::ranges::is_sorted(non_unit_axes)) return reshape_to(permute_sizes(shape(), order));
  const auto axes = split_by_axis();
  if (!axes) return std::nullopt;
  AxisFactors result;
  for (const int axis : order) result.push_back((*axes)[axis]);
  return from_factors(result, mapping_.offset);
}

std::optional<StridedView> StridedView::try_slice(std::size_t axis, const SliceRange& indices) const {
  if (indices.count == shape()[axis] && indices.step == 1) return *this;
  auto axes = split_by_axis();
  if (!axes || (*axes)[axis].size() > 1) return std::nullopt;
  const Size stride = (*axes)[axis].empty() ? 0 : (*axes)[axis][0].stride;
  (*axes)[axis] = {{indices.count, indices.count == 0 || indices.count == 1 ? 0 : stride * indices.step}};
  return from_factors(*axes, mapping_.offset + (indices.first * stride));
}

std::optional<StridedView> StridedView::try_broadcast(const SymbolicShape& target) const {
  check_shape(target);
  if (multiply_all(target) == size()) return reshape_to(target);
  auto axes = split_by_axis();
  if (!axes) return std::nullopt;
  axes->insert(axes->begin(), target.size() - axes->size(), {});
  for (std::size_t axis = 0; axis < target.size(); ++axis) {
    if ((*axes)[axis].empty()) (*axes)[axis] = {{target[axis], 0}};
  }
  return from_factors(*axes, mapping_.offset);
}

StridedView StridedView::remove_broadcast() const {
  auto axes = split_by_axis();
  if (!axes || size() == 0) return *this;
  for (auto& factors : *axes) {
    if (factors.size() == 1 && factors[0].stride == 0) factors.clear();
  }
  return from_factors(*axes, mapping_.offset);
}

}  // namespace hone::importer
