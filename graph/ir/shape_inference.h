#pragma once

#include <fmt/format.h>

#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/ir/graph.h"
#include "support/error.h"

template <>
struct fmt::formatter<hone::Value> : fmt::formatter<std::string_view> {
  static auto format(const hone::Value& value, format_context& context) {
    return fmt::format_to(context.out(), "'{}' is {} {} {}", value.name,
                          value.constant ? "a constant" : "an activation", hone::to_string(value.type),
                          hone::to_string(value.shape));
  }
};

namespace hone {

// The checks on a node's operands that the shape rules have in common. A failed check throws UserError.
class OperandChecks {
 public:
  OperandChecks(const Graph& graph, std::string_view name, std::span<const ValueId> operands, DType result_type,
                std::vector<SizeConstraint>& constraints)
      : graph_(graph),
        name_(name),
        operands_(operands),
        input_(get_operand(0)),
        shape_(get_sizes(0)),
        type_(result_type),
        constraints_(constraints) {}

 protected:
  template <class... Arguments>
  [[noreturn]] void reject_node(fmt::format_string<Arguments...> cause, Arguments&&... arguments) const {
    throw UserError(fmt::format("node '{}': {}.", name_, fmt::format(cause, std::forward<Arguments>(arguments)...)));
  }

  [[nodiscard]] const Value& get_operand(std::size_t i) const { return graph_.values.at(operands_[i]); }

  // Returns the sizes of operand `i`, after prepending axes of size 1 until it has four.
  [[nodiscard]] SymbolicShape get_sizes(std::size_t i) const {
    return get_operand(i).constant ? SymbolicShape(expand_to_4d(get_operand(i).shape)) : get_operand(i).get_sizes();
  }

  // The constrain_ functions return whether their condition holds at the nominal shape, and record it for the others.
  [[nodiscard]] bool constrain_at_least(const Size& left, const Size& right) const;
  // Throws DynamicSizeError if a dynamic size must equal a constant.
  [[nodiscard]] bool constrain_equal(const Size& left, const Size& right) const;
  [[nodiscard]] bool constrain_equal(const SymbolicShape& left, const SymbolicShape& right) const;
  [[nodiscard]] bool constrain_multiple(const Size& size, const Size& divisor) const;
  // Only a size that is the constant 1 is broadcast.
  [[nodiscard]] bool constrain_broadcast(const SymbolicShape& shape, const SymbolicShape& result) const;

  void check_bounds(bool is_in_bounds) const {
    if (!is_in_bounds) reject_node("it reads outside its input: {}", input_);
  }

  void check_operand_count(std::size_t min_count, std::size_t max_count) const {
    if (operands_.size() < min_count) reject_node("it needs {} inputs, but has {}", min_count, operands_.size());
    if (operands_.size() > max_count) reject_node("it has {} inputs; the limit is {}", operands_.size(), max_count);
  }

  void check_constant(std::size_t i, DType type, const Shape& shape) const {
    const Value& value = get_operand(i);
    if (!value.constant || value.type != type || value.shape != shape) {
      reject_node("expected a constant {} {}, but {}", to_string(type), to_string(shape), value);
    }
  }

  void check_float(std::string_view operation, std::size_t i = 0) const {
    if (get_operand(i).type != DType::f32) reject_node("{} takes only float32, but {}", operation, get_operand(i));
  }

  const Graph& graph_;
  std::string_view name_;
  std::span<const ValueId> operands_;
  const Value& input_;
  SymbolicShape shape_;  // The sizes of `input_`.
  DType type_;           // The element type of the result.

 private:
  void add_constraint(const Size& left, const Size& right, bool is_equality) const;

  std::vector<SizeConstraint>& constraints_;
};

SymbolicShape infer_tensor_operator_shape(const OperandChecks& checks, const TensorOperator& op);

// Returns the sizes of a node's result, and appends the conditions under which the node is valid to `constraints`.
// Throws DynamicSizeError if the node's kernel needs a constant where a size is dynamic.
SymbolicShape infer_sizes(const Graph& graph, std::string_view name, const Operator& op,
                          std::span<const ValueId> operands, std::optional<DType> result_type,
                          std::vector<SizeConstraint>& constraints);

}  // namespace hone
