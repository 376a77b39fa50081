#include <set>

#include "db/database.h"
#include "io/image.h"
#include "io/npy.h"
#include "tests/cli/command_fixture.h"
#include "tests/cli/onnx_text.h"

namespace hone::cli {
namespace {

template <class T>
Tensor make_tensor(DType type, const Shape& shape, const std::vector<T>& values) {
  Tensor tensor(type, shape);
  std::ranges::copy(values, tensor.values<T>().begin());
  return tensor;
}

class OnnxCommandTest : public CommandTest {
 protected:
  // The model has two inputs, two outputs, a dynamic batch size, and names that are invalid as C identifiers.
  OnnxCommandTest() {
    write_onnx(get_path(model_file),
               "(float[N,2] a, float[N,2] b) => (float[N,2] s, float[N,2] d) {s = Add(a, b) d = Sub(a, b)}",
               {{"a", "/x/y:0"}, {"b", "/x/y:0=b"}, {"s", "int"}, {"d", "/*/ \"é\"\n\xff"}});
    write_pairs("a.npy", {1, 2, 3, 4});
    write_pairs("b.npy", {10, 20, 30, 50});
  }

  void write_pairs(const std::string& name, const std::vector<float>& values) const {
    io::write_npy(get_path(name), make_tensor(DType::f32, {std::ssize(values) / 2, 2}, values));
  }
  [[nodiscard]] std::string compile_and_run(const Args& compiler, const std::string& name) const {
    run_tool({compiler + Args{"-Wall", "-Wextra", "-pedantic", "-Werror", "-Ilib", "-x", "none",
                              "lib/lib" + name + ".a", "-lpthread", "-lm", "-ldl"},
              directory.path()});
    return run_tool({{get_path("a.out")}});
  }

  const std::string model_file = "models/2 ways.v1.onnx";
  const std::string escaped_output_name = R"(/*/ "é"\x0a\xff)";  // The output name as Hone prints it.
  const Args two_input_model{"--model", model_file, "--threads", "1"};
  const Args inputs{"--input", "/x/y:0=b=b.npy", "--input", "/x/y:0=a.npy"};
};

TEST_F(OnnxCommandTest, ExtractOutputRemovesUnsupportedTailAndItsInput) {
  write_onnx(get_path("tail.onnx"),
             "(float[N,2] a, float[N,2] b) => (float[] y) {s = Add(a, a) y = NonMaxSuppression(s, b)}");
  expect_user_error({"show", "--model", "tail.onnx"}, {"(NonMaxSuppression)", "add: --extract-output s\n"});
  write_pairs("sum.npy", {2, 4, 6, 8});
  const Args run{"run", "--model", "tail.onnx", "--extract-output", "s", "--expected", "sum.npy"};
  run_checked(run + Args{"--input", "a.npy"});
  run_checked(run + Args{"--input", "a=a.npy", "--input", "b=b.npy", "--shape", "b=2x2"});
}

TEST_F(OnnxCommandTest, RunMatchesFilesByNameAndInfersDynamicSizes) {
  write_pairs("sum.npy", {11, 22, 33, 54});
  write_pairs("difference.npy", {-9, -18, -27, -46});
  const Args run = Args{"run"} + two_input_model + inputs + Args{"--expected", "int=sum.npy"};
  const ProcessResult match = run_hone(run + Args{"--output", escaped_output_name + "=d.npy", "--output", "int=s.npy"});
  ASSERT_TRUE(match.is_success()) << match.err;
  EXPECT_THAT(match.out + match.err, AllOf(HasSubstr("int: 100.00%"), Not(HasSubstr("synthetic"))));
  EXPECT_EQ(read_file(get_path("s.npy")), read_file(get_path("sum.npy")));
  EXPECT_EQ(read_file(get_path("d.npy")), read_file(get_path("difference.npy")));
  run_checked(Args{"run"} + two_input_model + inputs + Args{"--expected", "sum.npy"});

  const ProcessResult mismatch = run_hone(run + Args{"--expected", escaped_output_name + "=sum.npy"});
  EXPECT_EQ(mismatch.exit_code, 1);
  EXPECT_THAT(mismatch.err,
              AllOf(HasSubstr("the output '" + escaped_output_name + "' differs"), Not(HasSubstr("--weights"))));
}

TEST_F(OnnxCommandTest, MultiInputOutputLibraryLinksIntoCAndCxx) {
  const Args shapes{"--shape", "/x/y:0=2x2", "--shape", "/x/y:0=b=2x2"};
  EXPECT_THAT(run_checked(two_input_model + shapes + Args{"--trials", "2", "--out", "lib"}),
              AllOf(HasSubstr("2 ways.v1.onnx 2x2 2x2"), Not(HasSubstr("synthetic"))));
  write_file(get_path("app.c"), R"(#include <stdio.h>
    #include "model_2_ways_v1.h"
    int main(void) {
      const float a[MODEL_2_WAYS_V1_X_Y_0_ELEMENTS] = {1, 2, 3, 4}, b[] = {10, 20, 30, 50};
      float sum[MODEL_2_WAYS_V1_INT_TENSOR_ELEMENTS], difference[MODEL_2_WAYS_V1_TENSOR_ELEMENTS];
      model_2_ways_v1_context *context;
      if (model_2_ways_v1_create(1, &context) || model_2_ways_v1_run(context, a, b, sum, difference)) return 1;
      printf("%g %g", sum[3], difference[0]);
      model_2_ways_v1_destroy(context);
      return 0;
    })");
  EXPECT_EQ(compile_and_run({"cc", "-std=c99", "app.c"}, "model_2_ways_v1"), "54 -9");
  EXPECT_EQ(compile_and_run({"c++", "-x", "c++", "app.c"}, "model_2_ways_v1"), "54 -9");
  EXPECT_THAT(read_file(get_path("lib/model_2_ways_v1.h")),
              AllOf(HasSubstr("\"/x/y:0=b\""), Not(HasSubstr("synthetic"))));
  EXPECT_EQ(read_json("lib/manifest.json")["outputs"][1]["name"], "/*/ \"é\"\n\\xff");
}

TEST_F(OnnxCommandTest, ReportsKeepNamesUniqueAndEscaped) {
  const Args model = two_input_model + Args{"--batch", "2"};
  const json layers = json::parse(run_checked(Args{"show", "--json"} + model)).at("layers");
  const std::string table = run_checked(Args{"show"} + model);
  const json timed = json::parse(run_checked(Args{"bench", "--json", "--per-layer", "--benchmark_min_time=0"} + model));
  std::set<std::string> benchmarks;
  for (const json& entry : timed.at("benchmarks")) benchmarks.emplace(entry.at("run_name"));
  EXPECT_EQ(benchmarks.size(), 1 + layers.size());
  for (const json& layer : layers) EXPECT_THAT(table, HasSubstr("\n" + layer.at("name").get<std::string>() + " "));
  EXPECT_THAT(table, HasSubstr(escaped_output_name));
  EXPECT_THAT(run_checked(Args{"show", "--dot"} + model), HasSubstr(R"(label="/*/ \"é\"\\x0a\\xff\n2x2")"));
  EXPECT_THAT(run_checked(Args{"verify"} + two_input_model + inputs), HasSubstr("match the reference"));
}

TEST_F(OnnxCommandTest, RejectsOptionsThatMismatchGraphIo) {
  const Args run = Args{"run"} + two_input_model + Args{"--output", "int=s.npy"};
  io::write_npy(get_path("wide.npy"), Tensor(DType::f32, {2, 3}));
  io::write_image(get_path("x.png"), make_tiny_image());
  expect_user_error(run + Args{"--input", "/x/y:0=a.npy"}, {"no file for the input '/x/y:0=b'"});
  expect_user_error(run + Args{"--input", "a.npy"}, {"--input NAME=", "'/x/y:0' or '/x/y:0=b'"});
  expect_user_error(run + inputs + Args{"--input", "/x/y:0=b.npy"}, {"twice for '/x/y:0'"});
  expect_user_error(run + inputs + Args{"--output", "y.npy"}, {"--output NAME=", escaped_output_name});
  expect_user_error(run + inputs + Args{"--output", "/x/y=d.npy"}, {"'/x/y', which the model does not have"});
  expect_user_error(run + inputs + Args{"--output", escaped_output_name + "=./s.npy"}, {"s.npy' twice"});
  expect_user_error(run + inputs + Args{"--shape", "2x2"}, {"--shape NAME="});
  expect_user_error(run + inputs + Args{"--batch", "3"}, {"'a.npy' holds float32 2x2; expected float32 3x2"});
  expect_user_error(run + inputs + Args{"--weights", "a.npy"}, {"--weights", model_file});
  const Args with_first_input = run + Args{"--input", "/x/y:0=a.npy", "--input"};
  expect_user_error(with_first_input + Args{"/x/y:0=b=wide.npy"}, {"'wide.npy'", "expected float32 ?x2"});
  expect_user_error(with_first_input + Args{"/x/y:0=b=x.png"}, {"'x.png'", "pass a .npy file"});
  EXPECT_FALSE(fs::exists(get_path("s.npy")));
}

TEST_F(OnnxCommandTest, ListsEveryUnsupportedOperatorWithNodeName) {
  write_onnx(get_path("unsupported.onnx"),
             "(float[2,2] x) => (float[2,2] y) {first = Atanh(x) second = Det(first) y = Relu(second)}");
  expect_failure(run_hone({"--model", "unsupported.onnx"}), 2, {"Atanh", "first", "Det", "second"});
  EXPECT_FALSE(fs::exists(get_path("hone.db")));
}

TEST_F(OnnxCommandTest, ImagesRoundTripThroughPlanarAndInterleavedLayouts) {
  write_onnx(get_path("transpose.onnx"),
             "(uint8[1,3,H,W] x) => (uint8[1,H,W,3] y) {y = Transpose<perm = [0,2,3,1]>(x)}");
  io::write_image(get_path("x.png"), make_tiny_image());
  expect_user_error({"build", "--model", "transpose.onnx"}, {"'x'", "--shape"});
  run_checked({"run", "--model", "transpose.onnx", "--input", "x.png", "--output", "y.png"});
  EXPECT_EQ(read_file(get_path("y.png")), read_file(get_path("x.png")));
}

TEST_F(OnnxCommandTest, ComparesInt8AsSignedAndListsFloatFallbacks) {
  write_onnx(get_path("share.onnx"), R"((int8[1,2] x) => (int8[1,2] y) <float scale = {0.25}, int8 zero = {-2}> {
    real = DequantizeLinear(x, scale, zero) shares = Softmax(real) y = QuantizeLinear(shares, scale, zero) })");
  io::write_npy(get_path("x.npy"), make_tensor<std::int8_t>(DType::i8, {1, 2}, {-7, -7}));
  // Both actual outputs are 0.5 / 0.25 - 2 = 0.
  io::write_npy(get_path("near.npy"), make_tensor<std::int8_t>(DType::i8, {1, 2}, {0, -1}));
  const Args run{"run", "--model", "share.onnx", "--input", "x.npy", "--expected", "near.npy"};
  EXPECT_THAT(run_hone(run).err, HasSubstr("by 1 at element 1"));
  EXPECT_TRUE(run_hone(run + Args{"--tolerance", "1"}).is_success());

  EXPECT_THAT(run_checked({"build", "--model", "share.onnx", "--out", "lib"}), HasSubstr("not exact, in shares\n"));
  EXPECT_EQ(read_json("lib/manifest.json")["float_fallbacks"], json::array({"shares"}));
  EXPECT_THAT(read_file(get_path("lib/share.h")), AllOf(HasSubstr("const int8_t *x"), HasSubstr("Y_ZERO_POINT -2")));
}

TEST_F(OnnxCommandTest, SupportsScalarInputsAndOutputs) {
  write_onnx(get_path("twice.onnx"), "(float x) => (float y) {y = Add(x, x)}");
  io::write_npy(get_path("x.npy"), make_tensor<float>(DType::f32, {}, {4}));
  io::write_npy(get_path("y.npy"), make_tensor<float>(DType::f32, {}, {8}));
  run_checked({"run", "--model", "twice.onnx", "--input", "x.npy", "--expected", "y.npy"});
  run_checked({"bench", "--model", "twice.onnx", "--benchmark_min_time=0"});
  run_checked({"build", "--model", "twice.onnx", "--out", "lib"});
  write_file(get_path("shape.c"),
             "#include \"twice.h\"\nconst int shape[] = TWICE_Y_SHAPE, scalar[!TWICE_Y_RANK] = {0};\n");
  EXPECT_EQ(compile_and_run({"cc", "-std=c99", "lib/example.c", "shape.c"}, "twice"), "y[0] = 0\n");
}

TEST_F(OnnxCommandTest, UnrankedInputTakesShapeFromFile) {
  write_onnx(get_path("any.onnx"), "(float[] a, float[] b) => (float[] s) {s = Add(a, b)}");
  EXPECT_THAT(
      run_checked({"run", "--model", "any.onnx", "--input", "a=a.npy", "--input", "b=b.npy", "--output", "s.npy"}),
      HasSubstr("Wrote float32 2x2"));
}

TEST_F(OnnxCommandTest, NightlyResolvesPathsRelativeToConfig) {
  write_file(get_path("configs/config.json"),
             R"({"bench_time": "0.01s", "models": [{"model": "../models/2 ways.v1.onnx",
    "input": {"/x/y:0": "../a.npy", "/x/y:0=b": "../b.npy"}, "shape": {"/x/y:0": "2x2"}}]})");
  run_checked({"nightly", "configs/config.json"});
  const db::Database database(get_path("configs/hone.db"), db::Database::Access::read);
  EXPECT_THAT(database.get_series(), testing::ElementsAre(testing::Field(&db::Series::model, "2 ways.v1.onnx 2x2")));

  write_file(get_path("config.json"), R"({"models": [{"model": "models/2 ways.v1.onnx", "weights": "a.npy"}]})");
  expect_user_error({"nightly", "config.json"}, {"models[0].weights", "has its own"});
}

TEST_F(OnnxCommandTest, CompilerEnvironmentFailureStopsSearchWithoutTrial) {
  write_onnx(get_path("dense.onnx"), "(float[8,1] x) => (float[8,2] y) <float[1,2] w = {1, 2}> {y = MatMul(x, w)}");
  const Args cache_prefix{"env", "HONE_CACHE=" + get_path("cache").string()};
  const Args dense{"--model", "dense.onnx", "--threads", "1", "--out", "lib"};
  run_tool({cache_prefix + Args{HONE_PROGRAM, "build"} + dense, directory.path()});  // Cache the default kernels.

  fs::copy_file(HONE_PROGRAM, get_path("tune"));
  const auto tune_with_compiler = [&](const std::string& script) {
    write_file(get_path("hone-compile"), "#!/bin/sh\n" + script);
    fs::permissions(get_path("hone-compile"), fs::perms::owner_all);
    return run_process({cache_prefix + Args{get_path("tune"), "--trials", "3"} + dense, directory.path()});
  };
  for (const char* script : {"kill -KILL $$", "echo 'IO failure: No space left on device' >&2; exit 1"}) {
    expect_failure(tune_with_compiler(script), 3, {});
    EXPECT_THAT(run_checked({"db", "export"}), Not(HasSubstr("compile")));
  }
  EXPECT_TRUE(tune_with_compiler("echo 'cannot select' >&2; exit 1").is_success());
  EXPECT_THAT(run_checked({"db", "export"}), AllOf(HasSubstr("compile"), HasSubstr("cannot select")));
}

}  // namespace
}  // namespace hone::cli
