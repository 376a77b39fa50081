#include "harness/benchmark/model_benchmark.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "graph/reference/evaluator.h"
#include "harness/benchmark/google_benchmark.h"
#include "harness/verify/verify.h"
#include "support/files.h"
#include "tests/harness/fixture.h"

namespace hone::harness {
namespace {

class ModelBenchmarkTest : public LocalDeviceTest {
 protected:
  explicit ModelBenchmarkTest(Model test_model = make_conv_model({2, 9, 11, 4}, 3)) : model(std::move(test_model)) {}

  [[nodiscard]] aot::Plan make_naive_plan() const {
    aot::Plan naive;
    for (const Layer& layer : model.layers) naive.push_back({.kernel = make_naive_kernel(model.graph, layer, target)});
    return naive;
  }

  [[nodiscard]] aot::Plan make_modified_plan(std::size_t layer, const std::string& statements) const {
    aot::Plan modified = plan;
    modified[layer].kernel =
        wrap_kernel(plan[layer].kernel, make_workload(model.graph, model.layers[layer]), target, statements);
    return modified;
  }

  [[nodiscard]] std::vector<std::string> find_failing_layers(const aot::Plan& verified, Coverage coverage) const {
    const std::vector<LayerCheck> checks = verify_layers(run, verified, coverage);
    EXPECT_EQ(checks.size(), model.layers.size());
    std::vector<std::string> failures;
    for (std::size_t i = 0; i < checks.size(); ++i) {
      if (!checks[i].has_passed) failures.push_back(model.layers[i].name + ": " + checks[i].message);
    }
    return failures;
  }

  const Model model;
  const aot::Plan plan = make_naive_plan();
  const std::vector<Tensor> inputs = make_synthetic_inputs(model.graph);
  const ModelRun run{model, target, *device, 2, inputs};
};

TEST_F(ModelBenchmarkTest, PlanOutputMatchesReference) {
  const std::vector<Tensor> outputs = run_plan(run, plan);
  ASSERT_THAT(outputs, SizeIs(1));
  EXPECT_EQ(outputs[0].shape(), model.graph.outputs[0].shape);
  EXPECT_LT(compare_tensors(outputs[0], evaluate_graph(model.graph, inputs)[0]).relative_error, 1e-5);
}

TEST_F(ModelBenchmarkTest, TimesEveryLayerWithEqualRoundCounts) {
  const std::vector<aot::Plan> plans{plan, make_modified_plan(2, "int usleep(unsigned); usleep(2000); run();")};
  const std::vector<PlanTimings> times = time_plans(run, plans, {.min_seconds = 0, .min_count = 5});
  ASSERT_THAT(times, SizeIs(2));
  for (const PlanTimings& timings : times) {
    EXPECT_THAT(timings.seconds, SizeIs(5));
    EXPECT_THAT(timings.layer_seconds, AllOf(SizeIs(plan.size()), Each(SizeIs(5))));
  }
  EXPECT_THAT(times[1].layer_seconds[2], Each(Gt(0.002)));
  EXPECT_THAT(times[1].seconds, Each(Gt(0.002)));
}

TEST_F(ModelBenchmarkTest, CrashInPlanThrowsCheckError) {
  EXPECT_THROW(run_plan(run, make_modified_plan(1, "__builtin_trap();")), CheckError);
}

TEST_F(ModelBenchmarkTest, VerificationReportsOnlyIncorrectLayer) {
  for (const Coverage coverage : {Coverage::sample, Coverage::full}) {
    EXPECT_THAT(find_failing_layers(plan, coverage), SizeIs(0));
    EXPECT_THAT(find_failing_layers(make_modified_plan(2, "run(); output[outputs - 2] += 1;"), coverage),
                ElementsAre(HasSubstr("conv1: element [1, 8, 10, 2]")));
  }
}

class LargeModelTest : public ModelBenchmarkTest {
 protected:
  LargeModelTest() : ModelBenchmarkTest(make_conv_model({1, 400, 400, 1}, 3)) {}
};

TEST_F(LargeModelTest, SampledCoverageIsPartialAndIncludesCorners) {
  const std::vector<LayerCheck> checks =
      verify_layers(run, make_modified_plan(3, "run(); output[399] += 1;"), Coverage::sample);
  EXPECT_TRUE(checks[1].has_passed && checks[2].has_passed);
  EXPECT_LT(checks[2].comparison.element_count, 400 * 400);
  EXPECT_THAT(checks[3].message, HasSubstr("[0, 0, 399, 0]"));
}

TEST_F(LargeModelTest, FullCoverageComparesEveryElement) {
  const std::vector<LayerCheck> checks = verify_layers(run, plan, Coverage::full);
  for (const LayerCheck& check : checks) {
    EXPECT_TRUE(check.has_passed) << check.message;
    EXPECT_EQ(check.comparison.element_count, 400 * 400);
  }
}

class LibraryBenchmarkTest : public ModelBenchmarkTest {
 protected:
  std::string capture_report(const BenchmarkOptions& options) {
    std::ostringstream out;
    results = run_benchmarks(run, plan, library, options, out);
    return out.str();
  }

  // Returns the times in milliseconds of the individual repetitions whose name starts with `name`.
  static std::vector<double> extract_times(const nlohmann::json& json, const std::string& name) {
    std::vector<double> times;
    for (const auto& entry : json.at("benchmarks")) {
      if (entry.at("run_type") != "iteration" || !entry.at("name").get<std::string>().starts_with(name)) continue;
      EXPECT_EQ(entry.at("time_unit"), "ms");
      times.push_back(entry.at("real_time"));
    }
    return times;
  }

  const TemporaryDirectory directory;
  const aot::EmittedLibrary library = aot::emit_library(model, {{{target, plan}}}, {"tiny"}, directory.path() / "out");
  std::vector<BenchmarkResult> results;
};

TEST_F(LibraryBenchmarkTest, LibraryMatchesPlanOutputAndReportsTimeAndMemory) {
  const LibraryResult result = run_library(run, library, {.min_seconds = 0, .min_count = 4});
  EXPECT_TRUE(std::ranges::equal(result.outputs.at(0).bytes(), run_plan(run, plan).at(0).bytes()));
  EXPECT_THAT(result.seconds, AllOf(SizeIs(4), Each(Gt(0))));
  EXPECT_GT(result.create_seconds, 0);
  EXPECT_GT(result.peak_resident_bytes, 100'000);
  EXPECT_THAT(run_library(run, library, {0, 0}).seconds, SizeIs(0));
}

TEST_F(LibraryBenchmarkTest, JsonHasOneEntryPerModelRun) {
  const auto json = nlohmann::json::parse(capture_report({.flags = {"--benchmark_min_time=0.002"}, .json = true}));
  ASSERT_THAT(results, SizeIs(1));
  const std::vector<double> times = extract_times(json, "");
  ASSERT_THAT(times, AllOf(SizeIs(Gt(1)), SizeIs(results[0].seconds.size())));
  for (std::size_t i = 0; i < times.size(); ++i) EXPECT_NEAR(times[i], results[0].seconds[i] * 1000, 1e-9);
  EXPECT_DOUBLE_EQ(json["benchmarks"][0].at("inferences_per_second"), 2 / compute_median(results[0].seconds));
}

TEST_F(LibraryBenchmarkTest, ReportsLayersAfterModelWithRequestedRepetitions) {
  const auto json = nlohmann::json::parse(
      capture_report({.flags = {"--benchmark_repetitions=3", "--benchmark_min_time=0.001", "--benchmark_format=json"},
                      .per_layer = true}));
  EXPECT_THAT(results, SizeIs(1 + plan.size()));
  EXPECT_EQ(json["benchmarks"][0].at("name"), "tiny/manual_time");
  EXPECT_THAT(extract_times(json, "tiny/manual_time"), SizeIs(3));
  EXPECT_THAT(extract_times(json, "tiny/conv2/"), SizeIs(3));
}

TEST_F(LibraryBenchmarkTest, ConsoleShowsAggregatesAndFileListsEveryRun) {
  const std::string file = directory.path() / "runs.json";
  EXPECT_THAT(capture_report({.flags = {"--benchmark_min_time=0", "--benchmark_out=" + file}}),
              AllOf(HasSubstr("_median"), HasSubstr("_min"), HasSubstr("_p90"), HasSubstr("_p99"),
                    HasSubstr("inferences_per_second"), Not(HasSubstr("manual_time "))));
  EXPECT_THAT(extract_times(nlohmann::json::parse(read_file(file)), "tiny/manual_time"), SizeIs(2));
}

TEST_F(LibraryBenchmarkTest, ConsoleShowsOneRowPerLayer) {
  const std::string report = capture_report({.flags = {"--benchmark_min_time=0"}, .per_layer = true});
  std::istringstream lines(report);
  std::size_t layer_row_count = 0;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("tiny/") || line.starts_with("tiny/manual_time")) continue;
    EXPECT_THAT(line, HasSubstr("_median "));
    ++layer_row_count;
  }
  EXPECT_EQ(layer_row_count, plan.size());
  EXPECT_THAT(report, HasSubstr("tiny/manual_time_p99"));
}

TEST_F(LibraryBenchmarkTest, FilterSelectsListedAndTimedBenchmarks) {
  EXPECT_EQ(capture_report({.flags = {"--benchmark_list_tests", "--benchmark_filter=conv[02]$"}, .per_layer = true}),
            "tiny/conv0\ntiny/conv2\n");
  capture_report({.flags = {"--benchmark_filter=conv1", "--benchmark_min_time=0"}, .per_layer = true});
  ASSERT_THAT(results, SizeIs(1));
  EXPECT_EQ(results[0].name, "tiny/conv1");
  EXPECT_THAT([&] { capture_report({.flags = {"--benchmark_filter=-tiny"}}); },
              ThrowsMessage<UserError>(HasSubstr("matches no benchmark")));
}

TEST_F(LocalDeviceTest, MeasuresPeakThroughputForEverySupportedTarget) {
  for (const Target& cpu_target : get_cpu_targets()) {
    if (!get_host_cpu().find_missing_features(cpu_target).empty()) continue;
    const PeakThroughput peaks = measure_peak_throughput(cpu_target, *device, 1);
    EXPECT_GT(peaks.float32, 0) << cpu_target.name;
    EXPECT_GT(peaks.int8, 0) << cpu_target.name;
  }
}

TEST(BenchmarkFlags, ErrorNamesInvalidFlag) {
  const auto make_validator = [](const std::string& flag) { return [flag] { validate_benchmark_flags({&flag, 1}); }; };
  EXPECT_THAT(make_validator("--benchmark_repetition=3"),
              ThrowsMessage<UserError>(HasSubstr("'--benchmark_repetitions'")));
  for (const std::string flag :
       {"--benchmark_repetitions=0", "--benchmark_repetitions", "--benchmark_min_time=soon", "--benchmark_min_time=-1",
        "--benchmark_format=xml", "--benchmark_filter=(", "--benchmark_out=/", "--benchmark_out=no/such/directory",
        "--benchmark_time_unit=h", "--benchmark_context=key", "stray"}) {
    EXPECT_THAT(make_validator(flag), ThrowsMessage<UserError>(HasSubstr(flag.substr(0, flag.find('='))))) << flag;
  }
  for (const std::string flag : {"--benchmark_min_time=.5s", "--benchmark_min_time=1e-3", "--benchmark_color",
                                 "--benchmark_out=result.json", "--benchmark_context=a=b,c=d"}) {
    EXPECT_NO_THROW(make_validator(flag)()) << flag;
  }
}

TEST(SyntheticInputs, AreDeterministicAndCoverValueRange) {
  const Graph graph = make_copy_model(DType::f32, {1, 33, 33, 3}).graph;
  const Tensor input = make_synthetic_inputs(graph)[0];
  EXPECT_TRUE(std::ranges::equal(input.bytes(), make_synthetic_inputs(graph)[0].bytes()));
  EXPECT_NEAR(std::ranges::min(input.values<float>()), -2, 0.05);
  EXPECT_NEAR(std::ranges::max(input.values<float>()), 2, 0.05);

  const Tensor bytes = make_synthetic_inputs(make_copy_model(DType::u8, {1, 33, 33, 3}).graph)[0];
  EXPECT_EQ(std::ranges::min(bytes.values<std::uint8_t>()), 0);
  EXPECT_EQ(std::ranges::max(bytes.values<std::uint8_t>()), 255);
}

TEST(Quantile, InterpolatesBetweenSortedSamples) {
  const std::vector<double> samples{40, 10, 30, 20};
  EXPECT_EQ(compute_quantile(samples, 0), 10);
  EXPECT_EQ(compute_median(samples), 25);
  EXPECT_EQ(compute_quantile(samples, 1), 40);
  EXPECT_EQ(compute_quantile(std::vector{7.0}, 0.99), 7);
}

}  // namespace
}  // namespace hone::harness
