#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/ir/graph.h"

// The term language of the e-graph and the rules. docs/rewriting.md defines each operator.
namespace hone::rewrite {

enum class TermKind : std::uint8_t {
  // Leaf terms. Each comment describes the leaf's attributes.
  variable,     // The variable's index in the rule.
  number,       // The integer value.
  padding,      // The padding, as encode_padding() encodes it.
  function,     // The unary function, as encode_function() encodes it.
  zeros,        // The tensor's shape.
  source,       // The ID of a source graph input or constant.
  norm_factor,  // The index of a source batch norm node, which is x * factor + offset.
  norm_offset,
  opaque,  // The index of a source node that rules cannot match. Only this kind also has operands.
  // Operators that return a tensor.
  conv,
  deconv,
  max_pool,
  average_pool,
  subsample,
  map,
  add,
  mul,
  concat,
  slice,
  transpose,
  space_to_depth,
  depth_to_space,
  // Operators that take only constant tensors.
  enlarge,
  identity,
  kernel_to_depth,
  phases,
  repeat,
  // Queries, which return an integer. A condition returns 0 or 1.
  size,
  groups,
  minus,
  times,
  quotient,
  equal,
  less,
  same_shape,
  pointwise,
  per_channel,
  nonzero,
  precedes,
  monotone,
  multipliable,
};

// The type of a term's operand. A bias is a tensor; a stride and an axis are numbers.
enum class Sort : std::uint8_t { tensor, bias, number, stride, axis, padding, function };
Sort get_base_sort(Sort sort);

struct Signature {
  TermKind kind;
  std::string_view name;
  Sort result = Sort::tensor;
  std::vector<Sort> operands{};
};

std::span<const Signature> get_signatures();
inline const Signature& get_signature(TermKind kind) { return get_signatures()[static_cast<std::size_t>(kind)]; }
std::optional<TermKind> find_term_kind(std::string_view name);

constexpr bool is_literal(TermKind kind) { return kind >= TermKind::number && kind <= TermKind::function; }
constexpr bool is_query(TermKind kind) { return kind >= TermKind::size; }
constexpr bool is_commutative(TermKind kind) { return kind == TermKind::add || kind == TermKind::mul; }

using Attributes = std::vector<std::int64_t>;

// A term's operator and attributes, without its operands.
struct TermOp {
  TermKind kind = TermKind::number;
  Attributes attributes{};
  // Returns the index that a variable, or a term that refers to the source graph, stores.
  [[nodiscard]] std::size_t get_index() const { return static_cast<std::size_t>(attributes.at(0)); }
  auto operator<=>(const TermOp&) const = default;
};

// An operator and its `operands`, which are e-class IDs in an EGraph or indices of earlier steps in a GraphVariant.
struct Term {
  TermOp op;
  std::vector<std::size_t> operands{};
  auto operator<=>(const Term&) const = default;
};

inline TermOp make_number(std::int64_t value) { return {TermKind::number, {value}}; }

// "same" pads by half the kernel size, with the odd pixel first, so that kernels of all sizes align at their centers.
inline TermOp make_same_padding() { return {TermKind::padding, {0}}; }
inline TermOp make_valid_padding() { return {TermKind::padding, {1}}; }
// Encodes the padding as "same" or "valid" if possible, and otherwise as explicit pads, dilations and `counted`.
TermOp encode_padding(const Window& window, const CountedPadding& counted = {});
Window decode_window(std::int64_t height, std::int64_t width, std::int64_t stride, const Attributes& padding);
CountedPadding decode_counted_padding(const Attributes& padding);

// A unary elementwise operator. An 8-bit result has the quantization of the source value `quantization_source`.
struct UnaryFunction {
  Elementwise op;
  DType type = DType::f32;
  ValueId quantization_source = 0;
};
TermOp encode_function(const UnaryFunction& function);
UnaryFunction decode_function(const Attributes& fields);

}  // namespace hone::rewrite
