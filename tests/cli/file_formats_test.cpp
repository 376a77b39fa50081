// Tests file extensions, format detection, and missing databases and tools.
#include "db/database.h"
#include "io/image.h"
#include "io/npy.h"
#include "tests/cli/command_fixture.h"
#include "tests/cli/onnx_text.h"

namespace hone::cli {
namespace {

class FileFormatTest : public CommandTest {
 protected:
  FileFormatTest() { write_onnx(get_path("model.ONNX"), "(uint8[1,9,7,3] x) => (uint8[1,9,7,3] y) {y = Identity(x)}"); }

  const Args model{"--model", "model.ONNX"};
};

TEST_F(FileFormatTest, IgnoresExtensionCaseAndDetectsInputFormatByContent) {
  io::write_npy(get_path("IN.NPY"), make_tiny_image());
  run_checked(Args{"run", "--input", "IN.NPY", "--output", "OUT.BMP"} + model);
  fs::rename(get_path("OUT.BMP"), get_path("download"));
  run_checked(Args{"run", "--input", "download", "--output", "OUT.NPY", "--expected", "IN.NPY"} + model);
  EXPECT_EQ(read_file(get_path("OUT.NPY")), read_file(get_path("IN.NPY")));

  write_file(get_path("grey.pgm"), "P5 7 9 255\n" + std::string(63, 'A'));
  run_checked(Args{"run", "--input", "grey.pgm", "--output", "grey.jfif"} + model);
  run_checked(Args{"run", "--input", "grey.jfif", "--output", "grey.ppm"} + model);
  EXPECT_EQ(read_file(get_path("grey.ppm")), "P6\n7 9\n255\n" + std::string(189, 'A'));
}

TEST_F(FileFormatTest, NightlyConfigAcceptsUpperCaseModelExtension) {
  write_file(get_path("config.json"), R"({"bench_time": "0.01s", "models": ["model.ONNX"]})");
  run_checked({"nightly", "config.json"});
  const db::Database database(get_path("hone.db"), db::Database::Access::read);
  EXPECT_EQ(database.get_runs(database.get_series().at(0)).at(0).status, db::RunStatus::ok);
}

TEST_F(FileFormatTest, UnsupportedImageErrorListsSupportedFormats) {
  write_file(get_path("photo.webp"), "RIFF1234WEBPVP8 ");
  for (const Args& model_options : {model, edsr}) {
    expect_user_error(Args{"run", "--input", "photo.webp", "--output", "y.npy"} + model_options,
                      {"'photo.webp' is not a .npy file, or a PNG, JPEG, BMP, PPM or PGM image"});
  }
}

TEST_F(FileFormatTest, TypeMismatchErrorNamesStoredType) {
  io::write_npy(get_path("x.npy"), make_tiny_image());
  io::write_npy(get_path("wide.npy"), Tensor(DType::i32, {1, 9, 7, 3}));
  std::string contents = read_file(get_path("wide.npy")) + std::string(756, '\0');
  write_file(get_path("wide.npy"), contents.replace(contents.find("<i4"), 3, "<i8"));
  for (const Args& model_options : {model, edsr}) {
    expect_user_error(Args{"run", "--input", "wide.npy", "--output", "y.npy"} + model_options, {"holds int64 1x9x7x3"});
  }
  expect_user_error(Args{"run", "--input", "x.npy", "--expected", "wide.npy"} + model, {"holds int64 1x9x7x3"});
}

TEST_F(FileFormatTest, BuildReportsMissingDatabaseAndUsesDefaultSchedules) {
  const Args build = Args{"build", "--db", "typo.db", "--out", "lib"} + model;
  EXPECT_THAT(run_hone(build).err, HasSubstr("The database 'typo.db' does not exist"));
  EXPECT_TRUE(fs::exists(get_path("lib/libmodel.a")));
  const db::Database created(get_path("typo.db"), db::Database::Access::write);
  EXPECT_THAT(run_hone(build).err, Not(HasSubstr("does not exist")));
}

// The model file does not exist, so exit code 3 shows that the tools are checked before the model is loaded.
TEST_F(FileFormatTest, MissingToolIsReportedBeforeModelLoads) {
  const auto run_with_variable = [&](const std::string& variable, const Args& arguments) {
    const Args command = Args{"env", variable + "=" + get_path("bin").string(), HONE_PROGRAM} + arguments;
    return run_process({command + Args{"--model", "absent.onnx", "--target", "arm-64-android"}, directory.path()});
  };
  for (const Args& arguments : {Args{}, {"build"}, {"run"}, {"verify"}, {"bench"}, {"bundle"}}) {
    expect_failure(run_with_variable("PATH", arguments), 3, {"install gcc-aarch64-linux-gnu"});
    expect_failure(run_with_variable("HONE_LLVM_BIN", arguments), 3, {"llvm-22"});
  }
  // A compiler without its C library reports its version, and cannot include a header.
  write_file(get_path("bin/aarch64-linux-gnu-gcc"), "#!/bin/sh\n[ \"$1\" = --version ]\n");
  fs::permissions(get_path("bin/aarch64-linux-gnu-gcc"), fs::perms::owner_all);
  expect_failure(run_with_variable("PATH", {"build"}), 3, {"libc6-dev-arm64-cross"});
}

}  // namespace
}  // namespace hone::cli
