#include <algorithm>
#include <tuple>

#include "graph/ir/shape_inference.h"

namespace hone {
namespace {

// The number of terms that the scratch of a CumulativeSum kernel holds if its length is dynamic.
constexpr int kMaxDynamicSumLength = 1 << 16;

// A TensorOperator visitor that validates the operands and returns the result's shape.
class TensorShapeInference : OperandChecks {
 public:
  explicit TensorShapeInference(const OperandChecks& checks) : OperandChecks(checks) {}

  SymbolicShape operator()(std::monostate /*op*/) const { std::unreachable(); }

  SymbolicShape operator()(const MatMul& op) const {
    check_operand_count(2, 2);
    check_float_activations("a matrix product", 2);
    const Shape rhs = get_sizes(1).require_constant();
    check_shapes(op.group_count >= 1 && rhs == Shape{1, 1, rhs[2], rhs[3]} && rhs[3] % op.group_count == 0 &&
                     constrain_equal(shape_, SymbolicShape{1, 1, shape_[2], op.group_count * rhs[2]}),
                 1);
    return {1, 1, shape_[2], rhs[3]};
  }

  SymbolicShape operator()(const Attention& op) const {
    check_operand_count(4, 5);
    check_float_activations("attention", 3);
    check_constant(3, DType::f32, {});
    if (op.key_head_count < 1 || op.head_count < 1 || op.head_count % op.key_head_count != 0 ||
        channel_count_ % op.head_count != 0 || !constrain_equal(shape_[1], 1)) {
      reject_node("it has {} heads and {} key heads, but {}", op.head_count, op.key_head_count, input_);
    }
    const Size key_count = get_sizes(1)[2];
    const std::int64_t key_channel_count = channel_count_ / op.head_count * op.key_head_count;
    const std::int64_t value_channel_count = get_sizes(2)[3].require_constant();
    check_shapes(constrain_equal(get_sizes(1), SymbolicShape{shape_[0], 1, key_count, key_channel_count}), 1);
    check_shapes(constrain_equal(get_sizes(2), SymbolicShape{shape_[0], 1, key_count, value_channel_count}) &&
                     value_channel_count % op.key_head_count == 0,
                 2);
    if (operands_.size() == 5) {
      check_float("attention", 4);
      const Size bias_count = get_sizes(4)[0];
      check_shapes(constrain_multiple(shape_[0], bias_count), 4);
      check_broadcast(4, {bias_count, op.head_count, key_count, shape_[2]});
    }
    return {shape_[0], 1, shape_[2], value_channel_count / op.key_head_count * op.head_count};
  }

  SymbolicShape operator()(const Reduce& op) const {
    const std::size_t operand_count = op.kind == ReduceOp::variance ? 2 : 1;
    check_operand_count(operand_count, operand_count);
    check_number();
    SymbolicShape shape = resize_axis(op.axis, 1);
    if (operand_count == 2) {
      check_float_activations("a variance", 2);
      check_broadcast(1, shape);
    }
    return shape;
  }

  SymbolicShape operator()(const Normalize& op) const {
    const std::size_t operand_count = op.kind == NormKind::log_softmax ? 1 : 2;
    check_operand_count(operand_count, operand_count);
    check_float("a normalization");
    if (operand_count == 2) check_constant(1, DType::f32, {});
    return shape_;
  }

  SymbolicShape operator()(const LocalSquareSum& op) const {
    check_operand_count(1, 1);
    check_float("a sum of squares");
    check_bounds(std::min(op.before, op.after) >= 0 && std::max(op.before, op.after) < channel_count_);
    return shape_;
  }

  SymbolicShape operator()(const CumulativeSum& op) const {
    check_operand_count(1, 1);
    check_number();
    check_axis(op.axis, 2);
    if (!constrain_at_least(kMaxDynamicSumLength, shape_[op.axis])) std::ignore = shape_[op.axis].require_constant();
    return shape_;
  }

  SymbolicShape operator()(const TopK& op) const {
    check_operand_count(1, 1);
    check_number();
    if (op.count < 1 || op.count > channel_count_) reject_node("it selects {} of {} values", op.count, channel_count_);
    return resize_axis(3, op.count);
  }

  SymbolicShape operator()(const Gather& op) const {
    check_operand_count(2, 2);
    check_axis(op.axis, 2);
    if (!get_traits(input_.type).is_integer) reject_node("its indices must be int32 or int64, but {}", input_);
    const SymbolicShape data = get_sizes(1);
    check_shapes(data.size() == 4 && get_operand(1).per_channel.empty(), 1);
    std::ignore = data[3].require_constant();
    // A constant's element takes at least one word of the parameters, whose byte offsets are int32.
    if (get_operand(1).constant && std::cmp_greater(count_elements(data.nominal()), kMaxWeightBytes / sizeof(float)))
      reject_node("its table exceeds the limit of 3 * 2^27 elements: {}", get_operand(1));
    SymbolicShape shape = shape_;
    if (!op.coordinate_sizes.empty()) {
      check_shapes(op.axis == 2 && constrain_equal(count_elements(op.coordinate_sizes), data[2]) &&
                       std::exchange(shape[3], 1) == op.coordinate_sizes.size(),
                   1);
    }
    for (int axis = 0; axis < 4; ++axis) {
      if (axis == op.axis) continue;
      const bool is_data_larger = shape[axis] == 1 || shape[axis].nominal() < data[axis].nominal();
      const Size smaller = is_data_larger ? std::exchange(shape[axis], data[axis]) : data[axis];
      check_shapes(constrain_broadcast(SymbolicShape(1, smaller), SymbolicShape(1, shape[axis])), 1);
    }
    return shape;
  }

  SymbolicShape operator()(const GridSample& /*op*/) const {
    check_operand_count(2, 2);
    for (const std::size_t i : {0, 1}) check_float("grid sampling", i);
    const SymbolicShape grid = get_sizes(1);
    check_shapes(get_operand(1).shape.size() == 4 && constrain_equal(grid[0], shape_[0]) && constrain_equal(grid[3], 2),
                 1);
    return {shape_[0], grid[1], grid[2], shape_[3]};
  }

  SymbolicShape operator()(const AxisFilter& op) const {
    check_operand_count(3, 3);
    check_float("interpolation");
    const Shape& taps = get_operand(1).shape;
    check_shapes(taps.size() == 2, 1);
    check_constant(1, DType::i32, taps);
    check_constant(2, DType::f32, taps);
    SymbolicShape shape = resize_axis(op.axis, taps[0], 1);
    const std::int64_t input_size = shape_.require_constant()[op.axis];
    for (const int index : graph_.get_constant(operands_[1]).values<std::int32_t>())
      check_bounds(index >= 0 && index < input_size);
    return shape;
  }

 private:
  void check_axis(int axis, int first_axis) const {
    if (axis != first_axis && axis != first_axis + 1)
      reject_node("its axis must be {} or {}, but is {}", first_axis, first_axis + 1, axis);
  }

  [[nodiscard]] SymbolicShape resize_axis(int axis, std::int64_t size, int first_axis = 2) const {
    check_axis(axis, first_axis);
    SymbolicShape shape = shape_;
    shape[axis] = size;
    return shape;
  }

  void check_shapes(bool is_compatible, std::size_t i) const {
    if (!is_compatible) reject_node("the shapes of its inputs do not match: {} and {}", input_, get_operand(i));
  }

  void check_broadcast(std::size_t i, const SymbolicShape& shape) const {
    check_shapes(constrain_broadcast(get_sizes(i), shape), i);
  }

  void check_number() const {
    if (input_.type != DType::f32 && !get_traits(input_.type).is_integer)
      reject_node("it takes float32, int32 or int64, but {}", input_);
  }

  void check_float_activations(std::string_view operation, std::size_t count) const {
    for (std::size_t i = 0; i < count; ++i) {
      check_float(operation, i);
      if (get_operand(i).constant) reject_node("its input {} must be an activation, but {}", i + 1, get_operand(i));
    }
  }

  std::int64_t channel_count_ = input_.shape[3];
};

}  // namespace

SymbolicShape infer_tensor_operator_shape(const OperandChecks& checks, const TensorOperator& op) {
  return std::visit(TensorShapeInference(checks), op);
}

}  // namespace hone
