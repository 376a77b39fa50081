#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "io/image.h"
#include "io/npy.h"
#include "session/api.h"
#include "session/graph_loading.h"
#include "support/error.h"
#include "support/files.h"

namespace hone::session {
namespace {

TEST(ValueParsers, ParsesDurationUnitsAndDecimalIntegers) {
  EXPECT_EQ(parse_duration("90s"), 90);
  EXPECT_EQ(parse_duration("5m"), 300);
  EXPECT_EQ(parse_duration("1.5h"), 5400);
  EXPECT_EQ(parse_duration("0"), 0);
  EXPECT_EQ(parse_integer("010", 1, 10), 10);
}

TEST(IoFiles, SplitsOnlyKnownNameFromPath) {
  const auto parse_file = [](const std::string& text, const IoNames& names) {
    return parse_io_files("--input", {&text, 1}, names).at(0);
  };
  EXPECT_EQ(parse_file("input=runs/lr=1/x.npy", {"input"}), (IoFile{0, "runs/lr=1/x.npy"}));
  EXPECT_EQ(parse_file("runs/lr=1/x.npy", {"input"}), (IoFile{0, "runs/lr=1/x.npy"}));
  EXPECT_EQ(parse_file("a=b=x.npy", {"a", "a=b"}), (IoFile{1, "x.npy"}));
  EXPECT_EQ(parse_file("a=./b=x.npy", {"a", "a=b"}), (IoFile{0, "./b=x.npy"}));
  EXPECT_EQ(parse_file("a\n=x.npy", {"a", "a\n"}), (IoFile{1, "x.npy"}));
  EXPECT_EQ(parse_file(R"(a\x0a=x.npy)", {"a", "a\n"}), (IoFile{1, "x.npy"}));
  EXPECT_THROW(parse_file("a=", {"a"}), UserError);
  EXPECT_EQ(parse_shape("a=b=2x3").name, "a=b");
}

TEST(IoFiles, ImageLayoutRequiresUnambiguousChannelAxisAndBatchOfOne) {
  EXPECT_EQ(infer_image_layout(DType::u8, Shape{1, 5, 4, 3}), ImageLayout::interleaved);
  EXPECT_EQ(infer_image_layout(DType::u8, Shape{1, 3, 5, 4}), ImageLayout::planar);
  for (const Shape& shape : {Shape{1, 3, 4, 3}, Shape{2, 5, 4, 3}, Shape{1, 5, 4, 1}, Shape{5, 4, 3}}) {
    EXPECT_EQ(infer_image_layout(DType::u8, shape), std::nullopt) << to_string(shape);
  }
  EXPECT_EQ(infer_image_layout(DType::f32, Shape{1, 5, 4, 3}), std::nullopt);

  const TemporaryDirectory directory;
  Tensor planes(DType::u8, {1, 3, 1, 2});
  std::ranges::copy(std::string("rRgGbB"), planes.values<char>().begin());
  write_image_tensor(directory.path() / "y.ppm", planes, ImageLayout::planar, false);
  EXPECT_THAT(read_file(directory.path() / "y.ppm"), testing::EndsWith("rgbRGB"));
}

TEST(GraphLoading, ResNetResizesImageAndInfersBatchSize) {
  const TemporaryDirectory directory;
  const auto load_input_shape = [&](const char* file) {
    return load_graph({.model = {"resnet50"}, .inputs = {directory.path() / file}}).graph.inputs[0].shape;
  };
  io::write_image(directory.path() / "photo.png", Tensor(DType::u8, {1, 30, 50, 3}));
  io::write_npy(directory.path() / "batch.npy", Tensor(DType::f32, {2, 3, 224, 224}));
  EXPECT_EQ(load_input_shape("photo.png"), (Shape{1, 3, 224, 224}));
  EXPECT_EQ(load_input_shape("batch.npy"), (Shape{2, 3, 224, 224}));
}

// The API needs no command line, and passes every log message to its callback instead of stdout or stderr.
TEST(SessionApi, ReturnsResultsAndPrintsNothing) {
  const TemporaryDirectory directory;
  const ModelOptions options{
      .model = {"edsr"}, .shapes = {{"", {1, 9, 7, 3}}}, .thread_count = 1, .database = directory.path() / "hone.db"};
  std::string log;
  const Callbacks callbacks{.on_log = [&](const std::string& text) { log += text; }};
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const TuneResult tuned = tune_library(options, {.budget_seconds = 0}, directory.path() / "lib", callbacks);
  const VerifyResult verified = verify_model(options, harness::Coverage::sample, callbacks);
  EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
  EXPECT_TRUE(exists(tuned.build.library.get_archive_path()));
  EXPECT_EQ(verified.layer_count, tuned.variants.at(0).tuning.plan.size());
  EXPECT_THAT(log, testing::HasSubstr("synthetic weights"));
}

}  // namespace
}  // namespace hone::session
