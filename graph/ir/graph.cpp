#include "graph/ir/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <utility>

#include "graph/ir/integer_ops.h"
#include "graph/ir/resampling.h"
#include "graph/ir/shape_inference.h"
#include "support/error.h"

namespace hone {
namespace {

void check_quantization(const Value& value, const Quantization& quantization) {
  const auto [scale, zero_point] = quantization;
  if (!std::isfinite(scale) || scale <= 0) {
    throw UserError(fmt::format("tensor '{}' has the scale {}, which must be positive and finite.", value.name, scale));
  }
  const int min_value = get_quantized_min(value.type);
  if (get_traits(value.type).is_quantized && (zero_point < min_value || zero_point > min_value + 255)) {
    throw UserError(fmt::format("tensor '{}' has the zero point {}, which must be from {} to {}.", value.name,
                                zero_point, min_value, min_value + 255));
  }
}

ValueId add_value(Graph& graph, Value value) {
  check_tensor_size(fmt::format("tensor '{}'", value.name), value.shape);
  if (!get_traits(value.type).is_quantized && (!value.constant || value.type != DType::i32)) value.quantization = {};
  check_quantization(value, value.quantization);
  graph.values.push_back(std::move(value));
  return graph.values.size() - 1;
}

// Returns `bias` requantized to the accumulator scale, input scale * weight scale, with zero point 0.
ValueId rescale_bias(Graph& graph, ValueId input, ValueId weights, ValueId bias) {
  const Value original = graph.values[bias];
  const float input_scale = graph.values[input].quantization.scale;
  std::vector<Quantization> per_channel(original.shape.back());
  for (std::size_t c = 0; c < per_channel.size(); ++c) {
    per_channel[c].scale = input_scale * graph.values[weights].get_quantization(c).scale;
  }

  Tensor rounded(DType::i32, original.shape);
  const auto stored = graph.get_constant(bias).values<std::int32_t>();
  bool is_changed = false;
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const Quantization& source = original.get_quantization(i % per_channel.size());
    const float scale = per_channel[i % per_channel.size()].scale;
    double quantized = stored[i];
    if (std::abs((static_cast<double>(source.scale) / scale) - 1) > 1e-6 || source.zero_point != 0) {
      quantized = std::nearbyint((quantized - source.zero_point) * source.scale / scale);
      is_changed = true;
      const bool is_in_range = std::abs(quantized) <= std::numeric_limits<std::int32_t>::max();
      if (!is_in_range) {
        throw UserError(fmt::format("bias '{}' does not fit int32 at its layer's scale, {}. Check the bias scale, {}.",
                                    original.name, scale, source.scale));
      }
    }
    rounded.values<std::int32_t>()[i] = static_cast<std::int32_t>(quantized);
  }
  if (!is_changed) return bias;
  return graph.add_per_channel_constant(original.name + ".rescaled", std::move(rounded), std::move(per_channel));
}

bool should_swap_operands(const Value& first, const Value& second) {
  if (first.constant || second.constant) return !second.constant;
  const auto get_extent = [](const Value& value) {
    return std::pair(count_elements(value.shape), -std::ranges::count(value.get_sizes(), Size(1)));
  };
  return get_extent(first) < get_extent(second);
}

}  // namespace

void check_tensor_size(std::string_view object, const Shape& shape) {
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 1; })) {
    throw UserError(fmt::format("{} has the shape {}, but every size must be at least 1.", object, to_string(shape)));
  }
  if (count_elements(shape) > kMaxTensorElements) {
    throw UserError(fmt::format("{} of shape {} must have under 2^31 elements. Use a smaller batch or image.", object,
                                to_string(shape)));
  }
}

Shape expand_to_4d(Shape shape) {
  if (shape.size() < 4) shape.insert(shape.begin(), 4 - shape.size(), 1);
  return shape;
}

bool is_broadcastable(const Shape& shape, const Shape& result) {
  return std::ranges::equal(expand_to_4d(shape), result,
                            [](auto size, auto full) { return size == 1 || size == full; });
}

DType get_result_type(const Graph& graph, const Operator& op, std::span<const ValueId> operands) {
  const auto* reduce = std::get_if<Reduce>(&op);
  if (is_any_of<TopK>(op) || (reduce != nullptr && reduce->is_index())) return DType::i64;
  const auto* elementwise = std::get_if<Elementwise>(&op);
  if (elementwise != nullptr && get_traits(elementwise->kind).is_predicate) return DType::boolean;
  const bool is_last =
      is_any_of<Gather>(op) || (elementwise != nullptr && elementwise->is_reversed && is_masking(elementwise->kind));
  return graph.values.at(is_last ? operands.back() : operands.front()).type;
}

Size Graph::add_symbol(std::string name, std::int64_t nominal) {
  symbols.push_back({std::move(name), nominal});
  return Size::make_symbol(static_cast<int>(symbols.size()) - 1, nominal);
}

bool Graph::constrain_equal(const Size& left, const Size& right, const std::string& object) {
  if (left.nominal() != right.nominal()) return false;
  if (left != right) constraints.push_back({left, right, true, object});
  return true;
}

bool Graph::constrain_at_least(const Size& left, const Size& right, const std::string& object) {
  if (left.nominal() < right.nominal()) return false;
  if (!is_always_at_least(left, right)) constraints.push_back({left, right, false, object});
  return true;
}

ValueId Graph::add_input(std::string name, DType type, const SymbolicShape& shape, Quantization quantization) {
  if (shape.size() != 4)
    throw UserError(fmt::format("input '{}' must have four axes, but has the shape {}.", name, format_shape(shape)));
  const ValueId value = add_value(*this, {name, type, shape.nominal(), quantization});
  values[value].set_sizes(shape);
  inputs.push_back({std::move(name), value, values[value].shape, values[value].dynamic_shape});
  return value;
}

ValueId Graph::add_constant(std::string name, Tensor tensor, Quantization quantization) {
  const std::size_t total_bytes = weight_bytes + tensor.bytes().size();
  if (total_bytes > kMaxWeightBytes) {
    throw UserError(fmt::format("constant '{}' makes the model exceed the limit of 1.5 GiB of weights.", name));
  }
  Value constant{std::move(name), tensor.type(), tensor.shape(), quantization, std::move(tensor)};
  const ValueId value = add_value(*this, std::move(constant));
  weight_bytes = total_bytes;
  return value;
}

ValueId Graph::add_per_channel_constant(std::string name, Tensor tensor, std::vector<Quantization> per_channel) {
  const bool is_uniform = std::ranges::count(per_channel, per_channel.at(0)) == std::ssize(per_channel);
  if (!is_uniform && (tensor.shape().empty() || tensor.shape().front() != std::ssize(per_channel))) {
    throw UserError(fmt::format("constant '{}' has {} scales, but the shape {}.", name, per_channel.size(),
                                to_string(tensor.shape())));
  }
  const ValueId value = add_constant(std::move(name), std::move(tensor), per_channel.front());
  for (const Quantization& entry : per_channel) check_quantization(values[value], entry);
  if (!is_uniform) values[value].per_channel = std::move(per_channel);
  return value;
}

ValueId Graph::add_node(std::string name, Operator op, std::vector<ValueId> operands, Quantization quantization,
                        std::optional<DType> type) {
  // The importer enforces kMaxNodeCount. One imported node may expand to several here, with copies and conversions.
  if (nodes.size() >= 5 * kMaxNodeCount) {
    throw UserError(
        fmt::format("node '{}' exceeds the limit of 20,000 nodes, or 100,000 operations after import.", name));
  }
  auto* elementwise = std::get_if<Elementwise>(&op);
  if (elementwise != nullptr && operands.size() == 2 &&
      should_swap_operands(values.at(operands[0]), values.at(operands[1]))) {
    std::swap(operands[0], operands[1]);
    *elementwise = elementwise->swap_operands();
  }
  if (!operands.empty()) bind_nominal_shape(op, values.at(operands[0]));
  std::vector<SizeConstraint> node_constraints;
  const SymbolicShape sizes = infer_sizes(*this, name, op, operands, type, node_constraints);
  const Value& first = values[operands[0]];
  const DType result_type = type.value_or(get_result_type(*this, op, operands));
  if (is_data_movement(op)) quantization = first.quantization;
  if (is_any_of<Gather>(op)) quantization = values[operands[1]].quantization;
  if (auto* copy = std::get_if<StridedCopy>(&op)) copy->axes = merge_axes(copy->axes);
  if (has_weights(op) && get_traits(result_type).is_quantized && operands.size() == 3) {
    operands[2] = rescale_bias(*this, operands[0], operands[1], operands[2]);
  }
  const ValueId output = add_value(*this, {std::move(name), result_type, sizes.nominal(), quantization});
  values[output].set_sizes(sizes);
  constraints.append_range(node_constraints);
  nodes.push_back({std::move(op), std::move(operands), output});
  return output;
}

void Graph::add_output(std::string name, ValueId value, SymbolicShape shape) {
  const Value& source = values.at(value);
  if (source.constant) throw UserError(fmt::format("output '{}' is a constant, but must depend on an input.", name));
  if (shape.empty()) shape = source.get_sizes();
  if (!constrain_equal(multiply_all(shape), multiply_all(source.get_sizes()), fmt::format("output '{}'", name))) {
    throw UserError(fmt::format("output '{}' is declared as {}, but the model computes {}.", name,
                                to_string(shape.nominal()), to_string(source.shape)));
  }
  outputs.push_back({std::move(name), value, shape.nominal(), shape.is_constant() ? SymbolicShape() : shape});
}

const Tensor& Graph::get_constant(ValueId value) const {
  const Value& source = values.at(value);
  if (!source.constant) throw std::logic_error(fmt::format("'{}' is not a constant", source.name));
  return *source.constant;
}

std::vector<int> Graph::count_uses() const {
  std::vector<int> use_counts(values.size());
  for (const Node& node : nodes) {
    for (const ValueId input : node.inputs) ++use_counts[input];
  }
  for (const GraphIo& graph_output : outputs) ++use_counts[graph_output.value];
  return use_counts;
}

}  // namespace hone
