// Pins the option names, config keys and output keys that scripts depend on. A rename must fail these tests.
#include <fmt/format.h>

#include <map>
#include <ranges>

#include "db/database.h"
#include "tests/cli/command_fixture.h"

namespace hone::cli {
namespace {

using ReleasedNamesTest = CommandTest;

Args split_words(const std::string& text) { return text | std::views::split(' ') | std::ranges::to<Args>(); }

// Returns the object's keys in alphabetical order, separated by spaces.
std::string join_keys(const json& object) {
  return fmt::to_string(fmt::join(object.get<json::object_t>() | std::views::keys, " "));
}

TEST_F(ReleasedNamesTest, EveryCommandHasItsOptions) {
  const std::string model = "model weights batch shape target device threads plain-float rules no-rewrite db name ";
  for (const auto& [command, options] :
       std::map<std::string, std::string>{{"", model + "budget trials seed strategy input bgr out version"},
                                          {"build", model + "out strict depfile bgr"},
                                          {"run", model + "input bgr output expected tolerance"},
                                          {"verify", model + "input bgr full"},
                                          {"bench", model + "input bgr per-layer json record record-in revision"},
                                          {"show", model + "json dot"},
                                          {"bundle", model + "budget trials seed strategy out import"},
                                          {"rules", "rules seed"},
                                          {"devices", "device"},
                                          {"nightly", "revision slurm wait job cell"},
                                          {"report", "db out"},
                                          {"db merge", "db"},
                                          {"db list", "db"},
                                          {"db export", "db format revision"}}) {
    const std::string help = run_checked(split_words(command) + Args{"--help"});
    for (const std::string& name : split_words(options)) EXPECT_THAT(help, ContainsRegex("\n +--" + name + " "));
  }
}

// The job directory holds a run in the format that `tune nightly --slurm` of release 0.2.0 writes.
TEST_F(ReleasedNamesTest, NightlyCellAndJobRunSubmittedConfig) {
  json submitted = json::parse(R"({"site": "", "sbatch_options": [], "workplace": {"folder": ".", "revision": "r"},
    "cells": [{"series": {"model": "m", "target": "host", "device": "d", "threads": 1}, "remote": false,
               "options": ["--model=absent.onnx"], "budget_seconds": 0, "bench_seconds": 1, "timeout_seconds": 60,
               "peers_command": [], "sbatch_options": []}]})");
  submitted["workplace"].update({{"program", HONE_PROGRAM}, {"database", get_path("hone.db")}});
  write_file(get_path("job/night.json"), submitted.dump());
  run_checked({"nightly", "--job", "job", "--cell", "0"});
  EXPECT_THAT(run_hone({"nightly", "--job", "job"}).out, ContainsRegex("failed\n  tuning: .*'absent.onnx'"));
}

TEST_F(ReleasedNamesTest, NightlyKeysAndExportKeysAreUnchanged) {
  write_file(get_path("config.json"), R"({"db": "hone.db", "site": "site", "targets": ["host"], "threads": [1],
    "budget": "0.1s", "bench_time": "0.01s", "timeout": "5m", "slurm": ["--mem=1G"],
    "devices": [{"device": "local", "name": "d"}], "models": [{"model": ")" HONE_SOURCE_DIR
                                      R"(/tests/cli/data/tiny.onnx",
    "batch": 1, "plain_float": true, "no_rewrite": false, "peers": ["false"]}]})");
  run_checked({"nightly", "config.json"});
  EXPECT_FALSE(fs::is_empty(lock_directory.path())) << "HONE_TURNS was ignored";

  const json exported = json::parse(run_checked({"db", "export"}));
  const json& run = exported.at("runs").at(0);
  const json& plan = exported.at("plans").at(0);
  EXPECT_EQ(run.at("model"), "tiny.onnx plain-float");
  EXPECT_EQ(plan.at("plain_float"), true);
  EXPECT_EQ(join_keys(exported), "contests plans runs trials");
  EXPECT_EQ(join_keys(run),
            "code_version device estimated exact_target failure layers library_bytes library_hash machine "
            "median_seconds memory_bytes min_seconds model p90_seconds peak_float32 peak_int8 peers processor "
            "reference_seconds revision rewrites sample_count samples status target threads time tuning_seconds");
  EXPECT_EQ(join_keys(run.at("layers").at(0)),
            "algorithm bytes macs name origin quantized schedule seconds shape workload");
  EXPECT_EQ(join_keys(run.at("peers").at(0)), "comparable failure name precision seconds");
  EXPECT_EQ(join_keys(plan), "layers model model_name plain_float seconds setting");
  EXPECT_EQ(join_keys(plan.at("setting")), "code_version device target threads");

  db::Database database(get_path("rows.db"), db::Database::Access::write);
  database.add_trials(std::vector<db::Trial>{{{"t", "d", 1, "v"}, "conv", "x", "screen", "ok", "", 3, 1, 1}});
  database.add_graph_search({{"t", "d", 1, "v"}, "graph", MathMode::fp32, "{}"});
  const json rows = json::parse(run_checked({"db", "export", "--db", "rows.db"}));
  EXPECT_EQ(join_keys(rows.at("contests").at(0)), "graph outcome plain_float setting");
  EXPECT_EQ(join_keys(rows.at("trials").at(0)),
            "message outcome phase predicted_seconds reference_seconds samples schedule seconds setting steady_seconds "
            "workload");
  const std::string identity = "model,target,device,threads,time,revision,machine,estimated,";
  EXPECT_EQ(
      run_checked({"db", "export", "--db", "rows.db", "--format", "csv"}),
      identity +
          "status,failure,median_seconds,min_seconds,p90_seconds,sample_count,tuning_seconds,"
          "reference_seconds,peak_float32,peak_int8,library_hash,library_bytes,memory_bytes,exact_target,processor,"
          "code_version\r\n");
  EXPECT_EQ(run_checked({"db", "export", "--db", "rows.db", "--format", "layers-csv"}),
            identity + "layer,shape,algorithm,schedule,origin,seconds,macs,bytes\r\n");
}

TEST_F(ReleasedNamesTest, ShowJsonKeysAreUnchanged) {
  const std::string model_path = HONE_SOURCE_DIR "/tests/cli/data/tiny.onnx";
  const Args model{"--model", model_path, "--threads", "1", "--plain-float"};
  run_checked(model + Args{"--trials", "1"});
  const json shown = json::parse(run_checked(Args{"show", "--json"} + model));
  EXPECT_EQ(
      join_keys(shown),
      "device estimated float_fallbacks inputs layers model outputs rewriting seconds share_of_peak target threads");
  EXPECT_EQ(join_keys(shown.at("layers").at(0)),
            "algorithm inputs name origin output schedule seconds shape share share_of_peak workload");
  EXPECT_EQ(join_keys(shown.at("inputs").at(0)), "name shape type value");
  EXPECT_EQ(join_keys(shown.at("rewriting")), "forms notes rules saturation");
  EXPECT_EQ(join_keys(shown.at("rewriting").at("forms").at(0)),
            "chosen layers predicted_seconds ruled_out rules seconds");
}

}  // namespace
}  // namespace hone::cli
