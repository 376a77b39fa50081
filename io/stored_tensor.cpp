#include "io/stored_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>
#include <vector>

#include "graph/ir/graph.h"

namespace hone::io {
namespace {

float decode_bfloat16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

bool decode_bool(std::uint8_t byte) { return byte != 0; }

template <class From, class To, auto kDecode = std::identity{}>
Tensor read_elements(InputFile& file, const StoredTensor& stored) {
  constexpr std::size_t kChunkSize = 1 << 14;
  const auto convert_element = [&](From value) {
    if constexpr (std::is_same_v<From, std::int64_t>) {
      if (!std::in_range<To>(value))
        file.reject_file(fmt::format("holds the int64 value {}, which does not fit int32.", value));
    }
    return static_cast<To>(kDecode(value));
  };
  Tensor tensor(stored.encoding.type, stored.shape);
  const std::span<To> values = tensor.values<To>();
  std::vector<From> chunk;
  for (std::size_t first = 0; first < values.size(); first += kChunkSize) {
    chunk.resize(std::min(kChunkSize, values.size() - first));
    file.read_into(stored.offset + first * sizeof(From), std::as_writable_bytes(std::span(chunk)));
    if (stored.byte_order != std::endian::native) {
      for (From& element : chunk) std::ranges::reverse(std::as_writable_bytes(std::span(&element, 1)));
    }
    std::ranges::transform(chunk, &values[first], convert_element);
  }
  return tensor;
}

// A stored type has a row for each type that it converts to. The row with a file format's code is that format's
// default.
constexpr auto kEncodings = std::to_array<ElementEncoding>({
    {"float16", "f2", "", 2, DType::f16, read_elements<_Float16, _Float16>},
    {"float16", "", "F16", 2, DType::f32, read_elements<_Float16, float>},
    {"bfloat16", "", "BF16", 2, DType::f32, read_elements<std::uint16_t, float, decode_bfloat16>},
    {"float32", "f4", "F32", 4, DType::f32, read_elements<float, float>},
    {"float64", "f8", "F64", 8, DType::f32, read_elements<double, float>},
    {"bool", "b1", "", 1, DType::boolean, read_elements<std::uint8_t, std::uint8_t, decode_bool>},
    {"uint8", "u1", "U8", 1, DType::u8, read_elements<std::uint8_t, std::uint8_t>},
    {"int8", "i1", "I8", 1, DType::i8, read_elements<std::int8_t, std::int8_t>},
    {"int32", "i4", "I32", 4, DType::i32, read_elements<std::int32_t, std::int32_t>},
    {"int32", "", "", 4, DType::i64, read_elements<std::int32_t, std::int64_t>},
    {"int64", "i8", "", 8, DType::i64, read_elements<std::int64_t, std::int64_t>},
    {"int64", "", "I64", 8, DType::i32, read_elements<std::int64_t, std::int32_t>},
});

}  // namespace

const ElementEncoding* find_encoding(std::string_view ElementEncoding::* field, std::string_view text) {
  const auto* match = std::ranges::find(kEncodings, text, field);
  return !text.empty() && match != kEncodings.end() ? match : nullptr;
}

ElementEncoding select_conversion(const ElementEncoding& encoding, DType type) {
  const auto* match = std::ranges::find_if(
      kEncodings, [&](const ElementEncoding& other) { return other.name == encoding.name && other.type == type; });
  return match != kEncodings.end() ? *match : encoding;
}

Tensor read_stored_tensor(InputFile& file, const StoredTensor& stored) {
  constexpr std::size_t kMaxRank = 64;  // NumPy's maximum tensor rank.
  if (const std::size_t rank = stored.shape.size(); rank > kMaxRank) {
    file.reject_file(fmt::format("holds a tensor of {} axes, which exceeds the limit of {}.", rank, kMaxRank));
  }
  check_tensor_size(fmt::format("the tensor in '{}'", file.path().string()), stored.shape);
  file.check_range(stored.offset, count_elements(stored.shape) * stored.encoding.byte_count);
  return stored.encoding.read_elements(file, stored);
}

}  // namespace hone::io
