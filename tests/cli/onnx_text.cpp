#include "tests/cli/onnx_text.h"

#include <onnx/defs/parser.h>

#include <stdexcept>

#include "support/files.h"

namespace hone {

void write_onnx(const std::filesystem::path& path, const std::string& graph_text,
                const std::map<std::string, std::string>& names) {
  onnx::ModelProto model;
  const std::string text = R"(<ir_version: 8, opset_import: ["" : 13]> net )" + graph_text;
  if (const auto status = onnx::OnnxParser::Parse(model, text.c_str()); !status.IsOK()) {
    throw std::logic_error(status.ErrorMessage());
  }
  const auto rename_tensor = [&](std::string& name) {
    if (names.contains(name)) name = names.at(name);
  };
  onnx::GraphProto& graph = *model.mutable_graph();
  for (auto* ios : {graph.mutable_input(), graph.mutable_output()}) {
    for (onnx::ValueInfoProto& io : *ios) rename_tensor(*io.mutable_name());
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (auto* tensors : {node.mutable_input(), node.mutable_output()}) {
      for (std::string& name : *tensors) rename_tensor(name);
    }
    node.set_name(node.output(0));
  }
  write_file(path, model.SerializeAsString());
}

void externalize_initializer(const std::filesystem::path& path, const std::string& location) {
  onnx::ModelProto model;
  model.ParseFromString(read_file(path));
  onnx::TensorProto& tensor = *model.mutable_graph()->mutable_initializer(0);
  write_file(path.parent_path() / location,
             std::as_bytes(std::span(tensor.float_data().data(), tensor.float_data().size())));
  tensor.clear_float_data();
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& entry = *tensor.add_external_data();
  entry.set_key("location");
  entry.set_value(location);
  write_file(path, model.SerializeAsString());
}

}  // namespace hone
