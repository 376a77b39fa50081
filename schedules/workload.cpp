#include "schedules/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <stdexcept>
#include <utility>
#include <variant>

#include "schedules/source_rows.h"

namespace hone {
namespace {

// float32 sums this many products of two 8-bit values exactly, and depthwise kernels sum in float32.
constexpr int kMaxDepthwiseTaps = 256;
constexpr int kMaxLaneCount = 16;

TensorDesc make_tensor_desc(const Value& value) {
  const Shape shape = expand_to_4d(value.shape);
  const auto get_dimension = [&](std::size_t axis) { return static_cast<int>(shape.at(axis)); };
  const int pixel_padding = value.constant ? 0 : static_cast<int>(value.get_pixel_stride() - shape[3]);
  TensorDesc tensor{get_dimension(0), get_dimension(1), get_dimension(2),
                    get_dimension(3), pixel_padding,    value.is_unaligned};
  if (!value.dynamic_shape.empty() || !value.pixel_stride.is_constant()) {
    const SymbolicShape sizes = value.get_sizes();
    tensor.dynamic_sizes = {sizes[0], sizes[1], sizes[2], sizes[3], value.get_symbolic_pixel_stride()};
  }
  return tensor;
}

WeightZeroPoints classify_zero_points(const Value& weights) {
  const int first = weights.quantization.zero_point;
  if (std::ranges::any_of(weights.per_channel,
                          [&](const Quantization& channel) { return channel.zero_point != first; })) {
    return WeightZeroPoints::per_channel;
  }
  return first == 128 ? WeightZeroPoints::symmetric : WeightZeroPoints::per_tensor;
}

// Adds one node's contribution to its layer's workload.
struct WorkloadBuilder {
  Workload& workload;
  const Graph& graph;
  const Node& node;

  void set_window(LayerKind kind, const Window& window) const {
    workload.kind = kind;
    workload.window = window;
    if (!workload.has_packed_weights()) return;
    workload.has_sparse_input = graph.values[node.inputs[0]].is_sparse;
    workload.weight_zero_points = classify_zero_points(graph.values[node.inputs[1]]);
    if (graph.values[node.output].type == DType::i32) add_operands(2);
  }

  // Adds the node's operands from `first` on, and its result's type.
  void add_operands(std::size_t first) const {
    for (const ValueId id : std::span(node.inputs).subspan(first)) {
      const Value& operand = graph.values[id];
      workload.operands.push_back({operand.constant ? OperandSource::constant : OperandSource::tensor, operand.type,
                                   make_tensor_desc(operand)});
    }
    if (const DType type = graph.values[node.output].type; type != workload.type) workload.anchor_type = type;
  }

  void operator()(const Conv& op) const {
    const bool depthwise = op.group_count > 1 && op.group_count == workload.input.channels &&
                           op.group_count == workload.output.channels && !op.has_absent_taps &&
                           graph.values[node.output].type == workload.type &&
                           (!workload.is_quantized() || op.window.y.size * op.window.x.size <= kMaxDepthwiseTaps);
    set_window(depthwise ? LayerKind::depthwise : LayerKind::conv, op.window);
    workload.group_count = op.group_count;
    workload.has_absent_taps = op.has_absent_taps;
    workload.follows_gelu = op.follows_gelu;
  }
  void operator()(const ConvTranspose& op) const { set_window(LayerKind::conv_transpose, op.window); }
  void operator()(const Dense& /*op*/) const { set_window(LayerKind::conv, {}); }
  void operator()(const MaxPool& op) const {
    set_window(LayerKind::max_pool, op.window);
    workload.is_global_pool = op.is_global;
  }
  void operator()(const AveragePool& op) const {
    set_window(LayerKind::average_pool, op.window);
    workload.counted_padding = op.counted_padding;
    workload.is_global_pool = op.is_global;
  }
  void operator()(const Resample& op) const {
    const WindowAxis taps{op.is_interpolating() ? 2 : 1};
    set_window(LayerKind::resample, {taps, taps});
    workload.mappings = op.mappings;
    if (!op.mappings) record_source_rows(op.rows, workload);
  }
  void operator()(const Softmax& /*op*/) const { workload.kind = LayerKind::softmax; }
  void operator()(const StridedCopy& op) const {
    workload.kind = LayerKind::strided_copy;
    workload.strided_axes = op.axes;
    workload.input_offset = op.offset;
  }
  void operator()(const BatchNorm& /*op*/) const {
    for (const ElementwiseOp op : {ElementwiseOp::mul, ElementwiseOp::add}) {
      workload.epilogue.push_back(
          {.op = op, .source = OperandSource::constant, .operand = {.channels = workload.output.channels}});
    }
  }
  void operator()(const Elementwise& op) const {
    EpilogueStep& step =
        workload.epilogue.emplace_back(EpilogueStep{op.kind, graph.values[node.output].type, op.is_reversed});
    if (node.inputs.size() == 1) return;
    const Value& operand = graph.values[node.inputs[1]];
    step.source = operand.constant ? OperandSource::constant : OperandSource::tensor;
    step.operand = make_tensor_desc(operand);
    // A constant is stored as float32 unless it is an integer.
    if (!operand.constant || get_traits(operand.type).is_integer) step.operand_type = operand.type;
  }
  template <IsTensorOperator T>
  void operator()(const T& op) const {
    workload.tensor_op = op;
    workload.kind = static_cast<LayerKind>(std::to_underlying(LayerKind::matmul) + workload.tensor_op.index() - 1);
    if constexpr (std::is_same_v<T, MatMul>) workload.group_count = op.group_count;
    add_operands(1);
  }
  void operator()(const auto& /*view*/) const { throw std::logic_error("a view has no kernel"); }
};

// An elementwise layer with few channels fills its vectors with adjacent pixels, if every operand allows it.
void widen_pixels(Workload& workload) {
  const TensorDesc original = workload.output;
  const auto can_widen_step = [&](const EpilogueStep& step) {
    return step.has_tensor_operand() ? step.operand == original : step.operand.get_pixel_count() == 1;
  };
  if (original.dynamic_sizes || original.channels >= kMaxLaneCount || original.pixel_padding > 0 ||
      workload.input != original || !std::ranges::all_of(workload.epilogue, can_widen_step)) {
    return;
  }
  const int factor = std::gcd(original.width, kMaxLaneCount);
  workload.input =
      workload.output = {original.batch, original.height, original.width / factor, original.channels * factor};
  for (EpilogueStep& step : workload.epilogue) {
    if (step.has_tensor_operand()) {
      step.operand = workload.output;
    } else if (step.op != ElementwiseOp::lookup && step.operand.channels > 1) {
      step.operand.channels *= factor;
    }
  }
}

// Gives `tensor` the output's form of each image size that is not broadcast. The model's constraints make them equal.
void unify_sizes(TensorDesc& tensor, const TensorDesc& output) {
  if (!tensor.dynamic_sizes && !output.dynamic_sizes) return;
  TensorSizes sizes = tensor.get_sizes();
  for (const auto axis : {&TensorSizes::batch, &TensorSizes::height, &TensorSizes::width}) {
    if (sizes.*axis != 1) sizes.*axis = output.get_sizes().*axis;
  }
  tensor.dynamic_sizes.reset();
  if (sizes != tensor.get_sizes()) tensor.dynamic_sizes = sizes;
}

// Replaces each distinct factor of the workload's sizes by a new symbol, and returns the factors in symbol order.
std::vector<Size> localize_symbols(Workload& workload) {
  std::vector<Size> factors;
  const auto get_symbol = [&](const SizeFactor& factor) {
    const Size value(factor);
    const auto index = static_cast<int>(std::ranges::find(factors, value) - factors.begin());
    if (std::cmp_equal(index, factors.size())) factors.push_back(value);
    return Size::make_symbol(index, factor.nominal, std::max(value.get_bounds().min, -Size::kMaxSymbolValue));
  };
  const auto localize_sizes = [&](auto&... sizes) { ((sizes = sizes.transform_factors(get_symbol)), ...); };
  const auto localize_tensor = [&](TensorDesc& tensor) {
    if (!tensor.dynamic_sizes) return;
    auto& [batch, height, width, channels, pixel_stride] = *tensor.dynamic_sizes;
    localize_sizes(batch, height, width, channels, pixel_stride);
  };
  localize_tensor(workload.input);
  localize_tensor(workload.output);
  for (AnchorOperand& operand : workload.operands) localize_tensor(operand.tensor);
  for (EpilogueStep& step : workload.epilogue) localize_tensor(step.operand);
  for (StridedAxis& axis : workload.strided_axes) localize_sizes(axis.size, axis.stride);
  localize_sizes(workload.input_offset);
  if (workload.mappings) {
    for (AxisMapping& mapping : *workload.mappings) localize_sizes(mapping.output_size, mapping.pad_before);
  }
  workload.symbol_count = static_cast<int>(factors.size());
  return factors;
}

// Returns the workload of `layer`, with its sizes in the graph's symbols.
Workload make_global_workload(const Graph& graph, const Layer& layer) {
  const Value& input = graph.values[layer.inputs.front()];
  Workload workload{
      .type = input.type, .input = make_tensor_desc(input), .output = make_tensor_desc(graph.values[layer.output])};
  for (const Node& node : layer.nodes) std::visit(WorkloadBuilder{workload, graph, node}, node.op);
  for (EpilogueStep& step : workload.epilogue) {
    if (step.has_tensor_operand()) unify_sizes(step.operand, workload.output);
  }
  if (workload.kind == LayerKind::elementwise) {
    unify_sizes(workload.input, workload.output);
    widen_pixels(workload);
  }
  return workload;
}

std::string format_dimensions(const TensorDesc& tensor) {
  const std::string image = fmt::format("{}x{}x{}", tensor.height, tensor.width, tensor.channels);
  return tensor.batch > 1 ? fmt::format("{}x{}", tensor.batch, image) : image;
}

std::string format_dimensions(const Window& window) {
  const auto& [y, x] = window;
  const auto format_pair = [](std::string_view prefix, int y_value, int x_value) {
    if (y_value != x_value) return fmt::format("{}{}x{}", prefix, y_value, x_value);
    return y_value > 1 ? fmt::format("{}{}", prefix, y_value) : "";
  };
  return fmt::format("{}x{}{}{}", y.size, x.size, format_pair("/", y.stride, x.stride),
                     format_pair(" dilated ", y.dilation, x.dilation));
}

std::string describe_anchor(const Workload& workload) {
  const std::string window = format_dimensions(workload.window);
  const std::string groups = workload.group_count > 1 ? fmt::format(" in {} groups", workload.group_count) : "";
  switch (workload.kind) {
    case LayerKind::conv:
      return "conv " + window + groups;
    case LayerKind::conv_transpose:
      return "deconv " + window;
    case LayerKind::depthwise:
      return "depthwise " + window;
    case LayerKind::max_pool:
      return "max pool " + window;
    case LayerKind::average_pool:
      return "average pool " + window;
    case LayerKind::resample:
      return "resample";
    case LayerKind::softmax:
      return "softmax";
    case LayerKind::elementwise:
      return "elementwise";
    case LayerKind::matmul:
      return "matmul" + groups;
    case LayerKind::attention:
      return fmt::format("attention, {} heads, {} keys,", std::get<Attention>(workload.tensor_op).head_count,
                         workload.operands[0].tensor.width);
    case LayerKind::reduce: {
      constexpr std::array kNames{"sum", "mean", "sum of squares", "variance", "product",
                                  "max", "min",  "argmax",         "argmin"};
      return kNames.at(std::to_underlying(std::get<Reduce>(workload.tensor_op).kind));
    }
    case LayerKind::normalize: {
      constexpr std::array kNames{"layer norm", "RMS norm", "log softmax"};
      return kNames.at(std::to_underlying(std::get<Normalize>(workload.tensor_op).kind));
    }
    case LayerKind::local_square_sum:
      return "local sum of squares";
    case LayerKind::cumulative_sum:
      return "cumulative sum";
    case LayerKind::top_k:
      return "top k";
    case LayerKind::gather:
      return "gather";
    case LayerKind::grid_sample:
      return "grid sample";
    case LayerKind::axis_filter:
      return "filter";
    case LayerKind::strided_copy:
      break;
  }
  const TensorSizes output = workload.output.get_sizes();
  const std::vector<StridedAxis> identity{{output.get_pixel_count() * output.channels, 1}};
  return workload.strided_axes.empty() || workload.strided_axes == identity ? "copy" : "rearrange";
}

}  // namespace

std::size_t Workload::get_input_index(std::size_t index) const {
  return 1 + std::ranges::count(std::span(operands).first(index), OperandSource::tensor, &AnchorOperand::source);
}

double Workload::count_macs() const {
  if (kind == LayerKind::attention)
    return 1.0 * output.get_pixel_count() * operands[0].tensor.width * (input.channels + output.channels);
  if (!is_gemm() && kind != LayerKind::depthwise) return 0;
  const double pixels = kind == LayerKind::conv_transpose ? input.get_pixel_count() : output.get_pixel_count();
  return pixels * window.y.size * window.x.size * input.channels * output.channels / group_count;
}

Workload make_workload(const Graph& graph, const Layer& layer) {
  Workload workload = make_global_workload(graph, layer);
  localize_symbols(workload);
  return workload;
}

std::vector<Size> get_size_arguments(const Graph& graph, const Layer& layer) {
  Workload workload = make_global_workload(graph, layer);
  return localize_symbols(workload);
}

std::string describe_workload(const Workload& workload) {
  std::string text = fmt::format("{} {} > {}", describe_anchor(workload), format_dimensions(workload.input),
                                 format_dimensions(workload.output));
  for (const EpilogueStep& step : workload.epilogue) text += fmt::format(" +{}", get_traits(step.op).name);
  return text;
}

}  // namespace hone
