#include "tests/importer/helpers.h"

#include <fmt/format.h>
#include <onnx/defs/parser.h>

#include <algorithm>
#include <cctype>
#include <random>
#include <ranges>
#include <stdexcept>

#include "graph/reference/evaluator.h"
#include "importer/onnx_model.h"
#include "support/files.h"
#include "tests/graph/helpers.h"

namespace hone::test {
namespace {

void fill_tensor(onnx::TensorProto& tensor, const onnx::ValueInfoProto& declared, std::minstd_rand& random) {
  tensor.set_name(declared.name());
  tensor.set_data_type(declared.type().tensor_type().elem_type());
  for (const auto& size : declared.type().tensor_type().shape().dim()) tensor.add_dims(size.dim_value());
  for (std::int64_t i = count_elements({tensor.dims().begin(), tensor.dims().end()}); i > 0; --i) {
    const auto quantized = static_cast<int>(random() % 256);
    if (tensor.data_type() == onnx::TensorProto::FLOAT) {
      tensor.add_float_data(0.5F + (static_cast<float>(quantized) / 255));
    } else {
      tensor.add_int32_data(tensor.data_type() == onnx::TensorProto::UINT8 ? quantized : quantized - 128);
    }
  }
}

}  // namespace

std::string serialize_text_model(const std::string& graph, int opset) {
  const std::string text = fmt::format(R"(<ir_version: 8, opset_import: ["": {}]> model {})", opset, graph);
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  if (!status.IsOK()) throw std::logic_error(status.ErrorMessage());
  std::minstd_rand random(1);
  for (const onnx::ValueInfoProto& input : model.graph().input()) {
    if (std::isupper(input.name()[0]) != 0) fill_tensor(*model.mutable_graph()->add_initializer(), input, random);
  }
  return model.SerializeAsString();
}

Graph import_text(const std::string& graph, int opset) {
  const TemporaryDirectory directory;
  write_file(directory.path() / "model.onnx", serialize_text_model(graph, opset));
  return importer::load_onnx_model({directory.path() / "model.onnx"});
}

std::vector<std::vector<double>> evaluate_outputs(const Graph& graph, const std::vector<std::vector<double>>& inputs) {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const auto& [io, values] : std::views::zip(graph.inputs, inputs)) {
    Tensor& tensor = tensors.emplace_back(graph.values[io.value].type, io.shape);
    visit_dtype(tensor.type(), [&]<class T> {
      std::ranges::transform(values, tensor.values<T>().begin(), [](double value) { return static_cast<T>(value); });
    });
  }
  return {std::from_range, evaluate_graph(graph, tensors) | std::views::transform(to_doubles)};
}

std::vector<double> evaluate_text_model(const std::string& text, int opset, const std::vector<float>& values) {
  return evaluate_outputs(import_text(text, opset), {{values.begin(), values.end()}}).front();
}

}  // namespace hone::test
