#pragma once

#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "importer/graph_builder.h"
#include "importer/proto/onnx_file.h"

namespace hone::importer {

// Holds the sequences of a model. An operand of type kSequenceType is the sequence with the index Operand::value.
struct SequenceStore {
  std::vector<std::vector<Operand>> sequences;
  std::size_t element_count = 0;  // The total length of `sequences`.
};
inline constexpr ElementType kSequenceType{255};

// A handler's view of one ONNX node. The context records which inputs and attributes are read, to reject the rest.
class NodeContext {
 public:
  using Inputs = std::vector<std::optional<Operand>>;

  NodeContext(GraphBuilder& graph_builder, const OnnxNode& node, Dialect file_dialect, Inputs inputs)
      : builder(graph_builder), dialect(file_dialect), node_(node), inputs_(std::move(inputs)) {}

  GraphBuilder& builder;
  Dialect dialect;
  // The quantization in which all uses of the output end, if any. The handler may then quantize its output directly.
  std::optional<Quantization> output_quantization;
  SequenceStore* sequence_store = nullptr;  // The store is set only for an operator with kTakesSequence.

  [[nodiscard]] std::size_t input_count() const { return inputs_.size(); }
  [[nodiscard]] std::size_t output_count() const { return node_.outputs.size(); }
  [[nodiscard]] bool has_input(std::size_t index) const { return index < inputs_.size() && inputs_[index]; }
  Operand get_input(std::size_t index);
  // Returns input `index`, converted to an activation if it is a constant. If all of a node's inputs are constants, the
  // importer evaluates the nodes that its handler adds.
  Operand get_activation(std::size_t index);
  Operand get_constant(std::size_t index);
  // Returns the value of input `index`, which must be a single-element constant.
  Scalar get_scalar(std::size_t index);
  // Replaces the node's inputs, which must all have been read.
  void replace_inputs(Inputs inputs);

  template <class T>
  std::optional<T> get_attribute(std::string_view name) {
    const Attribute* found = find_attribute(name);
    if (found == nullptr) return std::nullopt;
    if (!std::holds_alternative<T>(*found)) reject_model("its attribute '{}' has the wrong type", name);
    return std::get<T>(*found);
  }
  template <class T>
  T require_attribute(std::string_view name) {
    std::optional<T> value = get_attribute<T>(name);
    if (!value) reject_model("its attribute '{}' is missing", name);
    return *value;
  }
  std::int64_t get_int(std::string_view name, std::int64_t fallback);
  bool get_bool(std::string_view name, bool fallback = false) { return get_int(name, fallback ? 1 : 0) != 0; }
  float get_float(std::string_view name, float fallback) { return get_attribute<float>(name).value_or(fallback); }
  // Reads the string attribute `name`, which must be one of `choices`. The first choice is the default.
  std::string get_enum(std::string_view name, std::initializer_list<std::string_view> choices);
  // Reads an integer list that is attribute `name` in older opsets and input `index` in newer ones.
  std::optional<Shape> get_int_list(std::string_view name, std::size_t index);
  // Reads a list as get_int_list() does, but its elements may depend on symbols.
  std::optional<SymbolicShape> get_size_list(std::string_view name, std::size_t index);
  // Marks attribute `name` as read. The attribute must not affect the node's outputs.
  void ignore_attribute(std::string_view name) { find_attribute(name); }

  void reject_unread_fields() const;

 private:
  const Attribute* find_attribute(std::string_view name);
  void reject_unread_inputs() const;

  const OnnxNode& node_;
  Inputs inputs_;
  std::set<std::size_t> read_inputs_;
  std::set<std::string, std::less<>> read_attributes_;
};

// Maps `axis` from [-rank, rank) to [0, rank).
std::size_t normalize_axis(std::int64_t axis, std::size_t rank);
// Normalizes `axes`, which must be distinct. Returns all axes if `axes` is nullopt.
Permutation normalize_axes(const std::optional<Shape>& axes, std::size_t rank);

}  // namespace hone::importer
