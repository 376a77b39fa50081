// Layout operators. All except Concat only change a view and add no node.
#include <algorithm>
#include <functional>
#include <utility>

#include "importer/ops/handlers.h"

namespace hone::importer {
namespace {

std::int64_t read_block_size(NodeContext& node, const Operand& x) {
  const auto block = node.require_attribute<std::int64_t>("blocksize");
  if (x.rank() != 4 || block < 1 || block > x.size().nominal()) {
    reject_model("its blocksize {} is invalid for the shape {}", block, format_shape(x.shape()));
  }
  return block;
}

// Maps a Slice's start or end to [lowest, highest] on an axis of `size`. The order of a dynamic `index` and the bounds
// is that of the nominal shape, because simple sizes need fewer constraints later.
Size clamp_slice_index(GraphBuilder& builder, Size index, const Size& size, const Size& lowest, const Size& highest) {
  const bool is_constant = index.is_constant();
  if (is_constant && index.require_constant() >= kMaxTensorElements) return highest;
  if (is_constant && index.require_constant() < -kMaxTensorElements) return lowest;
  if (is_constant && index.require_constant() > 1) return min_size(index, highest);
  if (!builder.assume_order(index, 0)) index += size;
  if (!builder.assume_order(index, lowest)) return lowest;
  return builder.assume_order(highest, index) ? index : highest;
}

// Returns the indices that Python's x[start:end:step] selects from an axis of `size`.
SliceRange make_slice_range(GraphBuilder& builder, const Size& size, Size start, Size end, std::int64_t step) {
  if (step == 0) reject_model("its step is 0");
  if (size == 0) return {0, 0};
  const std::int64_t max_step = size.is_constant() ? size.require_constant() : kMaxTensorElements;
  step = std::clamp(step, -max_step, max_step);
  const Size last = step > 0 ? size : size - 1;
  // A nonempty slice starts within the axis.
  const bool starts_inside = start.nominal() >= 0 && start.nominal() < size.nominal();
  if (!starts_inside || !builder.constrain_at_least(start, 0) || !builder.constrain_at_least(last, start))
    start = clamp_slice_index(builder, start, size, 0, last);
  end = clamp_slice_index(builder, end, size, step > 0 ? 0 : -1, last);
  const Size distance = step > 0 ? end - start : start - end;
  return {start, builder.assume_order(distance, 1) ? ceil_div(distance, std::abs(step)) : 0, step};
}

Operand concat_constants(const std::vector<Operand>& parts, std::size_t axis, const SymbolicShape& shape) {
  Shape starts{0};  // Offset of each input within one outer index.
  for (const Operand& part : parts)
    starts.push_back(starts.back() + multiply_sizes(part.shape(), axis).require_constant());
  return make_symbolic_constant(parts[0].type, shape, [&](std::int64_t i) {
    const std::int64_t offset = i % starts.back();
    const auto part = std::ranges::upper_bound(starts, offset) - starts.begin() - 1;
    return get_symbolic_element(parts[part],
                                (i / starts.back() * (starts[part + 1] - starts[part])) + offset - starts[part]);
  });
}

// Converts all `parts` to one storage type and quantization, as Concat requires.
void unify_storage(NodeContext& node, std::vector<Operand>& parts) {
  GraphBuilder& builder = node.builder;
  for (Operand& part : parts) part = part.is_constant() ? builder.to_activation(part) : part;
  const std::optional<Quantization> first = builder.get_quantization(parts[0]);
  if (std::ranges::all_of(parts, [&](const Operand& part) { return builder.get_quantization(part) == first; })) return;
  for (Operand& part : parts) {
    if (is_8_bit(part.type)) {
      part = reinterpret_type(builder.dequantize_operand(part, first.value_or(Quantization{})), part.type);
    } else {
      part = node.output_quantization ? builder.to_quantized_storage(part, *node.output_quantization)
                                      : builder.to_float_storage(part);
    }
  }
}

}  // namespace

NodeOutputs import_identity(NodeContext& node) { return {node.get_input(0)}; }

NodeOutputs import_dropout(NodeContext& node) {
  for (const char* name : {"seed", "ratio", "is_test"}) node.ignore_attribute(name);
  const Scalar ratio = node.has_input(1) ? node.get_scalar(1) : 0.5;
  if (node.has_input(2) && node.get_scalar(2) != 0 && ratio != 0)
    reject_model("it is in training mode. Export the model for inference");
  const Operand x = node.get_input(0);
  if (node.dialect.opset < 12) return {x};  // Older opsets do not define the mask for inference.
  const Operand is_kept = make_constant(ElementType::boolean, {}, [](std::int64_t) { return 1; });
  return {x, node.builder.broadcast_view(is_kept, x.shape())};
}

SymbolicShape read_reshape_target(NodeContext& node) {
  const Operand x = node.get_input(0);
  SymbolicShape shape = to_size_list(node.get_constant(1));
  const bool copies_zeros = !node.get_bool("allowzero");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Size& size = shape[axis];
    if (!size.is_constant() && !node.builder.constrain_at_least(size, 1)) reject_dynamic_sizes({size});
    if (size == 0 && copies_zeros && axis < x.rank()) size = x.shape()[axis];
  }
  return shape;
}

NodeOutputs import_reshape(NodeContext& node) {
  const Operand x = node.get_input(0);
  SymbolicShape shape = read_reshape_target(node);
  if (const auto inferred_size = std::ranges::find(shape, Size(-1)); inferred_size != shape.end()) {
    *inferred_size = 1;
    const Size known_count = multiply_all(shape);
    *inferred_size = known_count.nominal() < 1 ? x.size() : floor_div(x.size(), known_count);
  }
  return {node.builder.reshape_view(x, shape)};
}

NodeOutputs import_flatten(NodeContext& node) {
  const Operand x = node.get_input(0);
  const std::int64_t raw_axis = node.get_int("axis", 1);
  const std::size_t axis = std::cmp_equal(raw_axis, x.rank()) ? x.rank() : normalize_axis(raw_axis, x.rank());
  return {x.reshape_view({multiply_all(std::span(x.shape()).first(axis)), multiply_sizes(x.shape(), axis)})};
}

NodeOutputs import_squeeze(NodeContext& node) {
  const Operand x = node.get_input(0);
  const std::optional<Shape> axes = node.get_int_list("axes", 1);
  SymbolicShape shape = x.shape();
  constexpr std::int64_t kRemoved = -1;
  if (!axes || axes->empty()) {
    for (Size& size : shape) {
      node.builder.constrain_at_least(size, 2);
      if (node.builder.constrain_equal(size, 1)) size = kRemoved;
    }
  }
  for (const int axis : normalize_axes(axes.value_or(Shape{}), x.rank())) {
    if (!node.builder.constrain_equal(shape[axis], 1))
      reject_model("axis {} of the shape {} is not of size 1", axis, format_shape(x.shape()));
    shape[axis] = kRemoved;
  }
  std::erase(shape, Size(kRemoved));
  return {x.reshape_view(shape)};
}

NodeOutputs import_unsqueeze(NodeContext& node) {
  const Operand x = node.get_input(0);
  const std::optional<Shape> axes = node.get_int_list("axes", 1);
  if (!axes) reject_model("its axes are missing");
  check_shape(SymbolicShape(axes->size(), 1));
  Permutation new_axes = normalize_axes(axes, x.rank() + axes->size());
  std::ranges::sort(new_axes);
  SymbolicShape shape = x.shape();
  for (const int axis : new_axes) shape.insert(shape.begin() + axis, 1);
  return {x.reshape_view(shape)};
}

NodeOutputs import_transpose(NodeContext& node) {
  const Operand x = node.get_input(0);
  const auto raw_axes = node.get_attribute<Shape>("perm");
  Permutation order = normalize_axes(raw_axes, x.rank());
  if (!raw_axes) std::ranges::reverse(order);
  if (order.size() != x.rank()) reject_model("its perm has {} axes, but its input has {}", order.size(), x.rank());
  return {node.builder.transpose_view(x, order)};
}

NodeOutputs import_depth_to_space(NodeContext& node) {
  const Operand x = node.get_input(0);
  const std::int64_t b = read_block_size(node, x);
  const auto [n, c, h, w] = std::array{x.shape()[0], floor_div(x.shape()[1], Size(b) * b), x.shape()[2], x.shape()[3]};
  const bool is_dcr = node.get_enum("mode", {"DCR", "CRD"}) == "DCR";
  const Operand blocks = is_dcr ? node.builder.transpose_view(x.reshape_view({n, b, b, c, h, w}), {0, 3, 4, 1, 5, 2})
                                : node.builder.transpose_view(x.reshape_view({n, c, b, b, h, w}), {0, 1, 4, 2, 5, 3});
  return {blocks.reshape_view({n, c, h * b, w * b})};
}

NodeOutputs import_space_to_depth(NodeContext& node) {
  const Operand x = node.get_input(0);
  const std::int64_t b = read_block_size(node, x);
  const auto [n, c, h, w] =
      std::array{x.shape()[0], x.shape()[1], floor_div(x.shape()[2], b), floor_div(x.shape()[3], b)};
  const bool is_dcr = node.get_enum("mode", {"DCR", "CRD"}) == "DCR";
  const Permutation order = is_dcr ? Permutation{0, 3, 5, 1, 2, 4} : Permutation{0, 1, 3, 5, 2, 4};
  const SymbolicShape whole_shape{n, c, h * b, w * b};
  const Operand whole =
      node.builder.constrain_equal(x.shape(), whole_shape) ? node.builder.rename_sizes(x, whole_shape) : x;
  const Operand blocks = node.builder.transpose_view(whole.reshape_view({n, c, h, b, w, b}), order);
  return {blocks.reshape_view({n, c * b * b, h, w})};
}

NodeOutputs import_expand(NodeContext& node) {
  const Operand x = node.get_input(0);
  return {node.builder.broadcast_view(x, node.builder.broadcast_shapes(x.shape(), to_size_list(node.get_constant(1))))};
}

NodeOutputs import_tile(NodeContext& node) {
  const Operand x = node.get_input(0);
  const SymbolicShape repeats = to_size_list(node.get_constant(1));
  if (repeats.size() != x.rank()) reject_model("it has {} repeats for {} axes", repeats.size(), x.rank());
  SymbolicShape unit_shape;
  SymbolicShape repeated;
  SymbolicShape shape;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    unit_shape.insert(unit_shape.end(), {1, x.shape()[axis]});
    repeated.insert(repeated.end(), {repeats[axis], x.shape()[axis]});
    shape.push_back(repeats[axis] * x.shape()[axis]);
    if (repeats[axis] != 1) node.builder.check_unmixed_axis(x.shape()[axis]);
  }
  return {node.builder.broadcast_view(x.reshape_view(unit_shape), repeated).reshape_view(shape)};
}

NodeOutputs import_slice(NodeContext& node) {
  Operand x = node.get_input(0);
  const SymbolicShape starts = node.get_size_list("starts", 1).value_or(SymbolicShape{});
  const SymbolicShape ends = node.get_size_list("ends", 2).value_or(SymbolicShape{});
  const std::optional<Shape> raw_axes = node.get_int_list("axes", 3);
  const auto axes =
      raw_axes ? normalize_axes(raw_axes, x.rank()) : make_identity_order(std::min(starts.size(), x.rank()));
  const Shape steps = node.has_input(4) ? to_int_list(node.get_constant(4)) : Shape(starts.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    reject_model("its starts, ends, axes and steps differ in length");
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = node.builder.slice_view(x, axes[i],
                                make_slice_range(node.builder, x.shape()[axes[i]], starts[i], ends[i], steps[i]));
  }
  return {x};
}

NodeOutputs import_split(NodeContext& node) {
  const Operand x = node.get_input(0);
  const std::size_t axis = normalize_axis(node.get_int("axis", 0), x.rank());
  const Size size = x.shape()[axis];
  const auto part_count = static_cast<std::int64_t>(node.output_count());
  if (node.get_int("num_outputs", part_count) != part_count)
    reject_model("its num_outputs differs from its output count, {}", part_count);
  SymbolicShape sizes = node.get_size_list("split", 1).value_or(SymbolicShape{});
  if (sizes.empty()) {
    sizes.assign(part_count, ceil_div(size, part_count));
    sizes.back() = size - ((part_count - 1) * sizes.front());
  }
  const auto is_valid = [&](const Size& part) { return part.nominal() >= 0 && part.nominal() <= size.nominal(); };
  if (std::ssize(sizes) != part_count || !std::ranges::all_of(sizes, is_valid) ||
      !node.builder.constrain_equal(std::ranges::fold_left(sizes, Size(0), std::plus()), size)) {
    reject_model("an axis of size {} does not split into {} parts of {}", size.nominal(), part_count,
                 format_shape(sizes));
  }
  NodeOutputs results;
  Size first = 0;
  for (const Size& count : sizes) {
    results.push_back(node.builder.slice_view(x, axis, {std::exchange(first, first + count), count}));
  }
  return results;
}

NodeOutputs import_concat(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  // PyTorch ignores an input of the shape [0], whatever the rank of the others.
  const auto is_ignored = [](const Operand& part) { return part.shape() == SymbolicShape{0}; };
  Operand first = node.get_input(0);
  for (std::size_t i = 1; i < node.input_count() && is_ignored(first); ++i) first = node.get_input(i);
  const std::size_t axis = normalize_axis(node.require_attribute<std::int64_t>("axis"), first.rank());
  SymbolicShape shape = first.shape();
  shape[axis] = 0;
  std::vector<Operand> parts;
  for (std::size_t i = 0; i < node.input_count(); ++i) {
    const Operand part = node.get_input(i);
    if (is_ignored(part)) continue;
    SymbolicShape expected = first.shape();
    if (part.rank() == first.rank()) expected[axis] = part.shape()[axis];
    if (part.type != first.type || !builder.constrain_equal(part.shape(), expected)) {
      reject_model("it cannot concatenate {} {} and {} {} along axis {}", get_type_name(first.type),
                   format_shape(first.shape()), get_type_name(part.type), format_shape(part.shape()), axis);
    }
    shape[axis] += expected[axis];
    if (part.size() != 0) parts.push_back(builder.rename_sizes(part, expected));
  }
  if (parts.empty()) return {first.reshape_view(shape)};
  check_shape(shape);
  if (parts.size() == 1) return parts;
  builder.check_unmixed_axis(shape[axis]);
  const auto has_static_view = [](const Operand& part) { return part.is_constant() && part.view.is_static(); };
  if (std::ranges::all_of(parts, has_static_view)) return {concat_constants(parts, axis, shape)};
  if (std::ranges::all_of(parts, &Operand::is_constant)) parts[0] = builder.to_activation(parts[0]);
  const auto get_activation_size = [&](const Operand& part) {
    return part.is_constant() ? 0 : builder.estimate_size(part.size());
  };
  const Operand largest = std::ranges::max(parts, {}, get_activation_size);

  // The concat axis and all axes inside it in memory are merged into the channel axis.
  const Permutation order = builder.get_memory_order(largest);
  const auto position = static_cast<std::size_t>(invert_order(order)[axis]);
  SymbolicShape merged_shape = permute_sizes(largest.shape(), order);
  merged_shape[position] = multiply_sizes(merged_shape, position);
  merged_shape.resize(position + 1);
  const Operand merged = builder.transpose_view(largest, order).reshape_view(merged_shape);
  SymbolicShape shape_4d = builder.get_value(builder.make_contiguous(merged, merged_shape.back())).get_sizes();
  const Size pixel_count = multiply_all(std::span(shape_4d).first(3));

  unify_storage(node, parts);
  std::vector<ValueId> inputs;
  for (const Operand& part : parts) {
    shape_4d[3] = floor_div(part.size(), pixel_count);
    inputs.push_back(builder.make_contiguous(builder.transpose_view(part, order), shape_4d));
  }
  return {builder.make_operand(builder.add_node(Concat{}, inputs), first.type, shape, order)};
}

OperatorTable get_layout_operators() {
  return {
      {"Concat", import_concat, kSelectsKeepsAxes},
      {"DepthToSpace", import_depth_to_space, kTakesImage | kSelectsValues},
      {"Dropout", import_dropout, kSelectsKeepsAxes, "For inference. The mask needs opset 12."},
      {"Expand", import_expand, kSelectsValues},
      {"Flatten", import_flatten, kSelectsValues},
      {"Identity", import_identity, kSelectsKeepsAxes | kTakesSequence},
      {"Reshape", import_reshape, kSelectsValues},
      {"Slice", import_slice, kSelectsKeepsAxes},
      {"SpaceToDepth", import_space_to_depth, kSelectsValues},
      {"Split", import_split, kSelectsKeepsAxes},
      {"Squeeze", import_squeeze, kSelectsValues},
      {"Tile", import_tile, kSelectsValues},
      {"Transpose", import_transpose, kSelectsValues},
      {"Unsqueeze", import_unsqueeze, kSelectsValues},
  };
}

}  // namespace hone::importer
