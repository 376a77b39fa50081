#pragma once

#include <iosfwd>
#include <span>
#include <string>
#include <vector>

#include "harness/benchmark/model_benchmark.h"
#include "harness/benchmark/statistics.h"

namespace hone::harness {

// Google Benchmark's flags apply with different defaults: each timed run is one repetition, so the median is over runs,
// and there are at least two runs, which last about one second in total.
struct BenchmarkOptions {
  std::vector<std::string> flags;  // Each flag is "--benchmark_NAME" or "--benchmark_NAME=VALUE".
  bool per_layer = false;          // Whether to add one benchmark per layer after the whole model's.
  bool json = false;               // Whether to report JSON, as --benchmark_format=json does.
};

struct BenchmarkResult {
  std::string name;             // The benchmark name: "LIBRARY" for the whole model, or "LIBRARY/LAYER".
  std::vector<double> seconds;  // The duration of each run.
};

// Throws UserError for an unknown flag or an invalid value. Call this function before expensive work.
void validate_benchmark_flags(std::span<const std::string> flags);

// Times the library and, with `per_layer`, the layers of `plan`. Prints only the report to `out`: median, minimum,
// percentiles and inferences per second. Returns the benchmarks that the filter selected, the whole model first.
std::vector<BenchmarkResult> run_benchmarks(const ModelRun& run, const aot::Plan& plan,
                                            const aot::EmittedLibrary& library, const BenchmarkOptions& options,
                                            std::ostream& out);

}  // namespace hone::harness
