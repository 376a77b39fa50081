// The Reduce operators, ArgMax, ArgMin, CumSum and GlobalLpPool.
#include <algorithm>
#include <functional>
#include <limits>
#include <optional>

#include "importer/ops/common/arithmetic.h"
#include "importer/ops/common/axis_reduction.h"
#include "importer/ops/handlers.h"
#include "importer/ops/pooling.h"

namespace hone::importer {
namespace {

// Reduces input 0 of a node over some axes, which remain with size 1.
using AxisReducer = Operand (*)(NodeContext&, const Permutation&);

Operand require_number_operand(Operand x) {
  if (x.type != ElementType::f32 && !is_integer(x.type))
    reject_model("its input must be float32, int32 or int64, but is {}", get_type_name(x.type));
  return x;
}

// Converts a bool or 8-bit activation to float32, which keeps its order.
Operand cast_to_number(GraphBuilder& builder, const Operand& x) {
  return is_integer(x.type) ? x : cast_operand(builder, x, ElementType::f32);
}

// Removes `axes`, which have size 1, from `result` unless the node's keepdims attribute is set.
Operand apply_keepdims(NodeContext& node, const Operand& result, Permutation axes) {
  if (node.get_bool("keepdims", true)) return result;
  SymbolicShape shape = result.shape();
  std::ranges::sort(axes, std::greater());
  for (const int axis : axes) shape.erase(shape.begin() + axis);
  return result.reshape_view(shape);
}

template <ReduceOp Kind>
Operand reduce_numbers(NodeContext& node, const Permutation& axes) {
  return reduce_axes(node.builder, require_number_operand(node.get_activation(0)), axes, Kind);
}

// The product of a list of sizes stays a constant, so that it can be part of a shape.
Operand reduce_product(NodeContext& node, const Permutation& axes) {
  const Operand x = node.get_input(0);
  if (!x.is_constant() || x.is_static_constant() || x.type != ElementType::i64 || x.rank() != 1 || axes.empty())
    return reduce_numbers<ReduceOp::product>(node, axes);
  return make_int_list({multiply_all(to_size_list(x))});
}

template <ReduceOp Kind>
Operand reduce_extreme(NodeContext& node, const Permutation& axes) {
  const Operand x = node.get_activation(0);
  return cast_operand(node.builder, reduce_axes(node.builder, cast_to_number(node.builder, x), axes, Kind), x.type);
}

template <PoolKind Kind, AxisReducer Fallback>
Operand reduce_by_pooling(NodeContext& node, const Permutation& axes) {
  if (axes.empty()) return node.get_input(0);
  const std::optional<Operand> pooled = try_reduce_by_pooling(node, Kind, axes);
  return pooled ? *pooled : Fallback(node, axes);
}

Operand reduce_l1(NodeContext& node, const Permutation& axes) {
  const Operand x = require_number_operand(node.get_activation(0));
  return reduce_axes(node.builder, apply_op(node.builder, {ElementwiseOp::abs}, x), axes, ReduceOp::sum);
}

// Computes Function(Kind(x)).
template <ElementwiseOp Function, ReduceOp Kind>
Operand reduce_and_apply(NodeContext& node, const Permutation& axes) {
  const Operand x = require_float_operand(node.get_activation(0));
  return node.builder.apply_elementwise({Function}, reduce_axes(node.builder, x, axes, Kind));
}

constexpr AxisReducer kReduceL2 = reduce_and_apply<ElementwiseOp::sqrt, ReduceOp::sum_of_squares>;

// The shift is the maximum, clamped so that an infinite term gives an infinite result rather than NaN.
Operand reduce_log_sum_exp(NodeContext& node, const Permutation& axes) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  GraphBuilder& builder = node.builder;
  const Operand x = require_float_operand(node.get_activation(0));
  const Operand shift = builder.apply_elementwise({ElementwiseOp::clip, -kLargest, kLargest},
                                                  reduce_axes(builder, x, axes, ReduceOp::max));
  const Operand terms =
      builder.apply_elementwise({ElementwiseOp::exp}, builder.apply_elementwise({ElementwiseOp::sub}, x, shift));
  const Operand logarithm =
      builder.apply_elementwise({ElementwiseOp::log}, reduce_axes(builder, terms, axes, ReduceOp::sum));
  return builder.apply_elementwise(kAdd, logarithm, shift);
}

// With noop_with_empty_axes, an operator still applies its steps other than the reduction, such as the square.
NodeOutputs import_reduction(NodeContext& node, AxisReducer reduce) {
  std::optional<Shape> listed = node.get_int_list("axes", 1);
  const bool is_empty = !listed || listed->empty();
  const bool keeps_all_axes = node.get_bool("noop_with_empty_axes");
  if (is_empty) listed = keeps_all_axes ? std::optional(Shape{}) : std::nullopt;
  const Permutation axes = normalize_axes(listed, node.get_input(0).rank());
  return {apply_keepdims(node, reduce(node, axes), axes)};
}

NodeOutputs import_arg_extreme(NodeContext& node, ReduceOp kind) {
  const Operand x = cast_to_number(node.builder, node.get_activation(0));
  const Permutation axes = normalize_axes(Shape{node.get_int("axis", 0)}, x.rank());
  const FactoredTensor factored(node.builder, x, axes, FactoredTensor::Arrangement::unsplit);
  const Operand indices = factored.reduce({.kind = kind, .selects_last = node.get_bool("select_last_index")});
  return {apply_keepdims(node, factored.from_reduced_factors(indices), axes)};
}

NodeOutputs import_cumulative_sum(NodeContext& node) {
  const Operand x = require_number_operand(node.get_activation(0));
  const Permutation axes = normalize_axes(Shape{static_cast<std::int64_t>(node.get_scalar(1))}, x.rank());
  const FactoredTensor factored(node.builder, x, axes, FactoredTensor::Arrangement::unsplit);
  return {factored.from_factors(
      factored.accumulate({.is_exclusive = node.get_bool("exclusive"), .is_reversed = node.get_bool("reverse")}))};
}

NodeOutputs import_global_lp_pool(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  const Operand x = require_float_operand(node.get_activation(0));
  const Permutation axes = list_spatial_axes(x);
  const float p = node.dialect.opset < 2 ? node.get_float("p", 2) : static_cast<float>(node.get_int("p", 2));
  if (p <= 0) reject_model("its p is {}, but must be positive", p);
  if (p == 1 || p == 2) return {(p == 1 ? reduce_l1 : kReduceL2)(node, axes)};
  const Operand powers = builder.apply_elementwise({ElementwiseOp::pow},
                                                   builder.apply_elementwise({ElementwiseOp::abs}, x), make_scalar(p));
  return {builder.apply_elementwise({ElementwiseOp::pow}, reduce_axes(builder, powers, axes, ReduceOp::sum),
                                    make_scalar(1 / p))};
}

template <AxisReducer Reducer>
constexpr OpHandler kImportReduce = bind_args<import_reduction, Reducer>;

}  // namespace

OperatorTable get_reduction_operators() {
  using enum ReduceOp;
  return {
      {"ArgMax", bind_args<import_arg_extreme, arg_max>, 0, "NaN counts as the maximum."},
      {"ArgMin", bind_args<import_arg_extreme, arg_min>, 0, "NaN counts as the minimum."},
      {"CumSum", import_cumulative_sum, kKeepsAxes, "A constant axis."},
      {"GlobalLpPool", import_global_lp_pool, kTakesImage},
      {"ReduceL1", kImportReduce<reduce_l1>},
      {"ReduceL2", kImportReduce<kReduceL2>},
      {"ReduceLogSum", kImportReduce<reduce_and_apply<ElementwiseOp::log, sum>>},
      {"ReduceLogSumExp", kImportReduce<reduce_log_sum_exp>},
      {"ReduceMax", kImportReduce<reduce_by_pooling<PoolKind::maximum, reduce_extreme<max>>>, kSelectsValues},
      {"ReduceMean", kImportReduce<reduce_by_pooling<PoolKind::average, reduce_numbers<mean>>>},
      {"ReduceMin", kImportReduce<reduce_extreme<min>>},
      {"ReduceProd", kImportReduce<reduce_product>},
      {"ReduceSum", kImportReduce<reduce_numbers<sum>>},
      {"ReduceSumSquare", kImportReduce<reduce_numbers<sum_of_squares>>},
  };
}

}  // namespace hone::importer
