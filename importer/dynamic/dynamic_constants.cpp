#include "importer/dynamic/dynamic_constants.h"

#include <variant>

#include "importer/ops/common/arithmetic.h"

namespace hone::importer {
namespace {

// Returns a 1,1,count,1 int32 value of ones.
ValueId add_ones(GraphBuilder& builder, const Size& count) {
  if (!builder.constrain_at_least(count, 1)) reject_dynamic_sizes({count});
  const Operand one = builder.to_activation(make_constant(ElementType::i32, {}, [](std::int64_t) { return 1; }));
  return builder.make_contiguous(builder.broadcast_view(one, {count}), SymbolicShape{1, 1, count, 1});
}

// Returns `size` as a scalar of `type`.
Operand compute_size(GraphBuilder& builder, const Size& size, ElementType type) {
  if (size.is_constant()) return make_constant(type, {}, [&](std::int64_t) { return size.require_constant(); });
  const ValueId sum = builder.add_node(Reduce{ReduceOp::sum, 2}, {add_ones(builder, size)});
  return cast_operand(builder, {ElementType::i32, StridedView(SymbolicShape{}), sum}, type);
}

// Converts a constant with a static view.
Operand compute_elements(GraphBuilder& builder, const Operand& constant) {
  const auto is_dynamic = [&](std::int64_t i) {
    return std::holds_alternative<DynamicElement>(get_symbolic_element(constant, i));
  };
  Operand result = make_constant(constant.type, constant.shape(),
                                 [&](std::int64_t i) { return is_dynamic(i) ? 0 : get_element(constant, i); });
  for (std::int64_t index = 0; index < constant.size().require_constant(); ++index) {
    if (!is_dynamic(index)) continue;
    const auto element = std::get<DynamicElement>(get_symbolic_element(constant, index));
    Operand value = compute_size(builder, element.value, constant.type);
    value = apply_op(builder, {ElementwiseOp::div}, value, compute_size(builder, element.divisor, constant.type));
    value = apply_op(builder, kMul, value, make_scalar_like(value, element.scale));
    const Operand mask =
        make_constant(ElementType::boolean, constant.shape(), [&](std::int64_t i) { return i == index; });
    result = select_operand(builder, mask, value, result);
  }
  return result.is_constant() ? builder.to_activation(result) : result;
}

}  // namespace

Operand compute_dynamic_constant(GraphBuilder& builder, const Operand& constant) {
  const Operand distinct = constant.remove_broadcast();
  if (distinct.is_static_constant()) return builder.broadcast_view(builder.to_activation(distinct), constant.shape());
  if (distinct.view.is_static()) return builder.broadcast_view(compute_elements(builder, distinct), constant.shape());
  const ConstantStorage& storage = *constant.storage;
  const Size stored_count = storage.data.bytes().size() / get_type_size(storage.type);
  const Operand stored = builder.to_activation(constant.replace_view(StridedView({stored_count})));
  return {constant.type, constant.view, builder.make_contiguous(stored)};
}

Operand compute_indices(GraphBuilder& builder, const Size& count) {
  const ValueId sums = builder.add_node(CumulativeSum{.axis = 2, .is_exclusive = true}, {add_ones(builder, count)});
  return {ElementType::i32, StridedView({count}), sums};
}

}  // namespace hone::importer
