#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "graph/ir/tensor.h"
#include "io/input_file.h"

namespace hone::io {

struct StoredTensor;

// An element type that tensor files can store.
struct ElementEncoding {
  std::string_view name;
  std::string_view npy_code;  // A code is empty unless this is the default encoding of its type in that format.
  std::string_view safetensors_code;
  std::size_t byte_count;
  DType type;  // The element type after conversion.
  Tensor (*read_elements)(InputFile& file, const StoredTensor& stored);
};

// Returns the encoding whose `field` equals `text`, or null if there is none.
const ElementEncoding* find_encoding(std::string_view ElementEncoding::* field, std::string_view text);

// Returns the encoding that reads the stored type of `encoding` as `type`, or `encoding` if there is none.
ElementEncoding select_conversion(const ElementEncoding& encoding, DType type);

struct StoredTensor {
  ElementEncoding encoding;
  Shape shape;
  std::uint64_t offset = 0;
  std::endian byte_order = std::endian::little;
};

// Reads a tensor, converting it to the encoding's type. Throws UserError, also for an integer that does not fit.
Tensor read_stored_tensor(InputFile& file, const StoredTensor& stored);

}  // namespace hone::io
