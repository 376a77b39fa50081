#include "generators/weight_matrix.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>

namespace hone::generators {
namespace {

// Returns the original tap that `phase` applies at `tap` of the equivalent convolution, or nullopt if it has none.
std::optional<int> find_original_tap(LayerKind kind, const ConvAxis& axis, const WindowAxis& original, int tap,
                                     int phase) {
  const int index = kind == LayerKind::conv ? tap : phase + (axis.phase_count * (axis.window.size - 1 - tap));
  return index < original.size ? std::optional(index) : std::nullopt;
}

// Transposes one tap's filters x channels block, in strips so that source and destination stay in cache. Merged groups
// form a block-diagonal matrix.
template <class T>
void copy_transposed(const T* source, std::size_t filter_stride, T* destination, const Workload& workload,
                     const ConvShape& shape) {
  constexpr int kStripWidth = 16;
  const int channel_count = workload.input.channels / workload.group_count;
  const int filter_count = workload.output.channels / workload.group_count;
  for (int group = 0; group < workload.group_count; ++group) {
    const int first_row = group * channel_count % shape.input_channels;
    for (int first = group * filter_count, end = first + filter_count; first < end; first += kStripWidth) {
      const int last = std::min(first + kStripWidth, end);
      for (int channel = 0; channel < channel_count; ++channel) {
        T* row = destination + (static_cast<std::size_t>(first_row + channel) * shape.get_column_count());
        for (int filter = first; filter < last; ++filter) row[filter] = source[(filter * filter_stride) + channel];
      }
    }
  }
}

template <class T>
void reorder_weights(std::span<const T> source, std::span<T> destination, const Workload& workload,
                     const ConvShape& shape) {
  const std::size_t channel_count = workload.input.channels / workload.group_count;
  const std::size_t filter_count = workload.output.channels;
  const Window& window = workload.window;
  for (int tap = 0; tap < shape.y.window.size * shape.x.window.size; ++tap) {
    for (int phase = 0; phase < shape.get_phase_count(); ++phase) {
      const auto y =
          find_original_tap(workload.kind, shape.y, window.y, tap / shape.x.window.size, phase / shape.x.phase_count);
      const auto x =
          find_original_tap(workload.kind, shape.x, window.x, tap % shape.x.window.size, phase % shape.x.phase_count);
      if (!y || !x) continue;
      copy_transposed(&source[((*y * window.x.size) + *x) * channel_count], source.size() / filter_count,
                      &destination[((tap * shape.input_channels * shape.get_phase_count()) + phase) * filter_count],
                      workload, shape);
    }
  }
}

}  // namespace

Tensor make_weight_matrix(const Graph& graph, const Layer& layer) {
  const Workload workload = make_workload(graph, layer);
  const ValueId weights = layer.nodes.front().inputs[1];
  const ConvShape shape = make_conv_shape(workload);
  const Tensor& original = graph.get_constant(weights);
  Tensor matrix(original.type(), {shape.get_depth(), shape.get_column_count()});
  if (workload.is_quantized()) {
    for (int column = 0; std::uint8_t& weight : matrix.values<std::uint8_t>()) {
      weight = graph.values[weights].get_quantization(column).zero_point;
      if (++column == workload.output.channels) column = 0;
    }
    reorder_weights(original.values<std::uint8_t>(), matrix.values<std::uint8_t>(), workload, shape);
  } else {
    reorder_weights(original.values<float>(), matrix.values<float>(), workload, shape);
  }
  return matrix;
}

std::vector<std::int32_t> make_weight_index_map(const Workload& workload) {
  const ConvShape shape = make_conv_shape(workload);
  const std::size_t tap_count = static_cast<std::size_t>(workload.window.y.size) * workload.window.x.size;
  std::vector<std::int32_t> indices(tap_count * workload.output.channels *
                                    (workload.input.channels / workload.group_count));
  std::ranges::iota(indices, 0);
  std::vector<std::int32_t> index_map(static_cast<std::size_t>(shape.get_depth()) * shape.get_column_count(),
                                      kNoWeight);
  reorder_weights<std::int32_t>(indices, index_map, workload, shape);
  return index_map;
}

std::int64_t compute_max_filter_norm(const Graph& graph, const Layer& layer) {
  const Workload workload = make_workload(graph, layer);
  if (!workload.is_quantized() || !workload.has_packed_weights()) return 0;
  const ValueId weights = layer.nodes.front().inputs[1];
  const auto values = graph.get_constant(weights).values<std::uint8_t>();
  const std::size_t filter_size = values.size() / workload.output.channels;
  std::int64_t max_norm = 0;
  for (std::size_t first = 0; first < values.size(); first += filter_size) {
    const int zero_point = graph.values[weights].get_quantization(first / filter_size).zero_point;
    std::int64_t sum = 0;
    for (const int value : values.subspan(first, filter_size)) sum += std::abs(value - zero_point);
    max_norm = std::max(max_norm, sum);
  }
  return max_norm;
}

bool is_exact(const Workload& workload, const Schedule& schedule, std::int64_t max_filter_norm) {
  const GemmAlgorithm algorithm = get_algorithm(schedule);
  if (!workload.is_quantized() || !algorithm.is_winograd()) return true;
  const ConvShape shape = make_conv_shape(workload);
  const int divisor = make_winograd_transform(algorithm.winograd_y, shape.y.window, true).divisor *
                      make_winograd_transform(algorithm.winograd_x, shape.x.window, true).divisor;
  const int range_bits = 31 - std::countr_zero(static_cast<unsigned>(divisor));
  return kWinogradInputOffset * max_filter_norm < std::int64_t{1} << range_bits;
}

}  // namespace hone::generators
