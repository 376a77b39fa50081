// Passes that fold a node into the weights of its producer.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "graph/passes/passes.h"

namespace hone {
namespace {

// The function x * factor + offset.
struct AffineTransform {
  double factor = 1;
  double offset = 0;
};

std::optional<AffineTransform> match_affine(const Elementwise& op, double constant) {
  using enum ElementwiseOp;
  if (op.kind == add) return AffineTransform{1, constant};
  if (op.kind == sub) return op.is_reversed ? AffineTransform{-1, constant} : AffineTransform{1, -constant};
  if (op.kind == mul) return AffineTransform{constant, 0};
  if (op.kind == div && !op.is_reversed) return AffineTransform{1 / constant, 0};
  return std::nullopt;
}

// Returns one transform per channel, or none unless `node` is a finite affine function of float32 values.
std::vector<AffineTransform> match_affine(const Graph& graph, const Node& node) {
  const Value& result = graph.values[node.output];
  const Value& operand = graph.values[node.inputs.back()];
  const bool is_float32 = result.type == DType::f32 && graph.values[node.inputs[0]].type == DType::f32;
  if (!is_elementwise(node.op) || !is_float32 || !operand.constant || operand.type != DType::f32 ||
      count_elements(operand.shape) != expand_to_4d(operand.shape)[3]) {
    return {};
  }
  std::vector<AffineTransform> transforms;
  for (std::size_t c = 0; std::cmp_less(c, result.shape[3]); ++c) {
    const auto get_operand = [&](std::size_t i) -> double {
      const auto values = graph.get_constant(node.inputs[i]).values<float>();
      return values[c % values.size()];
    };
    std::optional<AffineTransform> transform;
    if (const auto* norm = std::get_if<BatchNorm>(&node.op)) {
      const double factor = get_operand(1) / std::sqrt(get_operand(4) + norm->epsilon);
      transform = {factor, get_operand(2) - (get_operand(3) * factor)};
    } else {
      transform = match_affine(std::get<Elementwise>(node.op), get_operand(1));
    }
    if (!transform || !std::isfinite(transform->factor + transform->offset)) return {};
    transforms.push_back(*transform);
  }
  return transforms;
}

// Appends a constant without checking the size limits, which apply only to the user's model.
ValueId append_constant(Graph& graph, std::string name, const Tensor& data, Quantization quantization = {}) {
  graph.values.push_back({std::move(name), data.type(), data.shape(), quantization, data});
  return graph.values.size() - 1;
}

bool fold_affine_op(Graph& graph, Node& producer, const Node& node) {
  const std::vector<AffineTransform> transforms = match_affine(graph, node);
  if (transforms.empty()) return false;
  const Tensor& original = graph.get_constant(producer.inputs[1]);
  Tensor weights(DType::f32, original.shape());
  const std::size_t depth = weights.values<float>().size() / transforms.size();
  for (std::size_t c = 0; c < transforms.size(); ++c) {
    const auto scale_weight = [factor = transforms[c].factor](float w) { return static_cast<float>(w * factor); };
    const auto filter = original.values<float>().subspan(c * depth, depth);
    std::ranges::transform(filter, &weights.values<float>()[c * depth], scale_weight);
  }
  const Tensor old_bias = producer.inputs.size() == 3 ? graph.get_constant(producer.inputs[2])
                                                      : Tensor(DType::f32, {std::ssize(transforms)});
  Tensor bias(DType::f32, old_bias.shape());
  for (std::size_t i = 0; i < bias.values<float>().size(); ++i) {
    const auto [factor, offset] = transforms[i % transforms.size()];
    bias.values<float>()[i] = static_cast<float>((factor * old_bias.values<float>()[i]) + offset);
  }
  const std::string name = graph.values[producer.output].name;
  producer.inputs = {producer.inputs[0], append_constant(graph, name + ".folded_weight", weights),
                     append_constant(graph, name + ".folded_bias", bias)};
  return true;
}

// If `fold_node` returns true for the only consumer of a node with weights, the producer replaces that consumer.
Graph fold_into_producers(Graph graph, bool (*fold_node)(Graph& graph, Node& producer, const Node& node)) {
  std::vector<int> use_counts = graph.count_uses();
  std::map<ValueId, std::size_t> producers;  // Node indices, by output value.
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto entry = producers.find(node.inputs[0]);
    Node* producer = entry != producers.end() && use_counts[entry->first] == 1 ? &graph.nodes[entry->second] : nullptr;
    const ValueId old_weights = producer != nullptr ? producer->inputs[1] : 0;
    if (producer == nullptr || !fold_node(graph, *producer, node)) {
      const bool is_integer_sum = graph.values[node.output].type == DType::i32;
      // Folding would change the -0 weights that mark absent taps.
      if (has_weights(node.op) && !has_absent_taps(node.op) && !is_integer_sum)
        producers[node.output] = graph.nodes.size();
      graph.nodes.push_back(std::move(node));
      continue;
    }
    // Free the old weights immediately, so that peak memory stays at one copy of the model.
    if (--use_counts[old_weights] == 0) graph.values[old_weights].constant.reset();
    use_counts.resize(graph.values.size(), 1);
    graph.values[node.output].name = graph.values[producer->output].name;
    producer->output = node.output;
    producers[producer->output] = entry->second;
  }
  return eliminate_dead_code(std::move(graph));
}

// If `op` is a depth-to-space, returns the 3-D shape into which it splits the input channels, and the permutation of
// that shape to (phase y, phase x, channel).
std::optional<std::pair<Shape, std::vector<int>>> match_depth_to_space(const SymbolicShape& input,
                                                                       const StridedCopy& op) {
  const std::int64_t block_size = op.shape[1].nominal() / input[1].nominal();
  const std::int64_t channel_count = op.shape[3].nominal();
  if (block_size < 2 ||
      op.shape != SymbolicShape{input[0], block_size * input[1], block_size * input[2], channel_count} ||
      block_size * block_size * channel_count != input[3]) {
    return std::nullopt;
  }
  // ONNX calls the two channel orders DCR and CRD.
  const SymbolicShape dcr_view{input[0] * input[1], input[2], block_size, block_size, channel_count};
  const SymbolicShape crd_view{input[0] * input[1], input[2], channel_count, block_size, block_size};
  if (op == make_strided_copy(dcr_view, std::array{0, 2, 1, 3, 4}, op.shape)) {
    return {{{block_size, block_size, channel_count}, {0, 1, 2}}};
  }
  if (op != make_strided_copy(crd_view, std::array{0, 3, 1, 4, 2}, op.shape)) return std::nullopt;
  return {{{channel_count, block_size, block_size}, {1, 2, 0}}};
}

// Maps tap t of phase p to tap (size - 1 - t) * block_size + p. The axes of `filters` are phase y, phase x, output
// channel, y, x and input channel.
Tensor interleave_phases(const Tensor& filters) {
  const Shape& shape = filters.shape();
  const Tensor ordered = transpose_tensor(filters, std::array{2, 3, 4, 0, 1, 5});
  Tensor flipped(filters.type(), ordered.shape());
  const std::size_t tap_count = shape[3] * shape[4];
  const std::size_t tap_bytes = ordered.bytes().size() / shape[2] / tap_count;
  for (std::size_t i = 0; i < shape[2] * tap_count; ++i) {
    const std::size_t mirrored_index = (i / tap_count * tap_count) + (tap_count - 1 - (i % tap_count));
    std::ranges::copy(ordered.bytes().subspan(i * tap_bytes, tap_bytes), &flipped.bytes()[mirrored_index * tap_bytes]);
  }
  return transpose_tensor(flipped, std::array{0, 1, 3, 2, 4, 5})
      .reshape({shape[2], shape[3] * shape[0], shape[4] * shape[1], shape[5]});
}

bool fold_pixel_shuffle(Graph& graph, Node& producer, const Node& node) {
  const auto* conv = std::get_if<Conv>(&producer.op);
  const auto* copy = std::get_if<StridedCopy>(&node.op);
  const auto is_foldable_axis = [](const WindowAxis& axis) {
    return axis.stride == 1 && axis.dilation == 1 && std::max(axis.pad_before, axis.pad_after) < axis.size;
  };
  const auto is_per_tensor = [&](ValueId input) { return graph.values[input].per_channel.empty(); };
  if (conv == nullptr || copy == nullptr || conv->group_count > 1 || !is_foldable_axis(conv->window.y) ||
      !is_foldable_axis(conv->window.x) || !std::ranges::all_of(producer.inputs, is_per_tensor)) {
    return false;
  }
  const auto match = match_depth_to_space(graph.values[producer.output].get_sizes(), *copy);
  if (!match) return false;

  auto [view, order] = *match;
  const auto permute_filters = [&](ValueId id) {
    return transpose_tensor(graph.get_constant(id).reshape(view), order);
  };
  const auto replace_constant = [&](ValueId& id, const Tensor& data) {
    id = append_constant(graph, graph.values[id].name + ".by_phase", data, graph.values[id].quantization);
  };
  if (producer.inputs.size() == 3) replace_constant(producer.inputs[2], permute_filters(producer.inputs[2]));
  view.append_range(std::span(graph.values[producer.inputs[1]].shape).subspan(1));
  order.insert(order.end(), {3, 4, 5});
  replace_constant(producer.inputs[1], interleave_phases(permute_filters(producer.inputs[1])));

  const auto upscale_axis = [block_size = static_cast<int>(view[1])](const WindowAxis& axis) {
    return WindowAxis{axis.size * block_size, block_size, (axis.size - 1 - axis.pad_before) * block_size,
                      (axis.size - 1 - axis.pad_after) * block_size};
  };
  producer.op = ConvTranspose{{upscale_axis(conv->window.y), upscale_axis(conv->window.x)}};
  return true;
}

}  // namespace

Graph fold_affine_ops(Graph graph) { return fold_into_producers(std::move(graph), fold_affine_op); }
Graph fold_depth_to_space(Graph graph) { return fold_into_producers(std::move(graph), fold_pixel_shuffle); }

}  // namespace hone
