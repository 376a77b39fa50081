#include "importer/ops/pooling.h"

#include <algorithm>

#include "importer/ops/common/axis_order.h"
#include "importer/ops/common/axis_reduction.h"
#include "importer/ops/common/window.h"
#include "importer/ops/handlers.h"
#include "support/arithmetic.h"

namespace hone::importer {
namespace {

// A max pool accepts quantized input. An average pool needs float32 input unless its output quantization is known.
Operand get_pool_input(NodeContext& node, PoolKind kind) {
  Operand x = node.get_activation(0);
  if (kind == PoolKind::maximum) return x;
  require_float_operand(x);
  return node.output_quantization ? x : node.builder.to_float_storage(x);
}

ValueId add_pool(NodeContext& node, PoolKind kind, ValueId image, const Window& window, const CountedPadding& counted,
                 bool is_global) {
  const bool is_quantized = node.builder.get_value(image).type == DType::u8;
  const Operator op =
      kind == PoolKind::maximum ? Operator{MaxPool{window, is_global}} : AveragePool{window, counted, is_global};
  return node.builder.add_node(op, {image}, is_quantized ? node.output_quantization : std::nullopt);
}

// Extends the trailing padding to fit one more partial window, unless that window would start in the padding.
void apply_ceil_mode(WindowAxis& axis, const Size& input_size) {
  if (!input_size.is_constant()) {
    // The padding of the worst case adds no window at any other size.
    const std::int64_t max_padding = std::max<std::int64_t>(axis.get_dilated_size() - 1, axis.pad_after);
    axis.pad_after = narrow_to_int(std::min<std::int64_t>(axis.pad_after + axis.stride - 1, max_padding));
    return;
  }
  const std::int64_t size = input_size.require_constant();
  const std::int64_t max_start = size + axis.pad_before + axis.pad_after - axis.get_dilated_size();
  const std::int64_t last_start = round_up(std::max<std::int64_t>(max_start, 0), axis.stride);
  if (max_start > -axis.stride && last_start < size + axis.pad_before)
    axis.pad_after += narrow_to_int(last_start - max_start);
}

bool is_non_negative(const GraphBuilder& builder, ValueId id) {
  const Node* node = builder.find_producer(id);
  const Value& value = builder.get_value(id);
  return (value.type == DType::u8 && value.quantization.zero_point == 0) ||
         (node != nullptr && is_elementwise_op(node->op, ElementwiseOp::relu));
}

// Folds a zero Pad that produces `image` into the padding of `window`, if the pool's result is unchanged.
void absorb_zero_padding(const GraphBuilder& builder, PoolKind kind, ValueId& image, Window& window,
                         CountedPadding& counted) {
  const auto is_always_overlapping = [](const WindowAxis& axis) {
    return axis.dilation == 1 && std::max(axis.pad_before, axis.pad_after) < axis.size;
  };
  const auto padded = fold_zero_padding(builder, image, window);
  if (!padded || !is_always_overlapping(padded->window.y) || !is_always_overlapping(padded->window.x)) return;
  if (kind == PoolKind::maximum && !is_non_negative(builder, padded->source)) return;
  const auto add_padding = [](std::array<int, 2>& pads, const WindowAxis& original, const WindowAxis& widened) {
    pads = {pads[0] + widened.pad_before - original.pad_before, pads[1] + widened.pad_after - original.pad_after};
  };
  add_padding(counted.y, window.y, padded->window.y);
  add_padding(counted.x, window.x, padded->window.x);
  image = padded->source;
  window = padded->window;
}

// Pools `x` over `axes`, which remain with size 1.
Operand pool_axes(NodeContext& node, PoolKind kind, const Operand& x, const Permutation& axes) {
  GraphBuilder& builder = node.builder;
  const auto is_reduced = [&](int axis) { return std::ranges::contains(axes, axis); };
  Permutation order = builder.get_memory_order(x);
  hoist_dynamic_axes(order, x.shape(), is_reduced);
  const auto first = std::ranges::find_if(order, is_reduced);
  auto reduced_end = first;  // The loop makes all reduced axes adjacent to the first reduced axis.
  for (auto axis = first; axis != order.end(); ++axis) {
    if (is_reduced(*axis)) reduced_end = std::rotate(reduced_end, axis, axis + 1);
  }

  const SymbolicShape sizes = permute_sizes(x.shape(), order);
  const std::span<const Size> pooled(sizes.begin() + (first - order.begin()), axes.size());
  const Size width = pooled.empty() ? 1 : pooled.back();
  const Size height = floor_div(multiply_all(pooled), width);
  const Size channels = multiply_all(std::span(sizes).last(order.end() - reduced_end));
  const Size image_count = multiply_all(std::span(sizes).first(first - order.begin()));
  const ValueId image =
      builder.make_contiguous(builder.transpose_view(x, order), SymbolicShape{image_count, height, width, channels});
  SymbolicShape shape = x.shape();
  for (const int axis : axes) shape[axis] = 1;
  const Window nominal_window{{narrow_to_int(height.nominal())}, {narrow_to_int(width.nominal())}};
  const ValueId result = add_pool(node, kind, image, nominal_window, {}, !(height * width).is_constant());
  return builder.make_operand(result, x.type, shape, order);
}

}  // namespace

NodeOutputs import_pool(NodeContext& node, PoolKind kind) {
  GraphBuilder& builder = node.builder;
  const Operand x = get_pool_input(node, kind);
  ValueId image = builder.to_nhwc(x);
  const SymbolicShape shape = builder.get_value(image).get_sizes();
  const auto kernel = node.require_attribute<Shape>("kernel_shape");
  if (kernel.size() + 2 != x.rank()) {
    reject_model("its kernel {} does not match the input shape {}", to_string(kernel), format_shape(x.shape()));
  }
  Window window = read_window(node, kernel, shape);
  CountedPadding counted;
  if (kind == PoolKind::maximum) {
    node.ignore_attribute("storage_order");  // `storage_order` affects only the unsupported Indices output.
  } else if (node.get_bool("count_include_pad")) {
    counted = {{window.y.pad_before, window.y.pad_after}, {window.x.pad_before, window.x.pad_after}};
  }
  // SAME padding already includes every partial window.
  if (node.get_bool("ceil_mode") && !node.get_attribute<std::string>("auto_pad").value_or("").starts_with("SAME")) {
    apply_ceil_mode(window.y, shape[1]);
    apply_ceil_mode(window.x, shape[2]);
  }
  absorb_zero_padding(builder, kind, image, window, counted);
  return {builder.from_nhwc(add_pool(node, kind, image, window, counted, false), x)};
}

NodeOutputs import_global_pool(NodeContext& node, PoolKind kind) {
  const Operand x = get_pool_input(node, kind);
  return {pool_axes(node, kind, x, list_spatial_axes(x))};
}

std::optional<Operand> try_reduce_by_pooling(NodeContext& node, PoolKind kind, const Permutation& axes) {
  const Operand x = node.get_activation(0);
  if (x.type != ElementType::f32 && (!is_8_bit(x.type) || kind != PoolKind::maximum)) return std::nullopt;
  const bool is_quantized = node.builder.get_quantization(x) && (kind == PoolKind::maximum || node.output_quantization);
  const Permutation order = node.builder.get_memory_order(x);
  const auto is_image_axis = [&](int axis) { return x.rank() == 4 && (axis == order[1] || axis == order[2]); };
  if (!is_quantized && !std::ranges::all_of(axes, is_image_axis)) return std::nullopt;
  return pool_axes(node, kind, get_pool_input(node, kind), axes);
}

OperatorTable get_pooling_operators() {
  return {
      {"AveragePool", bind_args<import_pool, PoolKind::average>, kTakesImage, "1-D and 2-D."},
      {"GlobalAveragePool", bind_args<import_global_pool, PoolKind::average>, kTakesImage},
      {"GlobalMaxPool", bind_args<import_global_pool, PoolKind::maximum>, kTakesImage | kSelectsValues},
      {"MaxPool", bind_args<import_pool, PoolKind::maximum>, kTakesImage | kSelectsValues,
       "1-D and 2-D, without the indices."},
  };
}

}  // namespace hone::importer
