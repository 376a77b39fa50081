#include "io/input_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <mutex>
#include <system_error>
#include <utility>

#include "support/error.h"

namespace hone::io {
namespace {

// Each entry is the signature of a file format that users pass by mistake, and its description.
constexpr auto kUnsupportedFormats = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"version https://git-lfs", "a Git LFS pointer. Fetch the real file with `git lfs pull`"},
    {"PK\x03\x04", "a zip archive, such as a PyTorch .pth or NumPy .npz. Save its tensors as .safetensors or .npy"},
    {"\x80\x02", "a pickle, such as an older PyTorch .pth. Save its tensors as .safetensors or .npy"},
    {"\x1f\x8b\x08", "compressed. Unpack it with gunzip"},
    {"<!DOCTYPE", "a web page. Download the raw file instead"},
    {"<!doctype", "a web page. Download the raw file instead"},
    {"\x93NUMPY", "a single NumPy array"},
    {"\x89PNG", "a PNG image"},
    {"\xff\xd8\xff", "a JPEG image"},
});

std::mutex opened_files_mutex;
std::set<std::filesystem::path> opened_files;

}  // namespace

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  size_ = std::filesystem::file_size(path_, error);
  if (!error) {
    stream_.open(path_, std::ios::binary);
    if (!stream_) error.assign(errno, std::generic_category());
  }
  if (error) reject_file(fmt::format("cannot be read: {}.", error.message()));
  if (size_ == 0) reject_file("is empty. Copy or download it again.");
  const std::scoped_lock lock(opened_files_mutex);
  opened_files.insert(path_);
}

std::string InputFile::read_prefix(std::uint64_t count) { return read_bytes(0, std::min(count, size_)); }

std::string InputFile::read_bytes(std::uint64_t offset, std::uint64_t count) {
  check_range(offset, count);
  std::string bytes(count, '\0');
  read_into(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void InputFile::read_into(std::uint64_t offset, std::span<std::byte> bytes) {
  stream_.seekg(static_cast<std::streamoff>(offset));
  stream_.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  if (!stream_) reject_file("cannot be read to its end.");
}

void InputFile::check_range(std::uint64_t offset, std::uint64_t count) const {
  if (offset > size_ || count > size_ - offset) {
    reject_file(
        fmt::format("is truncated: it has {} bytes, but should hold {} from byte {} on. Copy or download it again.",
                    size_, count, offset));
  }
}

void InputFile::reject_file(std::string_view cause) const {
  throw UserError(fmt::format("'{}' {}", path_.string(), cause));
}

void InputFile::reject_format(std::string_view expected) {
  for (const auto& [magic, description] : kUnsupportedFormats) {
    if (read_prefix(magic.size()) == magic) reject_file(fmt::format("is not {}: it is {}.", expected, description));
  }
  reject_file(fmt::format("is not {}.", expected));
}

std::set<std::filesystem::path> get_opened_input_files() {
  const std::scoped_lock lock(opened_files_mutex);
  return opened_files;
}

std::uint64_t decode_unsigned(std::string_view bytes, std::endian order) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | static_cast<unsigned char>(bytes[order == std::endian::big ? i : bytes.size() - 1 - i]);
  }
  return value;
}

}  // namespace hone::io
