#include "harness/runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <numeric>
#include <set>
#include <sstream>

namespace hone::harness {
namespace {

std::string make_program_table_source(std::span<const aot::Program> programs) {
  std::string source = "#include \"runtime/program.h\"\n";
  std::string entries;
  for (std::size_t i = 0; i < programs.size(); ++i) {
    source += aot::emit_program_source(programs[i], fmt::format("program_{}", i));
    entries += fmt::format("&program_{}, ", i);
  }
  return fmt::format("{}const hone_program* const runner_programs[] = {{{}0}};\nconst int runner_program_count = {};\n",
                     source, entries, programs.size());
}

}  // namespace

std::vector<fs::path> compile_runner_objects(std::span<const aot::Program> programs, const Target& target) {
  std::vector<fs::path> objects = aot::compile_runtime(target);
  objects.append_range(aot::get_kernel_objects(programs, target));
  objects.push_back(aot::compile_c_source(make_program_table_source(programs), target));
  std::vector<std::string_view> stems{"check_buffers", "main",   "output_check", "partial_check",
                                      "system",        "timing", "values",       "workspace"};
  if (target.is_gpu()) {
    stems.insert(stems.end(), {"gpu_check", "gpu_context", "gpu_engine"});
  } else {
    stems.insert(stems.end(), {"banded_dump", "cpu_engine", "reference_loop"});
  }
  objects.append_range(aot::compile_c_files(select_runner_sources(stems), target));
  return objects;
}

Runner::Runner(std::vector<const Model*> models, const Target& target, Device& device)
    : models_(std::move(models)), directory_(target, device), constants_(aot::gather_constants(models_)) {
  aot::write_constants(constants_, directory_.add_input_file("constants"));
  constants_.segments.clear();  // Later code needs only the offsets of the constants.
  directory_.write_ios(models_.front()->graph);
}

Runner::Runner(const ModelRun& run) : Runner(run.model, run.target, run.device) {
  directory_.write_inputs(run.model.graph, run.inputs);
}

void Runner::link_plans(std::span<const aot::Plan> plans) {
  programs_.clear();
  aot::ConstantPool remaining_constants = constants_;
  for (const aot::Plan& plan : plans) {
    const Model& model = *models_.at(models_.size() > 1 ? programs_.size() : 0);
    programs_.push_back(aot::make_program(model, remaining_constants, plan));
    auto& layers = remaining_constants.layers;
    if (models_.size() > 1) layers.erase(layers.begin(), layers.begin() + std::ssize(model.layers));
  }
  directory_.link_program({}, compile_runner_objects(programs_, directory_.target()));
}

// Returns the address space limit, which also covers guard pages and stacks. Scratch must fit in the headroom, since a
// program that needs more is faulty. There is no limit on a GPU, whose driver reserves an unpredictable amount.
std::size_t Runner::compute_memory_limit(int thread_count) const {
  if (directory_.target().is_gpu()) return 0;
  constexpr std::size_t kHeadroomBytes = std::size_t{2} << 30;
  constexpr std::size_t kBytesPerThread = std::size_t{128} << 20;
  constexpr std::size_t kMaxPackedGrowth = 64;
  std::size_t bytes = kHeadroomBytes + kBytesPerThread * static_cast<std::size_t>(thread_count);
  const Graph& graph = models_.front()->graph;
  for (const auto* io_list : {&graph.inputs, &graph.outputs}) {
    for (const GraphIo& io : *io_list) bytes += 2 * get_dense_bytes(graph.values[io.value]);
  }
  for (const aot::Program& program : programs_) bytes += program.arena_bytes + kMaxPackedGrowth * constants_.bytes;
  return bytes;
}

ProcessResult Runner::run_job(const runner_job& job, std::vector<runner_slot>& slots) {
  const std::vector<runner_slot> initial_slots = slots;
  std::set<std::ptrdiff_t> timed_out_programs;  // The index slots.size() marks a timeout outside any program.
  while (true) {
    ProcessResult result = run_job_once(job, slots);
    const std::ptrdiff_t program = std::ranges::find(slots, true, &runner_slot::is_running) - slots.begin();
    if (!has_timed_out(result) || !timed_out_programs.insert(program).second) return result;
    slots = initial_slots;
  }
}

ProcessResult Runner::run_job_once(const runner_job& job, std::vector<runner_slot>& slots) {
  directory_.write_job(job);
  directory_.write_slots(slots);
  double timeout_seconds = compute_process_timeout(job, slots.size());
  if (directory_.target().is_gpu()) timeout_seconds += kCompileTimeoutSeconds * static_cast<double>(slots.size());
  ProcessResult result = directory_.run_program(
      {.command = {.timeout_seconds = timeout_seconds, .memory_limit_bytes = compute_memory_limit(job.thread_count)},
       .thread_count = job.thread_count,
       .is_timed = job.operation == RUNNER_CHECK_AND_TIME});
  slots = parse_slots(read_file(directory_.get_path("slots")), slots.size());
  return result;
}

ProcessResult Runner::run_trusted_job(const runner_job& job) {
  std::vector<runner_slot> slots(programs_.size(), {.check_status = RUNNER_PASSED});
  ProcessResult result = run_job(job, slots);
  require_success(result, "the run of the model's kernels");
  return result;
}

RunnerTimings parse_timings(const std::string& text, std::size_t program_count) {
  RunnerTimings timings{.programs = std::vector<PlanTimings>(program_count)};
  std::istringstream lines(text);
  // A truncated last line would parse as a shorter time, so the text must end in a newline.
  require_well_formed(lines >> timings.reference_seconds >> std::ws && text.ends_with('\n'), "timings");
  for (std::string line; std::getline(lines, line);) {
    std::istringstream fields(line);
    std::size_t program = 0;
    require_well_formed(fields >> program && program < program_count, "timings");
    const std::vector<double> steps(std::istream_iterator<double>(fields), {});
    const double seconds = std::accumulate(steps.begin(), steps.end(), 0.0);
    PlanTimings& times = timings.programs[program];
    require_well_formed(fields.eof() && !steps.empty() && std::ranges::min(steps) >= 0 && std::isfinite(seconds) &&
                            (times.seconds.empty() || steps.size() == times.layer_seconds.size()),
                        "timings");
    times.reference_seconds = timings.reference_seconds;
    times.seconds.push_back(seconds);
    times.layer_seconds.resize(steps.size());
    for (std::size_t step = 0; step < steps.size(); ++step) times.layer_seconds[step].push_back(steps[step]);
  }
  return timings;
}

std::vector<runner_slot> parse_slots(const std::string& bytes, std::size_t program_count) {
  require_well_formed(bytes.size() == program_count * sizeof(runner_slot), "check results");
  std::vector<runner_slot> slots(program_count);
  bytes.copy(reinterpret_cast<char*>(slots.data()), bytes.size());
  for (std::size_t i = 0; i < program_count; ++i) {
    // `is_running` is validated as a byte, because loading a bool other than 0 or 1 is undefined behavior.
    const unsigned char running_byte = bytes[(i * sizeof(runner_slot)) + offsetof(runner_slot, is_running)];
    const int status = slots[i].check_status;
    require_well_formed(running_byte <= 1 && status >= 0 && status <= RUNNER_NONDETERMINISTIC, "check results");
  }
  return slots;
}

double compute_process_timeout(const runner_job& job, std::size_t program_count) {
  constexpr int kUntimedRunCount = 6;
  const double program_seconds =
      (job.timing.min_rounds + kUntimedRunCount) * job.timeout_seconds + 2 * job.timing.seconds_per_program;
  return 60 + static_cast<double>(program_count) * program_seconds * kMaxTimingAttempts;
}

runner_timing_options make_runner_timing(RoundLimits rounds, std::size_t program_count) {
  constexpr int kMaxRounds = 20000;  // More rounds add no precision, even for a model that takes microseconds.
  return {.seconds_per_program = rounds.min_seconds / static_cast<double>(program_count),
          .min_rounds = rounds.min_count,
          .max_rounds = std::max(rounds.min_count, kMaxRounds)};
}

}  // namespace hone::harness
