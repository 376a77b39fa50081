#include "io/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <ranges>
#include <sstream>
#include <utility>

#include "io/stored_tensor.h"
#include "support/arithmetic.h"
#include "support/files.h"

// A .npy file is a magic string, two bytes of version, the header's size, the header and the elements.
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
namespace hone::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kSizeOffset = kMagic.size() + 2;
constexpr std::uint64_t kMaxNpyHeaderBytes = 65'535;

[[noreturn]] void reject_npy_header(const InputFile& file) {
  file.reject_file("has a malformed .npy header or a structured dtype. Save a numeric array with numpy.save.");
}

// Returns the text from the colon after `key` to the first of `terminators`, without whitespace.
std::string parse_field(const InputFile& file, std::string_view header, std::string_view key,
                        std::string_view terminators) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t end = header.find_first_of(terminators, colon);
  if (end == std::string_view::npos) reject_npy_header(file);
  std::string value(header.substr(colon + 1, end - colon - 1));
  std::erase_if(value, [](unsigned char character) { return std::isspace(character) != 0; });
  return value;
}

Shape parse_shape(const InputFile& file, std::string_view header) {
  std::istringstream text(parse_field(file, header, "shape", ")"));
  if (text.get() != '(') reject_npy_header(file);
  Shape shape;
  while (text.peek() != std::istringstream::traits_type::eof()) {
    if (!(text >> shape.emplace_back())) reject_npy_header(file);
    if (!text.eof() && text.peek() == 'L') text.ignore();  // Python 2 writes a long integer as 2L.
    if (const int separator = text.get(); text && separator != ',') reject_npy_header(file);
  }
  return shape;
}

bool has_npy_signature(InputFile& file) { return file.read_prefix(kMagic.size()) == kMagic; }

// Returns the tensor's layout, and whether it is in Fortran order.
std::pair<StoredTensor, bool> read_header(InputFile& file) {
  if (!has_npy_signature(file)) file.reject_format("a .npy file");
  const std::uint64_t version = decode_unsigned(file.read_bytes(kMagic.size(), 1), std::endian::little);
  if (version < 1 || version > 3) file.reject_file(fmt::format("has .npy version {}; Hone reads 1 to 3.", version));
  const std::size_t size_bytes = version == 1 ? 2 : 4;
  const std::uint64_t header_size = decode_unsigned(file.read_bytes(kSizeOffset, size_bytes), std::endian::little);
  if (header_size > kMaxNpyHeaderBytes) reject_npy_header(file);
  const std::string header = file.read_bytes(kSizeOffset + size_bytes, header_size);

  const std::string quoted = parse_field(file, header, "descr", ",}");
  if (quoted.size() < 4 || (quoted[0] != '\'' && quoted[0] != '"')) reject_npy_header(file);
  const ElementEncoding* encoding = find_encoding(&ElementEncoding::npy_code, quoted.substr(2, quoted.size() - 3));
  if (encoding == nullptr) {
    file.reject_file(fmt::format("holds the NumPy type {}. Use astype with the model's element type.", quoted));
  }
  const StoredTensor stored{*encoding, parse_shape(file, header), kSizeOffset + size_bytes + header_size,
                            quoted[1] == '>' ? std::endian::big : std::endian::little};
  const std::string fortran_order = parse_field(file, header, "fortran_order", ",}");
  if (fortran_order != "False" && fortran_order != "True") reject_npy_header(file);
  return {stored, fortran_order == "True"};
}

}  // namespace

bool is_npy_file(const fs::path& path) {
  InputFile file(path);
  return has_npy_signature(file);
}

std::string read_npy_type_name(const fs::path& path) {
  InputFile file(path);
  return std::string(read_header(file).first.encoding.name);
}

Tensor read_npy(const fs::path& path, std::optional<DType> preferred_type) {
  InputFile file(path);
  auto [stored, is_fortran_order] = read_header(file);
  if (preferred_type) stored.encoding = select_conversion(stored.encoding, *preferred_type);
  if (!is_fortran_order) return read_stored_tensor(file, stored);

  std::ranges::reverse(stored.shape);
  std::vector<int> reversed_axes(stored.shape.size());
  std::ranges::iota(std::views::reverse(reversed_axes), 0);
  return transpose_tensor(read_stored_tensor(file, stored), reversed_axes);
}

void write_npy(const fs::path& path, const Tensor& tensor) {
  const ElementEncoding& encoding = *find_encoding(&ElementEncoding::name, get_traits(tensor.type()).name);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   encoding.byte_count == 1 ? '|' : '<', encoding.npy_code,
                                   fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  // Spaces and a newline pad the header, so that the elements start at a multiple of 64.
  constexpr std::size_t kPrefixBytes = kSizeOffset + 2;
  header.resize(round_up(kPrefixBytes + header.size() + 1, 64) - kPrefixBytes, ' ');
  header.back() = '\n';

  std::string contents(kMagic);
  contents += {1, 0, static_cast<char>(header.size() & 255), static_cast<char>(header.size() >> 8)};
  contents += header;
  contents.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
  write_file(path, contents);
}

}  // namespace hone::io
