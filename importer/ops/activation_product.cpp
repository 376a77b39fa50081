// Products of two activations, and the recognition of attention among them.
//
// Every operator of an attention is first imported on its own. The second product then follows its probabilities back
// to the first, and adds one Attention node, which leaves the nodes in between unused.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <ranges>
#include <utility>
#include <vector>

#include "graph/ir/integer_ops.h"
#include "importer/ops/attention.h"
#include "importer/ops/common/arithmetic.h"

namespace hone::importer {
namespace {

// A mask's fill and the other biases are this far from Attention::kMaxMaskBias, so that their sums do not cross it.
constexpr float kMaxMaskFill = 10 * Attention::kMaxMaskBias;
constexpr float kMaxOrdinaryBias = 1e12F;
constexpr int kMaxScoreStepCount = 16;

Operand transpose_matrices(GraphBuilder& builder, const Operand& x) {
  Permutation order = make_identity_order(x.rank());
  std::swap(order.end()[-1], order.end()[-2]);
  return builder.transpose_view(x, order);
}

// Follows the definition of the probabilities of G x M x N back to the product of queries and keys. Every value on the
// way has the memory order of a MatMul's result, M x G x N.
class AttentionMatcher {
 public:
  AttentionMatcher(GraphBuilder& builder, const SymbolicShape& shape)
      : builder_(builder), group_count_(shape[0]), query_count_(shape[1]), key_count_(shape[2]) {}

  // Returns the product of `probabilities` and `values`, or nullopt if it is not an attention.
  std::optional<Operand> match_product(const Operand& probabilities, const Operand& values) {
    const auto stored = probabilities.view.try_transpose({1, 0, 2});
    if (!stored || !stored->is_identity(multiply_all(builder_.get_value(probabilities.value).get_sizes())))
      return std::nullopt;
    std::optional<Node> node = find_definition(probabilities.value);
    if (node && is_nan_replacement(*node)) {
      op_.zeroes_nan = true;
      node = find_definition(node->inputs[0]);
    }
    if (!node || !is_any_of<Softmax>(node->op) || builder_.get_value(node->output).get_sizes()[3] != key_count_)
      return std::nullopt;
    node = find_definition(node->inputs[0]);
    for (int step = 0; step < kMaxScoreStepCount && node && is_any_of<Elementwise>(node->op); ++step) {
      const std::optional<ValueId> scores = match_score_step(*node);
      node = scores ? find_definition(*scores) : std::nullopt;
    }
    if (!node || !is_any_of<MatMul>(node->op)) return std::nullopt;
    const SymbolicShape lhs_shape = builder_.get_value(node->inputs[0]).get_sizes();
    const Size depth = builder_.get_value(node->inputs[1]).get_sizes()[2];
    if (lhs_shape[2] != query_count_ || lhs_shape[3] != group_count_ * depth || !depth.is_constant() ||
        !values.shape()[2].is_constant())
      return std::nullopt;
    if (op_.selects_mask &&
        !std::ranges::all_of(terms_, [&](const BiasTerm& term) { return is_distinct_from_mask(term); }))
      return std::nullopt;
    return add_node(*node, values);
  }

 private:
  // A term that is added to the scores.
  struct BiasTerm {
    ValueId value = 0;
    SymbolicShape score_shape;  // The 4-D shape of the scores, to which `value` is broadcast.
    float factor = 1;
    std::optional<Elementwise> fill{};  // The masking operator, if `value` is a mask.
  };

  // Returns the node that computes the float32 value `id`, skipping reshapes. Adding nodes would invalidate a pointer.
  [[nodiscard]] std::optional<Node> find_definition(ValueId id) const {
    const Node* node = builder_.find_producer(id);
    if (node == nullptr || builder_.get_value(id).type != DType::f32) return std::nullopt;
    return is_any_of<Reshape>(node->op) ? find_definition(node->inputs[0]) : *node;
  }

  [[nodiscard]] bool is_nan_replacement(const Node& node) const {
    if (node.op != Operator{Elementwise{ElementwiseOp::masked_fill}}) return false;
    const Node* mask = builder_.find_producer(node.inputs[1]);
    return mask != nullptr && is_elementwise_op(mask->op, ElementwiseOp::is_nan) && mask->inputs[0] == node.inputs[0];
  }

  // Returns the factor if `node` multiplies or divides a float32 value by a constant of moderate magnitude.
  [[nodiscard]] std::optional<float> match_scale(const Node& node) const {
    const auto* op = std::get_if<Elementwise>(&node.op);
    if (op == nullptr || (op->kind != ElementwiseOp::mul && op->kind != ElementwiseOp::div) || op->is_reversed)
      return std::nullopt;
    const Value& operand = builder_.get_value(node.inputs[1]);
    if (!operand.constant || operand.type != DType::f32 || count_elements(operand.shape) != 1 ||
        builder_.get_value(node.inputs[0]).type != DType::f32)
      return std::nullopt;
    const float value = operand.constant->get_float(0);
    if (!std::isnormal(value) || std::abs(std::ilogb(value)) > 16) return std::nullopt;
    return op->kind == ElementwiseOp::mul ? value : 1 / value;
  }

  [[nodiscard]] bool depends_on_product(ValueId id) const {
    std::optional<Node> node = find_definition(id);
    for (int step = 0; step < kMaxScoreStepCount && node && is_any_of<Elementwise>(node->op); ++step)
      node = find_definition(node->inputs[0]);
    return node && is_any_of<MatMul>(node->op);
  }

  // Records the scale, bias or mask that `node` applies, and returns the scores that it applies it to.
  std::optional<ValueId> match_score_step(const Node& node) {
    if (const std::optional<float> factor = match_scale(node)) {
      scale_ *= *factor;
      return node.inputs[0];
    }
    const auto& op = std::get<Elementwise>(node.op);
    const SymbolicShape shape = builder_.get_value(node.output).get_sizes();
    if (op.kind == ElementwiseOp::add) {
      const bool is_swapped =
          builder_.get_value(node.inputs[1]).get_sizes() == shape && !depends_on_product(node.inputs[0]);
      const ValueId term = node.inputs[is_swapped ? 0 : 1];
      if (builder_.get_value(term).type != DType::f32) return std::nullopt;
      terms_.push_back({term, shape, scale_});
      return node.inputs[is_swapped ? 1 : 0];
    }
    if (!is_masking(op.kind) || op.is_reversed || !(scale_ * op.alpha <= kMaxMaskFill)) return std::nullopt;
    op_.selects_mask = true;
    terms_.push_back({node.inputs[1], shape, scale_, op});
    return node.inputs[0];
  }

  // Returns whether `term` is a mask, or a constant that the kernel cannot mistake for one.
  [[nodiscard]] bool is_distinct_from_mask(const BiasTerm& term) const {
    const std::optional<Tensor>& constant = builder_.get_value(term.value).constant;
    const auto is_ordinary = [&](float value) { return std::abs(term.factor * value) <= kMaxOrdinaryBias; };
    return term.fill || (constant && std::ranges::all_of(constant->values<float>(), is_ordinary));
  }

  // Applies `term` to `bias`. Both the bias and the result broadcast to `shape`, which is B x heads x M x N.
  Operand apply_term(const Operand& bias, const BiasTerm& term, const SymbolicShape& shape) {
    const Value value = builder_.get_value(term.value);
    const ElementType type = term.fill ? ElementType::boolean : ElementType::f32;
    Operand x{type, StridedView(value.get_sizes()), term.value};
    if (value.constant)
      x = make_constant(type, value.shape, [&](std::int64_t i) { return value.constant->get_float(i); });
    x = builder_.broadcast_view(x, term.score_shape).reshape_view({query_count_, group_count_, key_count_});
    x = builder_.transpose_view(x, {1, 0, 2}).reshape_view(shape);
    x = x.remove_broadcast();
    if (term.fill) return apply_op(builder_, {term.fill->kind, term.factor * term.fill->alpha}, bias, x);
    return apply_op(builder_, kAdd, bias, apply_op(builder_, kMul, x, make_scalar(term.factor)));
  }

  // Returns the MatMul operand `id` as G x rows x columns, bypassing the copy and any scale that produced it.
  Operand find_source(ValueId id) {
    const SymbolicShape shape = builder_.get_value(id).get_sizes();
    Operand x{.view = StridedView(shape), .value = id};
    if (const std::optional<Node> node = find_definition(id); node && is_any_of<StridedCopy>(node->op))
      x = {.view = StridedView::from_copy(std::get<StridedCopy>(node->op)), .value = node->inputs[0]};
    if (const std::optional<Node> node = find_definition(x.value)) {
      if (const std::optional<float> factor = match_scale(*node)) {
        scale_ *= *factor;
        x.value = node->inputs[0];
      }
    }
    return builder_.transpose_view(x.reshape_view({shape[2], group_count_, floor_div(shape[3], group_count_)}),
                                   {1, 0, 2});
  }

  // Returns the number of consecutive matrices of `queries` that are interleaved in memory, which are taken as heads.
  [[nodiscard]] std::int64_t count_heads(const Operand& queries) const {
    const auto axes = queries.view.split_by_axis();
    if (!axes || (*axes)[0].empty()) return 1;
    const StridedAxis& innermost = (*axes)[0].back();
    const bool is_interleaved = (*axes)[1].empty() || builder_.estimate_size(innermost.stride) <
                                                          std::abs(builder_.estimate_size((*axes)[1].front().stride));
    return is_interleaved && innermost.size.is_constant() ? innermost.size.require_constant() : 1;
  }

  Operand add_node(const Node& product, const Operand& values) {
    const Operand queries = find_source(product.inputs[0]);
    const Operand keys = transpose_matrices(builder_, find_source(product.inputs[1]));
    const std::int64_t head_count = count_heads(queries);
    const auto split_heads = [&](const Operand& x) {
      return x.reshape_view({floor_div(group_count_, head_count), head_count, x.shape()[1], x.shape()[2]});
    };
    AttentionOperands operands{split_heads(queries), split_heads(keys), split_heads(values), scale_};
    const SymbolicShape shape{floor_div(group_count_, head_count), head_count, query_count_, key_count_};
    Operand bias = make_scalar(0);
    for (const BiasTerm& term : std::views::reverse(terms_)) bias = apply_term(bias, term, shape);
    operands.bias = builder_.broadcast_view(bias, shape);
    return add_attention(builder_, op_, operands).reshape_view({group_count_, query_count_, values.shape()[2]});
  }

  GraphBuilder& builder_;
  Size group_count_;
  Size query_count_;
  Size key_count_;
  Attention op_;
  float scale_ = 1;
  std::vector<BiasTerm> terms_;  // The terms, starting with the last one that the model applies.
};

// Multiplies `a`, G x M x K, by `b`, G x K x N. The last axis of the unflattened G has `head_count` elements.
Operand add_matmul_node(GraphBuilder& builder, const Operand& a, const Operand& b, const Size& head_count) {
  const auto [group_count, row_count, column_count] = std::array{a.shape()[0], a.shape()[1], b.shape()[2]};
  const auto merge_groups = [&](const Operand& x) {
    return builder.make_contiguous(builder.transpose_view(x, {1, 0, 2}),
                                   SymbolicShape{1, 1, x.shape()[1], group_count * x.shape()[2]});
  };
  const MatMul op{static_cast<int>(group_count.nominal())};
  const std::vector inputs{merge_groups(a), merge_groups(b)};
  const SymbolicShape shape{1, 1, row_count, group_count * column_count};
  ValueId product = b.size().is_constant() ? builder.add_node(op, inputs)
                                           : builder.add_unsupported_node(op, inputs, shape, b.size().get_symbols());
  // With separate axes for images and heads, a mask can be broadcast along either.
  if (group_count != 1) {
    const Reshape split{{row_count, floor_div(group_count, head_count), head_count, column_count}};
    product = builder.add_node(split, {product});
  }
  return builder.make_operand(product, ElementType::f32, {group_count, row_count, column_count}, {1, 0, 2});
}

}  // namespace

Operand multiply_activations(GraphBuilder& builder, Operand a, Operand b) {
  const auto get_batch = [](const Operand& x) { return SymbolicShape(x.shape().begin(), x.shape().end() - 2); };
  const SymbolicShape batch = builder.broadcast_shapes(get_batch(a), get_batch(b));
  const auto make_batch_shape = [&](const Operand& rows, const Operand& columns) {
    SymbolicShape shape = batch;
    shape.append_range(SymbolicShape{rows.shape().end()[-2], columns.shape().back()});
    return shape;
  };
  const SymbolicShape shape = make_batch_shape(a, b);
  SymbolicShape b_shape = b.shape();
  b_shape.end()[-2] = a.shape().back();
  b = builder.rename_sizes(b, b_shape);
  const auto flatten_batch = [&](Operand x) {
    x = builder.to_float_storage(x.is_constant() ? builder.to_activation(x) : x);
    return builder.broadcast_view(x, make_batch_shape(x, x))
        .reshape_view({multiply_all(batch), x.shape().end()[-2], x.shape().back()});
  };
  a = flatten_batch(a);
  b = flatten_batch(b);

  if (const auto result = AttentionMatcher(builder, a.shape()).match_product(a, b)) return result->reshape_view(shape);
  const Operand b_transposed = transpose_matrices(builder, b);
  if (const auto result =
          AttentionMatcher(builder, b_transposed.shape()).match_product(b_transposed, transpose_matrices(builder, a)))
    return transpose_matrices(builder, *result).reshape_view(shape);
  return add_matmul_node(builder, a, b, batch.empty() ? 1 : batch.back()).reshape_view(shape);
}

}  // namespace hone::importer
