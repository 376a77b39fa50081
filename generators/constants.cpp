#include "generators/constants.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <ranges>
#include <utility>
#include <variant>

#include "generators/weight_matrix.h"
#include "runtime/resampling.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

// Writes a layer's parameter buffer in the layout that ParameterLayout describes.
class ParameterWriter {
 public:
  ParameterWriter(const Graph& graph, const Workload& workload)
      : graph_(graph), workload_(workload), layout_(workload), words_(layout_.word_count) {}

  void write_epilogue(const Layer& layer) {
    const bool has_anchor = workload_.kind != LayerKind::elementwise;
    write_quantization(layout_.input, layer.inputs.front());
    write_quantization(layout_.anchor, has_anchor ? layer.nodes.front().output : layer.inputs.front());
    auto step = layout_.steps.begin();
    for (const Node& node : std::span(layer.nodes).subspan(has_anchor ? 1 : 0)) {
      const EpilogueStep& epilogue_step = workload_.epilogue[step - layout_.steps.begin()];
      if (const auto* norm = std::get_if<BatchNorm>(&node.op)) {
        write_batch_norm(step[0].constant, step[1].constant, epilogue_step.operand.channels, node, *norm);
        step += 2;
        continue;
      }
      const auto& op = std::get<Elementwise>(node.op);
      if (epilogue_step.source == OperandSource::constant) write_operand(step->constant, epilogue_step, node);
      write_float(step->alpha, op.alpha);
      write_float(step->beta, op.beta);
      write_quantization(step->operand, node.inputs.back());
      write_quantization(step->result, node.output);
      ++step;
    }
  }

  void write_gemm(const Node& anchor, const Tensor& matrix) {
    write_bias(anchor, make_conv_shape(workload_));
    if (workload_.is_quantized()) {
      write_quantized_gemm(anchor, matrix);
    } else {
      write_depth_scales(matrix);
      write_guard_bounds(matrix);
    }
  }

  void write_filters(const Node& anchor) {
    const Value& weights = graph_.values[anchor.inputs[1]];
    const int channel_count = workload_.output.channels;
    const int tap_count = workload_.window.y.size * workload_.window.x.size;
    write_bias(anchor, {.output_channels = channel_count});
    for (int channel = 0; channel < channel_count; ++channel) {
      if (workload_.is_quantized()) write_float(layout_.multipliers + channel, compute_multiplier(anchor, channel));
      for (int tap = 0; tap < tap_count; ++tap) {
        write_float(layout_.filters + (tap * channel_count) + channel,
                    read_constant(anchor.inputs[1], (channel * tap_count) + tap, weights.get_quantization(channel)));
      }
    }
    if (workload_.is_quantized()) write_filter_pairs();
  }

  void write_resample(const Node& anchor) {
    const auto& op = std::get<Resample>(anchor.op);
    int index = layout_.interpolation_taps;
    for (const auto* taps : {&op.rows, &op.columns}) {
      for (const InterpolationTap& tap : *taps) {
        const auto [first, second, fraction] = hone_encode_tap({tap.first, tap.second, tap.fraction});
        words_[index++] = first;
        words_[index++] = second;
        write_float(index++, fraction);
      }
    }
    write_float(layout_.fill, op.fill - static_cast<float>(graph_.values[anchor.output].quantization.zero_point));
  }

  void write_anchor_operands(const Node& anchor) {
    for (const auto& [id, first] : std::views::zip(anchor.inputs | std::views::drop(1), layout_.operands)) {
      const std::optional<Tensor>& constant = graph_.values[id].constant;
      if (constant) write_stored_elements(first, *constant, count_elements(constant->shape()));
    }
  }

  void write_sizes(const Layer& layer) {
    int index = layout_.sizes;
    for (const Size& size : get_size_arguments(graph_, layer))
      words_[index++] = static_cast<std::uint32_t>(size.nominal());
  }

  std::vector<std::uint32_t> take_words() { return std::move(words_); }

 private:
  void write_float(int index, float value) { words_[index] = std::bit_cast<std::uint32_t>(value); }

  void write_filter_pairs() {
    const int channel_count = workload_.output.channels;
    const int width = workload_.window.x.size;
    const int height = workload_.window.y.size;
    for (int tap = 0; tap < height * width; ++tap) {
      const int y = tap / width;
      const int x = tap % width;
      const bool is_odd_row = y == height / 2 * 2;
      const int pair = (y / 2 * width) + (is_odd_row ? x / 2 : x);
      const int shift = 16 * ((is_odd_row ? x : y) % 2);
      for (int channel = 0; channel < channel_count; ++channel) {
        const auto weight = std::bit_cast<float>(words_[layout_.filters + (tap * channel_count) + channel]);
        const std::uint32_t bits = std::bit_cast<std::uint16_t>(static_cast<std::int16_t>(weight));
        words_[layout_.filter_pairs + (pair * channel_count) + channel] |= bits << shift;
      }
    }
  }

  // Writes `count` elements, repeating `constant` as needed. An element narrower than a word takes its low bytes.
  void write_stored_elements(int first, const Tensor& constant, std::size_t count) {
    const std::size_t size = get_element_size(constant.type());
    auto* destination = reinterpret_cast<std::byte*>(&words_[first]);
    for (std::size_t i = 0; i < count; ++i) {
      std::ranges::copy(constant.bytes().subspan(i * size % constant.bytes().size(), size), destination);
      destination += std::max(size, sizeof(std::uint32_t));
    }
  }

  void write_quantization(const QuantizationOffsets& quantization, ValueId id) {
    const auto [scale, zero_point] = graph_.values[id].quantization;
    write_float(quantization.scale, scale);
    words_[quantization.zero_point] = zero_point;
    const int min_value = get_quantized_min(graph_.values[id].type) - zero_point;
    write_float(quantization.min_value, static_cast<float>(min_value));
    write_float(quantization.max_value, static_cast<float>(min_value + 255));
  }

  [[nodiscard]] float read_constant(ValueId constant, std::int64_t element, const Quantization& quantization) const {
    return graph_.get_constant(constant).get_float(element) - static_cast<float>(quantization.zero_point);
  }

  // A constant with few channels is tiled when the workload has merged adjacent pixels into wider ones.
  void write_operand(int first, const EpilogueStep& step, const Node& node) {
    if (get_traits(step.operand_type).is_integer) {
      write_stored_elements(first, graph_.get_constant(node.inputs[1]), step.operand.get_element_count());
      return;
    }
    const bool is_table = step.op == ElementwiseOp::lookup;
    const Value& operand = graph_.values[node.inputs[1]];
    const Quantization& quantization = is_table ? graph_.values[node.output].quantization : operand.quantization;
    for (int i = 0; i < step.operand.get_element_count(); ++i) {
      write_float(first + i, read_constant(node.inputs[1], i % count_elements(operand.shape), quantization) *
                                 (is_table ? 1 : quantization.scale));
    }
  }

  void write_bias(const Node& anchor, const ConvShape& shape) {
    if (anchor.inputs.size() < 3 || workload_.get_anchor_type() == DType::i32) return;
    const auto bias = graph_.get_constant(anchor.inputs[2]).values<std::uint32_t>();
    const int channel_count = workload_.output.channels;
    // Returns the offset of the first output pixel that `phase` writes.
    const auto get_first_pixel = [](const ConvAxis& axis, int phase) {
      return (phase + axis.phase_count - axis.crop) % axis.phase_count;
    };
    for (int column = 0; column < shape.get_column_count(); ++column) {
      const int phase = column / channel_count;
      const int row = (get_first_pixel(shape.y, phase / shape.x.phase_count) * shape.x.phase_count) +
                      get_first_pixel(shape.x, phase % shape.x.phase_count);
      words_[layout_.bias + column] = bias[((row * channel_count) + (column % channel_count)) % bias.size()];
    }
  }

  [[nodiscard]] float compute_multiplier(const Node& anchor, std::size_t filter) const {
    return (graph_.values[anchor.inputs[0]].quantization.scale *
            graph_.values[anchor.inputs[1]].get_quantization(filter).scale) /
           graph_.values[anchor.output].quantization.scale;
  }

  void write_batch_norm(int factors, int offsets, int channel_count, const Node& node, const BatchNorm& norm) {
    for (int channel = 0; channel < channel_count; ++channel) {
      const auto read_input = [&](std::size_t index) -> double {
        const auto values = graph_.get_constant(node.inputs[index]).values<float>();
        return values[channel % values.size()];
      };
      const double factor = read_input(1) / std::sqrt(read_input(4) + norm.epsilon);
      write_float(factors + channel, static_cast<float>(factor));
      write_float(offsets + channel, static_cast<float>(read_input(2) - (read_input(3) * factor)));
    }
  }

  void write_quantized_gemm(const Node& anchor, const Tensor& matrix) {
    const auto column_count = static_cast<std::size_t>(matrix.shape()[1]);
    const auto values = matrix.values<std::uint8_t>();
    const auto sums = std::span(words_).subspan(layout_.weight_sums, column_count);
    for (std::size_t row = 0; row < values.size(); row += column_count) {
      for (std::size_t column = 0; column < column_count; ++column) sums[column] += values[row + column];
    }
    for (int column = 0; std::cmp_less(column, column_count); ++column) {
      const std::size_t filter = column % workload_.output.channels;
      const std::uint32_t zero_point = graph_.values[anchor.inputs[1]].get_quantization(filter).zero_point;
      words_[layout_.weight_zero_points + column] = zero_point;
      write_float(layout_.multipliers + column, compute_multiplier(anchor, filter));
      sums[column] -= zero_point * matrix.shape()[0];
      if (!workload_.operands.empty()) continue;  // apply_bias corrects for a run-time zero point.
      words_[layout_.bias + column] -= graph_.values[anchor.inputs[0]].quantization.zero_point * sums[column];
    }
  }

  void write_depth_scales(const Tensor& matrix) {
    const auto column_count = static_cast<std::size_t>(matrix.shape()[1]);
    const auto depth = static_cast<std::size_t>(matrix.shape()[0]);
    std::vector<double> energy(make_conv_shape(workload_).input_channels);
    for (std::size_t row = 0; row < depth; ++row) {
      double sum = 0;
      for (const double weight : matrix.values<float>().subspan(row * column_count, column_count))
        sum += weight * weight;
      energy[row % energy.size()] += sum;
    }
    const double max_energy = std::ranges::max(energy);
    // An unused channel gets the scale 0, so that it cannot affect its row's maximum.
    std::mt19937 signs(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): libraries must be reproducible.
    for (std::size_t row = 0; row < depth; ++row) {
      const double channel_energy = energy[row % energy.size()];
      const double scale =
          channel_energy > 0 ? std::max<double>(std::sqrt(channel_energy / max_energy), kMinDepthScale) : 0;
      write_float(layout_.depth_scales + static_cast<int>(row), static_cast<float>(signs() % 2 == 0 ? scale : -scale));
    }
  }

  void write_guard_bounds(const Tensor& matrix) {
    const auto column_count = static_cast<std::size_t>(matrix.shape()[1]);
    // The squared norm of each column, after dividing out the depth scales.
    std::vector<double> squared_norms(column_count);
    for (const auto& [row, weights] :
         matrix.values<float>() | std::views::chunk(column_count) | std::views::enumerate) {
      const double scale = std::bit_cast<float>(words_[layout_.depth_scales + row]);
      if (scale == 0) continue;
      const double factor = 1 / (scale * scale);
      std::ranges::transform(weights, squared_norms, squared_norms.begin(),
                             [factor](double weight, double sum) { return sum + (factor * weight * weight); });
    }
    std::vector<double> floors;
    for (const auto& [column, squared_norm] : std::views::enumerate(squared_norms)) {
      const auto bias = std::bit_cast<float>(words_[layout_.bias + column]);
      if (squared_norm > 0) floors.push_back(std::abs(bias) / std::sqrt(squared_norm));
      if (layout_.column_scales > 0)
        write_float(layout_.column_scales + static_cast<int>(column), static_cast<float>(std::sqrt(squared_norm)));
    }
    // The floor is the 12.5th percentile, so inputs at the floor sum to at most the bias in 7 columns of 8.
    std::ranges::sort(floors);
    const double limit = std::min(1.0 / kMinDepthScale, 0x1p110 / std::sqrt(std::ranges::max(squared_norms)));
    const double floor = floors.empty() ? 0 : floors[floors.size() / 8];
    write_float(layout_.guard_floor, static_cast<float>(std::min(floor, limit)));
    // A weight that is not finite has no scale. A negative limit sends every row to the fallback.
    write_float(layout_.guard_limit, is_finite(matrix) ? static_cast<float>(limit) : -1.0F);
  }

  const Graph& graph_;
  const Workload& workload_;
  ParameterLayout layout_;
  std::vector<std::uint32_t> words_;
};

}  // namespace

ParameterLayout::ParameterLayout(const Workload& workload) {
  const auto add_field = [&](int count) { return std::exchange(word_count, word_count + count); };
  // Arrays are aligned to a 64-byte cache line.
  const auto reserve_array = [&](int count) {
    word_count = round_up(word_count, 16);
    return add_field(count);
  };
  const auto reserve_quantization = [&] {
    return QuantizationOffsets{add_field(1), add_field(1), add_field(1), add_field(1)};
  };
  const auto reserve_operand = [&](OperandSource source, DType type, const TensorDesc& tensor) {
    const int words_per_element = type == DType::i64 ? 2 : 1;
    return source == OperandSource::constant ? reserve_array(tensor.get_element_count() * words_per_element) : 0;
  };

  input = reserve_quantization();
  anchor = reserve_quantization();
  for (const EpilogueStep& step : workload.epilogue) {
    steps.push_back({reserve_operand(step.source, step.operand_type, step.operand), add_field(1), add_field(1),
                     reserve_quantization(), reserve_quantization()});
  }
  for (const auto& [source, type, tensor] : workload.operands)
    operands.push_back(reserve_operand(source, type, tensor));

  const TensorDesc& output = workload.output;
  if (workload.kind == LayerKind::resample) {
    fill = add_field(1);
  } else if (workload.kind == LayerKind::depthwise) {
    bias = reserve_array(output.channels);
    if (workload.is_quantized()) multipliers = reserve_array(output.channels);
    filters = reserve_array(workload.window.y.size * workload.window.x.size * output.channels);
    if (workload.is_quantized())
      filter_pairs = reserve_array(ceil_div(workload.window.y.size * workload.window.x.size, 2) * output.channels);
  } else if (workload.kind == LayerKind::matmul) {
    bias = add_field(1);
  } else if (workload.has_packed_weights()) {
    const ConvShape shape = make_conv_shape(workload);
    bias = reserve_array(shape.get_column_count());
    if (workload.is_quantized()) {
      weight_sums = reserve_array(shape.get_column_count());
      weight_zero_points = reserve_array(shape.get_column_count());
      multipliers = reserve_array(shape.get_column_count());
    } else {
      depth_scales = reserve_array(shape.get_depth());
      guard_floor = add_field(1);
      guard_limit = add_field(1);
      if (can_use_strassen(workload, 1)) column_scales = reserve_array(shape.get_column_count());
    }
  }
  sizes = add_field(workload.symbol_count);
  if (workload.kind == LayerKind::resample)
    interpolation_taps = add_field(kTapWordCount * (output.height + output.width));
}

LayerConstants make_layer_constants(const Graph& graph, const Layer& layer) {
  const Workload workload = make_workload(graph, layer);
  LayerConstants constants;
  ParameterWriter writer(graph, workload);
  writer.write_epilogue(layer);
  writer.write_sizes(layer);
  if (workload.kind == LayerKind::depthwise) writer.write_filters(layer.nodes.front());
  if (workload.kind == LayerKind::resample) writer.write_resample(layer.nodes.front());
  if (is_tensor_operator(layer.nodes.front().op)) writer.write_anchor_operands(layer.nodes.front());
  if (workload.has_packed_weights()) {
    constants.weights = make_weight_matrix(graph, layer);
    writer.write_gemm(layer.nodes.front(), constants.weights);
  }
  constants.parameters = writer.take_words();
  return constants;
}

}  // namespace hone::generators
