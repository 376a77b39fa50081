#pragma once

#include <span>
#include <vector>

#include "aot/program.h"
#include "harness/benchmark/model_benchmark.h"
#include "harness/run_directory.h"

namespace hone::harness {

// The timeout for one run of a whole model, or of one of its layers.
inline constexpr double kModelTimeoutSeconds = 600;

// Returns all object files of a runner that executes `programs`.
std::vector<fs::path> compile_runner_objects(std::span<const aot::Program> programs, const Target& target);

// Builds and runs harness/runner for one model or for several graph variants of it. The models must outlive the runner.
class Runner {
 public:
  Runner(const Model& model, const Target& target, Device& device) : Runner(std::vector{&model}, target, device) {}
  Runner(std::vector<const Model*> models, const Target& target, Device& device);
  // This overload also writes the inputs of `run`.
  explicit Runner(const ModelRun& run);

  [[nodiscard]] RunDirectory& directory() { return directory_; }
  [[nodiscard]] const std::vector<aot::Program>& programs() const { return programs_; }

  // Replaces the programs with one per plan. With several models, plans[i] belongs to model i.
  void link_plans(std::span<const aot::Plan> plans);

  // `slots` has one entry per program, and receives the runner's updates even after a crash. A timeout is retried, and
  // is returned only when it occurs twice in the same program.
  ProcessResult run_job(const runner_job& job, std::vector<runner_slot>& slots);
  // Runs the programs without checking them. Throws as require_success does.
  ProcessResult run_trusted_job(const runner_job& job);

 private:
  ProcessResult run_job_once(const runner_job& job, std::vector<runner_slot>& slots);
  [[nodiscard]] std::size_t compute_memory_limit(int thread_count) const;

  std::vector<const Model*> models_;
  RunDirectory directory_;
  aot::ConstantPool constants_;
  std::vector<aot::Program> programs_;
};

// The parsed output of a timing job.
struct RunnerTimings {
  double reference_seconds = 0;
  std::vector<PlanTimings> programs;
};

// Both parsers throw EnvironmentError for malformed data.
RunnerTimings parse_timings(const std::string& text, std::size_t program_count);
std::vector<runner_slot> parse_slots(const std::string& bytes, std::size_t program_count);

// Returns the timeout for the whole runner process, which applies if a faulty kernel disables the per-run timeout.
double compute_process_timeout(const runner_job& job, std::size_t program_count);

// Divides the time in `rounds` equally among `program_count` programs.
runner_timing_options make_runner_timing(RoundLimits rounds, std::size_t program_count);

}  // namespace hone::harness
