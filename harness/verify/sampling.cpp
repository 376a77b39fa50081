#include "harness/verify/sampling.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <utility>

#include "graph/reference/evaluator.h"
#include "harness/verify/random_inputs.h"
#include "support/random.h"

namespace hone::harness {

std::vector<std::int64_t> sample_pixels(const Graph& graph, const Layer& layer, double multiply_adds,
                                        LineSampling lines) {
  const Value& output = graph.values[layer.output];
  const std::int64_t pixel_count = count_pixels(output);
  const std::int64_t budget = compute_pixel_budget(graph, layer, multiply_adds);
  if (budget >= pixel_count) return make_pixel_range(0, pixel_count);

  constexpr std::int64_t kMinSegmentLength = 8;
  const bool is_full = lines == LineSampling::full;
  const std::int64_t max_length = is_full ? pixel_count : std::max(budget / 16, kMinSegmentLength);
  const std::int64_t image_count = output.shape[0];
  const std::int64_t height = output.shape[1];
  const std::int64_t width = output.shape[2];
  SplitMix64 random(count_elements(output.shape));
  std::set<std::int64_t> selected;
  const auto draw_index = [&](std::int64_t end) { return static_cast<std::int64_t>(random() % end); };
  const auto add_segment = [&](std::int64_t line_start, std::int64_t stride, std::int64_t line_length) {
    const std::int64_t length = std::min(line_length, max_length);
    const std::int64_t first = draw_index(line_length - length + 1);
    for (std::int64_t i = first; i < first + length; ++i) selected.insert(line_start + (i * stride));
  };
  const auto add_row_and_column = [&](std::int64_t image, std::int64_t y, std::int64_t x) {
    add_segment(((image * height) + y) * width, 1, width);
    add_segment((image * height * width) + x, width, height);
  };
  const auto add_edges = [&](std::int64_t image) {
    add_row_and_column(image, 0, 0);
    add_row_and_column(image, height - 1, width - 1);
  };
  for (std::int64_t image = 0; image < image_count; ++image) {
    for (const std::int64_t corner_row : {image * height, ((image + 1) * height) - 1}) {
      selected.insert({corner_row * width, ((corner_row + 1) * width) - 1});
    }
    if (is_full) add_edges(image);
  }
  if (!is_full) add_edges(draw_index(image_count));

  const std::int64_t target_count = is_full ? std::ssize(selected) + budget : budget;
  if (target_count >= pixel_count) return make_pixel_range(0, pixel_count);
  do {
    const std::int64_t image = draw_index(image_count);
    const std::int64_t y = draw_index(height);
    add_row_and_column(image, y, draw_index(width));
  } while (std::ssize(selected) < target_count - (budget / 2));
  while (std::ssize(selected) < target_count) selected.insert(draw_index(image_count * height * width));
  return {selected.begin(), selected.end()};
}

std::int64_t compute_pixel_budget(const Graph& graph, const Layer& layer, double multiply_adds) {
  // Gathering, rounding and comparing are not vectorized, so their cost is given in equivalent multiply-adds.
  constexpr std::int64_t kCostPerElement = 128;
  constexpr std::int64_t kCostPerPixel = 16384;
  const std::int64_t channel_count = graph.values[layer.output].shape.back();
  const std::int64_t pixel_cost = count_ops_per_pixel(graph, layer) + (kCostPerElement * channel_count) + kCostPerPixel;
  return std::max<std::int64_t>(static_cast<std::int64_t>(multiply_adds) / pixel_cost, 1);
}

std::int64_t count_pixels(const Value& value) { return count_elements(value.shape) / value.shape.back(); }

std::int64_t get_pixel_bytes(const Value& value) {
  return value.shape.back() * static_cast<std::int64_t>(get_element_size(value.type));
}

std::int64_t get_pixel_stride_bytes(const Value& value) {
  return value.get_pixel_stride() * static_cast<std::int64_t>(get_element_size(value.type));
}

element_type to_element_type(DType type) {
  // The element types are in the order of DType.
  constexpr std::array<element_type, kDTypeTraits.size()> kElementTypes{
      ELEMENT_F32, ELEMENT_U8, ELEMENT_I32, ELEMENT_I8, ELEMENT_I64, ELEMENT_BOOL, ELEMENT_F16};
  return kElementTypes.at(std::to_underlying(type));
}

Tensor evaluate_on_random_inputs(const Model& model, std::span<const std::int64_t> pixels) {
  const Layer& layer = model.layers.front();
  std::vector<Tensor> inputs;
  for (const std::vector<std::int64_t>& input_pixels : find_input_pixels(model.graph, layer, pixels)) {
    const Value& value = model.graph.values[layer.inputs[inputs.size()]];
    const std::int64_t pixel_bytes = get_pixel_bytes(value);
    const random_range range = select_layer_input_range(model.graph, layer.inputs[inputs.size()]);
    Tensor input(value.type, value.shape);
    for (const std::int64_t pixel : input_pixels) {
      fill_random_values(&input.bytes()[pixel * pixel_bytes], pixel * get_pixel_stride_bytes(value), pixel_bytes,
                         to_element_type(value.type), range, inputs.size());
    }
    inputs.push_back(std::move(input));
  }
  return evaluate_pixels(model.graph, layer, inputs, pixels);
}

std::vector<std::int64_t> make_pixel_range(std::int64_t first, std::int64_t end) {
  return std::ranges::to<std::vector>(std::views::iota(first, end));
}

}  // namespace hone::harness
