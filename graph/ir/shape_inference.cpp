#include "graph/ir/shape_inference.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "graph/ir/integer_ops.h"
#include "runtime/resampling.h"

namespace hone {
namespace {

// An Operator visitor that validates the operands and returns the result's shape.
class ShapeInference : OperandChecks {
 public:
  ShapeInference(const Graph& graph, std::string_view name, const Operator& op, std::span<const ValueId> operands,
                 std::optional<DType> type, std::vector<SizeConstraint>& constraints)
      : OperandChecks(graph, name, operands, type.value_or(get_result_type(graph, op, operands)), constraints) {
    if (input_.constant) reject_node("it needs an activation as its first input, but {}", input_);
    if (input_.type == DType::i8 && !is_any_of<Elementwise, StridedCopy, Reshape>(op)) {
      reject_node("it takes float32 or uint8, but {}", input_);
    }
    if (has_weights(op) || is_any_of<MaxPool, AveragePool, Resample>(op)) {
      if (input_.type != DType::f32 && input_.type != DType::u8)
        reject_node("it takes float32 or uint8, but {}", input_);
    }
    const bool is_integer_sum = is_any_of<Conv, Dense>(op) && input_.type == DType::u8 && type_ == DType::i32;
    if (type_ != get_result_type(graph, op, operands) && !is_any_of<Elementwise>(op) && !is_integer_sum) {
      reject_node("its result cannot be {}, as {}", to_string(type_), input_);
    }
    if (!is_any_of<StridedCopy, Elementwise, Concat, Reshape>(op)) std::ignore = shape_[3].require_constant();
  }

  [[nodiscard]] SymbolicShape infer_result(const Operator& op) const {
    SymbolicShape result = std::visit(*this, op);
    // Graph::add_node rejects a nominal size below 1.
    for (const Size& size : result) std::ignore = constrain_at_least(size, 1);
    return result;
  }

  SymbolicShape operator()(const Conv& conv) const {
    const std::int64_t filter_count = check_weights(conv.window, conv.group_count);
    check_bias({filter_count});
    return infer_window_shape(conv.window, filter_count);
  }

  SymbolicShape operator()(const ConvTranspose& conv) const {
    const auto& [y, x] = conv.window;
    const std::int64_t filter_count = check_weights(conv.window, 1);
    if (y.dilation != 1 || x.dilation != 1) reject_node("a transposed convolution has no dilation");
    const bool has_per_phase_bias = operands_.size() == 3 && get_operand(2).shape.size() == 3 &&
                                    get_operand(1).per_channel.empty() && get_operand(2).per_channel.empty();
    check_bias(has_per_phase_bias ? Shape{y.stride, x.stride, filter_count} : Shape{filter_count});
    return {shape_[0], infer_transposed_extent(1, y), infer_transposed_extent(2, x), filter_count};
  }

  SymbolicShape operator()(const Dense& /*dense*/) const {
    if (!constrain_equal(shape_[1], 1) || !constrain_equal(shape_[2], 1))
      reject_node("its input must be Nx1x1xC, but {}", input_);
    return (*this)(Conv{});
  }

  SymbolicShape operator()(const BatchNorm& norm) const {
    check_operand_count(5, 5);
    check_float("batch norm");
    for (std::size_t i = 1; i < 5; ++i) check_constant(i, DType::f32, {input_.shape[3]});
    for (const float variance : graph_.get_constant(operands_[4]).values<float>()) {
      if (variance + norm.epsilon > 0) continue;
      reject_node("variance plus epsilon must be positive, but '{}' holds {}", get_operand(4).name, variance);
    }
    return shape_;
  }

  SymbolicShape operator()(const MaxPool& pool) const { return infer_pool_shape(pool.window, pool.is_global); }

  SymbolicShape operator()(const AveragePool& pool) const {
    for (const auto& [window_axis, counted] :
         {std::pair(pool.window.y, pool.counted_padding.y), {pool.window.x, pool.counted_padding.x}}) {
      if (std::ranges::min(counted) < 0 || counted[0] > window_axis.pad_before || counted[1] > window_axis.pad_after) {
        reject_node("its counted padding must be between 0 and its window's padding");
      }
    }
    return infer_pool_shape(pool.window, pool.is_global);
  }

  SymbolicShape operator()(const Elementwise& op) const {
    const ElementwiseTraits& traits = get_traits(op.kind);
    check_operand_count(traits.operand_count, traits.operand_count);
    check_element_types(op);
    if (op.kind == ElementwiseOp::lookup) {
      if (input_.type != DType::u8 || op.is_reversed) reject_node("a lookup takes uint8, but {}", input_);
      check_constant(1, type_, {256});
    } else if (traits.operand_count == 2) {
      check_broadcast();
    }
    return shape_;
  }

  SymbolicShape operator()(const StridedCopy& op) const {
    check_operand_count(1, 1);
    SymbolicShape sizes;
    for (const StridedAxis& axis : op.axes) sizes.push_back(axis.size);
    check_tensor_size(fmt::format("node '{}'", name_), sizes.nominal());
    Size min_index = op.offset;
    Size max_index = op.offset;
    for (const auto& [size, stride] : op.axes) {
      const bool is_descending = stride.nominal() < 0;
      check_bounds(constrain_at_least(size, 1) && constrain_at_least(is_descending ? -stride : stride, 0));
      (is_descending ? min_index : max_index) += (size - 1) * stride;
    }
    check_bounds(constrain_at_least(op.offset, 0) && constrain_at_least(min_index, 0) &&
                 constrain_at_least(multiply_all(shape_) - 1, max_index));
    return check_result_shape(op.shape, multiply_all(sizes));
  }

  SymbolicShape operator()(const Resample& op) const {
    check_operand_count(1, 1);
    const bool is_interpolating = op.is_interpolating();
    if (is_interpolating) check_float("interpolation");
    const bool is_uint8_fill = op.fill >= 0 && op.fill <= 255 && op.fill == std::trunc(op.fill);
    if (get_traits(input_.type).is_quantized && !is_uint8_fill) reject_node("it cannot fill uint8 with {}", op.fill);
    for (const auto& [axis, taps] : {std::pair(1, &op.rows), {2, &op.columns}}) {
      for (const InterpolationTap& tap : *taps) {
        check_bounds(is_interpolating ? std::min(tap.first, tap.second) >= 0 : tap.first >= InterpolationTap::kFill);
        check_bounds(std::max(tap.first, tap.second) < input_.shape[axis]);
      }
    }
    if (!op.mappings) {
      std::ignore = SymbolicShape{shape_[1], shape_[2]}.require_constant();
      return {shape_[0], op.rows.size(), op.columns.size(), shape_[3]};
    }
    const auto& [rows, columns] = *op.mappings;
    if (is_interpolating && (rows.coordinate_mode == HONE_PAD_CONSTANT || columns.coordinate_mode == HONE_PAD_CONSTANT))
      reject_node("it cannot both interpolate and fill");
    return {shape_[0], rows.output_size, columns.output_size, shape_[3]};
  }

  SymbolicShape operator()(const Softmax& /*op*/) const {
    check_operand_count(1, 1);
    check_float("softmax");
    return shape_;
  }

  SymbolicShape operator()(const Concat& /*op*/) const {
    SymbolicShape shape = shape_;
    for (std::size_t i = 1; i < operands_.size(); ++i) {
      const Value& part = get_operand(i);
      const SymbolicShape sizes = get_sizes(i);
      if (part.constant || part.type != input_.type || part.quantization != input_.quantization ||
          !constrain_equal(sizes, SymbolicShape{shape[0], shape[1], shape[2], sizes[3]})) {
        reject_node("its inputs may differ only in their channels, but {} and {}", input_, part);
      }
      shape[3] += sizes[3];
    }
    return shape;
  }

  SymbolicShape operator()(const Slice& op) const {
    check_operand_count(1, 1);
    check_bounds(op.first >= 0 && op.count <= input_.shape[3] - op.first);
    return {shape_[0], shape_[1], shape_[2], op.count};
  }

  SymbolicShape operator()(const Reshape& op) const {
    check_operand_count(1, 1);
    return check_result_shape(op.shape, multiply_all(shape_));
  }

  SymbolicShape operator()(const IsTensorOperator auto& op) const { return infer_tensor_operator_shape(*this, op); }

 private:
  void check_element_types(const Elementwise& op) const {
    const ElementwiseTraits& traits = get_traits(op.kind);
    const Value& x = get_operand(op.is_reversed ? operands_.size() - 1 : 0);
    const Value& y = get_operand(op.is_reversed ? 0 : operands_.size() - 1);
    const bool is_integer = get_traits(x.type).is_integer;
    if (op.kind != ElementwiseOp::identity && (x.type == DType::f16 || y.type == DType::f16 || type_ == DType::f16))
      reject_node("only a conversion takes or returns float16, and {} does not", traits.name);
    if (is_integer && !has_integer_form(op.kind)) reject_node("{} takes no integers, but {}", traits.name, x);
    if (!is_integer && !traits.is_exact && type_ != DType::f32)
      reject_node("the result of {} must be float32", traits.name);
    if (is_masking(op.kind)) {
      if (y.type != DType::boolean) reject_node("its mask must be bool, but {}", y);
    } else if ((is_integer || get_traits(y.type).is_integer) && x.type != y.type) {
      reject_node("its integer inputs must have one type, but {} and {}", x, y);
    }
  }

  void check_window(const Window& window) const {
    for (const auto& [size, stride, pad_before, pad_after, dilation] : {window.y, window.x}) {
      if (std::min({size, stride, dilation}) < 1) reject_node("window size, stride and dilation must be at least 1");
      if (pad_before < 0 || pad_after < 0) reject_node("its padding must not be negative");
    }
  }

  // Validates the weights and returns the filter count.
  [[nodiscard]] std::int64_t check_weights(const Window& window, int group_count) const {
    check_operand_count(2, 3);
    check_window(window);
    const std::int64_t filter_count = get_operand(1).shape.empty() ? 1 : get_operand(1).shape[0];
    if (group_count < 1 || filter_count % group_count != 0 || input_.shape[3] % group_count != 0) {
      reject_node("{} groups do not divide its {} filters and {} channels", group_count, filter_count, input_.shape[3]);
    }
    check_constant(1, input_.type, {filter_count, window.y.size, window.x.size, input_.shape[3] / group_count});
    return filter_count;
  }

  void check_bias(const Shape& shape) const {
    if (operands_.size() < 3) return;
    const Value& operand = get_operand(2);
    if (type_ != DType::i32) {
      check_constant(2, get_traits(input_.type).is_float ? DType::f32 : DType::i32, shape);
    } else if (operand.constant || operand.type != DType::u8 || !constrain_equal(multiply_all(get_sizes(2)), 1)) {
      reject_node("its zero point must be a uint8 activation with one element, but {}", operand);
    }
  }

  [[nodiscard]] SymbolicShape infer_window_shape(const Window& window, std::int64_t channel_count) const {
    const auto infer_extent = [&](const Size& extent, const WindowAxis& axis) {
      const Size padded = extent + axis.pad_before + axis.pad_after;
      const std::int64_t size = axis.get_dilated_size();
      if (!constrain_at_least(padded, size))
        reject_node("a window of {} does not fit its padded input: {}", size, input_);
      return floor_div(padded - size, axis.stride) + 1;
    };
    return {shape_[0], infer_extent(shape_[1], window.y), infer_extent(shape_[2], window.x), channel_count};
  }

  [[nodiscard]] Size infer_transposed_extent(std::size_t index, const WindowAxis& axis) const {
    Size extent = ((shape_[index] - 1) * axis.stride) + axis.size - axis.pad_before - axis.pad_after;
    if (extent.nominal() < 1) reject_node("its padding crops the result to an empty tensor: {}", input_);
    return extent;
  }

  [[nodiscard]] SymbolicShape infer_pool_shape(const Window& window, bool is_global) const {
    check_operand_count(1, 1);
    if (is_global) return {shape_[0], 1, 1, shape_[3]};
    check_window(window);
    for (const auto& [axis, window_axis] : {std::pair(1, window.y), {2, window.x}}) {
      if (std::max(window_axis.pad_before, window_axis.pad_after) >= window_axis.get_dilated_size())
        reject_node("its padding must be less than its window");
      if (window_axis.pad_before > 0 && !constrain_at_least(shape_[axis], window_axis.dilation)) {
        reject_node("its dilation exceeds the image size: {}", input_);
      }
    }
    return infer_window_shape(window, input_.shape[3]);
  }

  void check_broadcast() const {
    const Value& other = get_operand(1);
    if (!other.per_channel.empty() || !constrain_broadcast(get_sizes(1), shape_)) {
      reject_node("one input must broadcast to the other's shape, but {} and {}", input_, other);
    }
  }

  [[nodiscard]] SymbolicShape check_result_shape(const SymbolicShape& shape, const Size& element_count) const {
    if (shape.size() != 4 || !constrain_equal(multiply_all(shape), element_count)) {
      reject_node("its result needs four axes and {} elements, but is {}", element_count.nominal(),
                  to_string(shape.nominal()));
    }
    return shape;
  }
};

}  // namespace

SymbolicShape infer_sizes(const Graph& graph, std::string_view name, const Operator& op,
                          std::span<const ValueId> operands, std::optional<DType> result_type,
                          std::vector<SizeConstraint>& constraints) {
  if (operands.empty()) throw UserError(fmt::format("node '{}': it has no inputs.", name));
  return ShapeInference(graph, name, op, operands, result_type, constraints).infer_result(op);
}

Shape infer_shape(const Graph& graph, std::string_view name, const Operator& op, std::span<const ValueId> operands,
                  std::optional<DType> result_type) {
  std::vector<SizeConstraint> constraints;
  return infer_sizes(graph, name, op, operands, result_type, constraints).nominal();
}

}  // namespace hone
