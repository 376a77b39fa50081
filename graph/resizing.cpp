#include "graph/resizing.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>
#include <variant>

#include "graph/ir/resampling.h"
#include "graph/model.h"
#include "graph/shape_rules.h"
#include "support/text.h"

namespace hone {
namespace {

// Returns the first rule that the `sizes` of the input axes violate, or null.
const ShapeRule* find_violated_rule(std::span<const ShapeRule> rules, const Shape& sizes) {
  const auto violated = std::ranges::find_if(rules, [&](const ShapeRule& rule) {
    const std::int64_t left = rule.left.evaluate(sizes);
    const std::int64_t right = rule.right.evaluate(sizes);
    return rule.is_equality ? left != right : left < right;
  });
  return violated != rules.end() ? &*violated : nullptr;
}

// Returns the sizes of all input axes in order. Throws UserError unless `graph` can take them.
Shape check_input_shapes(const Graph& graph, std::span<const Shape> shapes) {
  if (shapes.size() != graph.inputs.size())
    throw UserError(
        fmt::format("the model has {} inputs, but {} shapes are given.", graph.inputs.size(), shapes.size()));
  const auto reject_shapes = [&](const std::string& cause) {
    const auto texts = shapes | std::views::transform([](const Shape& shape) { return to_string(shape); });
    throw UserError(
        fmt::format("the model cannot take {}: {}.", fmt::join(texts, " and "), escape_for_terminal(cause)));
  };
  Shape sizes;
  for (const auto& [io, shape] : std::views::zip(graph.inputs, shapes)) {
    if (shape.size() != io.shape.size())
      reject_shapes(fmt::format("input '{}' must have {} axes", io.name, io.shape.size()));
    sizes.append_range(shape);
  }
  const std::vector<ShapeRule> rules = list_shape_rules(graph);
  if (const ShapeRule* rule = find_violated_rule(rules, sizes)) reject_shapes(rule->message);
  return sizes;
}

// Gives sizes the nominal values that follow from those of a graph's symbols. With `is_static`, they become constants.
class SizeBinder {
 public:
  explicit SizeBinder(const Graph& graph, bool is_static = false) : graph_(graph) {
    for (const SizeSymbol& symbol : graph.symbols) {
      const auto index = static_cast<int>(symbols_.size());
      symbols_.push_back(is_static ? Size(symbol.nominal) : Size::make_symbol(index, symbol.nominal));
    }
  }

  void bind_sizes(auto&... sizes) const { ((sizes = sizes.substitute(symbols_)), ...); }

  void bind_shape(SymbolicShape& shape) const {
    for (Size& size : shape) bind_sizes(size);
  }

  // `tensor` is a Value or a GraphIo.
  void bind_tensor(auto& tensor) const {
    bind_shape(tensor.dynamic_shape);
    tensor.shape = tensor.get_sizes().nominal();
  }

  void bind_operator(Operator& op) const {
    if (auto* reshape = std::get_if<Reshape>(&op)) bind_shape(reshape->shape);
    if (auto* copy = std::get_if<StridedCopy>(&op)) {
      bind_shape(copy->shape);
      bind_sizes(copy->offset);
      for (StridedAxis& axis : copy->axes) bind_sizes(axis.size, axis.stride);
    }
    if (auto* resample = std::get_if<Resample>(&op); resample != nullptr && resample->mappings) {
      for (AxisMapping& mapping : *resample->mappings) bind_sizes(mapping.output_size, mapping.pad_before);
    }
  }

  // The graph's values must be bound already.
  void bind_node(Node& node) const {
    bind_operator(node.op);
    bind_nominal_shape(node.op, graph_.values[node.inputs.front()]);
  }

 private:
  const Graph& graph_;
  std::vector<Size> symbols_;
};

}  // namespace

SymbolicShape make_dynamic_image_shape(Graph& graph, const Shape& shape, bool is_channels_last) {
  SymbolicShape sizes = shape;
  const std::size_t height_axis = is_channels_last ? 1 : 2;
  sizes.at(0) = graph.add_symbol("batch", shape.at(0));
  sizes.at(height_axis) = graph.add_symbol("height", shape.at(height_axis));
  sizes.at(height_axis + 1) = graph.add_symbol("width", shape.at(height_axis + 1));
  return sizes;
}

Graph resize_graph(Graph graph, std::span<const Shape> input_shapes) {
  const Shape sizes = check_input_shapes(graph, input_shapes);
  for (auto [symbol, axis] : std::views::zip(graph.symbols, list_symbol_axes(graph))) symbol.nominal = sizes[axis];
  const SizeBinder binder(graph);
  for (Value& value : graph.values) {
    binder.bind_tensor(value);
    binder.bind_sizes(value.pixel_stride);
  }
  for (GraphIo& io : graph.inputs) binder.bind_tensor(io);
  for (GraphIo& io : graph.outputs) binder.bind_tensor(io);
  for (SizeConstraint& constraint : graph.constraints) binder.bind_sizes(constraint.left, constraint.right);
  for (Node& node : graph.nodes) binder.bind_node(node);
  return graph;
}

std::vector<Shape> find_next_input_shapes(const Graph& graph) {
  constexpr int kMaxIncrement = 256;
  const std::vector<ShapeRule> rules = list_shape_rules(graph);
  Shape symbol_values(std::from_range, graph.symbols | std::views::transform(&SizeSymbol::nominal));
  const auto evaluate_shapes = [&] {
    std::vector<Shape> shapes;
    for (const GraphIo& io : graph.inputs) {
      Shape& shape = shapes.emplace_back();
      for (const Size& size : io.get_sizes()) shape.push_back(size.evaluate(symbol_values));
    }
    return shapes;
  };
  const auto is_valid = [&] {
    return find_violated_rule(rules, Shape(std::from_range, std::views::join(evaluate_shapes()))) == nullptr;
  };
  for (std::int64_t& value : symbol_values) {
    const std::int64_t nominal = value++;
    while (value <= nominal + kMaxIncrement && !is_valid()) ++value;
    if (value > nominal + kMaxIncrement) value = nominal;
  }
  return evaluate_shapes();
}

Operator make_static_operator(const Graph& graph, Operator op) {
  SizeBinder(graph, true).bind_operator(op);
  return op;
}

Model resize_model(const Model& model, std::span<const Shape> input_shapes) {
  Model resized{resize_graph(model.graph, input_shapes), model.layers, model.views};
  const SizeBinder binder(resized.graph);
  for (Layer& layer : resized.layers) binder.bind_node(layer.nodes.front());
  for (BufferView& view : resized.views.aliases | std::views::values) binder.bind_sizes(view.offset);
  return resized;
}

}  // namespace hone
