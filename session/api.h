#pragma once

#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bundles/bundle_writer.h"
#include "bundles/result_import.h"
#include "harness/benchmark/google_benchmark.h"
#include "harness/verify/verify.h"
#include "search/tuner.h"
#include "session/io_files.h"
#include "session/model_session.h"
#include "support/files.h"

// Hone's operations on a model. Each function loads the model, opens the database once, and returns a result struct.
// None prints: progress goes to the Callbacks, and failures throw the errors of support/error.h. A result's `session`
// owns the model that the result's contexts refer to.
namespace hone::session {

struct BuildOptions {
  std::optional<fs::path> output_directory{};
  std::optional<fs::path> depfile{};  // The output path of a Make rule that lists every input file.
  bool is_strict = false;             // If true, every layer's schedule must have been measured.
};

struct BuildResult {
  std::shared_ptr<const ModelSession> session;
  std::vector<aot::LibraryVariant> variants;
  aot::EmittedLibrary library;
};

// Emits the library from the stored graph variant and plans, without timing anything.
BuildResult build_library(const ModelOptions& options, const BuildOptions& build, const Callbacks& callbacks = {});

// The outcome of tuning one target variant.
struct VariantResult {
  search::TuneContext context;
  search::TuningResult tuning{};
  double search_seconds = 0;
  bool is_measured = false;                              // True if the device timed this variant's candidates.
  std::optional<search::EstimationResult> estimation{};  // The estimates, if they ranked the candidates.
};

// Measurements of a tuned library on the device.
struct LibraryTimings {
  std::size_t variant_index = 0;  // The index of the target variant that the device selects.
  harness::LibraryResult library;
  harness::PlanTimings plan;
  harness::PeakThroughput peaks;
  std::optional<double> default_seconds{};  // The default plan's time; nullopt if the tuned plan equals that plan.
};

struct TuneResult {
  BuildResult build;
  std::vector<VariantResult> variants;
  std::optional<LibraryTimings> timings{};  // The library's timings, if a device can time the target.
};

// Searches for a graph variant and schedules, stores every trial, and emits the library. With a device that has valid
// timings, it also checks and times the library. Without one, schedules are ranked by estimates.
TuneResult tune_library(const ModelOptions& options, const search::TuningOptions& tuning,
                        const std::optional<fs::path>& output_directory, const Callbacks& callbacks = {});

struct RunOptions {
  std::vector<std::string> outputs{};   // The files to write, each as "[NAME=]FILE".
  std::vector<std::string> expected{};  // The .npy files to compare with, each as "[NAME=]FILE".
  std::optional<double> tolerance{};    // The error tolerance that is passed to harness::check_output.
};

struct RunResult {
  std::vector<Tensor> outputs;
  std::vector<IoFile> written_files;
  std::string comparison_report{};  // The comparison text, with at least one line per expected file.
  std::string mismatch{};           // The error message of the first output that exceeds its tolerance, or empty.
};

// Runs the library once on `options.inputs`, and writes and compares its outputs.
RunResult run_model(const ModelOptions& options, const RunOptions& run, const Callbacks& callbacks = {});

struct VerifyResult {
  std::size_t layer_count = 0;
  harness::TensorComparison comparison;  // The comparison statistics, accumulated over all layers.
};

// Compares each layer with the reference evaluator. Throws CheckError for the first layer that differs.
VerifyResult verify_model(const ModelOptions& options, harness::Coverage coverage, const Callbacks& callbacks = {});

// Times the library, and writes Google Benchmark's report to `report`.
std::vector<harness::BenchmarkResult> benchmark_model(const ModelOptions& options,
                                                      const harness::BenchmarkOptions& benchmark, std::ostream& report,
                                                      const Callbacks& callbacks = {});

struct RecordOptions {
  std::optional<fs::path> database{};     // The destination database; by default ModelOptions' database.
  std::optional<std::string> revision{};  // The run's revision; by default the current directory's git commit.
};

// Verifies and benchmarks the library, and stores and returns the run. On an emulator, the run holds estimates.
// An incorrect result is stored as a run too, and then throws CheckError.
db::BenchmarkRun record_benchmark(const ModelOptions& options, const harness::BenchmarkOptions& benchmark,
                                  const RecordOptions& record, std::ostream& report, const Callbacks& callbacks = {});

// Makes a run that has this host's name and the current time, and no measurements.
db::BenchmarkRun make_untimed_run(const db::Series& series, db::RunStatus status, const std::string& failure);

// Returns the git commit of `directory`, with "-dirty" if there are changes. Returns "" outside a checkout.
std::string get_git_revision(const fs::path& directory);

struct ProfileResult {
  std::shared_ptr<const ModelSession> session;
  search::TuneContext context;
  aot::Plan plan;
  harness::PlanTimings timings;
  std::optional<harness::PeakThroughput> peaks{};  // The measured peaks; nullopt if `timings` are estimates.
};

// Times each layer of the stored plan, or estimates the times if no device has valid timings.
ProfileResult profile_model(const ModelOptions& options, const Callbacks& callbacks = {});

struct BundleResult {
  fs::path directory;
  std::string device_name;
  std::vector<std::string> target_names;  // The target name for each element of `info.new_candidate_counts`.
  bundles::BundleInfo info;
};

// Writes the next batch of candidates for `options.device`, which names an imported device or is "new".
BundleResult create_bundle(const ModelOptions& options, const search::TuningOptions& tuning,
                           const std::optional<fs::path>& output_directory, const Callbacks& callbacks = {});

struct BundleImport {
  bundles::BundleResults results;
  bundles::ImportReport report;
};

// Stores a bundle's results file in `database`. Results from an emulator are checked but not stored.
BundleImport import_bundle(const fs::path& file, const fs::path& database);

// Throws if the whole model did not finish, or failed, in the bundle that produced `results`.
void check_bundle_model(const bundles::BundleResults& results);

}  // namespace hone::session
