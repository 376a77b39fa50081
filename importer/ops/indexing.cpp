// The Gather operators and TopK.
#include "importer/ops/indexing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "importer/ops/common/axis_order.h"
#include "importer/ops/common/window.h"
#include "importer/ops/handlers.h"
#include "importer/ops/resampling.h"

namespace hone::importer {
namespace {

Operand read_indices(NodeContext& node) {
  Operand indices = node.get_input(1);
  if (!is_integer(indices.type))
    reject_model("its indices must be int32 or int64, but are {}", get_type_name(indices.type));
  return indices;
}

// Returns the constant `indices` mapped to [0, size).
SymbolicShape normalize_indices(GraphBuilder& builder, const Operand& indices, const Size& size) {
  SymbolicShape list = to_size_list(indices);
  for (Size& index : list) {
    normalize_index(index.nominal(), size.nominal());
    if (!builder.assume_order(index, 0)) index += size;
    builder.constrain_at_least(index, 0);
    builder.constrain_at_least(size, index + 1);
  }
  return list;
}

// Selects `indices`, which are in range, along `axis`. The result is a view if they are equally spaced.
Operand select_indices(NodeContext& node, const Operand& x, std::size_t axis, const SymbolicShape& indices) {
  const std::int64_t count = std::ssize(indices);
  const Size step = count > 1 ? indices[1] - indices[0] : 1;
  const auto is_irregular = [&](const Size& a, const Size& b) { return b - a != step; };
  if (step.is_constant() && std::ranges::adjacent_find(indices, is_irregular) == indices.end())
    return node.builder.slice_view(x, axis, {count > 0 ? indices[0] : 0, count, step.require_constant()});
  if (!x.shape()[axis].is_constant() || !indices.is_constant() || (x.is_constant() && !x.view.is_static()))
    return gather_axis(node.builder, x, axis, make_int_list(indices));
  const Shape list = indices.require_constant();
  if (x.is_constant()) {
    SymbolicShape shape = x.shape();
    const std::int64_t size = std::exchange(shape[axis], count).require_constant();
    const std::int64_t inner = multiply_sizes(shape, axis + 1).require_constant();
    return make_symbolic_constant(x.type, shape, [&](std::int64_t i) {
      return get_symbolic_element(x, (((i / inner / count * size) + list[i / inner % count]) * inner) + (i % inner));
    });
  }
  std::vector<InterpolationTap> taps = allocate_taps(count);
  for (std::int64_t i = 0; i < count; ++i) taps[i].first = static_cast<int>(list[i]);
  return resample_axes(node, x, {{static_cast<int>(axis), {taps}}});
}

// Adds the node `op`. The operands have four axes, as the IR requires.
ValueId add_gather(GraphBuilder& builder, Gather op, Operand indices, const Operand& data) {
  if (indices.is_constant()) indices = builder.to_activation(indices);
  const ValueId table =
      data.is_static_constant()
          ? builder.add_constant(data, ".data")
          : builder.make_contiguous(data.is_constant() ? builder.to_activation(data) : data, data.shape());
  return builder.add_node(std::move(op), {builder.make_contiguous(indices, indices.shape()), table});
}

// Computes ONNX's GatherElements, where `indices` and `data` differ in size only along `axis`. Indices that are
// broadcast stay so if their axes can be merged into axes of the Gather node.
Operand gather_elements(GraphBuilder& builder, const Operand& data, std::size_t axis, const Operand& indices) {
  builder.check_unmixed_axis(data.shape()[axis]);
  Permutation order = data.is_constant() ? make_identity_order(data.rank()) : builder.get_memory_order(data);
  hoist_dynamic_axes(order, indices.shape(), [&](int other) { return std::cmp_equal(other, axis); });
  const auto position = static_cast<std::size_t>(invert_order(order)[axis]);
  const Operand ordered = builder.transpose_view(indices, order);
  const SymbolicShape& sizes = ordered.shape();

  // The axes before `axis` merge into two, which are split where the indices change from or to being broadcast.
  const SymbolicShape unique_sizes = ordered.view.remove_broadcast().shape();
  Size height = 1;
  Size unique_height = 1;
  for (std::size_t i = position; i-- > 0;) {
    if (height != 1 && sizes[i] != 1 && (unique_sizes[i] == 1) != (unique_height == 1)) break;
    height *= sizes[i];
    unique_height *= unique_sizes[i];
  }
  const Size batch = floor_div(multiply_all(std::span(sizes).first(position)), height);
  const Size inner = multiply_sizes(sizes, position + 1);
  const int node_axis = inner != 1 || !(sizes[position] * data.shape()[axis]).is_constant() ? 2 : 3;
  const auto get_node_shape = [&](const Size& size) {
    return node_axis == 2 ? SymbolicShape{batch, height, size, inner} : SymbolicShape{1, batch, height, size};
  };

  Operand unique = ordered.replace_view(ordered.view.reshape_to(get_node_shape(sizes[position])).remove_broadcast());
  SymbolicShape unique_shape = unique.shape();
  unique_shape[node_axis] = sizes[position];
  const Operand source = builder.transpose_view(data, order).reshape_view(get_node_shape(data.shape()[axis]));
  const ValueId result = add_gather(builder, {node_axis}, builder.broadcast_view(unique, unique_shape), source);
  return builder.make_operand(result, data.type, indices.shape(), order);
}

NodeOutputs import_gather_elements(NodeContext& node) {
  Operand data = node.get_input(0);
  const Operand indices = read_indices(node);
  const std::size_t axis = normalize_axis(node.get_int("axis", 0), data.rank());
  for (std::size_t i = 0; i < data.rank(); ++i) {
    if (indices.rank() != data.rank() ||
        (i != axis && !node.builder.constrain_at_least(data.shape()[i], indices.shape()[i]))) {
      reject_model("its indices of shape {} do not match its data of shape {}", format_shape(indices.shape()),
                   format_shape(data.shape()));
    }
    if (i != axis) data = node.builder.slice_view(data, i, {0, indices.shape()[i]});
  }
  if (indices.size() == 0) return {node.builder.slice_view(data, axis, {0, 0}).reshape_view(indices.shape())};
  if (const Operand distinct = indices.remove_broadcast(); distinct.is_static_constant())
    normalize_indices(node.builder, distinct, data.shape()[axis]);
  return {gather_elements(node.builder, data, axis, indices)};
}

NodeOutputs import_gather_nd(NodeContext& node) {
  const Operand data = node.get_input(0);
  const Operand indices = read_indices(node);
  const std::int64_t batch_rank = node.get_int("batch_dims", 0);
  const std::int64_t coordinate_count = indices.rank() > 0 ? indices.shape().back().require_constant() : 0;
  const auto get_batch_sizes = [&](const Operand& x) { return std::span(x.shape()).first(batch_rank); };
  if (batch_rank < 0 || batch_rank >= std::ssize(indices.shape()) || coordinate_count < 1 ||
      batch_rank + coordinate_count > std::ssize(data.shape()) ||
      !std::ranges::equal(get_batch_sizes(data), get_batch_sizes(indices))) {
    reject_model("its indices of shape {} do not match its data of shape {} with batch_dims {}",
                 format_shape(indices.shape()), format_shape(data.shape()), batch_rank);
  }
  const Shape coordinate_sizes =
      SymbolicShape(std::from_range, std::span(data.shape()).subspan(batch_rank, coordinate_count)).require_constant();
  const auto inner_sizes = std::span(data.shape()).subspan(batch_rank + coordinate_count);
  SymbolicShape shape(indices.shape().begin(), indices.shape().end() - 1);
  const Size batch = multiply_all(get_batch_sizes(data));
  const Size count = multiply_sizes(shape, batch_rank);
  const std::int64_t size = count_elements(coordinate_sizes);
  const Size inner = multiply_all(inner_sizes);
  shape.append_range(inner_sizes);

  if (indices.is_constant()) {
    const Shape coordinates = to_int_list(indices);
    Shape rows((batch * count).require_constant());
    auto coordinate = coordinates.begin();
    for (auto [i, row] : std::views::enumerate(rows)) {
      row = i / count.require_constant();
      for (const std::int64_t extent : coordinate_sizes) row = (row * extent) + normalize_index(*coordinate++, extent);
    }
    return {select_indices(node, data.reshape_view({batch * size, inner}), 0, rows).reshape_view(shape)};
  }
  if (batch_rank == 0 && coordinate_count == 1)
    return {gather_axis(node.builder, data, 0, indices).reshape_view(shape)};
  const ValueId result =
      add_gather(node.builder, {2, coordinate_sizes}, indices.reshape_view({1, batch, count, coordinate_count}),
                 data.reshape_view({1, batch, size, inner}));
  return {{data.type, StridedView(shape), result}};
}

NodeOutputs import_top_k(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  const Operand x = node.get_activation(0);
  const std::size_t axis = normalize_axis(node.get_int("axis", -1), x.rank());
  const Size size = x.shape()[axis];
  const Shape counts =
      node.has_input(1) ? to_int_list(node.get_constant(1)) : Shape{node.require_attribute<std::int64_t>("k")};
  if (counts.size() != 1 || counts[0] < 1 || !builder.constrain_at_least(size, counts[0]))
    reject_model("its K must be one value from 1 to {}, but is [{}]", size.nominal(), fmt::join(counts, ", "));
  const TopK op{static_cast<int>(counts[0]), node.get_bool("largest", true)};
  node.ignore_attribute("sorted");  // With sorted = 0, any order is valid.

  Permutation order = builder.get_memory_order(x);
  std::erase(order, static_cast<int>(axis));
  order.push_back(static_cast<int>(axis));
  // Real values are in the same order as the quantized values that they derive from.
  const Operand keys = builder.to_float_storage(is_8_bit(x.type) ? reinterpret_type(x, ElementType::f32) : x);
  const ValueId rows = builder.make_contiguous(builder.transpose_view(keys, order), size);
  SymbolicShape shape_4d = builder.get_value(rows).get_sizes();
  shape_4d[3] = op.count;
  const ValueId result = builder.add_tentative_node(op, {rows}, shape_4d);
  SymbolicShape shape = x.shape();
  shape[axis] = op.count;
  const Operand indices = builder.make_operand(result, ElementType::i64, shape, order);
  return {gather_elements(builder, x, axis, indices), indices};
}

}  // namespace

Operand gather_axis(GraphBuilder& builder, const Operand& data, std::size_t axis, const Operand& indices) {
  SymbolicShape unit_shape(data.rank(), 1);
  SymbolicShape shape = data.shape();
  unit_shape[axis] = shape[axis] = indices.size();
  if (data.size() == 0) reject_model("its data is empty, with the shape {}", format_shape(data.shape()));
  return gather_elements(builder, data, axis, builder.broadcast_view(indices.reshape_view(unit_shape), shape));
}

NodeOutputs import_gather(NodeContext& node) {
  const Operand x = node.get_input(0);
  const Operand indices = read_indices(node);
  const std::size_t axis = normalize_axis(node.get_int("axis", 0), x.rank());
  SymbolicShape shape = x.shape();
  shape.insert_range(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis)), indices.shape());
  if (!indices.is_constant() || !indices.view.is_static())
    return {gather_axis(node.builder, x, axis, indices).reshape_view(shape)};
  return {select_indices(node, x, axis, normalize_indices(node.builder, indices, x.shape()[axis])).reshape_view(shape)};
}

OperatorTable get_indexing_operators() {
  return {
      {"Gather", import_gather, kSelectsValues, "A computed index that is out of range makes `run` return a status."},
      {"GatherElements", import_gather_elements, kSelectsValues, "As Gather."},
      {"GatherND", import_gather_nd, kSelectsValues, "As Gather."},
      {"TopK", import_top_k, 0, "Constant K of at least 1. The result is always sorted, and NaN is the largest value."},
  };
}

}  // namespace hone::importer
