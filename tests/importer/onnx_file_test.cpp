// Tests corrupt files, external data and tensor names.
#include <onnx/onnx_pb.h>

#include <random>
#include <set>

#include "graph/model.h"
#include "importer/onnx_model.h"
#include "support/files.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::importer {
namespace {

using namespace test;
onnx::ModelProto make_model_proto(const std::string& graph) {
  onnx::ModelProto model;
  EXPECT_TRUE(model.ParseFromString(serialize_text_model(graph)));
  return model;
}

class OnnxFileTest : public TemporaryDirectoryTest {
 protected:
  Graph load_bytes(const std::string& bytes) { return load_onnx_model({create_file("model.onnx", bytes)}); }

  // Writes a model whose addend is external data at byte offset 4 of `location`.
  fs::path write_external_model(const std::string& name, const std::string& location, std::int64_t count = 2,
                                const std::string& length = "8") {
    onnx::ModelProto model = make_model_proto("(float[2] x, float[2] W) => (float[] y) { y = Add(x, W) }");
    onnx::TensorProto& tensor = *model.mutable_graph()->mutable_initializer(0);
    tensor.clear_float_data();
    tensor.set_dims(0, count);
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair("location", location), {"offset", "4"}, {"length", length}}) {
      auto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    return create_file(name, model.SerializeAsString());
  }

  void write_data(const std::string& name) { write_file(get_path(name), make_tensor<float>({3}, {1, 2, 3}).bytes()); }

  static std::vector<double> load_addend(const fs::path& model) {
    const Graph graph = load_onnx_model({model});
    return to_doubles(graph.get_constant(graph.nodes.at(0).inputs.at(1)));
  }

  const std::vector<double> expected_addend_{2, 3};
};

TEST_F(OnnxFileTest, ReadsExternalDataUnderModelDirectory) {
  write_data("own/weights/data");
  EXPECT_EQ(load_addend(write_external_model("own/model.onnx", "./weights/data")), expected_addend_);
  fs::create_symlink(get_path("own/model.onnx"), get_path("link.onnx"));
  EXPECT_EQ(load_addend(get_path("link.onnx")), expected_addend_);
}

TEST_F(OnnxFileTest, AcceptsModelAndDataSymlinkedIntoCache) {
  write_external_model("blobs/1a", "model.data");
  write_data("blobs/2b");
  fs::create_directories(get_path("snapshots/main"));
  fs::create_symlink("../../blobs/1a", get_path("snapshots/main/model.onnx"));
  fs::create_symlink("../../blobs/2b", get_path("snapshots/main/model.data"));
  EXPECT_EQ(load_addend(get_path("snapshots/main/model.onnx")), expected_addend_);
}

TEST_F(OnnxFileTest, RejectsExternalDataOutsideModelDirectory) {
  write_data("own-not/data");
  for (const std::string& location : {get_path("own-not/data").string(), std::string("a/../../own-not/data")}) {
    EXPECT_REJECTED(load_addend(write_external_model("own/model.onnx", location)), "outside the model's directory");
  }
  fs::create_symlink("../own-not/data", get_path("own/data"));
  fs::create_directory_symlink("../own-not", get_path("own/linked"));
  for (const std::string location : {"data", "linked/data"}) {
    EXPECT_REJECTED(load_addend(write_external_model("own/model.onnx", location)),
                    "a symlink out of the model's directory");
  }
}

TEST_F(OnnxFileTest, RejectsMissingTruncatedOrOversizedExternalData) {
  const fs::path model = write_external_model("model.onnx", "data");
  EXPECT_REJECTED(load_addend(model),
                  "initializer 'W': its data file '" + fs::canonical(get_path("")).string() + "/data' is missing");
  EXPECT_EQ(read_declared_inputs(model).size(), 1);
  write_file(get_path("data"), "too short");
  EXPECT_REJECTED(load_addend(model), "is truncated");
  EXPECT_REJECTED(load_addend(write_external_model("model.onnx", "data", 2, "12")), "12 bytes, but its shape needs 8");
  EXPECT_REJECTED(load_addend(write_external_model("model.onnx", "data", 2, "-8")), "not a number of bytes");
  EXPECT_REJECTED(load_addend(write_external_model("model.onnx", "data", 1 << 29)), "limit of 1.5 GiB");
}

TEST_F(OnnxFileTest, RejectsNonOnnxFiles) {
  EXPECT_REJECTED(load_bytes(""), "is empty");
  EXPECT_REJECTED(load_bytes("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
  EXPECT_REJECTED(load_onnx_model({get_path("absent.onnx")}), "cannot be read");
  fs::resize_file(create_file("huge.onnx", "x"), std::uint64_t{3} << 30);
  EXPECT_REJECTED(load_onnx_model({get_path("huge.onnx")}), "limit of 1.5 GiB");
}

TEST_F(OnnxFileTest, RejectsEveryTruncation) {
  const std::string bytes = serialize_text_model("(float[2] x, float[2] W) => (float[] y) { y = Add(x, W) }");
  for (std::size_t n = 0; n < bytes.size(); ++n) EXPECT_THROW(load_bytes(bytes.substr(0, n)), UserError) << n;
}

TEST_F(OnnxFileTest, BitFlipIsRejectedOrImported) {
  std::minstd_rand random(1);
  int rejected_count = 0;
  const fs::path directory = get_source_path("tests/importer/cases");
  for (const fs::path& model : std::set<fs::path>(fs::directory_iterator(directory), {})) {
    const std::string original = read_file(model);
    for (int trial = 0; trial < 40; ++trial) {
      std::string bytes = original;
      char& byte = bytes[random() % bytes.size()];
      byte = static_cast<char>(byte ^ (1 << (random() % 8)));
      try {
        make_model(load_bytes(bytes));
      } catch (const UserError&) {
        ++rejected_count;
      }
    }
  }
  EXPECT_GT(rejected_count, 0);
}

TEST_F(OnnxFileTest, PreservesOutputNamesAndDeduplicatesLayerNames) {
  const std::vector<std::string> names{"0", "a.b", "/x/y:0", "int", "*/", "größe 大", "caf\xe9"};
  onnx::ModelProto model = make_model_proto("(float[2] x) => (float[] y) { y = Relu(x) }");
  onnx::GraphProto& proto = *model.mutable_graph();
  proto.clear_node();
  proto.clear_output();
  for (const std::string& name : names) {
    onnx::NodeProto& node = *proto.add_node();
    node.set_op_type("Tanh");
    node.set_name("same");
    node.add_input("x");
    node.add_output(name);
    proto.add_output()->set_name(name);
  }
  const Graph graph = load_bytes(model.SerializeAsString());
  std::set<std::string> layers;
  for (std::size_t i = 0; i < names.size(); ++i) {
    EXPECT_EQ(graph.outputs.at(i).name, names[i]);
    layers.insert(graph.values[graph.outputs[i].value].name);
  }
  EXPECT_EQ(layers.size(), names.size());
}

}  // namespace
}  // namespace hone::importer
