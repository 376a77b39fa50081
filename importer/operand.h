#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/ir/graph.h"
#include "importer/import_error.h"
#include "importer/strided_view.h"

namespace hone::importer {

// The values of TensorProto.DataType that Hone supports. Unsupported values are representable, for error messages.
enum class ElementType : std::uint8_t {
  undefined = 0,
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  boolean = 9,
  f16 = 10,
  f64 = 11,
  u32 = 12,
  u64 = 13,
  u4 = 21,
  i4 = 22,
};

inline ElementType to_element_type(std::int64_t code) {
  return code > 0 && code < 256 ? static_cast<ElementType>(code) : ElementType::undefined;
}

inline std::string get_type_name(ElementType type) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"undefined",      "float32",    "uint8",          "int8",       "uint16",    "int16",
       "int32",          "int64",      "string",         "bool",       "float16",   "float64",
       "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
       "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
       "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"});
  const auto code = static_cast<std::size_t>(type);
  return code < kNames.size() ? std::string(kNames[code]) : fmt::format("ONNX's type {}", code);
}

constexpr bool is_8_bit(ElementType type) { return type == ElementType::u8 || type == ElementType::i8; }
// Whether activations of `type` use integer arithmetic.
constexpr bool is_integer(ElementType type) { return type == ElementType::i32 || type == ElementType::i64; }

// Returns the DType with the same elements as `type`, if there is one.
std::optional<DType> to_dtype(ElementType type);
ElementType get_element_type(DType type);

// Calls `visitor` with a zero of the C++ type that stores elements of `type`.
auto visit_type(ElementType type, auto visitor) {
  switch (type) {
    case ElementType::f32:
      return visitor(float{});
    case ElementType::u8:
    case ElementType::boolean:
      return visitor(std::uint8_t{});
    case ElementType::i8:
      return visitor(std::int8_t{});
    case ElementType::u16:
      return visitor(std::uint16_t{});
    case ElementType::i16:
      return visitor(std::int16_t{});
    case ElementType::i32:
      return visitor(std::int32_t{});
    case ElementType::i64:
      return visitor(std::int64_t{});
    case ElementType::f16:
      return visitor(_Float16{});
    case ElementType::f64:
      return visitor(double{});
    case ElementType::u32:
      return visitor(std::uint32_t{});
    case ElementType::u64:
      return visitor(std::uint64_t{});
    default:
      reject_model("Hone does not support constants of type {}. Export the model in float32, or quantized to 8 bits",
                   get_type_name(type));
  }
}

inline std::size_t get_type_size(ElementType type) {
  return visit_type(type, [](auto element) { return sizeof(element); });
}

// An element of a constant that depends on a symbol, such as one of a Shape node's output. In a float constant, it may
// be `value` divided by `divisor` or multiplied by `scale`, and then rounded to the constant's type.
struct DynamicElement {
  Size value;
  Size divisor = 1;
  float scale = 1;

  [[nodiscard]] bool is_integer() const { return divisor == 1 && scale == 1; }
};

// The stored elements of a constant.
struct ConstantStorage {
  ElementType type = ElementType::f32;
  Tensor data;  // The elements, as `type` if DType can represent it, and otherwise as raw bytes.
  // A quantized constant's parameters, which apply cyclically, each to `channel_stride` consecutive elements.
  std::vector<Quantization> quantization{};
  std::int64_t channel_stride = 1;
  std::map<std::int64_t, DynamicElement> dynamic_elements{};  // The elements that replace those of `data`, by index.

  [[nodiscard]] const Quantization& get_quantization(std::int64_t element) const {
    return quantization[element / channel_stride % std::ssize(quantization)];
  }
};

// An ONNX tensor: a strided view of a constant's storage or of an activation in the graph.
//
// A float32 activation is stored as float32 or uint8, and denotes the real values of either. A uint8 operand denotes
// the stored bytes, whatever their quantization, and an int8 operand denotes those bytes minus 128. A bool, int32 or
// int64 is stored as itself. No operand is float16, because a model's float16 tensors are computed in float32.
//
// In a dynamic model, a constant's view or elements may depend on symbols. The functions that read elements as numbers
// then throw DynamicSizeError.
struct Operand {
  ElementType type = ElementType::f32;
  StridedView view;
  ValueId value = 0;
  std::shared_ptr<const ConstantStorage> storage{};

  [[nodiscard]] bool is_constant() const { return storage != nullptr; }
  // Returns whether this is a constant whose view and elements depend on no symbol.
  [[nodiscard]] bool is_static_constant() const;
  [[nodiscard]] const SymbolicShape& shape() const { return view.shape(); }
  [[nodiscard]] std::size_t rank() const { return shape().size(); }
  [[nodiscard]] const Size& size() const { return view.size(); }

  [[nodiscard]] Operand replace_view(StridedView other) const { return {type, std::move(other), value, storage}; }
  [[nodiscard]] Operand reshape_view(SymbolicShape other) const {
    return replace_view(view.reshape_to(std::move(other)));
  }
  [[nodiscard]] Operand remove_broadcast() const { return replace_view(view.remove_broadcast()); }
};

// Returns `x`, or throws ImportError if its element type is not float32.
inline Operand require_float_operand(Operand x) {
  if (x.type != ElementType::f32) reject_model("its input must be float32, but is {}", get_type_name(x.type));
  return x;
}

// Returns the offset that converts a quantized value of `type` to uint8.
constexpr int get_uint8_offset(ElementType type) { return type == ElementType::i8 ? 128 : 0; }

// Returns the quantization under which an activation's real values equal the integers of an operand of `type`.
constexpr Quantization make_unit_quantization(ElementType type) { return {1, get_uint8_offset(type)}; }

// A scalar type that represents a value of any supported element type exactly.
using Scalar = long double;
static_assert(std::numeric_limits<Scalar>::digits >= 64);
// An element of a constant of a dynamic model.
using SymbolicElement = std::variant<Scalar, DynamicElement>;

// Allocates a zero-filled tensor. Throws ImportError if it exceeds kMaxWeightBytes.
Tensor allocate_tensor(ElementType type, const SymbolicShape& shape);
// Both overloads of make_constant() return a float32 constant if `type` is float16.
Operand make_constant(ElementType type, const SymbolicShape& shape, Tensor data);
// Returns a constant whose element i is `element(i)`. Conversion to an integer `type` truncates and wraps.
Operand make_constant(ElementType type, const SymbolicShape& shape, const std::function<Scalar(std::int64_t)>& element);
Operand make_symbolic_constant(ElementType type, const SymbolicShape& shape,
                               const std::function<SymbolicElement(std::int64_t)>& element);
Operand make_scalar(float value);
Operand make_int_list(const SymbolicShape& values);

Scalar get_element(const Operand& constant, std::int64_t element);
// Returns an element of `constant` as get_element() does, but without dequantizing it.
Scalar get_stored_element(const Operand& constant, std::int64_t element);
SymbolicElement get_symbolic_element(const Operand& constant, std::int64_t element);
// Returns the value of an integer element. Throws ImportError or DynamicSizeError for any other.
Size to_size(const SymbolicElement& element);
// Returns the sizes that the elements of `constant` depend on. Its view must be static, apart from broadcasts.
SymbolicShape list_dynamic_sizes(const Operand& constant);
// The to_*_list() functions convert a constant of at most 2^24 elements, such as a shape or a list of scales.
SymbolicShape to_size_list(const Operand& constant);
Shape to_int_list(const Operand& constant);
std::vector<float> to_float_list(const Operand& constant);

// Returns the stored elements in row-major order of the view, without a copy if the view is the identity.
Tensor get_stored_tensor(const Operand& constant);
Tensor to_float_tensor(const Operand& constant);
// Returns a copy of `constant` with a contiguous view.
Operand materialize_constant(const Operand& constant);

// Returns `quantized` as a float32 constant. `quantization` has one entry, or one per index of `axis`.
Operand dequantize_constant(const Operand& quantized, std::vector<Quantization> quantization, std::size_t axis);
// Returns one quantization per index of axis 0, or nullopt if `constant` is not quantized per tensor or on that axis.
std::optional<std::vector<Quantization>> get_per_channel_quantization(const Operand& constant);
// Multiplies `constant` by `factor`. A quantized constant stays quantized if `factor` is positive.
Operand scale_constant(const Operand& constant, float factor);

}  // namespace hone::importer
