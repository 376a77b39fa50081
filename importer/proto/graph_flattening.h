#pragma once

#include <onnx/onnx_pb.h>

#include <cstddef>
#include <memory>
#include <string>

#include "importer/proto/onnx_file.h"
#include "io/input_file.h"

namespace hone::importer {

// The limit on the size of a file apart from its weights.
inline constexpr std::size_t kMaxNodeBytes = 64 << 20;

inline bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// Rejects `file` if `weight_bytes` exceeds kMaxWeightBytes.
void check_weight_size(const io::InputFile& file, std::size_t weight_bytes);

// Converts the graph of `model`, and inlines its local functions and both branches of each If node. An inlined tensor's
// name is prefixed with that of the enclosing node. Throws UserError, naming `file`, if the result exceeds a limit.
OnnxFile flatten_graph(const std::shared_ptr<onnx::ModelProto>& model, const io::InputFile& file);

}  // namespace hone::importer
