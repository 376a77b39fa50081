#include "bundles/seeded_constants.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

#include "generators/weight_matrix.h"
#include "harness/verify/sampling.h"
#include "support/arithmetic.h"

namespace hone::bundles {
namespace {

// The maximum L1 norm of a quantized filter for which every integer Winograd tile is exact.
constexpr std::int64_t kMaxFilterMagnitude = 1 << 17;
// The ratio of a layer's quantized output spread to its input spread, at which values neither saturate nor vanish.
constexpr double kQuantizedGain = 0.85;
constexpr double kQuantizedBiasRange = 5;

// Returns the index into `weights` of each element of the taps-by-filters weight matrix.
std::vector<std::int32_t> compute_matrix_indices(const Workload& workload, const Value& weights) {
  if (workload.has_packed_weights()) return generators::make_weight_index_map(workload);
  std::vector<std::int32_t> indices(count_elements(weights.shape));
  const auto filters = static_cast<std::int32_t>(weights.shape.front());
  const auto taps = static_cast<std::int32_t>(indices.size()) / filters;
  for (std::int32_t element = 0; std::int32_t& index : indices) {
    index = (element % filters * taps) + (element / filters);
    ++element;
  }
  return indices;
}

// Returns the factor by which a filter of `count` weights scales its input. The weights are uniform within `spread`
// of `center` before clamping, and the input's mean is assumed to be half of its root mean square.
double compute_filter_gain(std::int64_t count, int center, int spread) {
  double mean = 0;
  double mean_square = 0;
  for (int step = -spread; step <= spread; ++step) {
    const double quantized = std::clamp(center + step, 0, 255) - center;
    mean += quantized / ((2 * spread) + 1);
    mean_square += quantized * quantized / ((2 * spread) + 1);
  }
  const auto term_count = static_cast<double>(count);
  return std::sqrt((term_count * mean_square) + (term_count * mean * term_count * mean / 4));
}

// Replaces constants by pseudorandom ones. Shared constants are duplicated, because layers may pack them differently.
class ConstantSeeder {
 public:
  explicit ConstantSeeder(Graph& graph) : graph_(graph) {}

  SeededMatrix seed_weights(Node& node, const Workload& workload) {
    Value weights = graph_.values[node.inputs[1]];
    const std::vector<std::int32_t> indices = compute_matrix_indices(workload, weights);
    const std::int64_t columns =
        workload.has_packed_weights() ? make_conv_shape(workload).get_column_count() : weights.shape.front();
    const std::int64_t depth = std::max<std::int64_t>(count_elements(weights.shape) / columns, 1);
    const SeededMatrix matrix = make_matrix_spec(weights, indices, columns, depth);
    weights.constant = gather_weights(matrix, indices, weights);
    if (workload.is_quantized()) rescale_weights(weights, node, depth, static_cast<int>(matrix.piece.max_deviation));
    replace_operand(node.inputs[1], std::move(weights));
    if (node.inputs.size() > 2 && workload.operands.empty()) seed_bias(node);
    return matrix;
  }

  // Seeds elementwise operands with positive or nonzero values, as variances and divisors require.
  void seed_operands(Node& node) {
    for (ValueId& operand : node.inputs) {
      Value value = graph_.values[operand];
      const bool is_scalar = count_elements(value.shape) == 1 && !is_any_of<BatchNorm>(node.op);
      const bool is_function = is_elementwise_op(node.op, ElementwiseOp::lookup) ||
                               is_elementwise_op(node.op, ElementwiseOp::pow) ||
                               is_any_of<GridSample, AxisFilter>(node.op);
      const bool is_real = value.type == DType::f32 || get_traits(value.type).is_quantized;
      if (!value.constant || !is_real || is_scalar || is_function) continue;
      Tensor& tensor = value.constant.emplace(make_random_tensor(value.type, value.shape));
      if (value.type == DType::f32) {
        for (float& element : tensor.values<float>()) element = 1 + (element / 4);
      } else {
        const int zero_point = value.quantization.zero_point;
        const int sign = zero_point < get_quantized_min(value.type) + 128 ? 1 : -1;
        for (std::uint8_t& quantized : tensor.values<std::uint8_t>())
          quantized = zero_point + (sign * (1 + (quantized % 127)));
      }
      replace_operand(operand, std::move(value));
    }
  }

 private:
  void replace_operand(ValueId& operand, Value value) {
    operand = graph_.values.size();
    graph_.values.push_back(std::move(value));
  }

  Tensor make_random_tensor(DType type, const Shape& shape) {
    Tensor tensor(type, shape);
    fill_random_values(tensor.bytes().data(), 0, tensor.bytes().size(), harness::to_element_type(type),
                       kDefaultRandomRange, seed_++);
    return tensor;
  }

  SeededMatrix make_matrix_spec(const Value& weights, std::span<const std::int32_t> indices, std::int64_t columns,
                                std::int64_t depth) {
    const std::int64_t filters = weights.shape.front();
    SeededMatrix matrix{{.bytes = indices.size() * get_element_size(weights.type),
                         .column_count = static_cast<std::uint64_t>(columns),
                         .seed = seed_++,
                         .max_deviation = std::sqrt(3 / static_cast<float>(depth)),
                         .type = harness::to_element_type(weights.type),
                         .has_mask = std::ranges::count(indices, generators::kNoWeight) > 0}};
    if (weights.type != DType::f32) {
      const std::int64_t spread = kMaxFilterMagnitude / (count_elements(weights.shape) / filters);
      matrix.piece.max_deviation = static_cast<float>(std::clamp<std::int64_t>(spread, 1, 127));
      for (std::int64_t column = 0; column < columns; ++column) {
        matrix.payload.push_back(weights.get_quantization(column % filters).zero_point);
      }
    }
    if (matrix.piece.has_mask) {
      const std::size_t first = matrix.payload.size();
      matrix.payload.resize(first + ceil_div<std::size_t>(indices.size(), 8));
      for (std::size_t element = 0; element < indices.size(); ++element) {
        if (indices[element] != generators::kNoWeight) matrix.payload[first + (element / 8)] |= 1U << (element % 8);
      }
    }
    matrix.piece.payload_bytes = matrix.payload.size();
    return matrix;
  }

  static Tensor gather_weights(const SeededMatrix& matrix, std::span<const std::int32_t> indices,
                               const Value& weights) {
    std::vector<std::byte> elements(matrix.piece.bytes);
    generate_constant(elements.data(), &matrix.piece, matrix.payload.data());
    Tensor tensor(weights.type, weights.shape);
    const std::size_t size = get_element_size(weights.type);
    for (std::size_t element = 0; element < indices.size(); ++element) {
      if (indices[element] != generators::kNoWeight)
        std::memcpy(&tensor.bytes()[indices[element] * size], &elements[element * size], size);
    }
    return tensor;
  }

  // Gives each filter a different scale, so that a kernel that uses the wrong filter's scale fails its check.
  void rescale_weights(Value& weights, const Node& node, std::int64_t depth, int spread) {
    const double ratio =
        graph_.values[node.output].quantization.scale / graph_.values[node.inputs[0]].quantization.scale;
    const auto set_scale = [&](Quantization& params, double factor) {
      params.scale =
          static_cast<float>(factor * kQuantizedGain * ratio / compute_filter_gain(depth, params.zero_point, spread));
    };
    set_scale(weights.quantization, 1);
    const Tensor factors = make_random_tensor(DType::f32, {weights.shape.front()});
    for (std::size_t i = 0; i < weights.per_channel.size(); ++i) {
      set_scale(weights.per_channel[i], 1 + (factors.values<float>()[i] / 8));
    }
  }

  void seed_bias(Node& node) {
    Value bias = graph_.values[node.inputs[2]];
    const Tensor random_values = make_random_tensor(DType::f32, bias.shape);
    Tensor& tensor = bias.constant.emplace(bias.type, bias.shape);
    if (bias.type == DType::f32) {
      std::ranges::transform(random_values.values<float>(), tensor.values<float>().begin(),
                             [](float x) { return x / 8; });
    } else {
      const Value& weights = graph_.values[node.inputs[1]];
      const float input_scale = graph_.values[node.inputs[0]].quantization.scale;
      bias.quantization = {input_scale * weights.quantization.scale};
      bias.per_channel.clear();
      for (const Quantization& params : weights.per_channel) bias.per_channel.push_back({input_scale * params.scale});
      const double quantized = graph_.values[node.output].quantization.scale / bias.quantization.scale;
      std::ranges::transform(random_values.values<float>(), tensor.values<std::int32_t>().begin(),
                             [&](float x) { return static_cast<std::int32_t>(x * kQuantizedBiasRange * quantized); });
    }
    replace_operand(node.inputs[2], std::move(bias));
  }

  Graph& graph_;
  std::uint64_t seed_ = std::uint64_t{1} << 32;  // The seed counter, which starts above the graph inputs' seeds.
};

template <class T>
void append_bytes(std::string& bytes, std::span<const T> records) {
  bytes.append(reinterpret_cast<const char*>(records.data()), records.size_bytes());
}

}  // namespace

SeededModel make_seeded_model(const Model& model) {
  SeededModel seeded{model};
  Graph& graph = seeded.model.graph;
  std::map<ValueId, Node*> producers;
  for (Node& node : graph.nodes) producers[node.output] = &node;
  ConstantSeeder seeder(graph);
  for (Layer& layer : seeded.model.layers) {
    const Workload workload = make_workload(graph, layer);
    SeededMatrix& matrix = seeded.matrices.emplace_back();
    for (Node& node : layer.nodes) {
      Node& graph_node = *producers.at(node.output);
      if (has_weights(node.op)) {
        matrix = seeder.seed_weights(node, workload);
      } else {
        seeder.seed_operands(node);
      }
      // A layer's node may order its activations differently from the graph's node, so only constants are copied.
      for (std::size_t i = 1; i < node.inputs.size(); ++i) {
        if (graph.values[node.inputs[i]].constant) graph_node.inputs.at(i) = node.inputs[i];
      }
    }
  }
  return seeded;
}

std::string make_constants_spec(const aot::ConstantPool& constants, std::span<const SeededMatrix> matrices) {
  std::map<std::size_t, const SeededMatrix*> seeded;
  for (std::size_t layer = 0; layer < matrices.size(); ++layer) {
    const aot::ByteRange& weights = constants.layers.at(layer).weights;
    if (weights.size > 0) seeded[weights.offset] = &matrices[layer];
  }
  const std::uint64_t bytes = constants.bytes;
  std::string spec;
  append_bytes(spec, std::span(&bytes, 1));
  for (const auto& [offset, data] : constants.segments) {
    const auto matrix = seeded.find(offset);
    const bool is_literal = matrix == seeded.end();
    const std::span<const std::byte> payload =
        is_literal ? data.bytes() : std::as_bytes(std::span(matrix->second->payload));
    constant_spec piece =
        is_literal ? constant_spec{.bytes = payload.size(), .payload_bytes = payload.size()} : matrix->second->piece;
    piece.offset = offset;
    append_bytes<constant_spec>(spec, {&piece, 1});
    append_bytes(spec, payload);
  }
  return spec;
}

}  // namespace hone::bundles
