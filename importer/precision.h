#pragma once

#include <filesystem>

namespace hone::importer {

// Whether the ONNX file at `path` casts a tensor to float16, which the imported graph does not record.
bool has_float16_cast(const std::filesystem::path& path);

}  // namespace hone::importer
