#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace hone {

// Writes an opset 13 model from ONNX's text syntax. That syntax allows only identifiers, so `names` renames tensors.
void write_onnx(const std::filesystem::path& path, const std::string& graph_text,
                const std::map<std::string, std::string>& names = {});

// Moves a model's only initializer, which must be float32, to the external data file `location`.
void externalize_initializer(const std::filesystem::path& path, const std::string& location);

}  // namespace hone
