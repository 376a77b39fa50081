// Pad and GridSample, and the Resample nodes whose per-axis tap tables are computed at import.
#include "importer/ops/resampling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <ranges>
#include <string>
#include <utility>

#include "graph/ir/resampling.h"
#include "importer/ops/common/arithmetic.h"
#include "importer/ops/common/axis_order.h"
#include "importer/ops/common/window.h"
#include "importer/ops/handlers.h"
#include "importer/ops/indexing.h"
#include "runtime/resampling.h"

namespace hone::importer {
namespace {

// Returns whether the taps of `axis` are the same at every shape.
bool has_static_taps(const AxisTaps& axis, const Size& input_size) {
  return SymbolicShape{input_size, axis.get_output_size(), axis.mapping ? axis.mapping->pad_before : 0}.is_constant();
}

bool has_fill_taps(const TapsByAxis& tables) {
  return std::ranges::any_of(tables | std::views::values, [](const AxisTaps& axis) {
    return (axis.mapping && axis.mapping->coordinate_mode == HONE_PAD_CONSTANT) ||
           std::ranges::contains(axis.taps, InterpolationTap::kFill, &InterpolationTap::first);
  });
}

Resample make_resample(const SymbolicShape& input_shape, AxisTaps rows, AxisTaps columns, float fill) {
  const bool is_static = has_static_taps(rows, input_shape[1]) && has_static_taps(columns, input_shape[2]);
  Resample op{std::move(rows.taps), std::move(columns.taps), fill};
  if (is_static) return op;
  if (!rows.mapping || !columns.mapping) reject_dynamic_sizes({input_shape[1], input_shape[2]});
  op.mappings = {*rows.mapping, *columns.mapping};
  return op;
}

// Applies `tables` to `x`. `fill` is a stored value: quantized if `x` has uint8 storage.
Operand add_resample_nodes(GraphBuilder& builder, Operand x, TapsByAxis tables, float fill) {
  const auto add_resample = [&](const Permutation& order, const SymbolicShape& shape_4d, int rows, int columns) {
    SymbolicShape shape = x.shape();
    const auto take_taps = [&](int axis, const Size& size) {
      if (!tables.contains(axis)) return make_identity_taps(size);
      shape[axis] = tables[axis].get_output_size();
      return std::move(tables.extract(axis).mapped());
    };
    const Resample op = make_resample(shape_4d, take_taps(rows, shape_4d[1]), take_taps(columns, shape_4d[2]), fill);
    const ValueId result = builder.add_node(op, {builder.make_contiguous(builder.transpose_view(x, order), shape_4d)});
    x = builder.make_operand(result, x.type, shape, order);
  };

  // A Resample of a dynamic image needs a mapping for both axes, so any other taps are applied on their own.
  const bool is_separate =
      !x.shape().is_constant() &&
      !std::ranges::all_of(tables | std::views::values, [](const AxisTaps& axis) { return axis.mapping.has_value(); });
  for (const Permutation& order :
       {builder.get_memory_order(x), make_nhwc_order(x.rank()), make_identity_order(x.rank())}) {
    if (x.rank() == 4 && !tables.empty() && !tables.contains(order[0]) && !tables.contains(order[3]) && !is_separate &&
        x.shape()[order[3]].is_constant()) {
      add_resample(order, permute_sizes(x.shape(), order), order[1], order[2]);
    }
  }
  while (!tables.empty()) {
    const int axis = tables.begin()->first;
    Permutation order = builder.get_memory_order(x);
    hoist_dynamic_axes(order, x.shape(), [&](int other) { return other == axis; });
    const SymbolicShape sizes = permute_sizes(x.shape(), order);
    const auto position = static_cast<std::size_t>(invert_order(order)[axis]);
    const Size outer_size = multiply_all(std::span(sizes).first(position));
    const Size inner_size = multiply_sizes(sizes, position + 1);
    add_resample(order, {outer_size, 1, sizes[position], inner_size}, -1, axis);
  }
  return x;
}

// Converts the storage of `x` so that it can represent `fill`, and returns `fill` as a stored value.
float prepare_fill_value(NodeContext& node, Operand& x, float fill) {
  GraphBuilder& builder = node.builder;
  if (is_8_bit(x.type)) return fill + static_cast<float>(get_uint8_offset(x.type));
  const std::optional<Quantization> quantization = builder.get_quantization(x);
  if (!quantization) return fill;
  if (fill == 0) return static_cast<float>(quantization->zero_point);
  if (!node.output_quantization || std::isnan(fill)) {
    x = builder.to_float_storage(x);
    return fill;
  }
  const auto [scale, zero_point] = *node.output_quantization;
  x = builder.to_quantized_storage(x, {scale, zero_point});
  return std::clamp(std::rint(fill / scale) + static_cast<float>(zero_point), 0.0F, 255.0F);
}

hone_coordinate_mode read_pad_mode(NodeContext& node) {
  const std::string mode = node.get_enum("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return HONE_PAD_CONSTANT;
  if (mode == "reflect") return HONE_PAD_REFLECT;
  return mode == "edge" ? HONE_PAD_EDGE : HONE_PAD_WRAP;
}

// Applies `tables` to an integer or bool activation, which a Resample node does not accept.
Operand add_gather_nodes(GraphBuilder& builder, Operand x, const TapsByAxis& tables, Scalar fill) {
  for (const auto& [axis, entry] : tables) {
    if (!has_static_taps(entry, x.shape()[axis])) reject_dynamic_sizes({x.shape()[axis], entry.get_output_size()});
    const std::vector<InterpolationTap>& taps = entry.taps;
    SymbolicShape shape(x.rank(), 1);
    shape[axis] = std::ssize(taps);
    const auto get_index = [&](std::int64_t i) { return std::max(taps[i].first, 0); };
    x = gather_axis(builder, x, axis, make_constant(ElementType::i32, shape, get_index));
    if (!std::ranges::contains(taps, InterpolationTap::kFill, &InterpolationTap::first)) continue;
    const auto is_inside = [&](std::int64_t i) { return taps[i].first != InterpolationTap::kFill; };
    x = select_operand(builder, make_constant(ElementType::boolean, shape, is_inside), x, make_scalar_like(x, fill));
  }
  return x;
}

NodeOutputs import_grid_sample(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  const Operand x = require_float_operand(node.get_activation(0));
  Operand grid = require_float_operand(node.get_input(1));
  if (grid.is_constant() && !grid.is_static_constant()) grid = builder.to_activation(grid);
  if (x.rank() != 4)
    reject_model("its input has the shape {}, but Hone samples only 2-D images", format_shape(x.shape()));
  if (grid.rank() != 4 || !builder.constrain_equal(grid.shape()[0], x.shape()[0]) || grid.shape()[3] != 2)
    reject_model("its grid must have the shape {}xHxWx2, but has {}", x.shape()[0].nominal(),
                 format_shape(grid.shape()));
  // Opset 20 renamed the modes "bilinear" and "bicubic".
  const std::string mode = node.get_enum("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string padding = node.get_enum("padding_mode", {"zeros", "border", "reflection"});
  GridSample op{.aligns_corners = node.get_bool("align_corners")};
  if (!mode.ends_with("linear")) op.mode = mode == "nearest" ? SampleMode::nearest : SampleMode::cubic;
  if (padding != "zeros") op.padding = padding == "border" ? SamplePadding::border : SamplePadding::reflection;

  const ValueId image = builder.to_nhwc(builder.to_float_storage(x));
  const ValueId points = grid.is_constant() ? builder.add_constant(grid, ".grid")
                                            : builder.make_contiguous(builder.to_float_storage(grid), grid.shape());
  return {builder.from_nhwc(builder.add_node(op, {image, points}), x)};
}

}  // namespace

AxisTaps make_axis_taps(const AxisMapping& mapping, const Size& input_size) {
  check_tap_count(mapping.output_size.nominal());
  return {compute_taps(mapping, input_size.nominal()), mapping};
}

AxisTaps make_identity_taps(const Size& size) { return make_axis_taps({.output_size = size}, size); }

Operand resample_axes(NodeContext& node, Operand x, TapsByAxis tables, Scalar fill) {
  std::erase_if(tables, [&](const auto& entry) {
    const auto& [axis, table] = entry;
    const Size& size = x.shape()[axis];
    if (table.get_output_size() != size) return false;
    return has_static_taps(table, size) ? table.taps == make_identity_taps(size).taps
                                        : table.mapping == AxisMapping{.output_size = size};
  });
  for (const int axis : tables | std::views::keys) node.builder.check_unmixed_axis(x.shape()[axis]);
  if (is_integer(x.type) || x.type == ElementType::boolean) return add_gather_nodes(node.builder, x, tables, fill);
  const float stored_fill = has_fill_taps(tables) ? prepare_fill_value(node, x, static_cast<float>(fill)) : 0;
  return add_resample_nodes(node.builder, x, std::move(tables), stored_fill);
}

NodeOutputs import_pad(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  Operand x = node.get_activation(0);
  const hone_coordinate_mode mode = read_pad_mode(node);
  const SymbolicShape pads = node.get_size_list("pads", 1).value_or(SymbolicShape{});
  const bool has_value = node.has_input(2) && node.get_input(2).size() != 0;
  const Scalar value = has_value ? node.get_scalar(2) : node.get_float("value", 0);
  const Permutation axes =
      normalize_axes(node.has_input(3) ? std::optional(to_int_list(node.get_constant(3))) : std::nullopt, x.rank());
  if (pads.size() != 2 * axes.size()) reject_model("it has {} pads for {} axes", pads.size(), axes.size());

  TapsByAxis tables;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    // A negative pad crops before the other end is padded.
    std::array<Size, 2> added;
    std::array<Size, 2> removed;
    for (std::size_t end = 0; end < 2; ++end) {
      const Size& pad = pads[(end * axes.size()) + i];
      narrow_to_int(pad.nominal());
      if (builder.constrain_at_least(pad, 0)) {
        added[end] = pad;
      } else if (builder.constrain_at_least(0, pad)) {
        removed[end] = -pad;
      }
    }
    const Size retained_size = x.shape()[axes[i]] - removed[0] - removed[1];
    if (!builder.constrain_at_least(retained_size, 1)) reject_model("its negative pads remove all of axis {}", axes[i]);
    x = builder.slice_view(x, axes[i], {removed[0], retained_size});
    if (added[0] == 0 && added[1] == 0) continue;
    tables[axes[i]] = make_axis_taps({mode, 0, 0, retained_size + added[0] + added[1], added[0]}, retained_size);
  }
  return {resample_axes(node, x, std::move(tables), value)};
}

OperatorTable get_resampling_operators() {
  return {
      {"GridSample", import_grid_sample, 0, "2-D images. A NaN or infinite coordinate interpolates to NaN."},
      {"Pad", import_pad, kSelectsKeepsAxes},
      {"Resize", import_resize, kKeepsAxes, "Only nearest for bool, int32 and int64."},
      {"Upsample", import_resize, kKeepsAxes, "As Resize."},
  };
}

}  // namespace hone::importer
