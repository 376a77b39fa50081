#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "graph/ir/tensor.h"
#include "io/input_file.h"

namespace hone::io {

// A .safetensors reader that parses the header on construction and reads tensors on demand, so unused tensors may have
// unsupported types. Every failure throws UserError.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);

  [[nodiscard]] std::vector<std::string> list_names() const;
  // Reads tensor `name`, one of list_names(). Converts any float type to float32, and I64 to int32 if the values fit.
  Tensor read_tensor(const std::string& name);
  // Returns the element type in the file, before conversion, such as "bfloat16".
  [[nodiscard]] std::string get_type_name(const std::string& name) const;

 private:
  struct TensorEntry {
    std::string type;
    Shape shape;
    std::uint64_t begin = 0;  // Byte offsets relative to data_offset_.
    std::uint64_t end = 0;
  };

  InputFile file_;
  std::uint64_t data_offset_ = 0;
  std::map<std::string, TensorEntry> entries_;
};

}  // namespace hone::io
