#include "importer/precision.h"

#include <algorithm>
#include <cstdint>
#include <variant>

#include "importer/proto/onnx_file.h"

namespace hone::importer {

bool has_float16_cast(const std::filesystem::path& path) {
  return std::ranges::any_of(read_onnx_file(path).nodes, [](const OnnxNode& node) {
    const auto attribute = node.attributes.find("to");
    if (node.type != "Cast" || attribute == node.attributes.end()) return false;
    const auto* type = std::get_if<std::int64_t>(&attribute->second);
    return type != nullptr && *type == static_cast<std::int64_t>(ElementType::f16);
  });
}

}  // namespace hone::importer
