#include "io/image.h"
#include "io/npy.h"
#include "tests/cli/command_fixture.h"

namespace hone::cli {
namespace {

using UsageErrorTest = CommandTest;

TEST_F(UsageErrorTest, MisspellingsSuggestNearestChoice) {
  expect_user_error({"biuld"}, {"'biuld'", "Did you mean 'build'?"});
  expect_user_error({"--modle", "edsr"}, {"'--modle'", "Did you mean '--model'?"});
  expect_user_error({"--model", "resnet5"}, {"'resnet5'", "edsr", "Did you mean 'resnet50'?"});
  expect_user_error(tiny_edsr + Args{"--budgte=1m"}, {"'--budgte'", "Did you mean '--budget'?"});
  expect_user_error(tiny_edsr + Args{"--target", "x86-64-linux-axv2"}, {"axv2", "Did you mean 'x86-64-linux-avx2'?"});
  expect_user_error(tiny_edsr + Args{"--device", "locla"}, {"'locla'", "Did you mean 'local'?"});
  expect_user_error(tiny_edsr + Args{"--strategy", "randm"}, {"'randm'", "Did you mean 'random'?"});
  expect_user_error(edsr + Args{"--shape", "inptu=1x9x7x3"}, {"'inptu'", "Did you mean 'input'?"});
  EXPECT_TRUE(fs::is_empty(directory.path()));
}

TEST_F(UsageErrorTest, RejectsMissingOrMisplacedArguments) {
  expect_user_error({}, {"--model is required"});
  expect_user_error({"--model"}, {"--model"});
  expect_user_error(tiny_edsr + Args{"--out", ""}, {"--out needs a value"});
  expect_user_error(Args{"build"} + tiny_edsr + Args{"--out", "--strict"}, {"--out needs a value"});
  expect_user_error(tiny_edsr + Args{"build"}, {"'build'", "comes first"});
  expect_user_error(Args{"build"} + tiny_edsr + Args{"--budget", "1m"}, {"'--budget'", "tune build --help"});
  expect_user_error(Args{"show"} + tiny_edsr + Args{"--json", "--dot"}, {"--json", "--dot"});
  expect_user_error(Args{"show"} + tiny_edsr + Args{"--benchmark_repetitions=3"}, {"'--benchmark_repetitions'"});
  expect_user_error(Args{"bench"} + tiny_edsr + Args{"--benchmark_repetitons=3"}, {"repetitons", "repetitions"});
  expect_user_error(Args{"run"} + tiny_edsr + Args{"--output", "y.npy"}, {"needs --input"});
  expect_user_error(Args{"run"} + tiny_edsr + Args{"--input", "x.npy"}, {"needs --output"});
  expect_user_error(Args{"run"} + tiny_edsr + Args{"--input", "x.npy", "--output", "y.npy", "--tolerance", "1"},
                    {"needs --expected"});
}

TEST_F(UsageErrorTest, RejectsConflictingOrIncompleteModelOptions) {
  expect_user_error(tiny_edsr + Args{"--precision", "mixed", "--plain-float"}, {"excludes --precision mixed"});
  expect_user_error(tiny_edsr + Args{"--precision", "int8"}, {"fp32 or mixed"});
  expect_user_error(tiny_edsr + Args{"--std", "1,1,1"}, {"--std", "needs --image-input"});
  expect_user_error(Args{"verify"} + tiny_edsr + Args{"--run-shape", "1x3x3x3"}, {"needs --dynamic"});
  expect_user_error(tiny_edsr + Args{"--jni", "Upscaler"}, {"com.example.Upscaler"});
  for (const char* values : {"1,2", "1,2,3,4", "1,2,", "1,2,nan", "1,2,1e39"}) {
    expect_user_error(tiny_edsr + Args{"--image-input", "--mean", values}, {"--mean cannot be", "three numbers"});
  }
  expect_user_error(tiny_edsr + Args{"--image-input", "--std", "1,-1,1"}, {"three positive numbers"});
}

TEST_F(UsageErrorTest, RejectsMalformedValues) {
  const std::vector<Args> cases{{"--budget", "5"},     {"--budget", "-1s"}, {"--budget", "nans"},
                                {"--budget", "m"},     {"--threads", "0"},  {"--threads", "2.5"},
                                {"--threads", "1025"}, {"--trials", "-1"},  {"--batch", "4294967297"},
                                {"--seed", "x"},       {"--shape", "1x9x"}, {"--shape", "1x0x7x3"},
                                {"--shape", "1,9,7,3"}};
  for (const Args& pair : cases) expect_user_error(tiny_edsr + pair, {pair[0], "'" + pair[1] + "'", "expected"});
  expect_user_error(tiny_edsr + Args{"--name", "my net"}, {"'my net'"});
}

TEST_F(UsageErrorTest, RejectsUnsupportedModelsAndShapes) {
  expect_user_error({"--model", "net.onnx"}, {"'net.onnx'", "No such file"});
  expect_user_error(edsr + Args{"--shape", "1x3x9x7"}, {"1x3x9x7", "NxHxWx3"});
  expect_user_error(edsr + Args{"--shape", "1x40000x40000x3"}, {"1x40000x40000x3", "2^31"});
  expect_user_error(tiny_edsr + Args{"--batch", "2"}, {"--batch 2", "1x9x7x3"});
}

TEST_F(UsageErrorTest, RejectsInvalidWeightFiles) {
  const std::string weight_name = "pre_residual_FakeQuantWithMinMaxVars";
  expect_user_error(tiny_edsr + Args{"--weights", "absent"}, {"'absent'"});
  write_file(get_path("cut.safetensors"), std::string("\x40\0\0\0\0\0\0\0{\"a", 11));
  expect_user_error(tiny_edsr + Args{"--weights", "cut.safetensors"}, {"'cut.safetensors'", "truncated"});
  io::write_npy(get_path("weights/" + weight_name + ".npy"), make_tiny_image());
  expect_user_error(tiny_edsr + Args{"--weights", "weights"}, {weight_name, "1x9x7x3", "256x3x3x3"});
  io::write_npy(get_path("x.npy"), make_tiny_image());
  expect_user_error(edsr + Args{"--weights", "absent", "--input", "x.npy"}, {"'absent'"});
}

TEST_F(UsageErrorTest, RejectsInvalidInputFiles) {
  const auto make_run_args = [&](const std::string& input) {
    return Args{"run"} + edsr + Args{"--output", "y.npy", "--input", input};
  };
  io::write_npy(get_path("x.npy"), make_tiny_image());
  write_file(get_path("cut.npy"), read_file(get_path("x.npy")).substr(0, 200));
  io::write_npy(get_path("float.npy"), Tensor(DType::f32, {1, 9, 7, 3}));
  io::write_npy(get_path("flat.npy"), Tensor(DType::u8, {9, 7, 3}));
  io::write_npy(get_path("small.npy"), Tensor(DType::f32, {1, 3, 100, 100}));
  write_file(get_path("text.png"), "not an image");

  expect_user_error(make_run_args("absent.npy"), {"'absent.npy'"});
  expect_user_error(make_run_args("cut.npy"), {"'cut.npy'", "truncated"});
  expect_user_error(make_run_args("float.npy"), {"'float.npy'", "float32", "expected uint8"});
  expect_user_error(make_run_args("flat.npy"), {"'flat.npy'", "9x7x3", "NxHxWx3"});
  expect_user_error(make_run_args("text.png"), {"'text.png'", "PNG"});
  expect_user_error(make_run_args("image=x.npy"), {"'image'", "expected 'input'"});
  expect_user_error(make_run_args("x.npy") + Args{"--shape", "1x8x8x3"},
                    {"'x.npy'", "1x9x7x3", "expected uint8 1x8x8x3"});
  expect_user_error(make_run_args("x.npy") + Args{"--expected", "x.npy"}, {"'x.npy'", "expected uint8 1x18x14x3"});
  expect_user_error(make_run_args("small.npy") + Args{"--model", "resnet50"}, {"'small.npy'", "1x3x224x224"});
  EXPECT_FALSE(fs::exists(get_path("y.npy")));
}

TEST_F(UsageErrorTest, RejectsUnwritablePaths) {
  write_file(get_path("notes"), "Something to keep.");
  io::write_image(get_path("x.png"), make_tiny_image());
  expect_user_error(tiny_edsr + Args{"--out", "notes"}, {"'notes'", "--out"});
  expect_user_error(tiny_edsr + Args{"--out", "notes/below"}, {"'notes'", "--out"});
  expect_user_error(tiny_edsr + Args{"--db", "notes"}, {"'notes'", "not a Hone database"});
  expect_user_error(tiny_edsr + Args{"--db", "notes/hone.db"}, {"'notes/hone.db'", "--db"});
  const Args run = Args{"run"} + edsr + Args{"--input", "x.png", "--output"};
  expect_user_error(run + Args{"notes/y.npy"}, {"'notes'", "--output"});
  expect_user_error(run + Args{"y.gif"}, {"'y.gif'", ".png"});
  expect_user_error(run + Args{"y.png", "--model", "resnet50"}, {"'y.png'", "expected a .npy file"});
  EXPECT_EQ(read_file(get_path("notes")), "Something to keep.");
  EXPECT_FALSE(fs::exists(get_path("out")));
  EXPECT_FALSE(fs::exists(get_path("hone.db")));
}

}  // namespace
}  // namespace hone::cli
