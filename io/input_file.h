#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <set>
#include <span>
#include <string>
#include <string_view>

namespace hone::io {

// A user-supplied file, read by byte range so that an invalid one is rejected without loading it. Every failure throws
// UserError.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  // Returns the first `count` bytes, or the whole file if it is shorter.
  std::string read_prefix(std::uint64_t count);
  std::string read_bytes(std::uint64_t offset, std::uint64_t count);
  void read_into(std::uint64_t offset, std::span<std::byte> bytes);
  // Rejects the file as truncated unless it contains the bytes [offset, offset + count).
  void check_range(std::uint64_t offset, std::uint64_t count) const;

  // Throws UserError with the quoted path followed by `cause`, such as "is empty."
  [[noreturn]] void reject_file(std::string_view cause) const;
  // Rejects the file for not being `expected`, such as "a .npy file", and names its actual format if recognized.
  [[noreturn]] void reject_format(std::string_view expected);

 private:
  std::filesystem::path path_;
  std::uint64_t size_ = 0;
  std::ifstream stream_;
};

// Returns every path that this process has opened as an InputFile.
std::set<std::filesystem::path> get_opened_input_files();

// Decodes up to eight `bytes` as an unsigned integer.
std::uint64_t decode_unsigned(std::string_view bytes, std::endian order);

}  // namespace hone::io
