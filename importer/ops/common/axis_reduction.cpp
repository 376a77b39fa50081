#include "importer/ops/common/axis_reduction.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "importer/ops/common/arithmetic.h"
#include "importer/ops/common/axis_order.h"
#include "support/arithmetic.h"

namespace hone::importer {
namespace {

// Adjacent factors that are either all reduced or all kept.
struct FactorRun {
  Size size = 1;
  bool is_reduced = false;
};

std::vector<FactorRun> merge_factors(const SymbolicShape& shape, const std::vector<bool>& is_reduced) {
  std::vector<FactorRun> runs;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (runs.empty() || runs.back().is_reduced != is_reduced[axis]) runs.push_back({1, is_reduced[axis]});
    runs.back().size *= shape[axis];
  }
  if (std::ranges::none_of(runs, &FactorRun::is_reduced)) runs.push_back({1, true});
  return runs;
}

SymbolicShape get_sizes(const std::vector<FactorRun>& runs) {
  SymbolicShape sizes(runs.size());
  std::ranges::transform(runs, sizes.begin(), &FactorRun::size);
  return sizes;
}

// Returns the index of the longest reduced run. Reducing it first leaves the least to read afterwards. The last dynamic
// run takes precedence, because the sizes after a reduced axis must be constants.
std::size_t find_longest_run(const std::vector<FactorRun>& runs) {
  const auto is_dynamic = [](const FactorRun& run) { return run.is_reduced && !run.size.is_constant(); };
  if (const auto found = std::ranges::find_last_if(runs, is_dynamic); !found.empty())
    return found.begin() - runs.begin();
  const auto get_priority = [](const FactorRun& run) { return run.is_reduced ? run.size.require_constant() : 0; };
  return std::ranges::max_element(runs, {}, get_priority) - runs.begin();
}

// Returns the number of parts into which a first reduction divides axis `axis` of `sizes`, because a kernel's tasks
// divide only the axes before the reduced one. `stored` is the shape of the graph value that holds the elements.
Size count_parts(const SymbolicShape& sizes, std::size_t axis, const SymbolicShape& stored) {
  constexpr std::int64_t kSufficientRowCount = 64;
  constexpr std::int64_t kMinSplitElements = 1 << 14;
  constexpr std::int64_t kMinTermCount = 16;
  // An image's own rows need no Reshape, which would copy an image that is part of a concatenation.
  const bool is_image = sizes[axis] == stored[1] * stored[2] && multiply_sizes(sizes, axis + 1) == stored[3];
  if (is_image && stored[1] != 1 && (!stored[2].is_constant() || stored[2].require_constant() >= kMinTermCount))
    return stored[1];
  if (!sizes[axis].is_constant() || multiply_all(std::span(sizes).first(axis)).nominal() >= kSufficientRowCount ||
      multiply_sizes(sizes, axis).nominal() < kMinSplitElements)
    return 1;
  const std::int64_t size = sizes[axis].require_constant();
  std::int64_t part_count = std::min(static_cast<std::int64_t>(std::sqrt(size)), ceil_div(size, kMinTermCount));
  while (size % part_count != 0) --part_count;
  return part_count;
}

// A graph value and its axis, 2 or 3.
struct ValueAxis {
  ValueId value = 0;
  int axis = 3;
};

// Returns a value that holds `x` in row-major order, and of which `axis` of `x` is W or C.
ValueAxis make_axis_value(GraphBuilder& builder, const Operand& x, std::size_t axis) {
  const SymbolicShape& shape = x.shape();
  const Size inner_count = multiply_sizes(shape, axis + 1);
  if (inner_count == 1 && shape[axis].is_constant()) return {builder.make_contiguous(x, shape[axis]), 3};
  SymbolicShape shape_4d(shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1);
  shape_4d.push_back(inner_count);
  return {builder.make_contiguous(x, collapse_to_4d(shape_4d)), 2};
}

// Reduces one axis of `x` with one node. `mean` broadcasts to the result.
Operand reduce_axis(GraphBuilder& builder, const Operand& x, std::size_t axis, Reduce op,
                    const std::optional<Operand>& mean) {
  const auto [value, value_axis] = make_axis_value(builder, x, axis);
  op.axis = value_axis;
  SymbolicShape shape = x.shape();
  shape[axis] = 1;
  std::vector inputs{value};
  if (mean) {
    SymbolicShape shape_4d = builder.get_value(value).get_sizes();
    shape_4d[value_axis] = 1;
    Operand center = builder.broadcast_view(*mean, shape).reshape_view(shape_4d);
    center = center.remove_broadcast();
    inputs.push_back(builder.make_contiguous(center, center.shape()));
  }
  return {op.is_index() ? ElementType::i64 : x.type, StridedView(shape), builder.add_node(op, inputs)};
}

// Returns the operator that combines the results of `kind` on equal parts of the terms.
ReduceOp get_combining_op(ReduceOp kind) {
  if (kind == ReduceOp::sum_of_squares) return ReduceOp::sum;
  return kind == ReduceOp::variance ? ReduceOp::mean : kind;
}

}  // namespace

FactoredTensor::FactoredTensor(GraphBuilder& builder, const Operand& x, const Permutation& axes,
                               Arrangement arrangement)
    : builder_(builder),
      shape_(x.shape()),
      reduced_shape_(shape_),
      tensor_(x.type == ElementType::f32 ? builder.to_float_storage(x) : x) {
  const auto factors = tensor_.view.split_by_axis();
  std::vector<bool> is_reduced;
  for (int axis = 0; axis < std::ssize(shape_); ++axis) {
    const bool is_listed = std::ranges::contains(axes, axis);
    if (is_listed) builder.check_unmixed_axis(std::exchange(reduced_shape_[axis], 1));
    if (factors && (!is_listed || arrangement != Arrangement::unsplit)) {
      for (const StridedAxis& factor : (*factors)[axis]) factor_shape_.push_back(factor.size);
    } else {
      factor_shape_.push_back(shape_[axis]);
    }
    is_reduced.resize(factor_shape_.size(), is_listed);
  }
  tensor_ = tensor_.reshape_view(factor_shape_);
  order_ = builder.get_memory_order(tensor_);
  if (arrangement == Arrangement::innermost)
    std::ranges::stable_partition(order_, [&](int axis) { return !is_reduced[axis]; });
  hoist_dynamic_axes(order_, factor_shape_, [&](int axis) -> bool { return is_reduced[axis]; });
  tensor_ = builder.transpose_view(tensor_, order_);
  for (const int axis : order_) is_reduced_.push_back(is_reduced[axis]);
}

Operand FactoredTensor::to_factors(const Operand& y) const {
  const Operand factors =
      builder_.transpose_view(builder_.broadcast_view(y, shape_).reshape_view(factor_shape_), order_);
  return factors.remove_broadcast();
}

Operand FactoredTensor::from_factors(const Operand& y) const {
  return builder_.transpose_view(y, invert_order(order_)).reshape_view(shape_);
}

Operand FactoredTensor::from_reduced_factors(const Operand& y) const {
  return builder_.transpose_view(y, invert_order(order_)).reshape_view(reduced_shape_);
}

SymbolicShape FactoredTensor::get_reduced_shape() const {
  SymbolicShape shape = tensor_.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_reduced_[axis]) shape[axis] = 1;
  }
  return shape;
}

Operand FactoredTensor::reduce(Reduce op, const std::optional<Operand>& mean) const {
  std::vector<FactorRun> runs = merge_factors(tensor_.shape(), is_reduced_);
  std::size_t index = find_longest_run(runs);
  const Size part_count =
      op.is_index() ? 1 : count_parts(get_sizes(runs), index, builder_.get_value(tensor_.value).get_sizes());
  if (part_count != 1) {
    runs[index].size = floor_div(runs[index].size, part_count);
    runs.insert(runs.begin() + static_cast<std::ptrdiff_t>(index++), {part_count, true});
  }
  SymbolicShape result_sizes(runs.size());
  std::ranges::transform(runs, result_sizes.begin(),
                         [](const FactorRun& run) { return run.is_reduced ? 1 : run.size; });

  Operand result = reduce_axis(builder_, tensor_.reshape_view(get_sizes(runs)), index, op,
                               mean.transform([&](const Operand& y) { return y.reshape_view(result_sizes); }));
  while (result.shape() != result_sizes) {
    runs[index].size = 1;
    index = find_longest_run(runs);
    result = reduce_axis(builder_, result, index, {get_combining_op(op.kind)}, std::nullopt);
  }
  return result.reshape_view(get_reduced_shape());
}

Operand FactoredTensor::normalize(const Operator& op, std::optional<float> epsilon) const {
  std::vector inputs{builder_.make_contiguous(tensor_, floor_div(tensor_.size(), multiply_all(reduced_shape_)))};
  if (epsilon) inputs.push_back(builder_.add_constant(make_scalar(*epsilon), ".epsilon"));
  const ValueId result = builder_.add_tentative_node(op, inputs, builder_.get_value(inputs[0]).get_sizes());
  return {tensor_.type, StridedView(tensor_.shape()), result};
}

Operand FactoredTensor::accumulate(CumulativeSum op) const {
  const auto [value, axis] =
      make_axis_value(builder_, tensor_, std::ranges::find(is_reduced_, true) - is_reduced_.begin());
  op.axis = axis;
  return {tensor_.type, StridedView(tensor_.shape()), builder_.add_node(op, {value})};
}

Operand reduce_axes(GraphBuilder& builder, const Operand& x, const Permutation& axes, ReduceOp kind) {
  // The mean of truncated means of integers would not be exact.
  if (kind == ReduceOp::mean && x.type != ElementType::f32) {
    const Operand sum = reduce_axes(builder, cast_operand(builder, x, ElementType::i64), axes, ReduceOp::sum);
    const Operand term_count = make_int_list({floor_div(x.size(), sum.size())}).reshape_view({});
    return cast_operand(builder, apply_op(builder, {ElementwiseOp::div}, sum, term_count), x.type);
  }
  const FactoredTensor factored(builder, x, axes);
  return factored.from_reduced_factors(factored.reduce({kind}));
}

Permutation list_trailing_axes(const Operand& x, std::size_t first) {
  const Permutation axes = make_identity_order(x.rank());
  return {std::from_range, std::span(axes).subspan(first)};
}

Permutation list_spatial_axes(const Operand& x) {
  if (x.rank() < 3) reject_model("its input has the shape {}, but needs at least 3 axes", format_shape(x.shape()));
  return list_trailing_axes(x, 2);
}

}  // namespace hone::importer
