#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/operators.h"
#include "graph/ir/tensor.h"

// The IR is a dataflow graph in SSA form, stored by value in flat vectors, so a pass takes a Graph and returns one.
//
// A Value is a constant or an activation, and its ValueId is its index in Graph::values. Activations always have the
// four axes N,H,W,C; a "pixel" is an index over the first three. A Node applies one Operator and defines one Value.
// Quantization parameters belong to values, so there are no separate quantize and dequantize operators.
//
// The add_ methods infer shapes and validate their arguments, so a Graph built with them is well formed. Passes edit
// the vectors directly, because the size limits apply only to the user's model.
namespace hone {

// Affine quantization parameters: real = (stored - zero_point) * scale
struct Quantization {
  float scale = 1;
  int zero_point = 0;
  bool operator==(const Quantization&) const = default;
};

inline constexpr std::size_t kMaxNodeCount = 20'000;
inline constexpr std::size_t kMaxWeightBytes = std::size_t{3} << 29;
inline constexpr std::int64_t kMaxTensorElements = (std::int64_t{1} << 31) - 1;

// Throws UserError, naming `object`, unless `shape` has between 1 and kMaxTensorElements elements.
void check_tensor_size(std::string_view object, const Shape& shape);

using ValueId = std::size_t;

// Returns the largest power of two, in elements and at most 16 bytes, that divides `channel_count` and `pixel_stride`.
constexpr std::int64_t get_pixel_alignment(DType type, std::int64_t channel_count, std::int64_t pixel_stride) {
  const std::int64_t bits = channel_count | pixel_stride | static_cast<std::int64_t>(16 / get_element_size(type));
  return bits & -bits;
}

// An activation, which always has four axes, or a constant.
struct Value {
  std::string name;
  DType type = DType::f32;
  Shape shape;
  Quantization quantization{};  // A float32 value has scale 1 and zero point 0.
  std::optional<Tensor> constant{};
  std::vector<Quantization> per_channel{};  // The overrides of `quantization` along axis 0 of weights or a bias.
  // assign_views sets the layout. A pixel_stride of 0 means dense. Unless is_unaligned, each pixel starts at a
  // multiple of get_pixel_alignment().
  Size pixel_stride = 0;
  bool is_unaligned = false;
  // The sizes of an activation that depends on a symbol, whose nominal values are `shape`. Otherwise it is empty.
  SymbolicShape dynamic_shape{};
  // Whether about half of the elements are expected to be a stored 0, whose products a layer with weights may skip.
  bool is_sparse = false;

  [[nodiscard]] SymbolicShape get_sizes() const { return dynamic_shape.empty() ? SymbolicShape(shape) : dynamic_shape; }
  void set_sizes(const SymbolicShape& sizes) {
    shape = sizes.nominal();
    dynamic_shape = sizes.is_constant() ? SymbolicShape() : sizes;
  }

  [[nodiscard]] const Quantization& get_quantization(std::size_t channel) const {
    return per_channel.empty() ? quantization : per_channel[channel];
  }
  // Returns the distance in elements between consecutive pixels in a kernel's buffer. A Tensor is always dense.
  [[nodiscard]] Size get_symbolic_pixel_stride() const { return pixel_stride != 0 ? pixel_stride : get_sizes().back(); }
  [[nodiscard]] std::int64_t get_pixel_stride() const {
    return pixel_stride != 0 ? pixel_stride.nominal() : shape.back();
  }
  [[nodiscard]] bool is_dense() const { return get_symbolic_pixel_stride() == get_sizes().back(); }
};

// Prepends axes of size 1 until `shape` has four.
Shape expand_to_4d(Shape shape);
// Returns whether `shape` broadcasts to the 4-D `result`.
bool is_broadcastable(const Shape& shape, const Shape& result);

struct Node {
  Operator op;
  std::vector<ValueId> inputs;
  ValueId output = 0;  // The node's name is the name of this value.
};

// A model input or output: a value, with the name and shape that the user's model gives it.
struct GraphIo {
  std::string name;
  ValueId value = 0;
  Shape shape;
  SymbolicShape dynamic_shape{};  // As in Value.

  [[nodiscard]] SymbolicShape get_sizes() const { return dynamic_shape.empty() ? SymbolicShape(shape) : dynamic_shape; }
};

// A size of a dynamic model that the caller sets at run time. It is one or more whole axes of the inputs.
struct SizeSymbol {
  std::string name;  // The name in messages, such as "height".
  std::int64_t nominal = 1;
};

// A condition on the symbols, without which the graph is invalid or differs from the user's model.
struct SizeConstraint {
  Size left;
  Size right;
  bool is_equality = true;  // Whether the condition is left == right, rather than left >= right.
  std::string object;       // What needs the condition, such as "node 'concat_3'".
};

// An axis of an input that --dynamic would set at run time, but on which the model depends.
struct FixedAxis {
  std::size_t input = 0;
  std::size_t axis = 0;  // The axis of GraphIo::shape.
  std::string reason;    // A clause that names the node, such as "node 'add_1' needs a height of 224".
};

struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;  // The nodes are in topological order.
  std::vector<GraphIo> inputs;
  std::vector<GraphIo> outputs;
  std::size_t weight_bytes = 0;  // The total size of all constants.
  // The names of the nodes of a quantized model that compute in float32, and so are not guaranteed to be bit-exact.
  std::vector<std::string> float_fallbacks;
  // The symbols of a dynamic model, which Sizes refer to by index, and the conditions on them.
  std::vector<SizeSymbol> symbols;
  std::vector<SizeConstraint> constraints;
  std::vector<FixedAxis> fixed_axes;

  [[nodiscard]] bool is_dynamic() const { return !symbols.empty(); }
  Size add_symbol(std::string name, std::int64_t nominal);
  // These functions return whether the condition holds at the nominal shape. If it does, and might not at another, they
  // add it to `constraints`.
  bool constrain_equal(const Size& left, const Size& right, const std::string& object);
  bool constrain_at_least(const Size& left, const Size& right, const std::string& object);

  // Adds a model input. Only Elementwise, StridedCopy and Reshape nodes accept int8.
  ValueId add_input(std::string name, DType type, const SymbolicShape& shape, Quantization quantization = {});
  ValueId add_constant(std::string name, Tensor tensor, Quantization quantization = {});
  // Adds weights or a bias with one Quantization per index of axis 0.
  ValueId add_per_channel_constant(std::string name, Tensor tensor, std::vector<Quantization> per_channel);
  // Adds a node and infers its result's shape. Throws UserError if the operands are invalid or a limit is exceeded.
  // Moves the full-size activation of an Elementwise to operand 0, and rescales an int32 bias to the accumulator scale.
  // `quantization` is ignored for float results and data movement operators. `type` defaults to get_result_type(), and
  // only an Elementwise or a quantized Conv or Dense can have another.
  ValueId add_node(std::string name, Operator op, std::vector<ValueId> operands, Quantization quantization = {},
                   std::optional<DType> type = std::nullopt);
  // Marks `value` as a model output. An empty `shape` means the value's shape.
  void add_output(std::string name, ValueId value, SymbolicShape shape = {});

  // Returns the data of `value`, which must be a constant.
  [[nodiscard]] const Tensor& get_constant(ValueId value) const;
  // Returns, per value, the number of node operands and model outputs that refer to it.
  [[nodiscard]] std::vector<int> count_uses() const;
};

// Returns the default type of a node's result: that of operand 0, except for indices, predicates and a Gather.
DType get_result_type(const Graph& graph, const Operator& op, std::span<const ValueId> operands);

// Returns the shape of a node's result. Throws UserError, naming the node, if `operands` are invalid for `op`.
Shape infer_shape(const Graph& graph, std::string_view name, const Operator& op, std::span<const ValueId> operands,
                  std::optional<DType> result_type = std::nullopt);

}  // namespace hone
