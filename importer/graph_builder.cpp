#include "importer/graph_builder.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <ranges>
#include <set>

#include "graph/passes/passes.h"
#include "graph/reference/evaluator.h"
#include "importer/dynamic/dynamic_constants.h"

namespace hone::importer {
namespace {

constexpr std::int64_t kTableSize = 256;
const Shape kTableShape{1, 1, 1, kTableSize};

Tensor make_identity_table() {
  Tensor quantized(DType::u8, kTableShape);
  std::ranges::iota(quantized.values<std::uint8_t>(), 0);
  return quantized;
}

// Evaluates `op` on 256-entry tables. Each of `inputs` is a table or a single-element constant.
Tensor evaluate_on_tables(Elementwise op, std::span<const Value> inputs, DType type, Quantization quantization = {}) {
  Graph graph;
  std::vector<ValueId> operands;
  std::vector<Tensor> tables;
  for (const Value& input : inputs) {
    const Tensor data = input.constant.value_or(Tensor());
    if (data.shape() == kTableShape) {
      operands.push_back(graph.add_input(input.name, data.type(), kTableShape, input.quantization));
      tables.push_back(data);
    } else {
      operands.push_back(graph.add_constant(input.name, data, input.quantization));
    }
  }
  graph.add_output("table", graph.add_node("table", op, operands, quantization, type));
  return evaluate_graph(graph, tables).front();
}

// Returns the DType of `type`, or throws ImportError if no activation can have it.
DType require_dtype(ElementType type) {
  if (const std::optional<DType> dtype = to_dtype(type)) return *dtype;
  reject_model("it needs a tensor of {}, but Hone computes in float32, uint8, int8, int32, int64 and bool",
               get_type_name(type));
}

void set_io_shape(GraphIo& io, const SymbolicShape& shape) {
  io.shape = shape.nominal();
  io.dynamic_shape = shape.is_constant() ? SymbolicShape() : shape;
}

}  // namespace

Operand GraphBuilder::add_input(const std::string& name, DType type, const SymbolicShape& shape,
                                Quantization quantization, bool is_image) {
  const ElementType element = type == DType::f16 ? ElementType::f32 : get_element_type(type);
  Operand x{element, StridedView(shape)};
  x.value = graph_.add_input(name, type, collapse_to_4d(shape),
                             {quantization.scale, quantization.zero_point - get_uint8_offset(element)});
  set_io_shape(graph_.inputs.back(), shape);
  if (is_image && x.rank() == 4) x = from_nhwc(to_nhwc(x), x);
  if (type == DType::i8) x.value = add_conversion(x.value, kIdentity, "unsigned", quantization, DType::u8);
  if (type == DType::f16) x.value = add_conversion(x.value, kIdentity, "float32", {}, DType::f32);
  return x;
}

void GraphBuilder::add_output(const std::string& name, Operand x, bool is_float16) {
  set_name(name);
  const bool is_float = require_dtype(x.type) == DType::f32;
  if (x.is_constant()) x = to_activation(x);
  if (is_float) x = to_float_storage(x);
  if (is_float && is_float16) {
    x = materialize_if_partial(x);
    x.value = add_conversion(x.value, kIdentity, "float16", {}, DType::f16);
  }
  if (x.type == ElementType::i8) {
    x = materialize_if_partial(x);
    const auto [scale, zero_point] = get_value(x.value).quantization;
    x.value = add_conversion(x.value, kIdentity, "signed", {scale, zero_point - get_uint8_offset(x.type)}, DType::i8);
  }
  const bool is_contiguous = x.view.is_identity(multiply_all(get_value(x.value).get_sizes()));
  graph_.add_output(name, is_contiguous ? x.value : make_contiguous(x, collapse_to_4d(x.shape())));
  set_io_shape(graph_.outputs.back(), x.shape());
}

Graph GraphBuilder::finalize_graph() {
  throw_deferred_errors();
  remove_renames();
  Graph graph = eliminate_dead_code(std::move(graph_));
  std::set<std::string> used_names;
  std::map<std::string, int> repeat_counts;
  for (const Node& node : graph.nodes) {
    std::string& name = graph.values[node.output].name;
    for (const std::string stem = name; !used_names.insert(name).second;) {
      name = fmt::format("{}.{}", stem, ++repeat_counts[stem] + 1);
    }
  }
  return graph;
}

ValueId GraphBuilder::add_named_node(std::string name, Operator op, std::vector<ValueId> inputs,
                                     Quantization quantization, DType type) {
  if (const auto* resample = std::get_if<Resample>(&op)) {
    resample_tap_count_ += resample->rows.size() + resample->columns.size();
    if (resample_tap_count_ > kMaxResampleTaps)
      reject_model("the model exceeds the resampling limit of 2^22 rows and columns");
  }
  const ValueId id = graph_.add_node(std::move(name), std::move(op), std::move(inputs), quantization, type);
  producers_[id] = graph_.nodes.size() - 1;
  return id;
}

ValueId GraphBuilder::add_node(Operator op, std::vector<ValueId> inputs, std::optional<Quantization> result) {
  DType type = get_result_type(graph_, op, inputs);
  if (is_any_of<Elementwise>(op) && get_traits(type).is_quantized) type = DType::f32;
  const Quantization quantization = result.value_or(get_value(inputs.front()).quantization);
  return add_named_node(name_, std::move(op), std::move(inputs), quantization, result ? DType::u8 : type);
}

ValueId GraphBuilder::add_typed_node(Operator op, std::vector<ValueId> inputs, DType type) {
  return add_named_node(name_, std::move(op), std::move(inputs), {}, type);
}

ValueId GraphBuilder::add_constant(const Operand& constant, std::string_view suffix) {
  const Operand shaped = constant.rank() > 4 ? constant.reshape_view(collapse_to_4d(constant.shape())) : constant;
  std::string name = name_ + std::string(suffix);
  const DType type = require_dtype(constant.type);
  if (type == DType::f32) return graph_.add_constant(std::move(name), to_float_tensor(shaped));
  if (type != DType::i8) return graph_.add_constant(std::move(name), get_stored_tensor(shaped));
  const Operand stored = make_constant(ElementType::u8, shaped.shape(), [&](std::int64_t i) {
    return get_element(shaped, i) + get_uint8_offset(constant.type);
  });
  return graph_.add_constant(std::move(name), get_stored_tensor(stored), make_unit_quantization(constant.type));
}

ValueId GraphBuilder::add_conversion(ValueId source, const Operator& op, std::string_view suffix,
                                     Quantization quantization, DType type) {
  const std::pair key(source, fmt::format("{} {} {} {}", compute_fingerprint(op), to_string(type), quantization.scale,
                                          quantization.zero_point));
  if (!conversions_.contains(key)) {
    std::string name = fmt::format("{}.{}", get_value(source).name, suffix);
    conversions_[key] = add_named_node(std::move(name), op, {source}, quantization, type);
  }
  return conversions_[key];
}

const Node* GraphBuilder::find_producer(ValueId id) const {
  const auto found = producers_.find(id);
  return found == producers_.end() ? nullptr : &graph_.nodes[found->second];
}

std::optional<Quantization> GraphBuilder::get_quantization(const Operand& x) const {
  if (x.is_constant() || !get_traits(get_value(x.value).type).is_quantized) return std::nullopt;
  return get_value(x.value).quantization;
}

Operand GraphBuilder::transform_view(const Operand& x,
                                     const std::function<std::optional<StridedView>(const StridedView&)>& transform) {
  if (const auto view = transform(x.view)) return x.replace_view(*view);
  if (!x.is_constant()) return transform_view(materialize(x), transform);
  return transform_view(x.view.is_static() ? materialize_constant(x) : to_activation(x), transform);
}

Operand GraphBuilder::transpose_view(const Operand& x, const Permutation& order) {
  return transform_view(x, [&](const StridedView& view) { return view.try_transpose(order); });
}

Operand GraphBuilder::slice_view(const Operand& x, std::size_t axis, const SliceRange& indices) {
  if (indices.count != x.shape()[axis] || indices.step != 1) check_unmixed_axis(x.shape()[axis]);
  return transform_view(x, [&](const StridedView& view) { return view.try_slice(axis, indices); });
}

Operand GraphBuilder::broadcast_view(const Operand& x, const SymbolicShape& shape) {
  check_shape(shape);
  if (broadcast_shapes(shape, x.shape()) != shape)
    reject_model("the shape {} does not broadcast to {}", format_shape(x.shape()), format_shape(shape));
  SymbolicShape sizes = x.shape();
  for (auto&& [size, target] : std::views::zip(sizes, std::span(shape).last(x.rank())))
    size = size == 1 ? size : target;
  return transform_view(rename_sizes(x, sizes), [&](const StridedView& view) { return view.try_broadcast(shape); });
}

Permutation GraphBuilder::get_memory_order(const Operand& x) const {
  const auto axes = x.view.split_by_axis();
  if (!axes) return make_identity_order(x.rank());
  Shape strides(x.rank());
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    for (const StridedAxis& factor : (*axes)[axis])
      strides[axis] = std::max(strides[axis], std::abs(estimate_size(factor.stride)));
  }

  // An axis with stride 0 is valid at any position, so try the NHWC and row-major orders first.
  const auto is_memory_order = [&](const Permutation& order) {
    Shape ordered_strides = permute_shape(strides, order);
    std::erase(ordered_strides, 0);
    return std::ranges::is_sorted(ordered_strides, std::greater());
  };
  Permutation order = make_identity_order(x.rank());
  const bool has_stored_shape = is_memory_order(order) && x.shape() == get_value(x.value).get_sizes();
  if (!has_stored_shape && is_memory_order(make_nhwc_order(x.rank()))) return make_nhwc_order(x.rank());
  if (is_memory_order(order)) return order;
  std::ranges::replace(strides, 0, std::numeric_limits<std::int64_t>::max());
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(-strides[axis], axis); });
  return order;
}

bool GraphBuilder::is_viewable(const Operand& x, const Size& channels) const {
  const Size stored_count = multiply_all(get_value(x.value).get_sizes());
  const std::optional<Size> pixel_stride = try_divide(stored_count, floor_div(x.size(), channels));
  if (!pixel_stride || !x.view.is_channel_slice(channels, *pixel_stride)) return false;
  // A graph input is always copied, so a slice of one is a strided copy of only the required elements.
  return stored_count == x.size() || (find_producer(x.value) != nullptr &&
                                      SymbolicShape{x.view.mapping().offset, channels, *pixel_stride}.is_constant());
}

ValueId GraphBuilder::make_contiguous(const Operand& x, const SymbolicShape& shape) {
  const auto add_layout_op = [&](ValueId source, const Operator& op, std::string_view suffix) {
    return add_conversion(source, op, suffix, get_value(source).quantization, get_value(source).type);
  };
  if (!is_viewable(x, shape[3])) return add_layout_op(x.value, x.view.reshape_to(shape).mapping(), "rearranged");
  SymbolicShape full_shape = shape;
  const SymbolicShape stored_shape = get_value(x.value).get_sizes();
  full_shape[3] = floor_div(multiply_all(stored_shape), floor_div(x.size(), shape[3]));
  const ValueId source = full_shape == stored_shape ? x.value : add_layout_op(x.value, Reshape{full_shape}, "reshaped");
  if (full_shape == shape) return source;
  return add_layout_op(source, Slice{x.view.mapping().offset.require_constant(), shape[3].require_constant()}, "slice");
}

ValueId GraphBuilder::make_contiguous(const Operand& x, const std::optional<Size>& channels) {
  SymbolicShape shape = get_value(x.value).get_sizes();
  const std::optional<Size> pixel_size = try_divide(x.size(), multiply_all(std::span(shape).first(3)));
  // A constant channel count is preferred, because few kernels take a dynamic one.
  if (pixel_size && (channels ? channels == pixel_size : pixel_size->is_constant()) && is_viewable(x, *pixel_size)) {
    shape[3] = *pixel_size;
    return make_contiguous(x, shape);
  }
  shape = collapse_to_4d(x.shape());
  if (channels && *channels != shape[3]) shape = {1, 1, floor_div(x.size(), *channels), *channels};
  return make_contiguous(x, shape);
}

Operand GraphBuilder::make_operand(ValueId id, ElementType type, const SymbolicShape& shape, const Permutation& order) {
  return transpose_view({type, StridedView(permute_sizes(shape, order)), id}, invert_order(order));
}

Operand GraphBuilder::materialize(const Operand& x) {
  const Permutation order = get_memory_order(x);
  return make_operand(make_contiguous(transpose_view(x, order)), x.type, x.shape(), order);
}

Operand GraphBuilder::materialize_if_partial(const Operand& x) {
  return estimate_size(x.size()) < estimate_size(multiply_all(get_value(x.value).get_sizes())) ? materialize(x) : x;
}

ValueId GraphBuilder::to_nhwc(const Operand& x) {
  if (x.rank() != 3 && x.rank() != 4) {
    reject_model("its input has the shape {}, but Hone supports only 1-D and 2-D windows", format_shape(x.shape()));
  }
  const SymbolicShape& shape = x.shape();
  check_unmixed_axis(multiply_sizes(shape, 1));
  return make_contiguous(transpose_view(x, make_nhwc_order(x.rank())),
                         SymbolicShape{shape[0], x.rank() == 4 ? shape[2] : 1, shape.back(), shape[1]});
}

Operand GraphBuilder::from_nhwc(ValueId id, const Operand& input) {
  SymbolicShape shape = permute_sizes(get_value(id).get_sizes(), {0, 3, 1, 2});
  if (input.rank() == 3) shape.erase(shape.begin() + 2);
  return make_operand(id, input.type, shape, make_nhwc_order(shape.size()));
}

ValueId GraphBuilder::add_operand_constant(const Operand& constant) {
  const ConstantStorage& storage = *constant.storage;
  const bool is_per_channel = constant.size() != 1 && constant.size() == constant.shape().back();
  const Operand shaped =
      constant.reshape_view(is_per_channel ? SymbolicShape{constant.size()} : collapse_to_4d(constant.shape()));
  if (storage.quantization.size() == 1 && is_8_bit(storage.type)) {
    return graph_.add_constant(name_ + ".operand", get_stored_tensor(shaped), storage.quantization[0]);
  }
  return is_8_bit(shaped.type) ? graph_.add_constant(name_ + ".operand", to_float_tensor(shaped))
                               : add_constant(shaped);
}

std::optional<GraphBuilder::LookupTable> GraphBuilder::find_table(ValueId id) const {
  if (get_value(id).type == DType::u8) return LookupTable{id, make_identity_table()};
  const auto found = tables_.find(id);
  return found == tables_.end() ? std::nullopt : std::optional(found->second);
}

ValueId GraphBuilder::add_elementwise(Elementwise op, const std::vector<ValueId>& inputs) {
  const ValueId id = add_node(op, inputs);
  if (get_value(id).type != DType::f32) return id;
  std::optional<ValueId> source;
  std::vector<Value> operands;
  for (const ValueId input : inputs) {
    Value& operand = operands.emplace_back(get_value(input));
    if (operand.constant && count_elements(operand.shape) == 1) continue;
    const auto table = operand.constant ? std::nullopt : find_table(input);
    if (!table || source.value_or(table->source) != table->source) return id;
    source = table->source;
    operand.constant = table->results;
  }
  if (source) tables_[id] = {*source, evaluate_on_tables(op, operands, DType::f32)};
  return id;
}

Operand GraphBuilder::apply_elementwise(Elementwise op, const Operand& x) {
  Operand result = materialize_if_partial(x);
  result.value = add_elementwise(op, {result.value});
  result.type = get_element_type(get_value(result.value).type);
  return result;
}

Operand GraphBuilder::apply_elementwise(Elementwise op, Operand x, Operand y) {
  const SymbolicShape shape = broadcast_shapes(x.shape(), y.shape());
  if (multiply_all(shape) == 0) reject_model("its result is empty, with the shape {}", format_shape(shape));
  x = to_static_or_activation(x);
  y = to_static_or_activation(y);
  const auto count_unique = [&](const Operand& z) {
    return z.is_constant() ? 0 : estimate_size(z.view.remove_broadcast().size());
  };
  if (count_unique(y) > count_unique(x)) return apply_elementwise(op.swap_operands(), y, x);
  // If both activations have the same size, the more recently computed one determines the layout.
  const Operand layout_source = broadcast_view(count_unique(y) == count_unique(x) && y.value > x.value ? y : x, shape);
  x = broadcast_view(x, shape);
  if (y.is_constant() && y.size() == 1) {
    x = materialize_if_partial(x);
    x.value = add_elementwise(op, {x.value, add_operand_constant(y.reshape_view({}))});
    x.type = get_element_type(get_value(x.value).type);
    return x;
  }

  const Permutation order = get_memory_order(layout_source);
  const SymbolicShape shape_4d = get_value(make_contiguous(transpose_view(layout_source, order))).get_sizes();
  const ValueId first = make_contiguous(transpose_view(x, order), shape_4d);
  y = transpose_view(broadcast_view(y, shape), order).reshape_view(shape_4d);
  y = to_static_or_activation(y.remove_broadcast());
  const ValueId second = y.is_constant() ? add_operand_constant(y) : make_contiguous(y, y.shape());
  const ValueId result = add_elementwise(op, {first, second});
  return make_operand(result, get_element_type(get_value(result).type), shape, order);
}

Operand GraphBuilder::convert_type(const Operand& x, ElementType type) {
  Operand result = reinterpret_type(materialize_if_partial(x), type);
  result.value = add_conversion(result.value, kIdentity, get_type_name(type), {}, require_dtype(type));
  return result;
}

Operand GraphBuilder::to_float_storage(const Operand& x) {
  if (!get_quantization(x)) return x;
  Operand result = materialize_if_partial(x);
  result.value = add_conversion(result.value, kIdentity, "real", {}, DType::f32);
  return result;
}

ValueId GraphBuilder::add_lookup(ValueId source, const Tensor& results, Quantization quantization, std::string name) {
  const ValueId table = graph_.add_constant(name + ".table", results.reshape({kTableSize}));
  return add_named_node(std::move(name), Elementwise{ElementwiseOp::lookup}, {source, table}, quantization,
                        results.type());
}

ValueId GraphBuilder::to_quantized_storage(ValueId id, Quantization quantization) {
  const Node* producer = get_value(id).type == DType::f32 ? find_producer(id) : nullptr;
  const auto* last_op = producer != nullptr ? std::get_if<Elementwise>(&producer->op) : nullptr;
  const bool is_exact = last_op != nullptr && get_traits(last_op->kind).is_exact;

  if (const auto table = find_table(id)) {
    Value results = get_value(id);
    results.constant = table->results;
    const Tensor quantized = evaluate_on_tables(kIdentity, {&results, 1}, DType::u8, quantization);
    const bool has_nan = std::ranges::any_of(table->results.values<float>(), [](float x) { return std::isnan(x); });
    if (!has_nan && get_value(table->source).quantization == quantization &&
        std::ranges::equal(quantized.bytes(), make_identity_table().bytes())) {
      return table->source;
    }
    const auto is_direct = [&](ValueId input) { return input == table->source || get_value(input).constant; };
    if (last_op != nullptr && !(is_exact && std::ranges::all_of(producer->inputs, is_direct))) {
      if (!has_nan) return add_lookup(table->source, quantized, quantization, get_value(id).name);
      // A uint8 table cannot hold NaN, and quantizing NaN must be reported at run time, so use a float32 table.
      const ValueId real_values = add_lookup(table->source, table->results, {}, get_value(id).name);
      return add_conversion(real_values, kIdentity, "quantized", quantization, DType::u8);
    }
  }
  // An exactly rounded producer can quantize its own output.
  if (is_exact) return add_named_node(get_value(id).name, *last_op, producer->inputs, quantization, DType::u8);
  return add_conversion(id, kIdentity, "quantized", quantization, DType::u8);
}

Operand GraphBuilder::to_quantized_storage(Operand x, Quantization quantization) {
  if (get_quantization(x) == quantization) return x;
  x = materialize_if_partial(x);
  x.value = to_quantized_storage(x.value, quantization);
  return x;
}

Operand GraphBuilder::dequantize_operand(Operand quantized, Quantization quantization) {
  if (get_quantization(quantized) != quantization) {
    quantized = materialize_if_partial(quantized);
    quantized.value =
        add_lookup(quantized.value, make_identity_table(), quantization, get_value(quantized.value).name + ".rescaled");
  }
  return reinterpret_type(std::move(quantized), ElementType::f32);
}

Operand GraphBuilder::to_activation(const Operand& constant) {
  if (graph_.inputs.empty()) reject_model("it is a constant, and the model has no input to compute anything from");
  if (!constant.is_static_constant()) return compute_dynamic_constant(*this, constant);
  // The result selects every element of `constant` with a mask that is derived from the first input element.
  const ValueId input = graph_.inputs.front().value;
  const SymbolicShape unit_shape{1, 1, 1, 1};
  const ValueId element =
      add_conversion(input, StridedCopy{unit_shape}, "first", get_value(input).quantization, get_value(input).type);
  const ValueId is_nonzero = add_conversion(element, kIdentity, "bool", {}, DType::boolean);
  const ValueId zero = add_conversion(is_nonzero, Elementwise{ElementwiseOp::clip}, "zero", {}, DType::boolean);
  const Operand mask{ElementType::boolean, StridedView(SymbolicShape{}), zero};
  Operand result = apply_elementwise({ElementwiseOp::masked_fill}, constant, mask);
  if (!is_8_bit(constant.type)) return result;
  return reinterpret_type(to_quantized_storage(result, make_unit_quantization(constant.type)), constant.type);
}

}  // namespace hone::importer
