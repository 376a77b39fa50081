#include "graph/reference/operators.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mdspan>
#include <numeric>
#include <optional>
#include <ranges>
#include <type_traits>
#include <utility>

namespace hone::reference {
namespace {

struct WindowTap {
  std::int64_t index;  // The row-major index within the window.
  std::int64_t pixel;  // The input pixel.
};

// Returns the taps of the output `pixel` that are inside the input image.
std::vector<WindowTap> list_taps(const Graph& graph, const Node& node, std::int64_t pixel) {
  const Shape& input_shape = graph.values[node.inputs[0]].shape;
  const Window window = get_window(node.op);
  const bool is_transposed = is_any_of<ConvTranspose>(node.op);
  const auto find_source = [&](const WindowAxis& axis, std::int64_t position, std::int64_t tap,
                               std::int64_t extent) -> std::optional<std::int64_t> {
    std::int64_t i = position * axis.stride + tap * axis.dilation - axis.pad_before;
    if (is_transposed) {
      const std::int64_t strided = position + axis.pad_before - tap;
      if (strided % axis.stride != 0) return std::nullopt;
      i = strided / axis.stride;
    }
    return i >= 0 && i < extent ? std::optional(i) : std::nullopt;
  };

  const auto [image, output_y, output_x] = unravel_pixel(graph.values[node.output].shape, pixel);
  std::vector<WindowTap> taps;
  for (std::int64_t row = 0; row < window.y.size; ++row) {
    const auto y = find_source(window.y, output_y, row, input_shape[1]);
    if (!y) continue;
    for (std::int64_t column = 0; column < window.x.size; ++column) {
      if (const auto x = find_source(window.x, output_x, column, input_shape[2])) {
        taps.push_back({row * window.x.size + column, (image * input_shape[1] + *y) * input_shape[2] + *x});
      }
    }
  }
  return taps;
}

// Returns the (input pixel, weight) pairs that a Resample interpolates for `pixel`. A padding pixel has none.
auto list_interpolation_sources(const Graph& graph, const Node& node, std::int64_t pixel) {
  const Shape& input_shape = graph.values[node.inputs[0]].shape;
  const auto [image, output_y, output_x] = unravel_pixel(graph.values[node.output].shape, pixel);
  const auto& op = std::get<Resample>(node.op);
  const auto get_weights = [](const InterpolationTap& tap) {
    return std::array<std::pair<int, double>, 2>{{{tap.first, 1.0 - tap.fraction}, {tap.second, tap.fraction}}};
  };
  std::vector<std::pair<std::int64_t, double>> sources;
  for (const auto& [y, y_weight] : get_weights(op.rows[output_y])) {
    for (const auto& [x, x_weight] : get_weights(op.columns[output_x])) {
      if (y_weight * x_weight == 0 || y == InterpolationTap::kFill || x == InterpolationTap::kFill) continue;
      sources.emplace_back((image * input_shape[1] + y) * input_shape[2] + x, y_weight * x_weight);
    }
  }
  return sources;
}

// Independent partial sums allow vectorization without reassociating float additions.
double compute_dot_product(const double* a, const double* b, std::int64_t size) {
  constexpr std::int64_t kLaneCount = 16;
  std::array<double, kLaneCount> sums{};
  std::int64_t i = 0;
  for (; i + kLaneCount <= size; i += kLaneCount) {
    for (std::int64_t lane = 0; lane < kLaneCount; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < size; ++i) sums[0] += a[i] * b[i];
  return std::reduce(sums.begin(), sums.end());
}

std::int64_t compute_dot_product(const std::int16_t* a, const std::int16_t* b, std::int64_t size) {
  constexpr std::int64_t kChunkSize = 32'768;  // A sum of kChunkSize products of 255 * 255 fits in int32.
  std::int64_t total = 0;
  for (std::int64_t start = 0; start < size; start += kChunkSize) {
    std::int32_t sum = 0;
    for (std::int64_t i = start; i < std::min(size, start + kChunkSize); ++i) sum += a[i] * b[i];
    total += sum;
  }
  return total;
}

// Computes a dot product that skips weights of -0. See Conv::has_absent_taps.
double sum_present_taps(const double* patch, std::span<const double> filter) {
  double sum = 0;
  for (const auto& [index, weight] : std::views::enumerate(filter)) {
    if (weight != 0 || !std::signbit(weight)) sum += patch[index] * weight;
  }
  return sum;
}

// For each pixel and output channel, computes sum = (x - x_zero_point) . (w - w_zero_point) over the window, and stores
// convert_sum(sum, pixel, channel).
template <class Stored, class Widened>
PixelMatrix convolve_pixels(const Graph& graph, const Node& node, const Tensor& input, int x_zero_point,
                            PixelIndices pixels, auto convert_sum) {
  const Value& x = graph.values[node.inputs[0]];
  const Value& w = graph.values[node.inputs[1]];
  const std::int64_t pixel_count = std::ssize(pixels);
  const std::int64_t group_depth = w.shape[3];
  const std::int64_t group_count = x.shape[3] / group_depth;
  const std::int64_t filter_count = w.shape[0];
  const std::int64_t depth = count_elements(w.shape) / filter_count;
  const auto subtract_zero_point = [](const Stored* source, std::int64_t size, int zero_point, Widened* destination) {
    for (std::int64_t i = 0; i < size; ++i)
      destination[i] = static_cast<Widened>(static_cast<Widened>(source[i]) - zero_point);
  };

  std::vector<Widened> patch_storage(pixel_count * group_count * depth);
  const std::mdspan patches(patch_storage.data(), pixel_count, group_count, depth);
  const std::int64_t input_pixel_count = count_elements(x.shape) / x.shape[3];
  const std::mdspan image(input.values<Stored>().data(), input_pixel_count, group_count, group_depth);
  for (std::int64_t p = 0; p < pixel_count; ++p) {
    for (const WindowTap& tap : list_taps(graph, node, pixels[p])) {
      for (std::int64_t group = 0; group < group_count; ++group) {
        subtract_zero_point(&image[tap.pixel, group, 0], group_depth, x_zero_point,
                            &patches[p, group, tap.index * group_depth]);
      }
    }
  }
  const std::span<const Stored> weights = graph.get_constant(node.inputs[1]).values<Stored>();
  std::vector<Widened> filter(depth);
  PixelMatrix rows(pixel_count * filter_count);
  for (std::int64_t c = 0; c < filter_count; ++c) {
    subtract_zero_point(&weights[c * depth], depth, w.get_quantization(c).zero_point, filter.data());
    const std::int64_t group = c / (filter_count / group_count);
    for (std::int64_t p = 0; p < pixel_count; ++p) {
      const Widened* patch = &patches[p, group, 0];
      auto sum = compute_dot_product(patch, filter.data(), depth);
      if constexpr (std::is_floating_point_v<Stored>) {
        if (std::isnan(sum) && has_absent_taps(node.op)) sum = sum_present_taps(patch, filter);
      }
      rows[p * filter_count + c] = convert_sum(sum, pixels[p], c);
    }
  }
  return rows;
}

// Evaluates a quantized Conv or Dense with an int32 result.
PixelMatrix evaluate_integer_sums(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                                  PixelIndices pixels) {
  const int zero_point = node.inputs.size() == 3 ? inputs[1].values<std::uint8_t>().front()
                                                 : graph.values[node.inputs[0]].quantization.zero_point;
  const auto wrap_sum = [](std::int64_t sum, std::int64_t /*pixel*/, std::int64_t /*channel*/) {
    return static_cast<PixelMatrix::value_type>(static_cast<std::int32_t>(sum));
  };
  return convolve_pixels<std::uint8_t, std::int16_t>(graph, node, inputs[0], zero_point, pixels, wrap_sum);
}

PixelMatrix evaluate_conv(const Graph& graph, const Node& node, const Tensor& input, PixelIndices pixels) {
  const Value& x = graph.values[node.inputs[0]];
  const Value& w = graph.values[node.inputs[1]];
  const Value& y = graph.values[node.output];
  const Tensor bias = node.inputs.size() == 3 ? graph.get_constant(node.inputs[2]) : Tensor(DType::i32, {y.shape[3]});
  const Shape bias_shape = expand_to_4d(bias.shape());
  const auto get_bias_index = [&](std::int64_t pixel, std::int64_t c) {
    return bias.shape().size() == 1 ? c : (get_broadcast_pixel(bias_shape, y.shape, pixel) * y.shape[3]) + c;
  };
  if (x.type == DType::f32) {
    const auto add_bias = [&](double sum, std::int64_t pixel, std::int64_t c) {
      return static_cast<float>(sum + bias.values<float>()[get_bias_index(pixel, c)]);
    };
    return convolve_pixels<float, double>(graph, node, input, 0, pixels, add_bias);
  }
  const auto requantize_sum = [&](std::int64_t sum, std::int64_t pixel, std::int64_t c) {
    const float multiplier = (x.quantization.scale * w.get_quantization(c).scale) / y.quantization.scale;
    const std::int64_t accumulator = sum + bias.values<std::int32_t>()[get_bias_index(pixel, c)];
    return round_to_quantized(static_cast<float>(accumulator) * multiplier, y);
  };
  return convolve_pixels<std::uint8_t, std::int16_t>(graph, node, input, x.quantization.zero_point, pixels,
                                                     requantize_sum);
}

float reduce_max(std::span<const float> taps, const Value& x, const Value& y) {
  const auto nan = std::ranges::find_if(taps, [](float tap) { return std::isnan(tap); });
  const float maximum = nan != taps.end() ? *nan : std::ranges::max(taps);
  return x.quantization == y.quantization ? maximum : quantize_value(dequantize_value(maximum, x), y);
}

float reduce_mean(std::span<const float> taps, std::int64_t count, const Value& x, const Value& y) {
  double sum = 0;  // The sum is exact for quantized values.
  for (const double tap : taps) sum += tap - x.quantization.zero_point;
  if (get_traits(x.type).is_float) return static_cast<float>(sum / static_cast<double>(count));
  const float multiplier = x.quantization.scale / (y.quantization.scale * static_cast<float>(count));
  return round_to_quantized(static_cast<float>(sum) * multiplier, y);
}

// Returns the divisor of an AveragePool at the output `pixel`.
std::int64_t count_averaged_taps(const AveragePool& op, const Shape& input, const Shape& output, std::int64_t pixel) {
  const auto count_taps = [](const WindowAxis& axis, std::array<int, 2> padding, std::int64_t step, std::int64_t size) {
    return std::ranges::count_if(std::views::iota(0, axis.size), [&](std::int64_t tap) {
      const std::int64_t i = (step * axis.stride) + (tap * axis.dilation) - axis.pad_before;
      return i >= -padding[0] && i < size + padding[1];
    });
  };
  return count_taps(op.window.y, op.counted_padding.y, pixel / output[2] % output[1], input[1]) *
         count_taps(op.window.x, op.counted_padding.x, pixel % output[2], input[2]);
}

PixelMatrix evaluate_pool(const Graph& graph, const Node& node, const Tensor& input, PixelIndices pixels) {
  const Value& x = graph.values[node.inputs[0]];
  const Value& y = graph.values[node.output];
  const auto* average = std::get_if<AveragePool>(&node.op);
  const std::int64_t channel_count = x.shape[3];
  PixelMatrix rows;
  for (const std::int64_t pixel : pixels) {
    const std::vector<WindowTap> taps = list_taps(graph, node, pixel);
    const std::int64_t count = average != nullptr ? count_averaged_taps(*average, x.shape, y.shape, pixel) : 0;
    std::vector<float> values(taps.size());
    for (std::int64_t c = 0; c < channel_count; ++c) {
      for (std::size_t t = 0; t < taps.size(); ++t) values[t] = input.get_float(taps[t].pixel * channel_count + c);
      rows.push_back(average == nullptr ? reduce_max(values, x, y) : reduce_mean(values, count, x, y));
    }
  }
  return rows;
}

PixelMatrix evaluate_resample(const Graph& graph, const Node& node, const Tensor& input, PixelIndices pixels) {
  const std::int64_t channel_count = graph.values[node.output].shape[3];
  PixelMatrix rows;
  for (const std::int64_t pixel : pixels) {
    const auto sources = list_interpolation_sources(graph, node, pixel);
    for (std::int64_t c = 0; c < channel_count; ++c) {
      double sum = sources.empty() ? std::get<Resample>(node.op).fill : 0;
      for (const auto& [source, weight] : sources) sum += weight * input.get_float((source * channel_count) + c);
      rows.push_back(static_cast<float>(sum));
    }
  }
  return rows;
}

PixelMatrix evaluate_softmax(const Tensor& input, std::int64_t channel_count, PixelIndices pixels) {
  PixelMatrix rows;
  rows.reserve(pixels.size() * channel_count);
  for (const std::int64_t pixel : pixels) {
    const auto row = input.values<float>().subspan(pixel * channel_count, channel_count);
    const double maximum = std::ranges::max(row);
    double sum = 0;
    for (const float value : row) sum += std::exp(value - maximum);
    for (const float value : row) rows.push_back(std::exp(value - maximum) / sum);
  }
  return rows;
}

}  // namespace

PixelMatrix evaluate_anchor(const Graph& graph, const Node& node, std::span<const Tensor> inputs, PixelIndices pixels) {
  const Tensor& input = inputs.front();
  const std::int64_t channel_count = graph.values[node.output].shape[3];
  if (has_weights(node.op) && graph.values[node.output].type == DType::i32)
    return evaluate_integer_sums(graph, node, inputs, pixels);
  if (has_weights(node.op)) return evaluate_conv(graph, node, input, pixels);
  if (is_any_of<MaxPool, AveragePool>(node.op)) return evaluate_pool(graph, node, input, pixels);
  if (is_any_of<Resample>(node.op)) return evaluate_resample(graph, node, input, pixels);
  return evaluate_softmax(input, channel_count, pixels);
}

std::vector<std::int64_t> list_source_pixels(const Graph& graph, const Node& node, std::int64_t pixel) {
  std::vector<std::int64_t> pixels;
  if (is_any_of<StridedCopy>(node.op)) {
    pixels = list_source_elements(graph, node, pixel);
    for (std::int64_t& element : pixels) element /= graph.values[node.inputs[0]].shape[3];
  } else if (is_any_of<Resample>(node.op)) {
    for (const auto& [source, weight] : list_interpolation_sources(graph, node, pixel)) pixels.push_back(source);
  } else {
    for (const WindowTap& tap : list_taps(graph, node, pixel)) pixels.push_back(tap.pixel);
  }
  return pixels;
}

}  // namespace hone::reference
