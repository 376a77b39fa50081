#include "graph/reference/evaluator.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <future>
#include <numeric>
#include <ranges>
#include <stdexcept>

#include "graph/passes/fusion.h"
#include "graph/reference/operators.h"
#include "graph/reference/tensor_operators.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/machine_lock.h"
#include "support/process.h"

namespace hone {
namespace {

// A block is large enough to amortize reading the weights, and small enough for its input patches to stay in cache.
constexpr std::size_t kPixelsPerBlock = 16;

void parallel_for(std::size_t task_count, const std::function<void(std::size_t)>& task) {
  static const auto core_count = static_cast<std::size_t>(count_usable_cores());
  const MachineLock lock(MachineLock::Mode::shared);
  std::atomic<std::size_t> next_index = 0;
  const auto run_tasks = [&] {
    for (std::size_t i = next_index++; i < task_count; i = next_index++) {
      throw_if_interrupted();
      task(i);
    }
  };
  std::vector<std::future<void>> workers;
  for (std::size_t i = 1; i < std::min(core_count, task_count); ++i)
    workers.push_back(std::async(std::launch::async, run_tasks));
  run_tasks();
  for (std::future<void>& worker : workers) worker.get();
}

// Returns the pixels x channels result of `anchor`, which is a TensorOperator. `inputs` starts with its activations.
Tensor evaluate_tensor_operator(const Graph& graph, const Node& anchor, std::span<const Tensor> inputs,
                                PixelIndices block) {
  const Value& result = graph.values[anchor.output];
  reference::NodeCall call{.shape = result.shape, .pixels = block};
  auto next_input = inputs.begin();
  for (const ValueId id : anchor.inputs) {
    const Value& operand = graph.values[id];
    call.operands.push_back(
        (operand.constant ? *operand.constant : *next_input++).reshape(expand_to_4d(operand.shape)));
  }
  Tensor rows(result.type, {std::ssize(block), result.shape[3]});
  std::visit(
      [&]<class T>(const T& op) {
        if constexpr (IsTensorOperator<T>) reference::evaluate_operator(op, call, rows);
      },
      anchor.op);
  return rows;
}

// Returns the number of a layer's inputs that precede those of its epilogue.
std::size_t count_anchor_inputs(const Graph& graph, const Node& anchor) {
  if (is_elementwise(anchor.op)) return 1;
  return std::ranges::count_if(anchor.inputs, [&](ValueId id) { return !graph.values[id].constant; });
}

// Returns the pixels x channels result of `anchor`, or its first operand if `anchor` is elementwise.
Tensor evaluate_anchor(const Graph& graph, const Node& anchor, std::span<const Tensor> inputs, PixelIndices block) {
  const Value& result = graph.values[anchor.output];
  if (is_elementwise(anchor.op)) return reference::copy_rows(inputs[0], result.shape[3], block);
  if (is_tensor_operator(anchor.op)) return evaluate_tensor_operator(graph, anchor, inputs, block);
  if (is_view(anchor.op) || is_any_of<StridedCopy>(anchor.op))
    return reference::evaluate_copy(graph, anchor, inputs, block);
  const reference::PixelMatrix values = reference::evaluate_anchor(graph, anchor, inputs, block);
  Tensor rows(result.type, {std::ssize(block), result.shape[3]});
  visit_dtype(result.type, [&]<class T> {
    std::ranges::transform(values, rows.values<T>().begin(), [](double value) { return static_cast<T>(value); });
  });
  return rows;
}

Tensor evaluate_block(const Graph& graph, const Layer& layer, std::span<const Tensor> inputs, PixelIndices block) {
  const Node& anchor = layer.nodes.front();
  Tensor rows = evaluate_anchor(graph, anchor, inputs, block);
  std::size_t next_input = count_anchor_inputs(graph, anchor);
  for (const Node& node : layer.nodes) {
    if (!is_elementwise(node.op)) continue;
    const std::optional<Tensor>& constant = graph.values[node.inputs.back()].constant;
    const Tensor other = node.inputs.size() == 2 && !constant ? inputs[next_input++] : constant.value_or(Tensor());
    rows = reference::apply_elementwise(graph, node, rows, other, block);
  }
  return rows;
}

std::int64_t count_pixels(const Value& value) { return count_elements(value.shape) / value.shape[3]; }

void check_arguments(const Graph& graph, const Layer& layer, std::span<const Tensor> inputs, PixelIndices pixels) {
  const auto is_matching_tensor = [&](const Tensor& tensor, ValueId id) {
    const Value& value = graph.values[id];
    return tensor.type() == value.type && count_elements(tensor.shape()) == count_elements(value.shape);
  };
  const std::int64_t pixel_count = count_pixels(graph.values[layer.output]);
  if (!std::ranges::equal(inputs, layer.inputs, is_matching_tensor) ||
      !std::ranges::all_of(pixels, [pixel_count](std::int64_t pixel) { return pixel >= 0 && pixel < pixel_count; })) {
    throw std::logic_error(fmt::format("inputs or pixels do not match layer '{}'", layer.name));
  }
}

std::vector<std::int64_t> sort_unique_pixels(std::vector<std::int64_t> pixels) {
  std::ranges::sort(pixels);
  pixels.erase(std::ranges::unique(pixels).begin(), pixels.end());
  return pixels;
}

}  // namespace

Tensor evaluate_pixels(const Graph& graph, const Layer& layer, std::span<const Tensor> inputs, PixelIndices pixels) {
  check_arguments(graph, layer, inputs, pixels);
  const Value& output = graph.values[layer.output];
  Tensor result(output.type, {std::ssize(pixels), output.shape[3]});
  parallel_for(ceil_div(pixels.size(), kPixelsPerBlock), [&](std::size_t block) {
    const std::size_t first = block * kPixelsPerBlock;
    const Tensor rows = evaluate_block(graph, layer, inputs, std::views::take(pixels.subspan(first), kPixelsPerBlock));
    std::ranges::copy(rows.bytes(), &result.bytes()[first * output.shape[3] * get_element_size(output.type)]);
  });
  return result;
}

std::vector<std::vector<std::int64_t>> find_input_pixels(const Graph& graph, const Layer& layer, PixelIndices pixels) {
  const Node& anchor = layer.nodes.front();
  std::vector<std::vector<std::int64_t>> input_pixels;
  // A tensor operator may read any pixel of its inputs, unless it works within a pixel.
  if (!is_tensor_operator(anchor.op) || is_any_of<Normalize, LocalSquareSum, TopK>(anchor.op)) {
    std::vector<std::int64_t> sources;
    for (const std::int64_t pixel : pixels)
      sources.append_range(sort_unique_pixels(reference::list_source_pixels(graph, anchor, pixel)));
    input_pixels.push_back(sort_unique_pixels(std::move(sources)));
  }
  while (input_pixels.size() < count_anchor_inputs(graph, anchor)) {
    const Value& input = graph.values[layer.inputs[input_pixels.size()]];
    input_pixels.emplace_back(std::from_range, std::views::iota(0L, count_pixels(input)));
  }
  for (const ValueId input : std::span(layer.inputs).subspan(input_pixels.size())) {
    std::vector<std::int64_t> operand_pixels(pixels.begin(), pixels.end());
    for (std::int64_t& pixel : operand_pixels) {
      pixel = reference::get_broadcast_pixel(graph.values[input].shape, graph.values[layer.output].shape, pixel);
    }
    input_pixels.push_back(sort_unique_pixels(std::move(operand_pixels)));
  }
  return input_pixels;
}

std::vector<Tensor> evaluate_graph(const Graph& graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    throw UserError(fmt::format("the model has {} inputs, but {} were given.", graph.inputs.size(), inputs.size()));
  }
  std::vector<Tensor> tensors(graph.values.size());
  for (const auto& [io, input] : std::views::zip(graph.inputs, inputs)) {
    const DType type = graph.values[io.value].type;
    if (input.type() != type || input.shape() != io.shape) {
      throw UserError(fmt::format("input '{}' must be {} {}, but is {} {}.", io.name, to_string(type),
                                  to_string(io.shape), to_string(input.type()), to_string(input.shape())));
    }
    tensors[io.value] = input;
  }

  const MachineLock lock(MachineLock::Mode::shared);
  std::vector<int> remaining_use_counts = graph.count_uses();
  for (const Node& node : graph.nodes) {
    const Layer layer = make_single_node_layer(graph, node);
    std::vector<Tensor> operands;
    operands.reserve(layer.inputs.size());
    for (const ValueId input : layer.inputs) {
      operands.push_back(tensors[input]);
      if (--remaining_use_counts[input] == 0) tensors[input] = {};
    }
    std::vector<std::int64_t> pixels(count_pixels(graph.values[node.output]));
    std::ranges::iota(pixels, 0L);
    tensors[node.output] = evaluate_pixels(graph, layer, operands, pixels);
  }

  const auto get_output = [&](const GraphIo& io) { return tensors[io.value].reshape(io.shape); };
  return std::ranges::to<std::vector>(graph.outputs | std::views::transform(get_output));
}

std::int64_t count_ops_per_pixel(const Graph& graph, const Layer& layer) {
  const Node& anchor = layer.nodes.front();
  if (has_weights(anchor.op) || is_any_of<MatMul>(anchor.op))
    return count_elements(graph.values[anchor.inputs[1]].shape);
  const std::int64_t channel_count = graph.values[layer.output].shape[3];
  const Shape& input = graph.values[anchor.inputs[0]].shape;
  if (is_any_of<Attention>(anchor.op)) return graph.values[anchor.inputs[1]].shape[2] * (input[3] + channel_count);
  if (const auto* reduce = std::get_if<Reduce>(&anchor.op)) return channel_count * input[reduce->axis];
  if (is_any_of<TopK>(anchor.op)) return input[3];
  const Window window = get_window(anchor.op);
  return channel_count * window.y.size * window.x.size;
}

}  // namespace hone
