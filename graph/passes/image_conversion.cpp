#include "graph/passes/image_conversion.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <ranges>
#include <span>
#include <utility>

#include "graph/passes/passes.h"
#include "support/text.h"

namespace hone {
namespace {

constexpr std::array kMaxPixelValue{255.0F};

using AxisOrder = std::array<int, 4>;
constexpr AxisOrder kToInterleaved{0, 2, 3, 1};
constexpr AxisOrder kToPlanar{0, 3, 1, 2};

StridedCopy permute_axes(const SymbolicShape& shape, const AxisOrder& order) {
  return make_transpose(shape, {order.begin(), order.end()});
}

struct FloatImage {
  std::size_t index = 0;  // The index of the graph input or output.
  bool is_planar = false;
  SymbolicShape pixel_shape;  // The sizes as N,H,W,3.
};

// `kind` is "input" or "output".
std::vector<FloatImage> find_float_images(const Graph& graph, std::span<const GraphIo> ios, std::string_view kind) {
  std::vector<FloatImage> images;
  std::vector<std::string> descriptions;
  for (std::size_t index = 0; index < ios.size(); ++index) {
    const SymbolicShape sizes = ios[index].get_sizes();
    const DType type = graph.values[ios[index].value].type;
    descriptions.push_back(fmt::format("'{}' is {} {}", escape_for_terminal(ios[index].name), to_string(type),
                                       to_string(sizes.nominal())));
    if (!get_traits(type).is_float || sizes.size() != 4 || (sizes[1] != 3 && sizes[3] != 3)) continue;
    if (sizes[1] == sizes[3]) {
      throw UserError(fmt::format("--image-{} cannot identify the channel axis, as {}. Use another --shape.", kind,
                                  descriptions.back()));
    }
    const bool is_planar = sizes[1] == 3;
    images.push_back({index, is_planar, is_planar ? permute_axes(sizes, kToInterleaved).shape : sizes});
  }
  if (images.empty()) {
    throw UserError(fmt::format("--image-{0} needs a float {0} that is Nx3xHxW or NxHxWx3, but {1}.", kind,
                                truncate_list(descriptions)));
  }
  return images;
}

ValueId apply_constant(Graph& graph, const std::string& name, ElementwiseOp kind, ValueId x,
                       std::span<const float> values, DType type = DType::f32) {
  Tensor tensor(DType::f32, {std::ssize(values)});
  std::ranges::copy(values, tensor.values<float>().begin());
  const ValueId constant = graph.add_constant(name + ".constant", std::move(tensor));
  return graph.add_node(name, Elementwise{kind}, {x, constant}, {}, type);
}

ValueId convert_type(Graph& graph, const std::string& name, ValueId x, DType type) {
  return graph.values[x].type == type ? x : graph.add_node(name, kIdentity, {x}, {}, type);
}

// Whether `node` permutes the axes of a whole tensor of `shape` by `order`, whatever the shapes of its values.
bool is_transpose(const Graph& graph, const Node& node, const SymbolicShape& shape, const AxisOrder& order) {
  const auto* copy = std::get_if<StridedCopy>(&node.op);
  return copy != nullptr && copy->offset == 0 && copy->axes == permute_axes(shape, order).axes &&
         multiply_all(graph.values[node.inputs[0]].get_sizes()) == multiply_all(shape);
}

// Replaces each Reshape that keeps its operand's sizes by that operand.
void bypass_identity_reshapes(Graph& graph) {
  std::vector<ValueId> sources(std::from_range, std::views::iota(0UZ, graph.values.size()));
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) input = sources[input];
    const auto* reshape = std::get_if<Reshape>(&node.op);
    if (reshape != nullptr && reshape->shape == graph.values[node.inputs[0]].get_sizes())
      sources[node.output] = node.inputs[0];
  }
  for (GraphIo& io : graph.outputs) io.value = sources[io.value];
}

ValueId normalize_pixels(Graph& graph, const std::string& name, ValueId pixels,
                         const PixelNormalization& normalization) {
  using enum ElementwiseOp;
  const auto& [mean, standard_deviation] = normalization;
  ValueId x = apply_constant(graph, name + ".scaled", div, convert_type(graph, name + ".pixels", pixels, DType::f32),
                             kMaxPixelValue);
  if (mean != PixelNormalization{}.mean) x = apply_constant(graph, name + ".centered", sub, x, mean);
  if (standard_deviation == PixelNormalization{}.standard_deviation) return x;
  return apply_constant(graph, name + ".normalized", div, x, standard_deviation);
}

void convert_input(Graph& graph, const FloatImage& image, const PixelNormalization& normalization) {
  const GraphIo original = graph.inputs[image.index];
  std::vector<Node> consumers = std::exchange(graph.nodes, {});
  const ValueId pixels = graph.add_input(original.name, DType::u8, image.pixel_shape);
  graph.inputs[image.index] = graph.inputs.back();
  graph.inputs.pop_back();
  const ValueId normalized =
      convert_type(graph, original.name + ".converted", normalize_pixels(graph, original.name, pixels, normalization),
                   graph.values[original.value].type);

  const SymbolicShape sizes = graph.values[original.value].get_sizes();
  const Operator restore_layout =
      image.is_planar ? Operator{make_strided_copy(image.pixel_shape, kToPlanar, sizes)} : Reshape{sizes};
  graph.nodes.push_back({restore_layout, {normalized}, original.value});
  for (Node& node : consumers) {
    if (image.is_planar && node.inputs[0] == original.value &&
        is_transpose(graph, node, original.get_sizes(), kToInterleaved)) {
      node = {Reshape{graph.values[node.output].get_sizes()}, {normalized}, node.output};
    }
    graph.nodes.push_back(std::move(node));
  }
  for (FixedAxis& fixed : graph.fixed_axes) {
    if (image.is_planar && fixed.input == image.index) fixed.axis = kToPlanar.at(fixed.axis);
  }
}

// Returns the copy that yields the N,3,H,W result of `copy` as `pixel_shape`, if one does.
std::optional<StridedCopy> interleave_result(const StridedCopy& copy, const SymbolicShape& pixel_shape) {
  const Size plane_size = pixel_shape[1] * pixel_shape[2];
  const Size image_size = plane_size * pixel_shape[3];
  std::optional<std::vector<StridedAxis>> axes = split_axes(copy.axes, plane_size);
  if (axes) axes = split_axes(*axes, image_size);
  if (!axes) return std::nullopt;
  auto first_axis = axes->end();
  Size count = 1;
  const auto find_inner_axes = [&, begin = axes->begin()](const Size& inner_count) {
    while (count != inner_count && first_axis != begin) count *= (--first_axis)->size;
    return first_axis;
  };
  const auto plane_axes = find_inner_axes(plane_size);
  const auto image_axes = find_inner_axes(image_size);
  if (count != image_size) return std::nullopt;
  std::rotate(image_axes, plane_axes, axes->end());
  return StridedCopy{pixel_shape, merge_axes(*axes), copy.offset};
}

// Returns a value with the elements of the planar `output` in N,H,W,3 order, if that needs no additional copy.
std::optional<ValueId> interleave_output(Graph& graph, const GraphIo& output, const SymbolicShape& pixel_shape) {
  const auto producer = std::ranges::find(graph.nodes, output.value, &Node::output);
  const auto* copy = producer != graph.nodes.end() ? std::get_if<StridedCopy>(&producer->op) : nullptr;
  if (copy == nullptr) return std::nullopt;
  if (is_transpose(graph, *producer, pixel_shape, kToPlanar)) return producer->inputs[0];
  const std::optional<StridedCopy> interleaving = interleave_result(*copy, pixel_shape);
  if (!interleaving) return std::nullopt;
  return graph.add_node(graph.values[output.value].name, *interleaving, producer->inputs);
}

void convert_output(Graph& graph, const FloatImage& image) {
  const GraphIo original = graph.outputs[image.index];
  const std::optional<ValueId> interleaved =
      image.is_planar ? interleave_output(graph, original, image.pixel_shape) : original.value;
  ValueId x = convert_type(graph, original.name + ".float32", interleaved.value_or(original.value), DType::f32);
  x = apply_constant(graph, original.name + ".pixels", ElementwiseOp::mul, x, kMaxPixelValue, DType::u8);
  if (!interleaved)
    x = graph.add_node(original.name + ".interleaved", permute_axes(original.get_sizes(), kToInterleaved), {x});
  graph.add_output(original.name, x, image.pixel_shape);
  graph.outputs[image.index] = graph.outputs.back();
  graph.outputs.pop_back();
}

}  // namespace

Graph convert_image_inputs(Graph graph, const PixelNormalization& normalization) {
  for (const FloatImage& image : find_float_images(graph, graph.inputs, "input"))
    convert_input(graph, image, normalization);
  bypass_identity_reshapes(graph);
  return eliminate_dead_code(std::move(graph));
}

Graph convert_image_outputs(Graph graph) {
  for (const FloatImage& image : find_float_images(graph, graph.outputs, "output")) convert_output(graph, image);
  return eliminate_dead_code(std::move(graph));
}

}  // namespace hone
