// Tests libraries with several target variants, and ARM targets without a device.

#include "graph/reference/evaluator.h"
#include "io/npy.h"
#include "models/builtin_models.h"
#include "targets/device_info.h"
#include "tests/cli/command_fixture.h"

namespace hone::cli {
namespace {

class VariantCommandTest : public CommandTest {
 protected:
  // arm-64-linux has no default device, so a connected phone cannot affect these tests.
  const Args arm_model = tiny_edsr + Args{"--target", "arm-64-linux-arm_dot_prod,arm-64-linux-armv8a"};
};

TEST_F(VariantCommandTest, LabelsEstimatesWithoutDeviceAndBuildReproducesLibrary) {
  const std::string summary = run_checked(arm_model + Args{"--trials", "2", "--out", "lib"});
  for (const char* phrase : {"estimated for Neoverse N1", "estimated for Cortex-A55", "estimated, not measured",
                             "right under qemu", "% of its output", "0 measured"}) {
    EXPECT_THAT(summary, HasSubstr(phrase));
  }
  EXPECT_THAT(summary, AllOf(Not(HasSubstr("unchecked")), Not(HasSubstr("through the library"))));
  const json manifest = read_json("lib/manifest.json");
  ASSERT_EQ(manifest.at("variants").size(), 2);
  for (const json& layer : manifest.at("layers")) {
    EXPECT_EQ(layer.at("origin"), "estimated");
    EXPECT_EQ(layer.at("check"), "spot-checked");
  }

  run_checked(Args{"build"} + arm_model + Args{"--out", "again"});
  EXPECT_TRUE(read_file(get_path("again/libedsr.a")) == read_file(get_path("lib/libedsr.a")));
  EXPECT_EQ(read_file(get_path("again/manifest.json")), read_file(get_path("lib/manifest.json")));
  expect_user_error(Args{"build"} + arm_model + Args{"--strict"}, {"--strict", "estimated schedules"});
  EXPECT_EQ(json::parse(run_checked(Args{"show"} + arm_model + Args{"--json"})).at("estimated"), true);
}

TEST_F(VariantCommandTest, QemuRunSelectsVariantByCpuAndMatchesReference) {
  const Tensor image = make_tiny_image();
  io::write_npy(get_path("x.npy"), image);
  const Graph graph = models::load_builtin_model({.name = "edsr", .shape = image.shape()});
  io::write_npy(get_path("y.npy"), evaluate_graph(graph, {&image, 1}).front());
  Command run =
      make_command(Args{"run"} + arm_model + Args{"--device", "qemu", "--input", "x.npy", "--expected", "y.npy"});
  run.arguments.insert(run.arguments.begin() + 1, "QEMU_CPU=cortex-a76");
  const ProcessResult result = run_process(run);
  EXPECT_THAT(result.err, HasSubstr("variant arm-64-linux-arm_dot_prod,"));
  EXPECT_THAT(result.out, HasSubstr("100.00% of elements equal"));
}

TEST_F(VariantCommandTest, EmulatorIsNeverTimedOrSelectedImplicitly) {
  expect_user_error(Args{"bench"} + arm_model + Args{"--device", "qemu"}, {"emulator", "tune show"});
  expect_failure(run_hone(Args{"verify"} + arm_model), 3, {"no device", "qemu"});
}

TEST_F(VariantCommandTest, TuneSplitsTrialsAmongSupportedVariants) {
  const std::string summary = run_checked(tiny_edsr + Args{"--target", "x86-64-linux", "--trials", "7"});
  const bool supports_both = get_host_cpu().find_missing_features(get_cpu_targets().front()).empty();
  EXPECT_THAT(summary, HasSubstr(supports_both ? "Search   6 trials" : "Search   7 trials"));
  EXPECT_EQ(summary.contains("Search   1 trial "), supports_both);
  EXPECT_THAT(summary,
              AllOf(HasSubstr("default in x86-64-linux-avx512_zen4"), HasSubstr("default in x86-64-linux-avx2")));
  run_checked(Args{"build"} + tiny_edsr + Args{"--target", "x86-64-linux", "--out", "again"});
  EXPECT_TRUE(read_file(get_path("again/libedsr.a")) == read_file(get_path("out/edsr-x86-64-linux/libedsr.a")));
}

}  // namespace
}  // namespace hone::cli
