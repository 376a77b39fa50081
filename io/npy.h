#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "graph/ir/tensor.h"

namespace hone::io {

// Reads a .npy file in C or Fortran order and either byte order. Converts float64 to float32. If `preferred_type` asks
// for it, converts float16 to float32, and between int32 and int64. Throws UserError with the path and the cause.
Tensor read_npy(const std::filesystem::path& path, std::optional<DType> preferred_type = std::nullopt);

// Returns the element type in the file, before conversion, such as "int64". Throws UserError.
std::string read_npy_type_name(const std::filesystem::path& path);

// Whether the file has the .npy signature, regardless of its extension. Throws UserError if it is unreadable.
bool is_npy_file(const std::filesystem::path& path);

void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace hone::io
