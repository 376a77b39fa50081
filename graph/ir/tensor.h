#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hone {

// A boolean is a byte that holds 0 or 1. Kernels only move and convert f16.
enum class DType : std::uint8_t { f32, u8, i32, i8, i64, boolean, f16 };

struct DTypeTraits {
  std::string_view name;  // The name in NumPy, manifests and stored workloads.
  std::size_t byte_count = 0;
  bool is_float = false;
  bool is_signed = false;
  bool is_quantized = false;  // Whether tensors of this type have a scale and a zero point.
  bool is_integer = false;    // Whether tensors of this type use integer arithmetic, which wraps on overflow.
};

// The traits of each DType, in enumerator order.
inline constexpr std::array<DTypeTraits, 7> kDTypeTraits{{
    {.name = "float32", .byte_count = 4, .is_float = true, .is_signed = true},
    {.name = "uint8", .byte_count = 1, .is_quantized = true},
    {.name = "int32", .byte_count = 4, .is_signed = true, .is_integer = true},
    {.name = "int8", .byte_count = 1, .is_signed = true, .is_quantized = true},
    {.name = "int64", .byte_count = 8, .is_signed = true, .is_integer = true},
    {.name = "bool", .byte_count = 1},
    {.name = "float16", .byte_count = 2, .is_float = true, .is_signed = true},
}};

constexpr const DTypeTraits& get_traits(DType type) { return kDTypeTraits[std::to_underlying(type)]; }
constexpr std::size_t get_element_size(DType type) { return get_traits(type).byte_count; }
inline std::string to_string(DType type) { return std::string(get_traits(type).name); }

// Returns the lowest stored value of a quantized type. The highest is 255 more.
constexpr int get_quantized_min(DType type) {
  return get_traits(type).is_quantized && get_traits(type).is_signed ? -128 : 0;
}

// Calls `visitor.operator()<T>()`, where T is the C++ type of an element of `type`.
constexpr decltype(auto) visit_dtype(DType type, auto&& visitor) {
  switch (type) {
    case DType::f32:
      return visitor.template operator()<float>();
    case DType::u8:
    case DType::boolean:
      return visitor.template operator()<std::uint8_t>();
    case DType::i32:
      return visitor.template operator()<std::int32_t>();
    case DType::i8:
      return visitor.template operator()<std::int8_t>();
    case DType::i64:
      return visitor.template operator()<std::int64_t>();
    case DType::f16:
      return visitor.template operator()<_Float16>();
  }
  std::unreachable();
}

using Shape = std::vector<std::int64_t>;
std::int64_t count_elements(const Shape& shape);                      // The element count saturates on overflow.
std::string to_string(const Shape& shape);                            // Formats `shape` as, for example, "1x3x224x224".
Shape compute_strides(const Shape& shape);                            // Returns row-major strides, in elements.
Shape permute_shape(const Shape& shape, std::span<const int> order);  // Axis i of the result is shape[order[i]].

// A dense row-major array. Copies share their storage.
class Tensor {
 public:
  Tensor() = default;
  // Allocates a zero-filled tensor. Pages that are never written use no physical memory.
  Tensor(DType type, Shape shape);

  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] Tensor reshape(Shape shape) const;

  [[nodiscard]] std::span<std::byte> bytes() { return {storage_.get(), byte_count_}; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {storage_.get(), byte_count_}; }

  // Returns the stored value at the flat index `element`, converted to float.
  [[nodiscard]] float get_float(std::int64_t element) const {
    return visit_dtype(type_, [&]<class T> { return static_cast<float>(values<T>()[element]); });
  }

  template <class T>
  [[nodiscard]] std::span<T> values() {
    return {reinterpret_cast<T*>(storage_.get()), byte_count_ / sizeof(T)};
  }
  template <class T>
  [[nodiscard]] std::span<const T> values() const {
    return {reinterpret_cast<const T*>(storage_.get()), byte_count_ / sizeof(T)};
  }

 private:
  DType type_ = DType::f32;
  Shape shape_;
  std::shared_ptr<std::byte> storage_;
  std::size_t byte_count_ = 0;
};

// Returns a copy whose axis i is axis order[i] of `tensor`.
Tensor transpose_tensor(const Tensor& tensor, std::span<const int> order);

// Whether `tensor` contains no NaN or infinity.
bool is_finite(const Tensor& tensor);

}  // namespace hone
