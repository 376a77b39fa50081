#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "importer/operand.h"

namespace hone::importer {

// Limit on the total number of output rows and columns in a model's Resample nodes.
inline constexpr std::size_t kMaxResampleTaps = 1 << 22;

// Builds the Graph while operator handlers work on ONNX tensors (Operands).
//
// ONNX tensors have any rank and are usually NCHW, whereas graph values are 4-D and NHWC. The builder converts lazily:
// a transpose, reshape, slice or broadcast only changes the operand's StridedView. A StridedCopy is emitted when a node
// needs an element order that memory does not have, so a chain of layout operators costs at most one copy and inverse
// transposes cancel. Quantization is lazy too: a dequantized operand keeps its uint8 storage until a node needs
// float32, and an elementwise chain on one uint8 value is tracked as a 256-entry lookup table. Unused nodes are removed
// by finalize_graph().
class GraphBuilder {
 public:
  [[nodiscard]] Graph& graph() { return graph_; }
  [[nodiscard]] const Graph& graph() const { return graph_; }
  // Sets the base name of the nodes and constants that are added next.
  void set_name(std::string name) { name_ = std::move(name); }
  [[nodiscard]] const std::string& name() const { return name_; }

  // Adds a graph input, transposed to NHWC if `is_image`. `quantization` is in uint8 terms, even for int8. A
  // float16 input is converted to a float32 operand.
  Operand add_input(const std::string& name, DType type, const SymbolicShape& shape, Quantization quantization,
                    bool is_image);
  // Adds a graph output. If `is_float16`, a float32 `x` is rounded and stored as float16.
  void add_output(const std::string& name, Operand x, bool is_float16 = false);
  // Removes unused nodes, makes node names unique and returns the graph. Throws DynamicSizeError, whose message names
  // the node, if an output depends on a node of add_tentative_node() that has no kernel.
  Graph finalize_graph();

  // Adds a node whose output is uint8 if `result` is set. Otherwise the output has the type that get_result_type()
  // gives, except that an Elementwise on quantized storage returns float32.
  ValueId add_node(Operator op, std::vector<ValueId> inputs, std::optional<Quantization> result = std::nullopt);
  // Adds a node whose output has `type`, which must not be quantized.
  ValueId add_typed_node(Operator op, std::vector<ValueId> inputs, DType type);
  // Adds a node whose result has `shape`. If no kernel has its dynamic sizes, the error is deferred to
  // finalize_graph(), because a later node may replace it, as an Attention replaces its products.
  ValueId add_tentative_node(const Operator& op, const std::vector<ValueId>& inputs, const SymbolicShape& shape);
  // Adds a node for which no kernel exists unless `symbols` are constants. The error is deferred in the same way.
  ValueId add_unsupported_node(const Operator& op, const std::vector<ValueId>& inputs, const SymbolicShape& shape,
                               std::vector<int> symbols);
  // Adds `constant` to the graph, merging its leading axes if it has more than four. A float32 constant is dequantized,
  // and an 8-bit constant is stored as an activation of its type would be.
  ValueId add_constant(const Operand& constant, std::string_view suffix = ".operand");
  [[nodiscard]] const Value& get_value(ValueId id) const { return graph_.values[id]; }
  [[nodiscard]] const Node* find_producer(ValueId id) const;
  // Returns the quantization of `x`'s storage, or nullopt for a constant or for storage that is not uint8.
  [[nodiscard]] std::optional<Quantization> get_quantization(const Operand& x) const;

  // Conditions on sizes. The constrain_ functions return whether their condition holds at the nominal shape, and record
  // it for the other shapes.

  // Throws DynamicSizeError if a dynamic size must equal a constant.
  bool constrain_equal(const Size& left, const Size& right);
  bool constrain_equal(const SymbolicShape& left, const SymbolicShape& right);
  bool constrain_at_least(const Size& left, const Size& right);
  // Returns whether left >= right at the nominal shape, and records that outcome as a constraint.
  bool assume_order(const Size& left, const Size& right);
  // Returns the common shape of `a` and `b` under NumPy's rules. Only a size that is the constant 1 is broadcast.
  SymbolicShape broadcast_shapes(const SymbolicShape& a, const SymbolicShape& b);
  // Returns the value of `size` at a shape that has no dynamic axis of size 1. It may steer only speed.
  [[nodiscard]] std::int64_t estimate_size(const Size& size) const;
  // Makes check_unmixed_axis() reject the axes whose size depends on `symbol`.
  void set_independent_symbol(int symbol) { independent_symbol_ = symbol; }
  // Throws DynamicSizeError if the images of a batch must stay independent, and an axis of `size` spans them.
  void check_unmixed_axis(const Size& size) const;

  // View transformations, for constants and activations. Each materializes `x` if no view can express the result.

  Operand transpose_view(const Operand& x, const Permutation& order);
  Operand slice_view(const Operand& x, std::size_t axis, const SliceRange& indices);
  Operand broadcast_view(const Operand& x, const SymbolicShape& shape);
  // Reshapes `x`, with a constraint if the element counts can differ.
  Operand reshape_view(const Operand& x, const SymbolicShape& shape);
  // Returns `x` with the sizes `shape`, which constraints have made equal to its own.
  Operand rename_sizes(const Operand& x, const SymbolicShape& shape);
  // Returns the axes of activation `x` from outermost to innermost in memory.
  [[nodiscard]] Permutation get_memory_order(const Operand& x) const;

  // Conversions between operands and graph values.

  // Returns a graph value of `shape` that holds the elements of `x` in row-major order.
  ValueId make_contiguous(const Operand& x, const SymbolicShape& shape);
  // This overload selects the cheapest shape, with `channels` as its last dimension if that is set.
  ValueId make_contiguous(const Operand& x, const std::optional<Size>& channels = std::nullopt);
  // Returns an operand of `shape` whose transpose by `order` is the graph value `id`.
  Operand make_operand(ValueId id, ElementType type, const SymbolicShape& shape, const Permutation& order);
  // to_nhwc() and from_nhwc() convert between NCHW or NCW operands and NHWC graph values. `input` supplies the rank
  // and element type.
  ValueId to_nhwc(const Operand& x);
  Operand from_nhwc(ValueId id, const Operand& input);

  // Arithmetic on float32, int32, int64 or bool operands. At least one operand must be an activation. The functions of
  // ops/arithmetic.h also accept constants and 8-bit integers.

  Operand apply_elementwise(Elementwise op, const Operand& x);
  Operand apply_elementwise(Elementwise op, Operand x, Operand y);
  // Converts activation `x` to float32, int32, int64 or bool.
  Operand convert_type(const Operand& x, ElementType type);
  // Returns `x` with float32 storage if its storage is quantized, and otherwise unchanged.
  Operand to_float_storage(const Operand& x);
  // Returns `x` rounded to `quantization`, as a float32 operand with uint8 storage.
  Operand to_quantized_storage(Operand x, Quantization quantization);
  // Returns the real values of the 8-bit activation `quantized` under `quantization`.
  Operand dequantize_operand(Operand quantized, Quantization quantization);
  // Converts `constant` to an activation of the same type, for consumers that do not accept constants.
  Operand to_activation(const Operand& constant);
  // Converts `x` to an activation if it is a constant that depends on a symbol.
  Operand to_static_or_activation(const Operand& x);

 private:
  // A float32 value that is an elementwise function of the single uint8 value `source`.
  struct LookupTable {
    ValueId source = 0;
    Tensor results;  // The function's results, indexed by quantized value.
  };

  ValueId add_named_node(std::string name, Operator op, std::vector<ValueId> inputs, Quantization quantization,
                         DType type);
  // Adds a node without shape inference.
  ValueId append_node(const Operator& op, const std::vector<ValueId>& inputs, const SymbolicShape& shape);
  void remove_renames();
  void throw_deferred_errors() const;
  // Adds a unary node on `source`. Nodes are memoized, so consumers that request the same conversion share one.
  ValueId add_conversion(ValueId source, const Operator& op, std::string_view suffix, Quantization quantization,
                         DType type);
  Operand transform_view(const Operand& x,
                         const std::function<std::optional<StridedView>(const StridedView&)>& transform);
  // Copies `x` into a new graph value, preserving its memory order where possible.
  Operand materialize(const Operand& x);
  // Materializes `x` if it covers only part of its graph value, so that unused elements are not computed.
  Operand materialize_if_partial(const Operand& x);
  [[nodiscard]] bool is_viewable(const Operand& x, const Size& channels) const;

  ValueId add_operand_constant(const Operand& constant);
  ValueId add_elementwise(Elementwise op, const std::vector<ValueId>& inputs);
  [[nodiscard]] std::optional<LookupTable> find_table(ValueId id) const;
  ValueId to_quantized_storage(ValueId id, Quantization quantization);
  ValueId add_lookup(ValueId source, const Tensor& results, Quantization quantization, std::string name);

  Graph graph_;
  std::string name_;
  std::size_t resample_tap_count_ = 0;
  std::map<ValueId, std::size_t> producers_;
  std::map<std::pair<ValueId, std::string>, ValueId> conversions_;
  std::map<ValueId, LookupTable> tables_;
  std::map<ValueId, ValueId> renamed_sources_;  // The source of each Reshape that rename_sizes() has added.
  std::map<ValueId, DynamicSizeError> deferred_errors_;
  std::optional<int> independent_symbol_;
};

// Changes the element type of activation `x` without changing its storage. See Operand.
inline Operand reinterpret_type(Operand x, ElementType type) {
  x.type = type;
  return x;
}

}  // namespace hone::importer
