#include "graph/reference/evaluator.h"
#include "harness/benchmark/model_benchmark.h"
#include "io/image.h"
#include "io/npy.h"
#include "models/builtin_models.h"
#include "tests/cli/command_fixture.h"

namespace hone::cli {
namespace {

using SubcommandTest = CommandTest;

Tensor compute_reference_upscale(const Tensor& image) {
  return evaluate_graph(models::load_builtin_model({.name = "edsr", .shape = image.shape()}), {&image, 1}).front();
}

TEST_F(SubcommandTest, PrintsHelpAndVersionToStdout) {
  EXPECT_THAT(run_checked({"--help"}), AllOf(HasSubstr("--budget"), HasSubstr("tune verify")));
  EXPECT_THAT(run_checked({"run", "--help"}), AllOf(HasSubstr("--expected"), Not(HasSubstr("--budget"))));
  EXPECT_THAT(run_checked({"--version"}), ContainsRegex("^Hone [0-9]+\\.[0-9]+\\.[0-9]+ "));
}

TEST_F(SubcommandTest, TunedLibraryLinksAndBuildReproducesIt) {
  const std::string summary = run_checked(tiny_edsr + Args{"--trials", "8", "--name", "zoom", "--out", "my lib"});
  for (const char* phrase : {"through the library", "Of peak", "Default", "measured", "limit on trials", "synthetic"}) {
    EXPECT_THAT(summary, HasSubstr(phrase));
  }
  fs::copy_file(get_path("my lib/example.c"), get_path("app.c"));
  const std::string link_line = summary.substr(summary.rfind("cc app.c"));
  run_tool({{"sh", "-ec", link_line + "./a.out"}, directory.path()});

  // Without --threads, `build` selects the only stored plan.
  run_checked({"build", "--model", "edsr", "--shape", "1x9x7x3", "--name", "zoom", "--out", "again"});
  EXPECT_TRUE(read_file(get_path("again/libzoom.a")) == read_file(get_path("my lib/libzoom.a")));
  EXPECT_EQ(read_file(get_path("again/manifest.json")), read_file(get_path("my lib/manifest.json")));
  EXPECT_TRUE(fs::is_empty(temp_directory.path()));
}

TEST_F(SubcommandTest, ZeroBudgetSkipsSearch) {
  EXPECT_THAT(run_checked(tiny_edsr + Args{"--budget", "0"}),
              AllOf(HasSubstr("0 trials"), HasSubstr("the same schedules"), HasSubstr("0 measured")));
  EXPECT_TRUE(fs::exists(get_path("out/edsr-host/libedsr.a")));  // The path has "host", not the resolved target.
}

TEST_F(SubcommandTest, BuildWithoutPlanListsLayersAndStrictFails) {
  const Args build = Args{"build"} + tiny_edsr + Args{"--target", "x86-64-linux-avx512_skylake"};
  expect_failure(run_hone(build + Args{"--strict"}), 2,
                 {"'hone.db' does not exist", "--strict", "default schedules for", "Run `tune`"});
  EXPECT_TRUE(fs::is_empty(directory.path()));
  EXPECT_THAT(run_checked(build), HasSubstr("default schedules for"));
  EXPECT_TRUE(fs::exists(get_path("out/edsr-x86-64-linux-avx512_skylake/libedsr.a")));
  EXPECT_FALSE(fs::exists(get_path("hone.db")));
}

TEST_F(SubcommandTest, OnlyBuildAcceptsTargetUnsupportedByHost) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer does not work under qemu.";
#endif
  const auto run_on_haswell = [&](const Args& command) {
    const Args options = tiny_edsr + Args{"--target", "x86-64-linux-avx512_skylake"};
    return run_process({Args{"qemu-x86_64", "-cpu", "Haswell", HONE_PROGRAM} + command + options, directory.path()});
  };
  EXPECT_TRUE(run_on_haswell({"build"}).is_success());
  expect_failure(run_on_haswell({"bench"}), 3, {"lacks avx512f"});
  expect_failure(run_on_haswell({"bench", "--record"}), 3, {"lacks avx512f"});
  EXPECT_FALSE(fs::exists(get_path("hone.db")));
}

TEST_F(SubcommandTest, RunMatchesReferenceAndFailsOnOffByOne) {
  Tensor expected = compute_reference_upscale(make_tiny_image());
  io::write_npy(get_path("x.npy"), make_tiny_image());
  io::write_npy(get_path("expected.npy"), expected);
  const Args run = Args{"run"} + edsr + Args{"--input", "input=x.npy", "--expected", "expected.npy"};
  EXPECT_THAT(run_checked(run + Args{"--output", "output=y.npy"}), HasSubstr("100.00% of elements equal"));
  EXPECT_EQ(read_file(get_path("y.npy")), read_file(get_path("expected.npy")));

  expected.bytes()[5] ^= std::byte{1};
  io::write_npy(get_path("expected.npy"), expected);
  const ProcessResult mismatch = run_hone(run);
  expect_failure(mismatch, 1, {"by 1 at element 5", "Rounding is the likely cause"});
  EXPECT_THAT(mismatch.out, HasSubstr("755 of 756"));
  EXPECT_TRUE(run_hone(run + Args{"--tolerance", "1"}).is_success());
}

TEST_F(SubcommandTest, RunScalesFloatToleranceByLargestExpectedMagnitude) {
  const Graph graph = models::load_builtin_model({.name = "resnet50", .shape = Shape{1, 3, 32, 32}});
  const std::vector<Tensor> inputs = harness::make_synthetic_inputs(graph);
  Tensor expected = evaluate_graph(graph, inputs).front();
  io::write_npy(get_path("x.npy"), inputs.front());
  const auto run_with_scaled_logits = [&](float factor) {
    for (float& logit : expected.values<float>()) logit *= factor;
    io::write_npy(get_path("y.npy"), expected);
    return run_hone({"run", "--model", "resnet50", "--shape", "1x3x32x32", "--input", "x.npy", "--expected", "y.npy"})
        .exit_code;
  };
  EXPECT_EQ(run_with_scaled_logits(1.00005F), 0);
  EXPECT_EQ(run_with_scaled_logits(1.0001F), 1);
}

TEST_F(SubcommandTest, BgrSwapsChannelsOfInputAndOutputImages) {
  io::write_image(get_path("x.png"), make_tiny_image());
  run_checked(Args{"run"} + edsr + Args{"--input", "x.png", "--output", "y.png", "--bgr"});
  const Tensor expected = io::swap_red_blue(compute_reference_upscale(io::swap_red_blue(make_tiny_image())));
  const Tensor written = io::read_image(get_path("y.png"));
  EXPECT_TRUE(std::ranges::equal(written.bytes(), expected.bytes()));
}

TEST_F(SubcommandTest, VerifyPassesWithSampledAndFullCoverage) {
  EXPECT_THAT(run_checked(Args{"verify"} + tiny_edsr), HasSubstr("match the reference"));
  EXPECT_THAT(run_checked(Args{"verify"} + tiny_edsr + Args{"--full"}), HasSubstr("largest relative error 0\n"));
}

TEST_F(SubcommandTest, BenchJsonPrintsOnlyGoogleBenchmarkJson) {
  const auto list_timed_runs = [&](const Args& options) {
    const json report =
        json::parse(run_checked(Args{"bench"} + tiny_edsr + Args{"--json", "--benchmark_repetitions=3"} + options));
    Args names;
    for (const json& entry : report.at("benchmarks")) {
      if (entry.at("run_type") == "iteration") names.push_back(entry.at("name"));
    }
    return names;
  };
  const Args model_names = list_timed_runs({"--benchmark_min_time=0.01"});
  EXPECT_THAT(model_names, AllOf(testing::SizeIs(3), testing::Each("edsr/manual_time")));
  const Args layer_names = list_timed_runs({"--benchmark_min_time=0.01", "--per-layer"});
  ASSERT_GT(layer_names.size(), 3 * 19);
  EXPECT_EQ(layer_names.front(), model_names.at(0));
}

TEST_F(SubcommandTest, ShowListsSameLayersInEachFormat) {
  const Args show = Args{"show"} + tiny_edsr;
  const json document = json::parse(run_checked(show + Args{"--json"}));
  const std::string text = run_checked(show);
  const std::string dot = run_checked(show + Args{"--dot"});
  EXPECT_THAT(dot, testing::StartsWith("digraph \"edsr\" {"));
  double fraction_sum = 0;
  for (const json& layer : document.at("layers")) {
    EXPECT_THAT(text, HasSubstr(layer.at("name").get<std::string>()));
    EXPECT_THAT(dot, HasSubstr(layer.at("name").get<std::string>()));
    fraction_sum += layer.at("share").get<double>();
  }
  EXPECT_NEAR(fraction_sum, 1, 1e-9);
}

}  // namespace
}  // namespace hone::cli
