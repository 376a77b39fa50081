#include "session/graph_loading.h"

#include <string>

#include "tests/graph/helpers.h"

namespace hone::session {
namespace {

using namespace test;

class ModelFormatTest : public TemporaryDirectoryTest {
 protected:
  static void load_file(const fs::path& path) { load_graph({.model = {path.string()}}); }
};

TEST_F(ModelFormatTest, ErrorGivesConversionCommand) {
  EXPECT_REJECTED(load_file("my net.TFLITE"), "python -m tf2onnx.convert --tflite 'my net.TFLITE' --output model.onnx");
  EXPECT_REJECTED(load_file(create_file("renamed.onnx", "1234TFL3")), "--tflite");
  EXPECT_REJECTED(load_file("net.pt"), "torch.onnx.export(torch.load(");
  EXPECT_REJECTED(load_file("net.pth"), "torch.onnx.export(torch.load(");
  EXPECT_REJECTED(load_file("net.torchscript"), "torch.onnx.export(torch.jit.load(");
  EXPECT_REJECTED(load_file(create_file("frozen.pb", "\x0a\x03\x0a\x01x")),
                  "--graphdef " + get_path("frozen.pb").string());
  const fs::path saved_model = create_file("export/saved_model.pb", "\x08\x01\x12\x02");
  for (const fs::path& path : {saved_model, saved_model.parent_path()}) {
    EXPECT_REJECTED(load_file(path), "--saved-model " + get_path("export").string() + " --output model.onnx");
  }
}

TEST_F(ModelFormatTest, LoadsOnnxFileWithPbExtension) {
  fs::copy_file(fs::directory_iterator(get_source_path("tests/importer/cases"))->path(), get_path("model.pb"));
  EXPECT_NO_THROW(load_file(get_path("model.pb")));
}

TEST(ExtractOutput, CutsBuiltinModel) {
  ModelOptions options{.model = {"edsr"}, .shapes = {{"", {1, 9, 7, 3}}}};
  const Graph original = load_graph(options).graph;
  const std::string name = original.values[original.nodes.at(1).output].name;
  options.extracted_outputs = {name};
  const Graph graph = load_graph(options).graph;
  EXPECT_EQ(graph.nodes.size(), 2);
  ASSERT_EQ(graph.outputs.size(), 1);
  EXPECT_EQ(graph.outputs[0].name, name);
  EXPECT_EQ(format_series_model(options), "edsr 1x9x7x3 to " + name);
  options.extracted_outputs = {name + "x"};
  EXPECT_REJECTED(load_graph(options), "Did you mean");
}

}  // namespace
}  // namespace hone::session
