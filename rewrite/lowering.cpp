#include "rewrite/lowering.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "graph/reference/evaluator.h"
#include "graph/resizing.h"
#include "support/error.h"

namespace hone::rewrite {
namespace {

using Index4d = std::array<std::int64_t, 4>;

Tensor generate_tensor(const Shape& shape, auto element) {
  Tensor result(DType::f32, shape);
  auto next = result.values<float>().begin();
  for (Index4d i{}; i[0] < shape[0]; ++i[0]) {
    for (i[1] = 0; i[1] < shape[1]; ++i[1]) {
      for (i[2] = 0; i[2] < shape[2]; ++i[2]) {
        for (i[3] = 0; i[3] < shape[3]; ++i[3]) *next++ = element(i);
      }
    }
  }
  return result;
}

class TensorAccessor {
 public:
  explicit TensorAccessor(const Tensor& tensor) : values_(tensor.values<float>()) {
    const Shape strides = compute_strides(tensor.shape());
    for (std::size_t axis = 0; axis < 4; ++axis) {
      sizes[axis] = tensor.shape()[axis];
      strides_[axis] = sizes[axis] == 1 ? 0 : strides[axis];
    }
  }

  // Returns the element at index `i`, broadcasting size-1 axes.
  float operator[](const Index4d& i) const {
    return values_[(i[0] * strides_[0]) + (i[1] * strides_[1]) + (i[2] * strides_[2]) + (i[3] * strides_[3])];
  }

  // Returns the kernel tap at `i`, or 0 if its row or column is out of range.
  [[nodiscard]] float get_tap(const Index4d& i) const {
    return i[1] >= 0 && i[1] < sizes[1] && i[2] >= 0 && i[2] < sizes[2] ? (*this)[i] : 0;
  }

  Index4d sizes{};

 private:
  std::span<const float> values_;
  Index4d strides_{};
};

// Evaluates a term of `kind` on 4-D float32 `tensors` and integer `attributes`, giving a tensor of `shape`. Returns
// nullopt for the kinds that the reference evaluator implements.
std::optional<Tensor> fold_constants(TermKind kind, const Shape& shape, const Attributes& attributes,
                                     std::span<const Tensor> tensors) {
  const TensorAccessor a(tensors.front());
  const TensorAccessor b(tensors.back());
  // get_offset() is a result row's or column's distance from the center; get_center() is the center tap of `a`.
  const auto get_offset = [&](const Index4d& i, std::size_t axis) { return i[axis] - (shape[axis] / 2); };
  const auto get_center = [&](std::size_t axis) { return a.sizes[axis] / 2; };
  switch (kind) {
    case TermKind::add:
      return generate_tensor(shape, [&](const Index4d& i) { return a[i] + b[i]; });
    case TermKind::mul:
      return generate_tensor(shape, [&](const Index4d& i) { return a[i] * b[i]; });
    case TermKind::concat:
      return generate_tensor(shape, [&, axis = attributes[0]](Index4d i) {
        if (i[axis] < a.sizes[axis]) return a[i];
        i[axis] -= a.sizes[axis];
        return b[i];
      });
    case TermKind::transpose:
      return transpose_tensor(tensors[0], std::array{3, 1, 2, 0});
    case TermKind::repeat:
      return generate_tensor(shape, [&](const Index4d& i) { return a[{i[0], i[1], i[2], i[3] % a.sizes[3]}]; });
    case TermKind::enlarge:
      return generate_tensor(shape, [&](const Index4d& i) {
        return a.get_tap({i[0], get_center(1) + get_offset(i, 1), get_center(2) + get_offset(i, 2), i[3]});
      });
    case TermKind::identity:
      return generate_tensor(shape, [&](const Index4d& i) {
        return get_offset(i, 1) == 0 && get_offset(i, 2) == 0 && i[3] == i[0] % shape[3] ? 1.0F : 0.0F;
      });
    case TermKind::kernel_to_depth:
      return generate_tensor(shape, [&](const Index4d& i) {
        const std::int64_t phase = i[3] / a.sizes[3];
        return a.get_tap({i[0], get_center(1) + (2 * get_offset(i, 1)) + (phase / 2),
                          get_center(2) + (2 * get_offset(i, 2)) + (phase % 2), i[3] % a.sizes[3]});
      });
    case TermKind::phases:
      return generate_tensor(shape, [&, stride = attributes[0], crop = attributes[1]](const Index4d& i) {
        const std::int64_t phase = i[0] / a.sizes[0];
        return a.get_tap({i[0] % a.sizes[0], (phase / stride) + crop - (stride * get_offset(i, 1)),
                          (phase % stride) + crop - (stride * get_offset(i, 2)), i[3]});
      });
    default:
      return std::nullopt;
  }
}

// Computes the per-channel scale (norm_factor) or shift (norm_offset) of the batch norm node that `op` refers to.
Tensor fold_batch_norm(const TermOp& op, const Graph& graph) {
  const Node& norm = graph.nodes.at(op.get_index());
  return generate_tensor({1, 1, 1, graph.values[norm.output].shape[3]}, [&](const Index4d& i) {
    const auto read_input = [&](int n) -> double {
      return graph.get_constant(norm.inputs.at(n)).values<float>()[i[3]];
    };
    const double factor = read_input(1) / std::sqrt(read_input(4) + std::get<BatchNorm>(norm.op).epsilon);
    return static_cast<float>(op.kind == TermKind::norm_factor ? factor : read_input(2) - (read_input(3) * factor));
  });
}

bool is_tensor(const LoweredValue& operand) { return !operand.analysis.shape.empty(); }

[[noreturn]] void throw_unsupported_term(TermKind kind) {
  throw UserError(fmt::format("no layer can compute '{}' with these operands.", get_signature(kind).name));
}

// `input` has the sizes of the term's first activation.
Operator make_operator(TermKind kind, const SymbolicShape& input, LoweredSpan operands) {
  const auto get_literal = [&](std::size_t i) -> const Attributes& { return operands[i].analysis.literal; };
  const auto get_int = [&](std::size_t i) { return get_literal(i).front(); };
  const auto get_shape = [&](std::size_t i) -> const Shape& { return operands[i].analysis.shape; };
  const auto make_deconv_axis = [&](std::int64_t taps) {
    return WindowAxis{static_cast<int>(taps), static_cast<int>(get_int(0)), static_cast<int>(get_int(1)),
                      static_cast<int>(taps - get_int(0) - get_int(1))};
  };
  constexpr std::array kSwapBlockRows{0, 2, 1, 3};
  switch (kind) {
    case TermKind::conv:
      return Conv{decode_window(get_shape(3)[1], get_shape(3)[2], get_int(0), get_literal(1)),
                  static_cast<int>(get_shape(2)[3] / get_shape(3)[3]), operands[3].analysis.has_absent_taps};
    case TermKind::deconv:
      return ConvTranspose{{make_deconv_axis(get_shape(3)[1]), make_deconv_axis(get_shape(3)[2])}};
    case TermKind::max_pool:
      return MaxPool{decode_window(get_int(0), get_int(1), get_int(2), get_literal(3))};
    case TermKind::average_pool:
      return AveragePool{decode_window(get_int(0), get_int(1), get_int(2), get_literal(3)),
                         decode_counted_padding(get_literal(3))};
    case TermKind::subsample:
      return MaxPool{decode_window(1, 1, get_int(0), make_valid_padding().attributes)};
    case TermKind::map:
      return decode_function(get_literal(0)).op;
    case TermKind::add:
      return kAdd;
    case TermKind::mul:
      return kMul;
    case TermKind::concat:
      if (get_int(0) != 3) throw_unsupported_term(kind);
      return Concat{};
    case TermKind::slice:
      return Slice{get_int(0), get_int(1)};
    case TermKind::transpose:
      return make_transpose(input, {3, 1, 2, 0});
    case TermKind::space_to_depth: {
      const std::int64_t block = get_int(0);
      const SymbolicShape result{input[0], floor_div(input[1], block), floor_div(input[2], block),
                                 input[3] * block * block};
      return make_strided_copy({result[0] * result[1], block, result[2], block * input[3]}, kSwapBlockRows, result);
    }
    case TermKind::depth_to_space: {
      const std::int64_t block = get_int(0);
      const SymbolicShape result{input[0], input[1] * block, input[2] * block, floor_div(input[3], block * block)};
      return make_strided_copy({input[0] * input[1], input[2], block, block * result[3]}, kSwapBlockRows, result);
    }
    default:
      throw_unsupported_term(kind);
  }
}

// Returns the data of `constant` with -0 at each absent tap and +0 at every other zero.
Tensor mark_absent_taps(const LoweredValue& constant) {
  if (constant.tap_mask.bytes().empty()) return constant.data;
  Tensor marked(DType::f32, constant.data.shape());
  const auto mark_tap = [](float x, float mask) { return x != 0 ? x : std::copysign(0.0F, mask == 0 ? -1.0F : 1.0F); };
  std::ranges::transform(constant.data.values<float>(), constant.tap_mask.values<float>(),
                         marked.values<float>().begin(), mark_tap);
  return marked;
}

}  // namespace

LoweredValue make_lowered_constant(Tensor data) {
  return {{.shape = data.shape(), .type = data.type()}, std::move(data)};
}

LoweredValue TermLowering::add_input(std::string name, const AnalysisData& data, Quantization quantization) {
  const ValueId value = graph.add_input(std::move(name), data.type, data.shape, quantization);
  return {.analysis = analyze_value(graph, value), .value = value};
}

LoweredValue TermLowering::lower_term(const TermOp& op, LoweredSpan operands, const std::string& name) {
  if (op.kind < TermKind::opaque) return lower_leaf(op);
  if (op.kind == TermKind::opaque) {
    const Node& node = source_.nodes.at(op.get_index());
    std::vector<ValueId> inputs;
    inputs.reserve(operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      inputs.push_back(materialize_operand(operands[i], source_.values[node.inputs.at(i)].shape, name + ".constant"));
    }
    const Value& prototype = source_.values[node.output];
    const ValueId value = graph.add_node(name, graph.is_dynamic() ? node.op : make_static_operator(source_, node.op),
                                         std::move(inputs), prototype.quantization, prototype.type);
    return {.analysis = analyze_value(graph, value), .value = value};
  }

  const std::vector operand_data(std::from_range,
                                 operands | std::views::transform([](auto& x) { return &x.analysis; }));
  const std::optional<AnalysisData> data = analyze_term(op, operand_data);
  if (!data || is_query(op.kind)) throw_unsupported_term(op.kind);
  if (!data->is_constant) return {.analysis = *data, .value = add_node(op, *data, operands, name)};
  LoweredValue constant{*data, compute_constant(op, *data, operands)};
  if (data->has_absent_taps) constant.tap_mask = compute_tap_mask(op, *data, operands);
  return constant;
}

LoweredValue TermLowering::lower_term(const Expression& expression, LoweredSpan variables) {
  if (expression.op.kind == TermKind::variable) return variables[expression.op.get_index()];
  const auto lower_operand = [&](const Expression& operand) { return lower_term(operand, variables); };
  const std::vector operands(std::from_range, expression.operands | std::views::transform(lower_operand));
  return lower_term(expression.op, operands);
}

LoweredValue TermLowering::lower_leaf(const TermOp& op) const {
  if (is_literal(op.kind)) return {{.literal = op.attributes}};
  if (op.kind == TermKind::zeros) return {{.shape = op.attributes, .is_zero = true}, Tensor(DType::f32, op.attributes)};
  const std::size_t index = op.get_index();
  if (op.kind != TermKind::source) return make_lowered_constant(fold_batch_norm(op, source_));
  const AnalysisData data = analyze_value(source_, index);
  return {data, source_.get_constant(index).reshape(data.shape), &source_.values[index]};
}

Tensor TermLowering::compute_constant(const TermOp& op, const AnalysisData& data, LoweredSpan operands) const {
  Attributes attributes;
  std::vector<Tensor> tensors;
  for (const LoweredValue& operand : operands) {
    if (operand.analysis.type != DType::f32) throw_unsupported_term(op.kind);
    is_tensor(operand) ? tensors.push_back(operand.data) : attributes.push_back(operand.analysis.literal.front());
  }
  if (auto folded = fold_constants(op.kind, data.shape, attributes, tensors)) return std::move(*folded);

  TermLowering subgraph(source_);
  std::vector<LoweredValue> with_input(operands.begin(), operands.end());
  LoweredValue& first = *std::ranges::find_if(with_input, is_tensor);
  first = subgraph.add_input("input", first.analysis);
  subgraph.graph.add_output("output", subgraph.lower_term(op, with_input).value);
  return evaluate_graph(subgraph.graph, std::span(tensors).first(1)).front();
}

// Evaluates `op` on the operands' tap masks. The default mask is all ones, or all zeros for a zero constant.
Tensor TermLowering::compute_tap_mask(const TermOp& op, const AnalysisData& data, LoweredSpan operands) const {
  std::vector<LoweredValue> masks(operands.begin(), operands.end());
  for (LoweredValue& mask : masks | std::views::filter(is_tensor)) {
    Tensor taps = mask.tap_mask;
    if (taps.bytes().empty()) {
      taps = Tensor(DType::f32, mask.analysis.shape);
      std::ranges::fill(taps.values<float>(), mask.analysis.is_zero ? 0 : 1);
    }
    mask = make_lowered_constant(std::move(taps));
  }
  return compute_constant(op, data, masks);
}

ValueId TermLowering::add_node(const TermOp& op, const AnalysisData& data, LoweredSpan operands,
                               const std::string& name) {
  const auto is_activation = [](const LoweredValue& operand) { return operand.analysis.is_activation(); };
  const ValueId first_activation = std::ranges::find_if(operands, is_activation)->value;
  Operator node_op = make_operator(op.kind, graph.values[first_activation].get_sizes(), operands);
  std::vector<ValueId> inputs;
  for (const LoweredValue& operand : operands) {
    const bool is_bias = has_weights(node_op) && inputs.size() == 2;
    if (!is_tensor(operand) || (is_bias && operand.analysis.is_zero)) continue;
    const Shape& shape = operand.analysis.shape;
    inputs.push_back(is_bias ? materialize_operand(operand, {shape[3]}, name + ".bias")
                             : materialize_operand(operand, shape, name + ".weight"));
  }
  Quantization quantization = graph.values[inputs[0]].quantization;
  if (op.kind == TermKind::map && data.type != DType::f32) {
    quantization = source_.values.at(decode_function(operands[0].analysis.literal).quantization_source).quantization;
  }
  return graph.add_node(name, std::move(node_op), std::move(inputs), quantization, data.type);
}

ValueId TermLowering::materialize_operand(const LoweredValue& operand, const Shape& shape, const std::string& name) {
  if (operand.analysis.is_activation()) return operand.value;
  if (operand.original == nullptr) return graph.add_constant(name, mark_absent_taps(operand).reshape(shape));
  const Value& original = *operand.original;
  const auto [copy, is_new] = copies_.try_emplace({&original, shape});
  if (!is_new) return copy->second;
  copy->second = graph.add_constant(original.name, operand.data.reshape(shape), original.quantization);
  graph.values[copy->second].per_channel = original.per_channel;
  return copy->second;
}

}  // namespace hone::rewrite
