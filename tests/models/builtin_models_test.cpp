#include "models/builtin_models.h"

#include <array>
#include <cmath>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "graph/reference/evaluator.h"
#include "io/npy.h"
#include "tests/graph/helpers.h"

namespace hone::models {
namespace {

using namespace test;
using testing::ElementsAre;

const Value& find_value(const Graph& graph, const std::string& name) {
  return graph.values.at(std::ranges::find(graph.values, name, &Value::name) - graph.values.begin());
}

// Formats `shape` in torchvision's NCHW order.
std::string format_torch_shape(const Shape& shape) {
  return to_string(shape.size() == 4 ? permute_shape(shape, std::array{0, 3, 1, 2}) : shape);
}

// Returns the result of every node, keyed by node name.
std::map<std::string, std::vector<double>> compute_activations(Graph graph, const Tensor& input) {
  graph.outputs.clear();
  for (const Node& node : graph.nodes) graph.add_output(graph.values[node.output].name, node.output);
  const std::vector<Tensor> tensors = evaluate_graph(graph, std::array{input});
  std::map<std::string, std::vector<double>> activations;
  for (std::size_t i = 0; i < tensors.size(); ++i) activations[graph.outputs[i].name] = to_doubles(tensors[i]);
  return activations;
}

TEST(ResNet50, ParametersMatchTorchvision) {
  std::map<std::string, std::string> expected;
  std::ifstream list(get_source_path("tests/models/data/resnet50_parameters.txt"));
  for (std::string name, shape; list >> name >> shape;) expected[name] = shape;
  expected.at("fc.weight") += "x1x1";

  std::map<std::string, std::string> actual;
  for (const Value& value : load_builtin_model({"resnet50"}).values) {
    if (value.constant) actual[value.name] = format_torch_shape(value.shape);
  }
  EXPECT_EQ(actual, expected);
}

TEST(ResNet50, StageShapesMatchTorchvision) {
  const Graph graph = load_builtin_model({.name = "resnet50", .batch = 3});
  const std::map<std::string, std::string> stages{
      {"conv1", "3x64x112x112"},          {"bn1", "3x64x112x112"},
      {"relu", "3x64x112x112"},           {"maxpool", "3x64x56x56"},
      {"layer1.2.relu_2", "3x256x56x56"}, {"layer2.0.conv1", "3x128x56x56"},  // ResNet v1.5 strides in conv2.
      {"layer2.3.relu_2", "3x512x28x28"}, {"layer3.5.relu_2", "3x1024x14x14"},
      {"layer4.2.relu_2", "3x2048x7x7"},  {"avgpool", "3x2048x1x1"}};
  for (const auto& [name, shape] : stages) EXPECT_EQ(format_torch_shape(find_value(graph, name).shape), shape) << name;
  EXPECT_EQ(graph.inputs.at(0).name, "input");
  EXPECT_EQ(graph.inputs.at(0).shape, (Shape{3, 3, 224, 224}));
  EXPECT_EQ(graph.outputs.at(0).name, "logits");
  EXPECT_EQ(graph.outputs.at(0).shape, (Shape{3, 1000}));
}

TEST(ResNet50, FusesIntoOneLayerPerConvolution) {
  const Model model = make_model(load_builtin_model({"resnet50"}));
  ASSERT_EQ(model.layers.size(), 53 + 4);  // The other layers are the transpose, two pools and the classifier.
  for (const Layer& layer : model.layers) {
    const std::size_t conv_node_count = layer.name.ends_with("conv3") ? 3 : 2;
    EXPECT_EQ(layer.nodes.size(), layer.name.contains("conv") ? conv_node_count : 1) << layer.name;
  }
}

TEST(ResNet50, SyntheticActivationsHaveBoundedRms) {
  const Shape shape{1, 3, 45, 37};
  const Graph graph = load_builtin_model({.name = "resnet50", .shape = shape});
  for (const auto& [name, values] : compute_activations(graph, make_noise_tensor("image", DType::f32, shape))) {
    const double sum_of_squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    const double rms = std::sqrt(sum_of_squares / static_cast<double>(values.size()));
    EXPECT_THAT(rms, testing::AllOf(testing::Gt(0.05), testing::Lt(20))) << name;
  }
}

TEST(Edsr, GraphMatchesJsonDescription) {
  const Graph graph = load_builtin_model({"edsr"});
  const auto description = nlohmann::json::parse(read_file(get_source_path("yardstick/edsr.json")));
  const auto expect_quantization = [&](const nlohmann::json& entry) {
    const Quantization expected{entry["scale"], entry["zero_point"]};
    EXPECT_EQ(find_value(graph, entry["name"]).quantization, expected) << entry;
  };
  expect_quantization(description["input"]);
  for (const auto& constant : description["constants"]) {
    expect_quantization(constant);
    EXPECT_EQ(find_value(graph, constant["name"]).shape, constant["shape"].get<Shape>());
  }
  ASSERT_EQ(graph.nodes.size(), description["nodes"].size());
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const auto& node = description["nodes"][i];
    expect_quantization(node);
    std::vector<std::string> inputs;
    for (const ValueId input : graph.nodes[i].inputs) inputs.push_back(graph.values[input].name);
    EXPECT_EQ(inputs, node["inputs"].get<std::vector<std::string>>());
  }
  EXPECT_EQ(graph.inputs.at(0).shape, (Shape{1, 640, 360, 3}));
  EXPECT_EQ(graph.outputs.at(0).name, "output");
  EXPECT_EQ(graph.outputs.at(0).shape, (Shape{1, 1280, 720, 3}));
  EXPECT_EQ(make_model(graph).layers.size(), 19 + 2);  // The other layers are the input copy and the upscaling.
}

// The fixture is the output of yardstick/edsr_reference.py for this image and the synthetic weights.
TEST(Edsr, OutputMatchesPythonReference) {
  const Tensor image = make_noise_tensor("image", DType::u8, {1, 7, 5, 3});
  const Model model = make_model(load_builtin_model({.name = "edsr", .shape = image.shape()}));
  EXPECT_EQ(to_doubles(evaluate_graph(model.graph, std::array{image})[0]),
            to_doubles(io::read_npy(get_source_path("tests/graph/data/edsr_synthetic_7x5.npy"))));
}

TEST(Edsr, SyntheticActivationsVaryAndRarelySaturate) {
  const Tensor image = make_noise_tensor("image", DType::u8, {1, 9, 9, 3});
  for (const auto& [name, values] :
       compute_activations(load_builtin_model({.name = "edsr", .shape = image.shape()}), image)) {
    EXPECT_GT(std::set(values.begin(), values.end()).size(), 50) << name;
    EXPECT_LT(std::ranges::count(values, 0) + std::ranges::count(values, 255), std::ssize(values) / 50) << name;
  }
}

using BuiltinModelTest = TemporaryDirectoryTest;

TEST_F(BuiltinModelTest, LoadsNpyDirectory) {
  const Graph synthetic = load_builtin_model({"edsr"});
  for (const Value& value : synthetic.values) {
    if (value.constant) io::write_npy(get_path("weights/" + value.name + ".npy"), *value.constant);
  }
  io::write_npy(get_path("weights/mul_3_y.npy"), make_tensor<std::uint8_t>({1, 1, 1, 1}, {77}));
  const Graph loaded = load_builtin_model({"edsr", get_path("weights")});
  EXPECT_THAT(to_doubles(find_value(loaded, "mul_3_y").constant.value_or(Tensor())), ElementsAre(77));

  EXPECT_REJECTED(load_builtin_model({"resnet50", get_path("weights")}), "lack 'conv1.weight.npy', float32 64x3x7x7");
  io::write_npy(get_path("weights/layer3.6.conv1.weight.npy"), Tensor(DType::f32, {1}));
  EXPECT_REJECTED(load_builtin_model({"resnet50", get_path("weights")}), "deeper model than resnet50");
}

TEST_F(BuiltinModelTest, RejectsInvalidRequests) {
  const auto load_resnet = [](std::optional<int> batch, std::optional<Shape> shape) {
    load_builtin_model({"resnet50", std::nullopt, batch, std::move(shape)});
  };
  EXPECT_REJECTED(load_builtin_model({"resnet5"}), "Did you mean 'resnet50'?");
  EXPECT_REJECTED(load_resnet({}, Shape({1, 224, 224, 3})), "must be Nx3xHxW");
  EXPECT_REJECTED(load_resnet({}, Shape({224, 224})), "must be Nx3xHxW");
  EXPECT_REJECTED(load_resnet(2, Shape({1, 3, 224, 224})), "--batch 2 conflicts");
  EXPECT_REJECTED(load_resnet(0, {}), "at least 1");
}

TEST_F(BuiltinModelTest, ChecksLimitsBeforeOpeningWeights) {
  EXPECT_REJECTED(load_builtin_model({"resnet50", get_path("absent"), 3000}), "2^31");
  EXPECT_REJECTED(load_builtin_model({"edsr", get_path("absent"), {}, Shape({1, 4096, 2048, 3})}), "2^31");
  EXPECT_REJECTED(load_builtin_model({"edsr", get_path("absent")}), "absent' cannot be read");
}

}  // namespace
}  // namespace hone::models
