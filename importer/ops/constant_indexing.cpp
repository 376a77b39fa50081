// The operators with which exporters compute masks and index tables. Most of them take only constants.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "importer/ops/common/arithmetic.h"
#include "importer/ops/handlers.h"
#include "importer/ops/indexing.h"

namespace hone::importer {
namespace {

NodeOutputs import_size(NodeContext& node) { return {make_int_list({node.get_input(0).size()}).reshape_view({})}; }

NodeOutputs import_eye_like(NodeContext& node) {
  const Operand x = node.get_input(0);
  if (x.rank() != 2) reject_model("its input must be a matrix, but has the shape {}", format_shape(x.shape()));
  const ElementType type = node.get_attribute<std::int64_t>("dtype").transform(to_element_type).value_or(x.type);
  const std::int64_t diagonal = node.get_int("k", 0);
  const std::int64_t width = x.shape()[1].require_constant();
  return {make_constant(type, x.shape(), [&](std::int64_t i) { return (i % width) - (i / width) == diagonal; })};
}

NodeOutputs import_trilu(NodeContext& node) {
  const Operand x = node.get_input(0);
  if (x.rank() < 2) reject_model("its input has the shape {}, but needs at least 2 axes", format_shape(x.shape()));
  const bool is_upper = node.get_bool("upper", true);
  const Scalar diagonal = node.has_input(1) ? node.get_scalar(1) : 0;
  const std::int64_t width = x.shape().back().require_constant();
  const Operand is_kept = make_constant(ElementType::boolean, {x.shape().end()[-2], width}, [&](std::int64_t i) {
    const std::int64_t offset = (i % width) - (i / width);
    return is_upper ? offset >= diagonal : offset <= diagonal;
  });
  return {select_operand(node.builder, is_kept, x, make_scalar_like(x, 0))};
}

NodeOutputs import_non_zero(NodeContext& node) {
  const Operand x = node.get_constant(0);
  const Shape shape = x.shape().require_constant();
  Shape positions;
  for (std::int64_t i = 0; i < x.size().require_constant(); ++i) {
    if (get_element(x, i) != 0) positions.push_back(i);
    if (positions.size() * sizeof(i) > kMaxWeightBytes)
      reject_model("its result exceeds the limit of 1.5 GiB of weights");
  }
  const Shape strides = compute_strides(shape);
  const std::int64_t count = std::ssize(positions);
  return {make_constant(ElementType::i64, {std::ssize(strides), count},
                        [&](std::int64_t i) { return positions[i % count] / strides[i / count] % shape[i / count]; })};
}

NodeOutputs import_one_hot(NodeContext& node) {
  const Operand indices = node.get_constant(0);
  const Scalar raw_depth = node.get_scalar(1);
  const Operand values = node.get_constant(2);
  const bool is_depth_valid = raw_depth >= 1 && raw_depth <= kMaxTensorElements;
  if (!is_depth_valid || values.size() != 2) reject_model("it needs a depth from 1 to 2^31 - 1, and two values");
  const auto depth = static_cast<std::int64_t>(raw_depth);
  const std::size_t axis = normalize_axis(node.get_int("axis", -1), indices.rank() + 1);
  const std::int64_t inner_size = multiply_sizes(indices.shape(), axis).require_constant();
  SymbolicShape shape = indices.shape();
  shape.push_back(depth);
  std::rotate(shape.begin() + static_cast<std::ptrdiff_t>(axis), shape.end() - 1, shape.end());
  return {make_constant(values.type, shape, [&](std::int64_t i) {
    Scalar index = std::trunc(get_element(indices, (i / inner_size / depth * inner_size) + (i % inner_size)));
    if (index < 0 && node.dialect.opset >= 11) index += depth;
    return get_element(values, index == i / inner_size % depth ? 1 : 0);
  })};
}

// Returns `data` with element i of `updates` combined into the element at the flat index `targets[i]`.
Operand scatter_updates(NodeContext& node, const Operand& data, const Operand& updates, const Shape& targets) {
  const std::string reduction = node.get_enum("reduction", {"none", "add", "mul", "max", "min"});
  if (updates.type != data.type) {
    reject_model("its updates are {}, but its data is {}", get_type_name(updates.type), get_type_name(data.type));
  }
  const auto combine_values = [&](Scalar current, Scalar update) {
    if (reduction == "none") return update;
    if (reduction == "add") return current + update;
    if (reduction == "mul") return current * update;
    return std::isnan(update) || (reduction == "max" ? update > current : update < current) ? update : current;
  };
  std::vector<std::int64_t> order(std::from_range, std::views::iota(std::int64_t{0}, std::ssize(targets)));
  std::ranges::stable_sort(order, {}, [&](std::int64_t i) { return targets[i]; });
  auto next_update = order.begin();  // make_constant() requests the elements in order.
  return make_constant(data.type, data.shape(), [&](std::int64_t i) {
    Scalar value = get_element(data, i);
    for (; next_update != order.end() && targets[*next_update] == i; ++next_update) {
      value = combine_values(value, get_element(updates, *next_update));
    }
    return value;
  });
}

NodeOutputs import_scatter_elements(NodeContext& node) {
  const Operand data = node.get_constant(0);
  const Operand indices = node.get_constant(1);
  const Operand updates = node.get_constant(2);
  const std::size_t scatter_axis = normalize_axis(node.get_int("axis", 0), data.rank());
  if (indices.rank() != data.rank() || updates.shape() != indices.shape()) {
    reject_model("its indices {} and updates {} do not match its data {}", format_shape(indices.shape()),
                 format_shape(updates.shape()), format_shape(data.shape()));
  }
  const Shape data_shape = data.shape().require_constant();
  const Shape index_shape = indices.shape().require_constant();
  const Shape index_strides = compute_strides(index_shape);
  Shape targets = to_int_list(indices);
  for (std::int64_t i = 0; i < std::ssize(targets); ++i) {
    std::int64_t target = 0;
    for (std::size_t axis = 0; axis < data.rank(); ++axis) {
      const std::int64_t coordinate = axis == scatter_axis ? targets[i] : i / index_strides[axis] % index_shape[axis];
      target = (target * data_shape[axis]) + normalize_index(coordinate, data_shape[axis]);
    }
    targets[i] = target;
  }
  return {scatter_updates(node, data, updates, targets)};
}

NodeOutputs import_scatter_nd(NodeContext& node) {
  const Operand data = node.get_constant(0);
  const Operand indices = node.get_constant(1);
  const Operand updates = node.get_constant(2);
  if (indices.rank() == 0 || std::cmp_greater(indices.shape().back().require_constant(), data.rank())) {
    reject_model("its indices {} do not match its data {}", format_shape(indices.shape()), format_shape(data.shape()));
  }
  const auto depth = static_cast<std::size_t>(indices.shape().back().require_constant());
  const Shape data_shape = data.shape().require_constant();
  const std::int64_t update_count = updates.size().require_constant();
  SymbolicShape expected_shape(indices.shape().begin(), indices.shape().end() - 1);
  expected_shape.append_range(std::span(data.shape()).subspan(depth));
  if (updates.shape() != expected_shape) {
    reject_model("its updates must have the shape {}, not {}", format_shape(expected_shape),
                 format_shape(updates.shape()));
  }
  if (update_count * sizeof(std::int64_t) > kMaxWeightBytes)
    reject_model("its updates exceed the limit of 1.5 GiB of weights");
  const Shape coordinates = to_int_list(indices);
  const std::int64_t slice_size = multiply_sizes(data.shape(), depth).require_constant();
  Shape targets(update_count);
  for (std::int64_t i = 0; i < update_count; ++i) {
    std::int64_t slice = 0;
    for (std::size_t axis = 0; axis < depth; ++axis) {
      slice =
          (slice * data_shape[axis]) + normalize_index(coordinates[(i / slice_size * depth) + axis], data_shape[axis]);
    }
    targets[i] = (slice * slice_size) + (i % slice_size);
  }
  return {scatter_updates(node, data, updates, targets)};
}

}  // namespace

OperatorTable get_constant_indexing_operators() {
  constexpr std::string_view kConstantNotes = "On constants and shapes only.";
  return {
      {"EyeLike", import_eye_like, kReadsShapeOnly},
      {"NonZero", import_non_zero, 0, kConstantNotes},
      {"OneHot", import_one_hot, 0, kConstantNotes},
      {"Scatter", import_scatter_elements, 0, kConstantNotes},
      {"ScatterElements", import_scatter_elements, 0, kConstantNotes},
      {"ScatterND", import_scatter_nd, 0, kConstantNotes},
      {"Size", import_size, kReadsShapeOnly},
      {"Trilu", import_trilu, 0, "A constant diagonal."},
  };
}

}  // namespace hone::importer
