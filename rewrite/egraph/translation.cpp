#include "rewrite/egraph/translation.h"

#include <algorithm>
#include <ranges>
#include <stdexcept>
#include <utility>

namespace hone::rewrite {
namespace {

// Translates one node to terms. Each visitor overload returns nullopt if the term language cannot express the node.
class NodeTranslator {
 public:
  using OptionalClassId = std::optional<ClassId>;

  NodeTranslator(const Graph& graph, Translation& translation, std::size_t index, bool is_graph_quantized)
      : graph_(graph),
        egraph_(translation.egraph),
        node_(graph.nodes[index]),
        index_(static_cast<std::int64_t>(index)),
        is_quantized_(is_graph_quantized) {
    for (const ValueId input : node_.inputs) operands_.push_back(translation.value_classes[input]);
  }

  ClassId translate_node() {
    // Only a max pool and a unary elementwise operator have 8-bit terms.
    const bool accepts_8_bit = is_any_of<MaxPool, Elementwise>(node_.op) && operands_.size() == 1 &&
                               is_real(node_.inputs[0]) && is_real(node_.output);
    const OptionalClassId result =
        (accepts_8_bit || is_float_node()) && has_constant_channels() ? std::visit(*this, node_.op) : std::nullopt;
    if (result) return *result;
    return egraph_.add_term({{TermKind::opaque, {index_}}, operands_}, analyze_value(graph_, node_.output));
  }

  OptionalClassId operator()(const Conv& op) {
    if (op.window.y.stride != op.window.x.stride) return std::nullopt;
    return add_term({TermKind::conv}, {add_number(op.window.y.stride), add_term(encode_padding(op.window)),
                                       operands_[0], operands_[1], get_bias()});
  }

  // Translates Dense, with the weights also as a transpose so that the pattern (conv 1 same a (transpose b)) matches.
  OptionalClassId operator()(const Dense& /*op*/) {
    const ClassId transposed = add_term({TermKind::transpose}, {operands_[1]});
    egraph_.merge_classes(operands_[1], add_term({TermKind::transpose}, {transposed}));
    return (*this)(Conv{});
  }

  OptionalClassId operator()(const ConvTranspose& op) {
    const auto& [y, x] = op.window;
    const bool is_exact_upsampling = y == x && y.pad_before + y.pad_after == y.size - y.stride;
    const bool has_channel_bias = operands_.size() == 2 || get_value(node_.inputs[2]).shape.size() == 1;
    if (!is_exact_upsampling || !has_channel_bias) return std::nullopt;
    return add_term({TermKind::deconv},
                    {add_number(y.stride), add_number(y.pad_before), operands_[0], operands_[1], get_bias()});
  }

  OptionalClassId operator()(const BatchNorm& /*op*/) {
    if (is_quantized_) return std::nullopt;
    const ClassId factor = egraph_.add_term({{TermKind::norm_factor, {index_}}}, analyze_input(1));
    const ClassId offset = egraph_.add_term({{TermKind::norm_offset, {index_}}}, analyze_input(2));
    return add_term({TermKind::add}, {add_term({TermKind::mul}, {operands_[0], factor}), offset});
  }

  OptionalClassId operator()(const MaxPool& op) {
    if (op.is_global || get_value(node_.inputs[0]).quantization != get_value(node_.output).quantization)
      return std::nullopt;
    const WindowAxis step{.stride = op.window.y.stride};
    if (op.window != Window{step, step}) return translate_pool(TermKind::max_pool, op.window, {});
    return add_term({TermKind::subsample}, {add_number(step.stride), operands_[0]});
  }

  OptionalClassId operator()(const AveragePool& op) {
    if (op.is_global) return std::nullopt;
    return translate_pool(TermKind::average_pool, op.window, op.counted_padding);
  }

  OptionalClassId operator()(const Elementwise& op) {
    if (operands_.size() == 1) {
      const UnaryFunction function{op, get_value(node_.output).type, node_.output};
      return add_term({TermKind::map}, {add_term(encode_function(function)), operands_[0]});
    }
    if (op.kind != ElementwiseOp::add && op.kind != ElementwiseOp::mul) return std::nullopt;
    return add_term({op.kind == ElementwiseOp::add ? TermKind::add : TermKind::mul}, operands_);
  }

  OptionalClassId operator()(const Concat& /*op*/) {
    const auto add_concat = [&](ClassId a, ClassId b) { return add_term({TermKind::concat}, {add_number(3), a, b}); };
    return std::ranges::fold_left_first(operands_, add_concat);
  }

  OptionalClassId operator()(const Slice& op) {
    return add_term({TermKind::slice}, {add_number(op.first), add_number(op.count), operands_[0]});
  }

  OptionalClassId operator()(const auto& /*op*/) { return std::nullopt; }

 private:
  [[nodiscard]] const Value& get_value(ValueId id) const { return graph_.values[id]; }
  [[nodiscard]] AnalysisData analyze_input(std::size_t i) const { return analyze_value(graph_, node_.inputs[i]); }

  [[nodiscard]] bool is_real(ValueId id) const {
    return get_value(id).type == DType::f32 || get_traits(get_value(id).type).is_quantized;
  }

  [[nodiscard]] bool is_float_node() const {
    const auto is_float = [&](ValueId id) { return get_value(id).type == DType::f32; };
    return is_float(node_.output) && std::ranges::all_of(node_.inputs, is_float);
  }

  [[nodiscard]] bool has_constant_channels() const { return get_value(node_.output).get_sizes()[3].is_constant(); }

  ClassId add_term(TermOp term_op, std::vector<ClassId> operands = {}) {
    const auto get_data = [&](ClassId id) { return &egraph_.get_class(id).data; };
    const auto data =
        analyze_term(term_op, operands | std::views::transform(get_data) | std::ranges::to<std::vector>());
    if (!data) throw std::logic_error("node '" + get_value(node_.output).name + "' translates to an ill-formed term");
    return egraph_.add_term({std::move(term_op), std::move(operands)}, *data);
  }

  ClassId add_number(std::int64_t value) { return add_term(make_number(value)); }

  ClassId get_bias() {
    if (operands_.size() == 3) return operands_[2];
    return add_term({TermKind::zeros, {1, 1, 1, get_value(node_.output).shape[3]}});
  }

  OptionalClassId translate_pool(TermKind kind, const Window& window, const CountedPadding& counted) {
    if (window.y.stride != window.x.stride) return std::nullopt;
    return add_term({kind}, {add_number(window.y.size), add_number(window.x.size), add_number(window.y.stride),
                             add_term(encode_padding(window, counted)), operands_[0]});
  }

  const Graph& graph_;
  EGraph& egraph_;
  const Node& node_;
  std::int64_t index_;
  bool is_quantized_;
  std::vector<ClassId> operands_;
};

// Counts each value's consumers. Consumers with the same strided 1x1 window count once, because the other pixels need
// not be computed.
std::vector<int> count_readers(const Graph& graph) {
  std::vector<int> counts = graph.count_uses();
  std::set<std::pair<ValueId, Window>> subsamples;
  for (const Node& node : graph.nodes) {
    const Window window = get_window(node.op);
    const bool is_subsampling = is_any_of<Conv, MaxPool>(node.op) && window.y.stride > 1 && window.y.size == 1;
    if (is_subsampling && !subsamples.emplace(node.inputs[0], window).second) --counts[node.inputs[0]];
  }
  return counts;
}

}  // namespace

bool is_quantized(const Graph& graph) {
  // A value is rounded if it depends on a float convolution, whose last bits differ between schedules.
  std::vector<bool> is_rounded(graph.values.size());
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const DType type = graph.values[node.output].type;
    is_rounded[node.output] =
        (has_weights(node.op) && type == DType::f32) ||
        std::ranges::any_of(node.inputs, [&](ValueId input) -> bool { return is_rounded[input]; });
    const bool is_pixel_output = is_rounded[node.output] && is_any_of<Elementwise>(node.op) &&
                                 graph.values[node.inputs[0]].type == DType::f32 &&
                                 std::ranges::contains(graph.outputs, node.output, &GraphIo::value);
    return get_traits(type).is_quantized && !is_data_movement(node.op) && !is_any_of<Gather>(node.op) &&
           !is_pixel_output;
  });
}

Translation translate_graph(const Graph& graph) {
  Translation translation{.value_classes = std::vector<ClassId>(graph.values.size())};
  const auto add_source = [&](ValueId value) {
    translation.value_classes[value] = translation.egraph.add_term(
        {{TermKind::source, {static_cast<std::int64_t>(value)}}}, analyze_value(graph, value));
  };
  for (const GraphIo& input : graph.inputs) {
    add_source(input.value);
    translation.activations.emplace(translation.value_classes[input.value], input.value);
  }
  for (ValueId value = 0; value < graph.values.size(); ++value) {
    if (graph.values[value].constant) add_source(value);
  }

  const bool is_graph_quantized = is_quantized(graph);
  const std::vector<int> reader_counts = count_readers(graph);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const ValueId output = graph.nodes[i].output;
    translation.value_classes[output] = NodeTranslator(graph, translation, i, is_graph_quantized).translate_node();
    translation.activations.emplace(translation.value_classes[output], output);
    if (reader_counts[output] > 1) translation.egraph.mark_shared(translation.value_classes[output]);
  }
  translation.egraph.rebuild();
  return translation;
}

}  // namespace hone::rewrite
