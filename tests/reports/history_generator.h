#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "db/run.h"

namespace hone {

constexpr std::int64_t kDayMs = 86'400'000;
constexpr std::int64_t kFirstRunMs = 1'767'232'800'000;  // Start time of the first run: 2026-01-01 02:00 UTC.

// Generates daily runs whose time is 30 ms, with normal noise of the given relative deviation.
// Run N has the revision "rN".
class HistoryGenerator {
 public:
  explicit HistoryGenerator(double noise = 0.03) : noise_(1, noise) {}

  std::vector<double> make_times(int run_count) {
    std::vector<double> times(run_count);
    for (double& time : times) time = 0.03 * noise_(random_);
    return times;
  }

  std::vector<db::BenchmarkRun> make_runs(int run_count, const std::string& model = "net", int layer_count = 0) {
    std::vector<db::BenchmarkRun> runs;
    for (const double seconds : make_times(run_count)) {
      const auto day = std::ssize(runs);
      db::BenchmarkRun& run = runs.emplace_back(db::BenchmarkRun{.series = {model, "host", "bench", 2},
                                                                 .time_ms = kFirstRunMs + day * kDayMs,
                                                                 .revision = "r" + std::to_string(day),
                                                                 .machine = "node1",
                                                                 .key = {"x86-64-linux-avx2", "cpu", 2, "v1"},
                                                                 .samples = {0.99 * seconds, seconds, 1.02 * seconds},
                                                                 .reference_seconds = 1e-3 * noise_(random_),
                                                                 .peak_float32 = 1e11,
                                                                 .library_hash = "old"});
      for (int i = 0; i < layer_count; ++i) {
        run.layers.push_back({.name = "conv" + std::to_string(i),
                              .workload = "{}",
                              .algorithm = "direct",
                              .schedule = "tile 6x2",
                              .origin = "measured",
                              .seconds = seconds / layer_count * noise_(random_),
                              .mac_count = 2e9 / layer_count,
                              .byte_count = 1e6 * (i + 1)});
      }
    }
    return runs;
  }

  std::size_t pick_index(std::size_t limit) { return random_() % limit; }

 private:
  std::mt19937 random_{1};
  std::normal_distribution<double> noise_;
};

// Multiplies the times of `runs` by `factor`, and changes their library hash. The difference is added to `layer`.
inline void simulate_code_change(std::span<db::BenchmarkRun> runs, double factor, std::size_t layer = 0) {
  for (db::BenchmarkRun& run : runs) {
    if (!run.layers.empty()) run.layers.at(layer).seconds += (factor - 1) * run.samples[1];
    for (double& sample : run.samples) sample *= factor;
    run.library_hash += "'";
  }
}

inline void simulate_machine_change(std::span<db::BenchmarkRun> runs, double factor) {
  for (db::BenchmarkRun& run : runs) {
    for (double& sample : run.samples) sample *= factor;
    run.reference_seconds *= factor;
  }
}

inline void mark_failed(db::BenchmarkRun& run, db::RunStatus status, const std::string& failure) {
  run = {run.series, run.time_ms, run.revision, run.machine, status, failure};
}

}  // namespace hone
