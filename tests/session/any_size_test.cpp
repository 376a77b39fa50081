// Commands on dynamic models and on image files.
#include <array>
#include <string>

#include "graph/reference/evaluator.h"
#include "io/image.h"
#include "session/api.h"
#include "session/graph_loading.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::session {
namespace {

using namespace test;

class AnySizeTest : public TemporaryDirectoryTest {
 protected:
  // Returns the options of a float upscaler whose file declares the input `sizes`.
  [[nodiscard]] ModelOptions make_upscaler_options(const std::string& sizes = "1,3,8,6") const {
    const std::string model =
        serialize_text_model("(float[" + sizes + R"(] x, float[12,3,3,3] W) => (float[?,?,?,?] y) {
      phases = Conv<pads = [1,1,1,1]>(x, W)
      shuffled = DepthToSpace<blocksize = 2, mode = "CRD">(phases)
      y = HardSigmoid<alpha = 0.05>(shuffled)
    })");
    return {
        .model = {create_file("upscaler.onnx", model).string()}, .thread_count = 1, .database = get_path("hone.db")};
  }

  [[nodiscard]] std::string create_photo(std::int64_t height, std::int64_t width) const {
    io::write_image(get_path("photo.png"), make_noise_tensor("photo", DType::u8, {1, height, width, 3}));
    return get_path("photo.png");
  }
};

TEST_F(AnySizeTest, OneEdsrLibraryGivesReferenceBytesAtEachSize) {
  const ModelOptions options{.model = {.name = "edsr", .is_dynamic = true},
                             .shapes = {{"", {1, 9, 7, 3}}},
                             .thread_count = 2,
                             .database = get_path("hone.db")};
  const DeviceSession session(require_device(options), options, {});
  const aot::EmittedLibrary library = session.emit_library(session.load_device_plan(), get_path("library"));
  for (const Shape& shape : {Shape{1, 1, 1, 3}, Shape{1, 7, 10, 3}, Shape{2, 13, 3, 3}}) {
    const Model model = resize_model(session.model, {&shape, 1});
    const std::array inputs{make_noise_tensor("image", DType::u8, shape)};
    const Tensor actual =
        harness::run_library({model, session.run.target, *session.device, 2, inputs}, library, {0, 0}).outputs.at(0);
    const Graph reference = models::load_builtin_model({.name = "edsr", .shape = shape});
    EXPECT_EQ(to_doubles(actual), to_doubles(evaluate_graph(reference, inputs).front())) << to_string(shape);
  }
}

TEST_F(AnySizeTest, EnlargesPhotoOfAnotherSize) {
  ModelOptions options = make_upscaler_options();
  options.inputs = {create_photo(5, 11)};
  options.images = {true, true, std::array{0.4F, 0.5F, 0.6F}, std::array{0.5F, 0.6F, 0.7F}};
  options.model.is_dynamic = true;
  EXPECT_EQ(load_graph(options).graph.inputs[0].shape, (Shape{1, 8, 6, 3}));
  run_model(options, {.outputs = {get_path("large.png")}});

  options.model.is_dynamic = false;
  options.shapes = {{"", {1, 3, 5, 11}}};
  options.images.has_image_output = false;
  const auto [graph, inputs] = load_graph(options);
  std::vector<double> expected =
      to_doubles(transpose_tensor(evaluate_graph(graph, inputs).front(), std::array{0, 2, 3, 1}));
  for (double& value : expected) value *= 255;
  const Tensor large = io::read_image(get_path("large.png"));
  EXPECT_EQ(large.shape(), (Shape{1, 10, 22, 3}));
  EXPECT_THAT(to_doubles(large), testing::Pointwise(testing::DoubleNear(0.51), expected));

  options.model.is_dynamic = true;
  options.images.has_image_output = true;
  options.inputs.clear();
  options.shapes.clear();
  options.run_shapes = {{"", {2, 3, 1, 5}}};
  // The layers are the input's copy and conversion, the convolution, the pixel shuffle and the output's conversion.
  constexpr int kElementsPerPixel = 3 + 3 + 12 + 12 + 12;
  EXPECT_EQ(verify_model(options, harness::Coverage::full).comparison.element_count, 2 * 5 * kElementsPerPixel);
}

TEST_F(AnySizeTest, OpenSizesComeFromImage) {
  ModelOptions options = make_upscaler_options("N,3,H,W");
  options.inputs = {create_photo(5, 11)};
  options.images.has_image_input = true;
  EXPECT_EQ(load_graph(options).graph.outputs[0].shape, (Shape{1, 3, 10, 22}));
}

TEST_F(AnySizeTest, ErrorsNameOptionToAdd) {
  ModelOptions options = make_upscaler_options();
  options.inputs = {create_photo(5, 11)};
  EXPECT_REJECTED(load_graph(options), "Add --image-input");
  options.images.has_image_input = true;
  EXPECT_REJECTED(load_graph(options), "Add --dynamic");
  options.model.is_dynamic = true;
  EXPECT_REJECTED(run_model(options, {.outputs = {get_path("large.png")}}), "Add --image-output");
  options.run_shapes = {{"", {1, 4, 4, 3}}};
  EXPECT_REJECTED(load_graph(options), "excludes --run-shape");
}

TEST_F(AnySizeTest, ClassifierTakesCroppedPixels) {
  const ModelOptions options{
      .model = {"resnet50"}, .inputs = {create_photo(30, 50)}, .images = {.has_image_input = true}};
  EXPECT_EQ(load_graph(options).inputs.at(0).shape(), (Shape{1, 224, 224, 3}));
}

TEST(FitInputs, CropsAndRepeatsEachAxis) {
  Graph graph;
  graph.add_input("x", DType::f32, {1, 3, 2, 1});
  const Tensor input = make_tensor<float>({1, 2, 3, 1}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(to_doubles(fit_inputs(graph, {&input, 1}).at(0)), testing::ElementsAre(1, 2, 4, 5, 1, 2));
}

}  // namespace
}  // namespace hone::session
