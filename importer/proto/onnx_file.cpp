#include "importer/proto/onnx_file.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "importer/proto/graph_flattening.h"
#include "io/input_file.h"

namespace hone::importer {
namespace {

// The opset of ONNX 1.24. Before raising it, review the new opset's changes to every operator in the operator table.
constexpr std::int64_t kMaxOpset = 29;

std::int64_t get_default_opset(const auto& proto) {
  std::int64_t version = 0;
  for (const auto& opset : proto.opset_import()) {
    if (is_default_domain(opset.domain())) version = std::max(version, opset.version());
  }
  return version;
}

std::int64_t read_opset(const onnx::ModelProto& model, const io::InputFile& file) {
  // opset_import is serialized after the graph, so a file truncated at a field boundary fails this check.
  if (model.opset_import_size() == 0) file.reject_file("names no operator set. Copy or export it again.");
  // ONNX requires a function's opset to select the same operator versions as the model's, if the model imports one.
  std::int64_t version = get_default_opset(model);
  if (version == 0) {
    for (const auto& function : model.functions()) version = std::max(version, get_default_opset(function));
  }
  if (version > kMaxOpset) {
    file.reject_file(
        fmt::format("uses operator set {0}, but Hone supports only up to set {1}. "
                    "Export it for set {1} or earlier, or update Hone.",
                    version, kMaxOpset));
  }
  return version;
}

}  // namespace

OnnxFile read_onnx_file(const std::filesystem::path& path) {
  io::InputFile file(path);
  check_weight_size(file, file.size() - std::min<std::uint64_t>(file.size(), kMaxNodeBytes));
  const auto model = std::make_shared<onnx::ModelProto>();
  std::ifstream stream(path, std::ios::binary);
  if (!model->ParseFromIstream(&stream) || !model->has_graph()) file.reject_format("a complete ONNX model");
  if (model->graph().output_size() == 0) file.reject_file("has no outputs.");
  const Dialect dialect{read_opset(*model, file)};
  OnnxFile result = flatten_graph(model, file);
  result.dialect = dialect;
  return result;
}

}  // namespace hone::importer
