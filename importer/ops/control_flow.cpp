// If nodes and sequences. Both are resolved at import, and add no node.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "importer/ops/handlers.h"

namespace hone::importer {
namespace {

using Sequence = std::vector<Operand>;

// The inputs of an If node are described at OnnxNode. Those from a branch that is not selected may be absent.
NodeOutputs import_if(NodeContext& node) {
  if (!node.get_input(0).is_constant()) {
    reject_model(
        "its condition depends on the values of the model's input, but must depend only on constants and shapes");
  }
  const std::size_t first = node.get_scalar(0) != 0 ? 1 : 1 + node.output_count();
  NodeOutputs results;
  for (std::size_t i = 1; i < node.input_count(); ++i) {
    if (i >= first && i < first + node.output_count()) {
      results.push_back(node.get_input(i));
    } else if (node.has_input(i)) {
      node.get_input(i);
    }
  }
  return results;
}

void check_sequence_length(const NodeContext& node, std::size_t length) {
  constexpr std::size_t kMaxElementCount = 1 << 20;
  if (node.sequence_store->element_count + length > kMaxElementCount) {
    reject_model("the model's sequences exceed the limit of 2^20 tensors in total");
  }
}

Operand add_sequence(const NodeContext& node, Sequence sequence) {
  check_sequence_length(node, sequence.size());
  SequenceStore& store = *node.sequence_store;
  store.element_count += sequence.size();
  store.sequences.push_back(std::move(sequence));
  return {kSequenceType, StridedView(SymbolicShape{}), store.sequences.size() - 1};
}

const Sequence& get_sequence(NodeContext& node) {
  const Operand operand = node.get_input(0);
  if (operand.type != kSequenceType) reject_model("its input 1 must be a sequence");
  return node.sequence_store->sequences[operand.value];
}

Operand get_tensor(NodeContext& node, std::size_t index) {
  Operand operand = node.get_input(index);
  if (operand.type == kSequenceType) reject_model("its input {} must be a tensor, not a sequence", index + 1);
  return operand;
}

// Reads the position at input `index`, which counts from `length` if it is negative. `last` is both its default and its
// maximum.
std::int64_t read_position(NodeContext& node, std::size_t index, std::int64_t length, std::int64_t last) {
  const std::int64_t position =
      node.has_input(index) ? to_int_list(node.get_constant(index).reshape_view({1}))[0] : last;
  if (position < -length || position > last || last < 0) {
    reject_model("its position {} is out of range for a sequence of length {}", position, length);
  }
  return position < 0 ? position + length : position;
}

NodeOutputs import_sequence_empty(NodeContext& node) {
  node.ignore_attribute("dtype");
  return {add_sequence(node, {})};
}

NodeOutputs import_sequence_construct(NodeContext& node) {
  Sequence sequence(node.input_count());
  for (std::size_t i = 0; i < sequence.size(); ++i) sequence[i] = get_tensor(node, i);
  return {add_sequence(node, std::move(sequence))};
}

NodeOutputs import_sequence_insert(NodeContext& node) {
  Sequence sequence = get_sequence(node);
  const std::int64_t length = std::ssize(sequence);
  sequence.insert(sequence.begin() + read_position(node, 2, length, length), get_tensor(node, 1));
  return {add_sequence(node, std::move(sequence))};
}

NodeOutputs import_sequence_erase(NodeContext& node) {
  Sequence sequence = get_sequence(node);
  const std::int64_t length = std::ssize(sequence);
  sequence.erase(sequence.begin() + read_position(node, 1, length, length - 1));
  return {add_sequence(node, std::move(sequence))};
}

NodeOutputs import_sequence_at(NodeContext& node) {
  const Sequence& sequence = get_sequence(node);
  node.get_constant(1);  // The position is required.
  return {sequence[read_position(node, 1, std::ssize(sequence), std::ssize(sequence) - 1)]};
}

NodeOutputs import_sequence_length(NodeContext& node) {
  return {make_int_list({get_sequence(node).size()}).reshape_view({})};
}

// Returns the sizes of the parts into which SplitToSequence divides an axis of `size`.
Shape read_part_sizes(NodeContext& node, std::int64_t size) {
  Shape sizes = node.has_input(1) ? to_int_list(node.get_constant(1)) : Shape{1};
  if (!node.has_input(1) || node.get_input(1).rank() == 0) {
    const std::int64_t part_size = sizes[0];
    if (part_size < 1) reject_model("its split must be positive, but is {}", part_size);
    check_sequence_length(node, size / part_size);
    sizes.assign(size / part_size, part_size);
    if (size % part_size != 0) sizes.push_back(size % part_size);
  }
  check_sequence_length(node, sizes.size());
  const bool are_sizes_valid = std::ranges::all_of(sizes, [&](std::int64_t part) { return part >= 0 && part <= size; });
  if (!are_sizes_valid || std::ranges::fold_left(sizes, std::int64_t{0}, std::plus()) != size) {
    reject_model("an axis of size {} does not split into parts of {}", size, to_string(sizes));
  }
  return sizes;
}

NodeOutputs import_split_to_sequence(NodeContext& node) {
  const Operand x = get_tensor(node, 0);
  const std::size_t axis = normalize_axis(node.get_int("axis", 0), x.rank());
  const bool keeps_axis = node.get_bool("keepdims", true) || node.has_input(1);
  Sequence parts;
  std::int64_t first = 0;
  for (const std::int64_t count : read_part_sizes(node, x.shape()[axis].require_constant())) {
    const Operand part = node.builder.slice_view(x, axis, {std::exchange(first, first + count), count});
    SymbolicShape shape = part.shape();
    if (!keeps_axis) shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
    parts.push_back(part.reshape_view(shape));
  }
  return {add_sequence(node, std::move(parts))};
}

NodeOutputs import_concat_from_sequence(NodeContext& node) {
  const bool has_new_axis = node.get_bool("new_axis");
  const auto axis = node.require_attribute<std::int64_t>("axis");
  NodeContext::Inputs parts;
  for (const Operand& part : get_sequence(node)) {
    SymbolicShape shape = part.shape();
    if (has_new_axis)
      shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(normalize_axis(axis, part.rank() + 1)), 1);
    parts.emplace_back(part.reshape_view(shape));
  }
  if (parts.empty()) reject_model("its sequence is empty");
  node.replace_inputs(std::move(parts));
  return import_concat(node);
}

}  // namespace

OperatorTable get_control_flow_operators() {
  constexpr std::string_view kSequenceNotes = "Constant positions. A sequence cannot be a model input or output.";
  constexpr OperatorTraits kSequenceTraits = kTakesSequence | kKeepsAxes;
  return {
      {"ConcatFromSequence", import_concat_from_sequence, kSequenceTraits, kSequenceNotes},
      {"If", import_if, kTakesSequence | kSelectsKeepsAxes, "The condition depends only on constants and shapes."},
      {"SequenceAt", import_sequence_at, kSequenceTraits, kSequenceNotes},
      {"SequenceConstruct", import_sequence_construct, kSequenceTraits, kSequenceNotes},
      {"SequenceEmpty", import_sequence_empty, kSequenceTraits, kSequenceNotes},
      {"SequenceErase", import_sequence_erase, kSequenceTraits, kSequenceNotes},
      {"SequenceInsert", import_sequence_insert, kSequenceTraits, kSequenceNotes},
      {"SequenceLength", import_sequence_length, kTakesSequence | kReadsShapeOnly, kSequenceNotes},
      {"SplitToSequence", import_split_to_sequence, kSequenceTraits, kSequenceNotes},
  };
}

}  // namespace hone::importer
