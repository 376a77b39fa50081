#pragma once

#include <cstddef>
#include <string_view>

namespace hone {

// Copies a T from `bytes` at `offset`, which need not be aligned. Bytes past the end of `bytes` read as zeros.
template <class T>
T read_struct(std::string_view bytes, std::size_t offset) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

}  // namespace hone
