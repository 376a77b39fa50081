#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph.h"

namespace hone::importer {

// A graph input as the file declares it, before dynamic dimensions are resolved.
struct DeclaredInput {
  std::string name;
  DType type = DType::f32;
  std::vector<std::optional<std::int64_t>> sizes;  // The size of each dimension, or nullopt if it is dynamic.
  bool is_unranked = false;                        // Whether the file declares no shape for the input.
  bool is_ignored = false;  // Whether no extracted output depends on the input, so that the imported graph omits it.
};

struct OnnxRequest {
  std::filesystem::path path;
  std::optional<int> batch{};                    // The batch size, which sets the first dimension of every input.
  std::map<std::string, Shape> shapes{};         // Input shapes, keyed by input name; "" selects a model's only input.
  std::vector<std::string> extracted_outputs{};  // If not empty, the tensors that replace the model's outputs.
  // Whether the batch, height and width are symbols, whose nominal values are the sizes above.
  bool is_dynamic = false;
};

// Returns the inputs that are not initializers, without reading external data. Throws UserError for an invalid file.
std::vector<DeclaredInput> read_declared_inputs(const std::filesystem::path& path,
                                                const std::vector<std::string>& extracted_outputs = {});

// Imports a model. Throws UserError for an invalid file or an exceeded limit, or one that lists every node,
// initializer, input and output that cannot be imported. It also throws if the graph depends on a static size that
// `request` replaces, or if `request` is dynamic and the graph depends on every input size.
Graph load_onnx_model(const OnnxRequest& request);

}  // namespace hone::importer
