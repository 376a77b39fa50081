#include "importer/node_context.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace hone::importer {

Operand NodeContext::get_input(std::size_t index) {
  const std::optional<Operand> operand = index < inputs_.size() ? inputs_[index] : std::nullopt;
  if (!operand) reject_model("its input {} is missing", index + 1);
  read_inputs_.insert(index);
  return *operand;
}

Operand NodeContext::get_activation(std::size_t index) {
  Operand operand = get_input(index);
  if (!operand.is_constant()) return operand;
  if (operand.size() == 0)
    reject_model("its input {} is empty, with the shape {}", index + 1, format_shape(operand.shape()));
  return builder.to_activation(operand);
}

Operand NodeContext::get_constant(std::size_t index) {
  Operand operand = get_input(index);
  if (operand.is_constant()) return operand;
  reject_model("its input {} depends on the model's input, but must be a constant", index + 1);
}

Scalar NodeContext::get_scalar(std::size_t index) {
  const Operand operand = get_constant(index);
  if (operand.size() == 1) return get_element(operand, 0);
  reject_model("its input {} must be a scalar, but has the shape {}", index + 1, format_shape(operand.shape()));
}

void NodeContext::replace_inputs(Inputs inputs) {
  reject_unread_inputs();
  inputs_ = std::move(inputs);
  read_inputs_.clear();
}

const Attribute* NodeContext::find_attribute(std::string_view name) {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  read_attributes_.emplace(name);
  return &found->second;
}

std::int64_t NodeContext::get_int(std::string_view name, std::int64_t fallback) {
  return get_attribute<std::int64_t>(name).value_or(fallback);
}

std::string NodeContext::get_enum(std::string_view name, std::initializer_list<std::string_view> choices) {
  std::string text = get_attribute<std::string>(name).value_or(std::string(*choices.begin()));
  if (std::ranges::contains(choices, text)) return text;
  reject_model("its {} is '{}', but Hone supports only {}", name, text, fmt::join(choices, ", "));
}

std::optional<Shape> NodeContext::get_int_list(std::string_view name, std::size_t index) {
  return has_input(index) ? to_int_list(get_constant(index)) : get_attribute<Shape>(name);
}

std::optional<SymbolicShape> NodeContext::get_size_list(std::string_view name, std::size_t index) {
  if (has_input(index)) return to_size_list(get_constant(index));
  return get_attribute<Shape>(name);
}

void NodeContext::reject_unread_inputs() const {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (has_input(i) && !read_inputs_.contains(i)) reject_model("Hone does not support its input {}", i + 1);
  }
}

void NodeContext::reject_unread_fields() const {
  reject_unread_inputs();
  for (const auto& [name, attribute] : node_.attributes) {
    if (!read_attributes_.contains(name)) reject_model("Hone does not support its attribute '{}'", name);
  }
}

std::size_t normalize_axis(std::int64_t axis, std::size_t rank) {
  const auto axes = static_cast<std::int64_t>(rank);
  if (axis < -axes || axis >= axes) reject_model("axis {} is out of range for a tensor of rank {}", axis, rank);
  return axis < 0 ? axis + axes : axis;
}

Permutation normalize_axes(const std::optional<Shape>& axes, std::size_t rank) {
  if (!axes) return make_identity_order(rank);
  Permutation indices;
  for (const std::int64_t axis : *axes) {
    const auto index = static_cast<int>(normalize_axis(axis, rank));
    if (std::ranges::contains(indices, index)) reject_model("it lists axis {} twice", index);
    indices.push_back(index);
  }
  return indices;
}

}  // namespace hone::importer
