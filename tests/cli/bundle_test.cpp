// Tests `tune bundle`, the bundle's run script, and the import of its results.
#include <set>

#include "bundles/result_parser.h"
#include "db/database.h"
#include "tests/cli/command_fixture.h"
#include "tests/cli/onnx_text.h"

namespace hone::cli {
namespace {

class BundleCommandTest : public CommandTest {
 protected:
  BundleCommandTest() {
    write_onnx(get_path("net.onnx"), R"(
        (float[1,2,1,1] x) => (float[1,2,1,1] y)
        <float[2,2,1,1] w = {1234.5, -1234.5, 1234.5, 1234.5}, float[2] b = {1234.5, 1234.5}> {
          sum = Conv(x, w, b)
          y = Relu(sum)
        })");
  }

  // Runs a copy of the bundle without execute permissions, with sh and from another working directory.
  std::string run_bundle_copy(const Args& arguments = {}) {
    const char* script =
        R"(rm -rf remote && cp -R --no-preserve=mode local remote && cd / && exec sh "$OLDPWD/remote/run" "$@")";
    return run_tool({Args{"sh", "-c", script, "sh"} + arguments, directory.path()});
  }

  std::string run_round_trip(const Args& options) {
    run_checked(Args{"bundle"} + model + Args{"--out", "local"} + options);
    run_bundle_copy();
    return run_checked(import_command);
  }

  [[nodiscard]] std::vector<db::Trial> load_trials() const {
    return db::Database(get_path("hone.db"), db::Database::Access::read).get_all_trials();
  }

  void expect_two_rounds(const Args& target) {
    EXPECT_THAT(run_round_trip(target + Args{"--trials", "2"}),
                AllOf(HasSubstr("2 trials (0 failed)"), ContainsRegex("(within .* of|gave) the reference"),
                      HasSubstr("for the whole model")));
    EXPECT_THAT(run_round_trip(target + Args{"--trials", "1"}), HasSubstr("1 trial (0 failed)"));
    std::set<std::string> screened;
    for (const db::Trial& trial : load_trials()) {
      if (trial.phase == "screen") screened.insert(trial.workload + trial.schedule);
    }
    EXPECT_EQ(screened.size(), 3);
    run_checked(Args{"build"} + model + target + Args{"--strict", "--out", "lib"});
    const auto layers = read_json("lib/manifest.json").at("layers");
    for (const auto& layer : layers) EXPECT_EQ(layer.at("origin"), "measured");
  }

  const Args model{"--model", "net.onnx"};
  const Args import_command{"bundle", "--import", "remote/results.txt"};
};

TEST_F(BundleCommandTest, CpuBundleResumesFromImportAndBuildUsesResults) {
  expect_two_rounds({});

  const float weight = 1234.5;
  for (const auto& entry : fs::recursive_directory_iterator(get_path("local"))) {
    if (!entry.is_regular_file()) continue;
    EXPECT_EQ(read_file(entry).find(reinterpret_cast<const char*>(&weight), 0, sizeof weight), std::string::npos)
        << entry;
  }

  const std::vector<db::Trial> before = load_trials();
  EXPECT_THAT(run_checked(import_command), HasSubstr("already"));
  run_checked({"db", "merge", "hone.db", "--db", "merged.db"});
  EXPECT_THAT(run_checked(import_command + Args{"--db", "merged.db"}), HasSubstr("already"));
  const std::string results = read_file(get_path("remote/results.txt"));
  write_file(get_path("half.txt"), results.substr(0, results.size() / 2));
  expect_user_error({"bundle", "--import", "half.txt"}, {"'half.txt' is truncated"});
  EXPECT_EQ(load_trials(), before);
}

TEST_F(BundleCommandTest, OpenClBundleResumesFromImportAndBuildUsesResults) {
  expect_two_rounds({"--target", "host-opencl"});
  // The programs must run with an older glibc, which lacks newer symbol versions and the stat and isoc23 symbols.
  const std::string symbols =
      run_tool({{"nm", "-D", "-u", get_path("local/bundle/runner-0"), get_path("local/bundle/probe")}});
  EXPECT_THAT(symbols, AllOf(HasSubstr(" dlopen\n"), Not(ContainsRegex("@| f?stat\n|isoc23"))));
}

TEST_F(BundleCommandTest, DeviceRunsItsVariantAndIsSelectedByName) {
  const Args options{"--target", "x86-64-linux", "--trials", "1"};
  const bool has_vnni = parse_target("host").find_instruction(OperandType::bytes) != nullptr;
  const std::string expected_variant = parse_variants("x86-64-linux")[has_vnni ? 0 : 1].name;
  EXPECT_THAT(run_round_trip(options), HasSubstr(expected_variant));

  std::string lines = read_file(get_path("remote/results.txt"));
  lines.erase(lines.rfind("end "));
  lines.insert(lines.find("setting "),
               "probe vendor_id: x\nprobe cpu family: 1\nprobe model: 2\nprobe model name: Far\n");
  write_file(get_path("remote/results.txt"), bundles::append_checksum(lines));
  run_checked(import_command);
  const Args next_bundle = Args{"bundle"} + model + options + Args{"--budget", "0"};
  expect_user_error(next_bundle, {"several devices", "--device 'other-1-2'", "--device new"});
  expect_user_error(next_bundle + Args{"--device", "other"}, {"no results", "'other'"});
  const std::string summary = run_checked(next_bundle + Args{"--device", "other-1-2"});
  EXPECT_THAT(summary, testing::StartsWith("Batch    0 new candidates for " + expected_variant + " on Far\nModel"));
}

TEST_F(BundleCommandTest, EmulatedArmBundleIsCheckedButNotStored) {
  run_checked(Args{"bundle"} + model + Args{"--out", "local", "--target", "arm-64-linux-armv8a", "--trials", "1"});
  EXPECT_THAT(run_process({{get_path("local/run")}}).err, HasSubstr("is for Linux aarch64"));
  EXPECT_THAT(run_bundle_copy({"--emulator", "qemu-aarch64"}),
              AllOf(ContainsRegex("Whole model: (right|correct)"), HasSubstr("0 failed")));
  EXPECT_THAT(run_checked(import_command), AllOf(HasSubstr("Stored   nothing"), Not(HasSubstr("Time"))));
  EXPECT_FALSE(fs::exists(get_path("hone.db")));
}

// The test model substitutes for both built-in models.
TEST_F(BundleCommandTest, GpuCheckScriptParsesResults) {
  run_checked(Args{"bundle"} + model + Args{"--out", "resnet50", "--trials", "1"});
  fs::copy(get_path("resnet50"), get_path("edsr"), fs::copy_options::recursive);
  for (const char* path : {"resnet50/shape", "edsr/shape"}) write_file(get_path(path), "1x3x32x32");
  write_file(get_path("precision"), "fp32");
  write_file(get_path("run"), read_file(HONE_SOURCE_DIR "/scripts/gpu_check/run.py"));
  const ProcessResult result = run_process({{"python3", get_path("run")}});
  EXPECT_EQ(result.exit_code, 3) << result.err;
  for (const char* phrase : {"edsr-whole  did not run", "resnet50    1 schedules of 1 of 1 layers checked, 0 failed",
                             "the whole model is right", "ms  Hone, at 1x3x32x32", "PyTorch was not timed"}) {
    EXPECT_THAT(read_file(get_path("report.txt")), HasSubstr(phrase));
  }
}

TEST_F(BundleCommandTest, RejectsInvalidArgumentsWithoutWritingFiles) {
  expect_user_error({"bundle"}, {"--model is required"});
  expect_user_error(import_command, {"remote/results.txt"});
  expect_user_error(import_command + model, {"only --db", "--model"});
  expect_user_error({"bundle", "--import", "net.onnx"}, {"not the results of a bundle"});
  write_file(get_path("mine/run"), "mine");
  expect_user_error(Args{"bundle"} + model + Args{"--out", "mine"}, {"'mine/run' exists and is not part of a bundle"});
  EXPECT_EQ(read_file(get_path("mine/run")), "mine");
  EXPECT_FALSE(fs::exists(get_path("hone.db")));
}

}  // namespace
}  // namespace hone::cli
