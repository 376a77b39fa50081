#include "importer/proto/tensor_parser.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "io/input_file.h"
#include "support/arithmetic.h"
#include "support/files.h"

namespace hone::importer {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensor data is copied without byte swapping");

Shape get_proto_shape(const onnx::TensorProto& tensor) { return {tensor.dims().begin(), tensor.dims().end()}; }

bool is_in_directory(const fs::path& file, const fs::path& directory) {
  return std::ranges::mismatch(directory, file).in1 == directory.end();
}

// Resolves `location` in the directory of `model` or, if that is a symlink, of its target. Download caches symlink both
// the model and its data into one store.
fs::path resolve_data_path(const fs::path& model, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." || location.contains('\0')) {
    reject_model(
        "its data location '{}' is outside the model's directory. Save the model again with its data beside it",
        location);
  }
  const fs::path link_directory = fs::canonical(fs::absolute(model).parent_path());
  const fs::path target_directory = fs::canonical(model).parent_path();
  for (const fs::path& directory : {link_directory, target_directory}) {
    std::error_code error;
    fs::path file = fs::canonical(directory / relative, error);
    if (error) continue;
    if (is_in_directory(file, link_directory) || is_in_directory(file, target_directory)) return file;
    reject_model("its data file '{}' is a symlink out of the model's directory. Copy the file there", location);
  }
  reject_model("its data file '{}' is missing. Put it beside the model", (link_directory / relative).string());
}

// Reads the external data of `tensor`, which is in a file in the directory of `model`, into `data`.
void read_external_data(const onnx::TensorProto& tensor, const fs::path& model, std::span<std::byte> data) {
  const std::uint64_t byte_count = data.size();
  std::map<std::string, std::string> entries;
  for (const auto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
  const auto parse_byte_count = [&](const std::string& key, std::uint64_t value) {
    if (!entries.contains(key)) return value;
    const std::string& text = entries[key];
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && end == text.data() + text.size()) return value;
    reject_model("the {} of its data is '{}', which is not a number of bytes", key, text);
  };
  const std::uint64_t length = parse_byte_count("length", byte_count);
  if (length != byte_count) reject_model("its data has {} bytes, but its shape needs {}", length, byte_count);
  if (length == 0) return;
  const std::uint64_t offset = parse_byte_count("offset", 0);
  io::InputFile file(resolve_data_path(model, entries["location"]));
  file.check_range(offset, length);
  file.read_into(offset, data);
}

// Parses a tensor whose elements are in a typed field such as float_data, not in raw_data.
Operand parse_typed_data(const onnx::TensorProto& tensor, ElementType type, const Shape& shape) {
  const auto parse_field = [&](const auto& field) {
    if (field.size() != count_elements(shape)) {
      reject_model("it has {} elements, but the shape {}", field.size(), to_string(shape));
    }
    return make_constant(type, shape, [&](std::int64_t i) {
      const auto element = field[static_cast<int>(i)];
      if (type != ElementType::f16) return static_cast<Scalar>(element);
      return static_cast<Scalar>(std::bit_cast<_Float16>(static_cast<std::uint16_t>(element)));
    });
  };
  if (type == ElementType::f32) return parse_field(tensor.float_data());
  if (type == ElementType::f64) return parse_field(tensor.double_data());
  if (type == ElementType::i64) return parse_field(tensor.int64_data());
  if (type == ElementType::u32 || type == ElementType::u64) return parse_field(tensor.uint64_data());
  return parse_field(tensor.int32_data());
}

// Parses the data of `tensor` as elements of `type` and `shape`.
Operand parse_data(const onnx::TensorProto& tensor, const fs::path& model, ElementType type, const Shape& shape) {
  const bool is_external = tensor.data_location() == onnx::TensorProto::EXTERNAL;
  const std::size_t byte_count = count_elements(shape) * get_type_size(type);  // This rejects an unsupported type.
  if (!is_external && !tensor.has_raw_data()) return parse_typed_data(tensor, type, shape);
  Tensor data = allocate_tensor(type, shape);
  const auto raw = std::as_bytes(std::span(tensor.raw_data()));
  if (is_external) {
    read_external_data(tensor, model, data.bytes());
  } else if (raw.size() == byte_count) {
    std::ranges::copy(raw, data.bytes().begin());
  } else {
    reject_model("its data has {} bytes, but its shape needs {}", raw.size(), byte_count);
  }
  if (type == ElementType::boolean) {  // Kernels require 0 or 1.
    for (std::uint8_t& value : data.values<std::uint8_t>()) value = value != 0 ? 1 : 0;
  }
  return make_constant(type, shape, std::move(data));
}

}  // namespace

std::size_t count_tensor_bytes(const onnx::TensorProto& tensor) {
  const ElementType type = to_element_type(tensor.data_type());
  try {
    check_shape(get_proto_shape(tensor));
    return count_elements(get_proto_shape(tensor)) *
           (type == ElementType::u4 || type == ElementType::i4 ? 1 : get_type_size(type));
  } catch (const ImportError&) {
    return 0;
  }
}

Operand parse_tensor(const onnx::TensorProto& tensor, const fs::path& model) {
  const ElementType type = to_element_type(tensor.data_type());
  const Shape shape = get_proto_shape(tensor);
  check_shape(shape);
  if (type != ElementType::u4 && type != ElementType::i4) return parse_data(tensor, model, type, shape);
  const Operand packed = parse_data(tensor, model, ElementType::u8, {ceil_div<std::int64_t>(count_elements(shape), 2)});
  const auto bytes = packed.storage->data.values<std::uint8_t>();
  Operand unpacked =
      make_constant(type == ElementType::i4 ? ElementType::i8 : ElementType::u8, shape, [&](std::int64_t i) {
        const int nibble = (bytes[i / 2] >> (i % 2 * 4)) & 15;
        return type == ElementType::i4 && nibble > 7 ? nibble - 16 : nibble;
      });
  unpacked.type = type;
  return unpacked;
}

}  // namespace hone::importer
