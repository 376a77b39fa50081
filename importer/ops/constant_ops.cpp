// Operators that are evaluated at import: constants and shape arithmetic.
#include <algorithm>
#include <cmath>

#include "importer/dynamic/dynamic_constants.h"
#include "importer/ops/handlers.h"

namespace hone::importer {
namespace {

// Returns the output of a Range whose start or limit depends on a symbol. Its inputs must be integers.
Operand compute_dynamic_range(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  const auto get_operand = [&](std::size_t index) { return node.get_constant(index).reshape_view({}); };
  const auto get_size = [&](std::size_t index) { return to_size_list(get_operand(index)).front(); };
  const std::int64_t step = get_size(2).require_constant();
  if (step == 0) reject_model("its step is 0");
  const Size count = -floor_div(get_size(0) - get_size(1), step);
  const Operand indices = cast_operand(builder, compute_indices(builder, count), get_operand(0).type);
  return apply_op(builder, kAdd, apply_op(builder, kMul, indices, get_operand(2)), get_operand(0));
}

}  // namespace

NodeOutputs import_constant(NodeContext& node) {
  if (const auto value = node.get_attribute<float>("value_float")) return {make_scalar(*value)};
  if (const auto value = node.get_attribute<std::int64_t>("value_int"))
    return {make_int_list({*value}).reshape_view({})};
  if (const auto values = node.get_attribute<Shape>("value_ints")) return {make_int_list(*values)};
  if (const auto values = node.get_attribute<std::vector<float>>("value_floats")) {
    return {make_constant(ElementType::f32, {std::ssize(*values)}, [&](std::int64_t i) { return (*values)[i]; })};
  }
  if (const auto reader = node.get_attribute<TensorReader>("value")) return {(*reader)()};
  reject_model("Hone supports only dense numeric constants");
}

NodeOutputs import_constant_of_shape(NodeContext& node) {
  const auto reader = node.get_attribute<TensorReader>("value");
  const Operand value = reader ? (*reader)() : make_scalar(0);
  return {node.builder.broadcast_view(value.reshape_view({}), to_size_list(node.get_constant(0)))};
}

NodeOutputs import_shape(NodeContext& node) {
  const SymbolicShape sizes = node.get_input(0).shape();
  const std::int64_t rank = std::ssize(sizes);
  const auto clamp_axis = [&](std::int64_t i) { return std::clamp<std::int64_t>(i < 0 ? i + rank : i, 0, rank); };
  const std::int64_t start = clamp_axis(node.get_int("start", 0));
  const std::int64_t end = std::max(start, clamp_axis(node.get_int("end", rank)));
  return {make_int_list(SymbolicShape(sizes.begin() + start, sizes.begin() + end))};
}

NodeOutputs import_range(NodeContext& node) {
  node.ignore_attribute("stash_type");  // A float16 range is always computed in float32.
  if (!node.get_constant(0).is_static_constant() || !node.get_constant(1).is_static_constant())
    return {compute_dynamic_range(node)};
  const Scalar start = node.get_scalar(0);
  const Scalar step = node.get_scalar(2);
  const ElementType type = node.get_input(0).type;
  Scalar length = (node.get_scalar(1) - start) / step;
  if (type == ElementType::f32) length = static_cast<float>(length);
  if (std::isnan(length) || length > kMaxTensorElements)
    reject_model("its output exceeds the limit of under 2^31 elements");
  const auto count = static_cast<std::int64_t>(std::max<Scalar>(std::ceil(length), 0));
  return {make_constant(type, {count}, [&](std::int64_t i) { return start + (i * step); })};
}

OperatorTable get_constant_operators() {
  return {
      {"Constant", import_constant, 0, "Dense numeric tensors."},
      {"ConstantOfShape", import_constant_of_shape},
      {"Range", import_range, 0, "On constants and shapes only."},
      {"Shape", import_shape, kReadsShapeOnly},
  };
}

}  // namespace hone::importer
