#include "graph/passes/filter_cropping.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "graph/passes/passes.h"

namespace hone {
namespace {

// Removes the taps at both ends of `axis` that never read the image, while its padding stays non-negative. Returns the
// number of leading taps removed.
int crop_axis(WindowAxis& axis, const Size& input_size, const Size& output_size) {
  if (!input_size.is_constant()) return 0;
  const std::int64_t last_step = (output_size.nominal() - 1) * axis.stride;
  const int original_size = axis.size;
  for (; axis.size > 1 && axis.pad_before > last_step && axis.pad_before >= axis.dilation; --axis.size)
    axis.pad_before -= axis.dilation;
  const int leading_count = original_size - axis.size;
  const auto is_last_tap_outside = [&] { return axis.get_dilated_size() > axis.pad_before + input_size.nominal(); };
  for (; axis.size > 1 && is_last_tap_outside() && axis.pad_after >= axis.dilation; --axis.size)
    axis.pad_after -= axis.dilation;
  if (axis.size == 1 && original_size > 1) axis.dilation = 1;
  return leading_count;
}

// Returns the taps of the O,H,W,I `weights` that `window` covers from (first_x, first_y).
Tensor crop_weights(const Tensor& weights, const Window& window, int first_y, int first_x) {
  const Shape& shape = weights.shape();
  Tensor cropped(weights.type(), {shape[0], window.y.size, window.x.size, shape[3]});
  const std::size_t tap_bytes = shape[3] * get_element_size(weights.type());
  auto destination = cropped.bytes().begin();
  for (std::int64_t filter = 0; filter < shape[0]; ++filter) {
    for (int y = first_y; y < first_y + window.y.size; ++y) {
      const std::size_t first_tap = (((filter * shape[1]) + y) * shape[2]) + first_x;
      destination =
          std::ranges::copy(weights.bytes().subspan(first_tap * tap_bytes, window.x.size * tap_bytes), destination).out;
    }
  }
  return cropped;
}

}  // namespace

Graph crop_filters(Graph graph) {
  for (Node& node : graph.nodes) {
    auto* conv = std::get_if<Conv>(&node.op);
    if (conv == nullptr) continue;
    const SymbolicShape input = graph.values[node.inputs[0]].get_sizes();
    const SymbolicShape output = graph.values[node.output].get_sizes();
    Window window = conv->window;
    const int first_y = crop_axis(window.y, input[1], output[1]);
    const int first_x = crop_axis(window.x, input[2], output[2]);
    // The product of the padding and a weight that is not finite would be NaN.
    if (window == conv->window || !is_finite(graph.get_constant(node.inputs[1]))) continue;
    Value weights = graph.values[node.inputs[1]];
    weights.constant = crop_weights(graph.get_constant(node.inputs[1]), window, first_y, first_x);
    weights.shape = weights.constant->shape();
    conv->window = window;
    node.inputs[1] = graph.values.size();
    graph.values.push_back(std::move(weights));
  }
  return eliminate_dead_code(std::move(graph));
}

}  // namespace hone
