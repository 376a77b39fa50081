#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string_view>

#include "support/error.h"
#include "support/files.h"

// The fuzzer's entry point. An escaping exception or a sanitizer report is a failure.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace hone::fuzz {

inline std::string_view to_string_view(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Writes `contents` to the same path on every call. Avoids write_file(), which calls fsync.
inline std::filesystem::path write_input_file(std::string_view contents) {
  static const TemporaryDirectory directory;
  std::filesystem::path path = directory.path() / "input";
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

// Calls `function` and ignores an exception of type `Error`.
template <class Error = UserError>
void ignore_error(auto function) {
  try {
    function();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): most fuzzer inputs are invalid.
  }
}

inline void check_invariant(bool condition, const char* invariant) {
  if (!condition) throw std::logic_error(invariant);
}

}  // namespace hone::fuzz
