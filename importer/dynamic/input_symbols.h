#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "importer/proto/onnx_file.h"

namespace hone::importer {

struct InputAxis {
  std::size_t input = 0;
  std::size_t axis = 0;
};

// The input axes that have one size, which can become a symbol.
struct InputSymbol {
  SizeSymbol symbol;
  std::vector<InputAxis> axes;
  std::optional<std::int64_t> declared_size;  // The size that the file declares, unless it is dynamic there.
  bool is_batch = false;

  // Returns whether the request replaces the declared size.
  [[nodiscard]] bool is_replaced() const { return declared_size.value_or(symbol.nominal) != symbol.nominal; }
};

// Returns the batch, the heights and widths of the images, and the other dynamic dimensions of the inputs of `file`,
// whose nominal shapes are `shapes`. The batch is first.
std::vector<InputSymbol> list_input_symbols(const OnnxFile& file, const std::vector<Shape>& shapes);

}  // namespace hone::importer
