#include "io/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "io/stored_tensor.h"

// A .safetensors file is the header's size in eight bytes, the header as a JSON object, and the tensors' bytes.
namespace hone::io {
namespace {

constexpr std::uint64_t kSizeBytes = 8;
constexpr std::uint64_t kMaxJsonHeaderBytes = 100'000'000;  // The header size limit in the specification.
constexpr std::string_view kHeaderFirstBytes = "{ \t\n\r";  // JSON whitespace may precede the object.

[[noreturn]] void reject_json_header(const InputFile& file, std::string_view cause) {
  file.reject_file(fmt::format("has a malformed header: {}. Save or download it again.", cause));
}

// nlohmann::json would silently convert a fractional, negative or oversized number.
bool is_list_of_sizes(const nlohmann::json& list) {
  return list.is_array() && std::ranges::all_of(list, [](const nlohmann::json& size) {
           return size.is_number_unsigned() && std::in_range<std::int64_t>(size.get<std::uint64_t>());
         });
}

ElementEncoding parse_encoding(const InputFile& file, const std::string& name, const std::string& type) {
  if (const ElementEncoding* encoding = find_encoding(&ElementEncoding::safetensors_code, type)) return *encoding;
  file.reject_file(fmt::format("stores '{}' as {}. Save it as F32, F16, BF16, F64, U8, I8, I32 or I64.", name, type));
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : file_(path) {
  const std::uint64_t header_size = decode_unsigned(file_.read_prefix(kSizeBytes), std::endian::little);
  if (header_size > kMaxJsonHeaderBytes || !kHeaderFirstBytes.contains(file_.read_bytes(kSizeBytes, 1))) {
    file_.reject_format("a .safetensors file or a directory of weights");
  }
  data_offset_ = kSizeBytes + header_size;
  const auto header = nlohmann::json::parse(file_.read_bytes(kSizeBytes, header_size), {}, /*allow_exceptions=*/false);
  if (!header.is_object()) reject_json_header(file_, "it is not a JSON object");

  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    TensorEntry& entry = entries_[name];
    try {
      fields.at("dtype").get_to(entry.type);
      if (!is_list_of_sizes(fields.at("shape")) || !is_list_of_sizes(fields.at("data_offsets"))) {
        reject_json_header(file_, fmt::format("the shape and offsets of '{}' must be non-negative integers", name));
      }
      fields.at("shape").get_to(entry.shape);
      fields.at("data_offsets").at(0).get_to(entry.begin);
      fields.at("data_offsets").at(1).get_to(entry.end);
    } catch (const nlohmann::json::exception&) {
      reject_json_header(file_, fmt::format("'{}' lacks a type, a shape or offsets", name));
    }
    if (entry.begin > entry.end)
      reject_json_header(file_, fmt::format("the end offset of '{}' is less than its begin offset", name));
    file_.check_range(data_offset_, entry.end);
  }
}

std::vector<std::string> SafetensorsFile::list_names() const { return {std::from_range, std::views::keys(entries_)}; }

std::string SafetensorsFile::get_type_name(const std::string& name) const {
  return std::string(parse_encoding(file_, name, entries_.at(name).type).name);
}

Tensor SafetensorsFile::read_tensor(const std::string& name) {
  const auto& [type, shape, begin, end] = entries_.at(name);
  const ElementEncoding encoding = parse_encoding(file_, name, type);
  if (end - begin != count_elements(shape) * encoding.byte_count) {
    reject_json_header(file_, fmt::format("'{}' has {} bytes for {} {}", name, end - begin, type, to_string(shape)));
  }
  return read_stored_tensor(file_, {encoding, shape, data_offset_ + begin});
}

}  // namespace hone::io
