#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>
#include <vector>

#include "graph/reference/operators.h"
#include "graph/reference/scalar_functions.h"

namespace hone::reference {
namespace {

Tensor apply_batch_norm(const Graph& graph, const Node& node, const Tensor& rows) {
  const auto get_operand = [&](std::size_t i) { return graph.get_constant(node.inputs[i]).values<float>(); };
  const auto [scale, offset, mean, variance] =
      std::array{get_operand(1), get_operand(2), get_operand(3), get_operand(4)};
  const double epsilon = std::get<BatchNorm>(node.op).epsilon;
  const auto x = rows.values<float>();
  Tensor result(DType::f32, rows.shape());
  for (std::size_t c = 0; c < scale.size(); ++c) {
    const double factor = scale[c] / std::sqrt(variance[c] + epsilon);
    for (std::size_t i = c; i < x.size(); i += scale.size()) {
      result.values<float>()[i] = static_cast<float>((static_cast<double>(x[i]) - mean[c]) * factor + offset[c]);
    }
  }
  return result;
}

Tensor apply_lookup(const Tensor& rows, const Tensor& table) {
  Tensor result(table.type(), rows.shape());
  visit_dtype(table.type(), [&]<class T> {
    std::ranges::transform(rows.values<std::uint8_t>(), result.values<T>().begin(),
                           [&](std::uint8_t index) { return table.values<T>()[index]; });
  });
  return result;
}

// Converts the stored element of `value` to the arithmetic type T.
template <class T, class Stored>
T decode_element(Stored stored, const Value& value) {
  if (value.type == DType::boolean) return stored != 0;
  if constexpr (std::is_floating_point_v<T>) return dequantize_value(static_cast<float>(stored), value);
  return static_cast<T>(stored);
}

// Converts `x`, of the arithmetic type, to a stored element of `value`.
template <class Stored, class T>
Stored encode_element(T x, const Value& value) {
  if (value.type == DType::boolean) return x != 0;
  if constexpr (std::is_integral_v<Stored> && sizeof(Stored) > 1) {
    if constexpr (std::is_floating_point_v<T>) return convert_to_integer<Stored>(x);
    return static_cast<Stored>(x);
  } else {
    return static_cast<Stored>(quantize_value(static_cast<float>(x), value));
  }
}

// Returns the elements of `tensor`, the data of `operand`, that are broadcast to `pixels` of the shape `result`.
template <class T>
std::vector<T> read_broadcast_rows(const Tensor& tensor, const Value& operand, const Shape& result,
                                   PixelIndices pixels) {
  const Shape shape = expand_to_4d(operand.shape);
  std::vector<T> values(pixels.size() * result[3]);
  visit_dtype(tensor.type(), [&]<class Stored> {
    auto next = values.begin();
    for (const std::int64_t pixel : pixels) {
      const auto row = tensor.values<Stored>().subspan(get_broadcast_pixel(shape, result, pixel) * shape[3]);
      for (std::int64_t c = 0; c < result[3]; ++c) *next++ = decode_element<T>(row[shape[3] > 1 ? c : 0], operand);
    }
  });
  return values;
}

// Applies the Elementwise `node` in the arithmetic type T.
template <class T>
Tensor apply_in_type(const Graph& graph, const Node& node, const Tensor& rows, const Tensor& other,
                     PixelIndices pixels) {
  const auto& op = std::get<Elementwise>(node.op);
  const Value& first = graph.values[node.inputs.front()];
  const Value& output = graph.values[node.output];
  std::vector<T> values(count_elements(rows.shape()));
  visit_dtype(rows.type(), [&]<class Stored> {
    std::ranges::transform(rows.values<Stored>(), values.begin(),
                           [&](Stored x) { return decode_element<T>(x, first); });
  });
  const std::vector<T> operands =
      node.inputs.size() == 2 ? read_broadcast_rows<T>(other, graph.values[node.inputs[1]], output.shape, pixels)
                              : std::vector<T>(values.size());
  std::ranges::transform(values, operands, values.begin(), [&](T x, T y) {
    return op.is_reversed ? evaluate_scalar(op, y, x) : evaluate_scalar(op, x, y);
  });
  Tensor result(output.type, rows.shape());
  visit_dtype(output.type, [&]<class Stored> {
    std::ranges::transform(values, result.values<Stored>().begin(),
                           [&](T x) { return encode_element<Stored>(x, output); });
  });
  return result;
}

}  // namespace

float round_to_quantized(float scaled, const Value& value) {
  const auto min_value = static_cast<float>(get_quantized_min(value.type));
  if (std::isnan(scaled)) return min_value + 255;
  return std::clamp(std::rint(scaled) + static_cast<float>(value.quantization.zero_point), min_value, min_value + 255);
}

float dequantize_value(float stored, const Value& value) {
  return (stored - static_cast<float>(value.quantization.zero_point)) * value.quantization.scale;
}

float quantize_value(float real, const Value& value) {
  return get_traits(value.type).is_float ? real : round_to_quantized(real / value.quantization.scale, value);
}

std::int64_t get_broadcast_pixel(const Shape& operand, const Shape& result, std::int64_t pixel) {
  const auto [image, y, x] = unravel_pixel(result, pixel);
  return ((((image % operand[0]) * operand[1]) + (y % operand[1])) * operand[2]) + (x % operand[2]);
}

Tensor apply_elementwise(const Graph& graph, const Node& node, const Tensor& rows, const Tensor& other,
                         PixelIndices pixels) {
  if (is_any_of<BatchNorm>(node.op)) return apply_batch_norm(graph, node, rows);
  const auto& op = std::get<Elementwise>(node.op);
  if (op.kind == ElementwiseOp::lookup) return apply_lookup(rows, other);
  const DType type = graph.values[op.is_reversed ? node.inputs.back() : node.inputs.front()].type;
  if (type == DType::i64) return apply_in_type<std::int64_t>(graph, node, rows, other, pixels);
  if (type == DType::i32) return apply_in_type<std::int32_t>(graph, node, rows, other, pixels);
  return apply_in_type<float>(graph, node, rows, other, pixels);
}

}  // namespace hone::reference
