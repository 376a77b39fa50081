#include "support/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace hone {

std::string compute_hash(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

std::string compute_hash(std::string_view text) { return compute_hash(std::as_bytes(std::span(text))); }

}  // namespace hone
