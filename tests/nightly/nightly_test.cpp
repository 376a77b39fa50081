#include "db/database.h"
#include "tests/cli/command_fixture.h"

namespace hone::nightly {
namespace {

using testing::ElementsAre;
using AccessMode = db::Database::Access;
using NightlyTest = CommandTest;

constexpr const char* kSpecialCharacters = R"(=<script>"a",'b')";

db::BenchmarkRun make_timed_run(const std::string& device, const std::string& revision, std::int64_t time_ms,
                                double seconds) {
  return {.series = {kSpecialCharacters, "host", device, 1},
          .time_ms = time_ms,
          .revision = revision,
          .key = {"avx2", device, 1, "v1"},
          .samples = std::vector(9, seconds),
          .layers = {{.name = kSpecialCharacters, .workload = "conv", .seconds = seconds}},
          .rewrites = {"fold"},
          .baselines = {{"other", "f32", true, 2}}};
}

db::Trial make_trial(const std::string& device, const std::string& schedule, double seconds) {
  return {{"avx2", device, 1, "v1"}, "conv", schedule, "screen", "ok", "", 3, seconds, seconds};
}

TEST_F(NightlyTest, RecordsFailedCellAndRunsRemainingCells) {
  write_file(get_path("peers.json"), R"({"fastest": "a", "speedups": {}, "rows": [
      {"name": "a", "precision": "int8", "median_ms": 2}, {"name": "b", "precision": "bf16", "median_ms": 1}]})");
  write_file(get_path("config.json"),
             "\xEF\xBB\xBF{\r\n"
             R"("bench_time": "0.01s", "site": "site", "models": [{"model": "edsr", "shape": "1x9"},
                {"model": "edsr", "shape": "1x9x7x3", "peers": ["cat", "peers.json"]}]})"
             "\r\n");
  expect_failure(run_hone({"nightly", "config.json", "--revision", kSpecialCharacters}), 3, {"1 failed cell"});
  const db::Database database(get_path("hone.db"), AccessMode::read);
  const auto failed_run = database.get_runs(database.get_series().at(0)).at(0);
  EXPECT_EQ(failed_run.status, db::RunStatus::failed);
  EXPECT_THAT(failed_run.failure, AllOf(testing::StartsWith("tuning: "), HasSubstr("1x9"), Not(HasSubstr("tune: "))));
  const auto run = database.get_runs(database.get_series().at(1)).at(0);
  ASSERT_EQ(run.status, db::RunStatus::ok) << run.failure;
  EXPECT_EQ(run.revision, kSpecialCharacters);
  EXPECT_GT(run.reference_seconds, 0);
  EXPECT_GT(run.memory_bytes, 0);
  EXPECT_GT(run.layers.at(0).byte_count, 0);
  EXPECT_THAT(run.baselines,
              ElementsAre(db::BaselineTime{"a", "int8", true, 0.002}, db::BaselineTime{"b", "bf16", false, 0.001}));
  EXPECT_TRUE(fs::exists(get_path("site/index.html")));
}

TEST_F(NightlyTest, PassesExtractedOutputsToCommandsAndSeriesName) {
  write_file(get_path("config.json"), R"({"models": [{"model": "edsr", "extract_output": "first"},
                                                    {"model": "edsr", "extract_output": ["second", "third"]}]})");
  expect_failure(run_hone({"nightly", "config.json"}), 3,
                 {"edsr to first,", "--extract-output names 'first'", "edsr to second,third,", "names 'second'"});
}

TEST_F(NightlyTest, PassesLibraryOptionsToCommandsAndSeriesName) {
  write_file(get_path("config.json"), R"({"models": [{"model": "edsr", "dynamic": true, "precision": "mixed",
      "image_input": true, "mean": "-1,0,1", "std": "2,2,2", "shared": true, "jni": "a.B"}]})");
  // EDSR's input is already uint8, so the command rejects the image option that it was given.
  expect_failure(run_hone({"nightly", "config.json"}), 3,
                 {"edsr dynamic image-input mixed,", "tuning: ", "--image-input"});
  write_file(get_path("config.json"), R"({"models": [{"model": "edsr", "mean": "0,0,0"}]})");
  expect_user_error({"nightly", "config.json"}, {"models[0]", "needs --image-input"});
}

TEST_F(NightlyTest, RecordsEmulatedCellAsEstimate) {
  write_file(get_path("config.json"), R"({"models": [{"model": "edsr", "shape": "1x3x2x3"}], "devices": ["qemu"],
                                     "targets": ["arm-64-android-arm_dot_prod"]})");
  run_checked({"nightly", "config.json"});
  const db::Database database(get_path("hone.db"), AccessMode::read);
  const auto run = database.get_runs(database.get_series().at(0)).at(0);
  EXPECT_TRUE(run.is_estimated);
  EXPECT_EQ(run.key.device, "estimated:neoverse-n1");
  EXPECT_EQ(run.memory_bytes, 0);
}

TEST_F(NightlyTest, ConfirmedRegressionSetsExitCodeOne) {
  db::Database database(get_path("hone.db"), AccessMode::write);
  for (std::int64_t day = 0; day < 26; ++day) {
    auto run = make_timed_run("box", "r", day * 86'400'000, day < 20 ? 1 : 2);
    run.series.model = "edsr 1x9";
    database.add_runs({&run, 1});
  }
  write_file(get_path("config.json"),
             R"({"models": [{"model": "edsr", "shape": "1x9"}], "devices": [{"name": "box"}]})");
  expect_failure(run_hone({"nightly", "config.json"}), 1, {"1 confirmed regression"});
}

TEST_F(NightlyTest, ConfigErrorNamesKey) {
  for (const auto& [config, phrase] : std::vector<std::pair<std::string, std::string>>{
           {"{}", R"("models" is missing)"},
           {R"({"models": ["edsr"], "budgte": 0})", "Did you mean 'budget'"},
           {R"({"models": [{"model": "edsr", "budget": 5}]})", "models[0].budget"},
           {R"({"models": [{"model": "edsr", "weights": "none"}]})", "models[0].weights"},
           {R"({"models": ["net.tflite"]})", "tf2onnx.convert --tflite"},
           {R"({"models": ["edsr", "edsr"]})", "models[1]"},
           {R"({"models": ["edsr"], "threads": [1, 0]})", "threads[1]"},
           {R"({"models": ["edsr"], "targets": ["z80"]})", "targets[0]"},
           {R"({"models": ["edsr"], "models": []})", "given twice"},
           {"{\n\"models\": [}", "line 2"}}) {
    write_file(get_path("config.json"), config);
    expect_user_error({"nightly", "config.json"}, {"config.json", phrase});
  }
  EXPECT_FALSE(fs::exists(get_path("hone.db")));
}

TEST_F(NightlyTest, MergeIsIdempotentAndCommutative) {
  db::Database a(get_path("a.db"), AccessMode::write);
  db::Database b(get_path("b.db"), AccessMode::write);
  a.add_trials(std::vector{make_trial("zen", "x", 1)});
  b.add_trials(std::vector{make_trial("phone", "x", 5), make_trial("zen", "x", 2)});
  a.add_runs(std::vector{make_timed_run("zen", "old", 1, 1)});
  b.add_runs(std::vector{make_timed_run("phone", "r", 1, 5), make_timed_run("zen", "new", 1, 2)});
  run_checked({"db", "merge", "a.db", "b.db", "--db", "ab.db"});
  run_checked({"db", "merge", "b.db", "a.db", "b.db", "ab.db", "--db", "ba.db"});
  EXPECT_EQ(run_checked({"db", "export", "--db", "ab.db"}), run_checked({"db", "export", "--db", "ba.db"}));

  const db::Database merged(get_path("ba.db"), AccessMode::read);
  EXPECT_EQ(merged.get_trials({"avx2", "zen", 1, "v1"}, "conv").size(), 2);
  EXPECT_EQ(merged.get_runs(merged.get_series().at(0)), std::vector{make_timed_run("phone", "r", 1, 5)});
  EXPECT_EQ(merged.get_runs(merged.get_series().at(1)).size(), 1);
  EXPECT_THAT(run_checked({"db", "list", "--db", "ba.db"}), AllOf(HasSubstr("phone"), HasSubstr("5.00 s")));
  expect_user_error({"db", "merge", "missing.db", "--db", "ab.db"}, {"missing.db"});
}

TEST_F(NightlyTest, TuningCurveIgnoresOutlierTrial) {
  db::Database database(get_path("hone.db"), AccessMode::write);
  database.add_trials(std::vector{make_trial("zen", "x", 4), make_trial("zen", "outlier", 1), make_trial("zen", "y", 3),
                                  make_trial("zen", "outlier", 5)});
  const std::vector<db::TuningPoint> curve =
      database.compute_tuning_curve(make_timed_run("zen", "r", db::get_unix_time_ms() + 1000, 9));
  ASSERT_EQ(curve.size(), 3);
  EXPECT_EQ(curve[0].model_seconds, 4);
  EXPECT_EQ(curve[2].model_seconds, 3);
  EXPECT_LT(curve[1].tuning_seconds, curve[2].tuning_seconds);
  EXPECT_TRUE(database.compute_tuning_curve(make_timed_run("zen", "r", 0, 9)).empty());
}

TEST_F(NightlyTest, CsvExportEscapesFormulas) {
  db::Database(get_path("hone.db"), AccessMode::write)
      .add_runs(std::vector{make_timed_run("zen", kSpecialCharacters, 0, 1)});
  for (const char* format : {"csv", "layers-csv"}) {
    EXPECT_THAT(run_checked({"db", "export", "--format", format}),
                AllOf(HasSubstr(R"(,"'=<script>""a"",'b'",)"), Not(HasSubstr("\"="))));
  }
}

TEST_F(NightlyTest, ComparePyParsesBenchmarkExport) {
  db::Database(get_path("hone.db"), AccessMode::write)
      .add_runs(std::vector{make_timed_run("zen", "a", 1, 1), make_timed_run("zen", "b", 2, 1.25)});
  for (const std::string revision : {"a", "b"}) {
    write_file(get_path(revision + ".json"),
               run_checked({"db", "export", "--format", "benchmark", "--revision", revision}));
  }
  EXPECT_THAT(run_tool({{"/usr/bin/python3", "-B", "/usr/share/benchmark/compare.py", "--no-color", "benchmarks",
                         "a.json", "b.json"},
                        directory.path()}),
              AllOf(HasSubstr("+0.2500"), HasSubstr("U Test")));
}

}  // namespace
}  // namespace hone::nightly
