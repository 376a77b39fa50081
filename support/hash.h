#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace hone {

// Returns the 64-bit XXH3 hash as 16 hexadecimal digits.
std::string compute_hash(std::span<const std::byte> bytes);
std::string compute_hash(std::string_view text);

}  // namespace hone
