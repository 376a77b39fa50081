// The handlers of Attention and Einsum.
#include "importer/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <ranges>
#include <string>
#include <vector>

#include "importer/ops/handlers.h"

namespace hone::importer {
namespace {

// Returns the graph value B,1,T,heads*D that holds `x`, which is B x heads x T x D.
ValueId merge_heads(GraphBuilder& builder, Operand x) {
  x = builder.to_float_storage(x.is_constant() ? builder.to_activation(x) : x);
  const SymbolicShape shape = x.shape();
  return builder.make_contiguous(builder.transpose_view(x, {0, 2, 1, 3}),
                                 SymbolicShape{shape[0], 1, shape[2], shape[1] * shape[3]});
}

ValueId add_bias_operand(GraphBuilder& builder, Operand bias) {
  bias = builder.transpose_view(bias, {0, 1, 3, 2});
  bias = builder.to_static_or_activation(bias.remove_broadcast());
  if (bias.is_constant()) return builder.add_constant(bias, ".bias");
  return builder.make_contiguous(builder.to_float_storage(bias), bias.shape());
}

// Returns input `index` as B x heads x T x D. An input of rank 3 has the number of heads that `attribute` holds.
Operand read_heads(NodeContext& node, std::size_t index, std::string_view attribute) {
  Operand x = require_float_operand(node.get_input(index));
  const SymbolicShape shape = x.shape();
  const std::int64_t head_count = node.get_int(attribute, 0);
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || head_count < 1 || shape[2].require_constant() % head_count != 0)
    reject_model("its input of shape {} does not divide into {} = {} heads", format_shape(shape), attribute,
                 head_count);
  return node.builder.transpose_view(x.reshape_view({shape[0], shape[1], head_count, floor_div(shape[2], head_count)}),
                                     {0, 2, 1, 3});
}

// Converts a bool mask to a bias of 0 where it is true and -infinity elsewhere.
Operand convert_mask(GraphBuilder& builder, const Operand& mask) {
  if (mask.type != ElementType::boolean) return require_float_operand(mask);
  return apply_op(builder, {ElementwiseOp::masked_keep, -std::numeric_limits<float>::infinity()}, make_scalar(0), mask);
}

NodeOutputs import_attention(NodeContext& node) {
  if (node.has_input(4) || node.has_input(5) || node.has_input(6))
    reject_model("Hone does not support a key-value cache");
  if (node.get_float("softcap", 0) != 0) reject_model("Hone does not support its attribute 'softcap'");
  if (node.get_int("left_window_size", -1) >= 0 || node.get_int("right_window_size", -1) >= 0)
    reject_model("Hone does not support a sliding window");
  node.ignore_attribute("qk_matmul_output_mode");
  node.ignore_attribute("softmax_precision");
  GraphBuilder& builder = node.builder;
  AttentionOperands operands{read_heads(node, 0, "q_num_heads"), read_heads(node, 1, "kv_num_heads"),
                             read_heads(node, 2, "kv_num_heads")};
  const SymbolicShape shape = operands.queries.shape();
  const Size key_count = operands.keys.shape()[2];
  if (operands.values.shape()[1] != operands.keys.shape()[1])
    reject_model("its keys and values differ in their number of heads");
  operands.scale = node.get_float("scale", 1 / std::sqrt(static_cast<float>(shape[3].require_constant())));
  if (node.has_input(3)) {
    const Operand mask = node.get_input(3);
    if (mask.rank() > 0 && !builder.constrain_equal(mask.shape().back(), key_count))
      reject_model("its mask of shape {} must cover all {} keys", format_shape(mask.shape()), key_count.nominal());
    operands.bias = builder.broadcast_view(convert_mask(builder, mask), {shape[0], shape[1], shape[2], key_count});
  }
  const Attention op{.is_causal = node.get_bool("is_causal"), .zeroes_masked_rows = node.has_input(3)};
  const Operand result = add_attention(builder, op, operands);
  if (node.get_input(0).rank() == 4) return {result};
  return {
      builder.transpose_view(result, {0, 2, 1, 3}).reshape_view({shape[0], shape[2], shape[1] * result.shape()[3]})};
}

// An Einsum operand or result, with one label for each axis. The axes of an ellipsis are labeled by digits.
struct LabeledOperand {
  std::string labels;
  Operand x;

  [[nodiscard]] SymbolicShape get_sizes(const std::string& selected) const {
    return std::ranges::to<SymbolicShape>(
        selected | std::views::transform([&](char label) { return x.shape()[labels.find(label)]; }));
  }

  [[nodiscard]] Operand transpose_to(GraphBuilder& builder, const std::string& order) const {
    if (!std::ranges::is_permutation(order, labels))
      reject_model("Hone does not support an Einsum that sums or repeats a label within one operand");
    const auto get_axis = [&](char label) { return static_cast<int>(labels.find(label)); };
    return builder.transpose_view(x, std::ranges::to<Permutation>(order | std::views::transform(get_axis)));
  }
};

constexpr std::string_view kEllipsisLabels = "9876543210";

std::string expand_ellipsis(std::string term, std::size_t axis_count) {
  const std::size_t position = term.find("...");
  if (position == std::string::npos || axis_count > kEllipsisLabels.size()) return term;
  return term.replace(position, 3, kEllipsisLabels.substr(kEllipsisLabels.size() - axis_count));
}

std::string filter_labels(const std::string& labels, const auto& predicate) {
  return std::ranges::to<std::string>(labels | std::views::filter(predicate));
}

void check_distinct(const std::string& labels) {
  if (std::ranges::any_of(labels, [&](char label) { return std::ranges::count(labels, label) > 1; }))
    reject_model("Hone does not support an Einsum that repeats a label within one term");
}

// Multiplies two operands with MatMul's handler, summing over the common labels that `output` lacks.
LabeledOperand contract_operands(NodeContext& node, LabeledOperand a, LabeledOperand b, const std::string& output) {
  if (a.x.is_constant()) std::swap(a, b);
  const std::string batch = filter_labels(output, [&](char c) { return a.labels.contains(c) && b.labels.contains(c); });
  const std::string rows = filter_labels(output, [&](char c) { return a.labels.contains(c) && !b.labels.contains(c); });
  const std::string columns =
      filter_labels(output, [&](char c) { return !a.labels.contains(c) && b.labels.contains(c); });
  const std::string depth =
      filter_labels(a.labels, [&](char c) { return b.labels.contains(c) && !output.contains(c); });
  if (!node.builder.constrain_equal(a.get_sizes(depth), b.get_sizes(depth)))
    reject_model("its operands differ in the sizes of '{}'", depth);
  const auto to_matrices = [&](const LabeledOperand& operand, const std::string& height, const std::string& width) {
    SymbolicShape shape = operand.get_sizes(batch);
    shape.append_range(SymbolicShape{multiply_all(operand.get_sizes(height)), multiply_all(operand.get_sizes(width))});
    return operand.transpose_to(node.builder, batch + height + width).reshape_view(shape);
  };
  node.replace_inputs({to_matrices(a, rows, depth), to_matrices(b, depth, columns)});
  SymbolicShape shape = node.builder.broadcast_shapes(a.get_sizes(batch), b.get_sizes(batch));
  shape.append_range(a.get_sizes(rows));
  shape.append_range(b.get_sizes(columns));
  return {batch + rows + columns, import_matmul(node).front().reshape_view(shape)};
}

NodeOutputs import_einsum(NodeContext& node) {
  auto equation = node.require_attribute<std::string>("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const auto terms = std::ranges::to<std::vector<std::string>>(std::views::split(equation.substr(0, arrow), ','));
  if (terms.size() != node.input_count() || terms.empty() || terms.size() > 2)
    reject_model("Hone supports an Einsum of one or two operands, each with a term in the equation");
  std::vector<LabeledOperand> operands;
  std::map<char, int> label_counts;
  for (const auto& [index, term] : std::views::enumerate(terms)) {
    const Operand x = node.get_input(index);
    const std::string labels = expand_ellipsis(term, x.rank() + 3 - term.size());
    if (labels.size() != x.rank() || labels.contains('.'))
      reject_model("its term '{}' does not match the shape {}", term, format_shape(x.shape()));
    check_distinct(labels);
    for (const char label : labels) ++label_counts[label];
    operands.push_back({labels, x});
  }

  // An implicit output is the ellipsis, followed by the labels that occur once, in alphabetical order.
  std::string output = "...";
  std::size_t ellipsis_rank = 0;
  for (const auto& [label, count] : label_counts) {
    if (kEllipsisLabels.contains(label)) {
      ++ellipsis_rank;
    } else if (count == 1) {
      output += label;
    }
  }
  output = expand_ellipsis(arrow == std::string::npos ? output : equation.substr(arrow + 2), ellipsis_rank);
  check_distinct(output);
  const LabeledOperand result =
      operands.size() == 1 ? operands[0] : contract_operands(node, operands[0], operands[1], output);
  return {result.transpose_to(node.builder, output)};
}

}  // namespace

Operand add_attention(GraphBuilder& builder, Attention op, const AttentionOperands& operands) {
  const SymbolicShape& shape = operands.queries.shape();
  op.head_count = static_cast<int>(shape[1].require_constant());
  op.key_head_count = static_cast<int>(operands.keys.shape()[1].require_constant());
  builder.check_unmixed_axis(operands.keys.shape()[2]);
  std::vector inputs{merge_heads(builder, operands.queries), merge_heads(builder, operands.keys),
                     merge_heads(builder, operands.values),
                     builder.add_constant(make_scalar(operands.scale), ".scale")};
  if (operands.bias && find_uniform_value(*operands.bias) != 0)
    inputs.push_back(add_bias_operand(builder, *operands.bias));
  return builder.make_operand(builder.add_node(op, inputs), ElementType::f32,
                              {shape[0], shape[1], shape[2], operands.values.shape()[3]}, {0, 2, 1, 3});
}

OperatorTable get_attention_operators() {
  return {
      {"Attention", import_attention, 0, "No key-value cache, `softcap`, sliding window or output of the scores."},
      {"Einsum", import_einsum, 0,
       "A transpose, or a product of two operands. No label is repeated or summed within one."},
  };
}

}  // namespace hone::importer
