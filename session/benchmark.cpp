#include <sys/utsname.h>

#include <utility>

#include "harness/benchmark/statistics.h"
#include "harness/run_directory.h"
#include "search/time_estimation.h"
#include "session/api.h"
#include "session/graph_loading.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/process.h"

namespace hone::session {
namespace {

constexpr harness::RoundLimits kLayerRounds{.min_seconds = 1, .min_count = 3};

// Returns the bytes of the layer's inputs, constants and output.
double compute_memory_traffic(const Graph& graph, const Layer& layer) {
  std::size_t byte_count = harness::get_dense_bytes(graph.values[layer.output]);
  for (const ValueId input : layer.inputs) byte_count += harness::get_dense_bytes(graph.values[input]);
  for (const Node& node : layer.nodes) {
    for (const ValueId input : node.inputs) {
      if (graph.values[input].constant) byte_count += harness::get_dense_bytes(graph.values[input]);
    }
  }
  return static_cast<double>(byte_count);
}

std::vector<db::RunLayer> make_run_layers(const Model& model, const aot::Plan& plan,
                                          const harness::PlanTimings& timings) {
  std::vector<db::RunLayer> layers(model.layers.size());
  for (const search::TuningTask& task : search::extract_tasks(model)) {
    for (const std::size_t i : task.layer_indices) {
      layers[i] = {.name = model.layers[i].name,
                   .shape = describe_workload(task.workload),
                   .workload = task.workload_key,
                   .algorithm = task.workload.is_gemm() || get_algorithm(plan[i].schedule).uses_tensor_cores
                                    ? get_algorithm_name(plan[i].schedule)
                                    : "",
                   .schedule = describe_schedule(plan[i].schedule),
                   .origin = aot::to_string(plan[i].origin),
                   .is_quantized = task.workload.is_quantized(),
                   .seconds = harness::compute_median(timings.layer_seconds.at(i)),
                   .mac_count = task.workload.count_macs(),
                   .byte_count = compute_memory_traffic(model.graph, model.layers[i])};
    }
  }
  return layers;
}

db::Series make_series(const DeviceSession& session) {
  ModelOptions options = session.options;
  // The series name has the shape of every input, unless all shapes are the model's defaults.
  if (!options.inputs.empty() || !options.shapes.empty()) {
    options.shapes.clear();
    for (const GraphIo& input : session.model.graph.inputs) options.shapes.push_back({input.name, input.shape});
  }
  if (options.model.is_dynamic && !options.inputs.empty()) {
    for (const Tensor& input : session.run_inputs) options.run_shapes.push_back({"", input.shape()});
  }
  const std::string device = options.device.value_or("local");
  return {format_series_model(options), options.target, device == "local" ? session.context.device_info.name : device,
          session.context.thread_count};
}

db::BenchmarkRun make_timed_run(const DeviceSession& session, const Model& model, const aot::Plan& plan,
                                const aot::EmittedLibrary& library, const harness::PlanTimings& timings,
                                const harness::PeakThroughput& peaks) {
  db::BenchmarkRun run = make_untimed_run(make_series(session), db::RunStatus::ok, "");
  run.key = search::make_tuning_key(session.context);
  run.is_estimated = !session.device->has_valid_timings();
  run.samples = timings.seconds;
  run.rewrites = session.source.search_result.get_applied_rules();
  run.layers = make_run_layers(model, plan, timings);
  run.reference_seconds = timings.reference_seconds;
  run.peak_float32 = peaks.float32;
  run.peak_int8 = peaks.int8;
  const std::string archive = read_file(library.get_archive_path());
  run.library_hash = compute_hash(archive);
  run.library_bytes = std::ssize(archive);
  return run;
}

db::BenchmarkRun verify_and_measure(const DeviceSession& session, const aot::Plan& plan,
                                    const harness::BenchmarkOptions& benchmark, std::ostream& report) {
  const ResizedRun resized(session);
  harness::verify_plan(resized.run, plan, harness::Coverage::sample);
  const TemporaryDirectory directory;
  const aot::EmittedLibrary library = session.emit_library(plan, directory.path());
  if (!session.device->has_valid_timings()) {
    session.log_info("An emulator has no valid timings, so estimates are recorded.");
    if (resized.shapes != select_run_shapes({}, session.model.graph, {})) {
      throw UserError(
          "an emulator records estimates only for the shape that the model is tuned for. Omit --run-shape and "
          "--input.");
    }
    return make_timed_run(session, session.model, plan, library, search::estimate_plan(session.context, plan),
                          search::estimate_peaks(session.context));
  }
  const auto results = harness::run_benchmarks(resized.run, plan, library, benchmark, report);
  if (results.empty() || results.front().name != library.name) {
    throw UserError("--record needs the whole model's timing. Omit --benchmark_filter and --benchmark_list_tests.");
  }
  const harness::PlanTimings timings = harness::time_plans(resized.run, {&plan, 1}, kLayerRounds).front();
  db::BenchmarkRun run = make_timed_run(session, resized.model, plan, library, timings, session.measure_peaks());
  run.samples = results.front().seconds;
  run.memory_bytes = static_cast<std::int64_t>(harness::run_library(resized.run, library, {0, 0}).peak_resident_bytes);
  return run;
}

// Estimates the variant that `emulator` selects, or the most capable variant if `emulator` is null.
ProfileResult estimate_profile(const std::shared_ptr<ModelSession>& session, const harness::Device* emulator) {
  const Target& target = emulator != nullptr ? select_target(session->targets, *emulator) : session->targets.front();
  search::TuneContext context = session->make_context(target, nullptr);
  session->select_stored_graph_variant(make_plan_query(context));
  const std::optional<db::PlanRecord> stored = session->find_stored_plan(context);
  if (stored) context.thread_count = stored->key.thread_count;
  const aot::Plan plan = session->load_plan(context, stored);
  return {session, context, plan, search::estimate_plan(context, plan)};
}

}  // namespace

std::vector<harness::BenchmarkResult> benchmark_model(const ModelOptions& options,
                                                      const harness::BenchmarkOptions& benchmark, std::ostream& report,
                                                      const Callbacks& callbacks) {
  check_build_tools(options);
  harness::validate_benchmark_flags(benchmark.flags);
  const DeviceSession session(require_device(options), options, callbacks);
  if (!session.device->has_valid_timings()) {
    throw UserError("an emulator has no valid timings. Use a physical --device, or `tune show` for estimates.");
  }
  const aot::Plan plan = session.load_device_plan();
  const TemporaryDirectory directory;
  const ResizedRun resized(session);
  return harness::run_benchmarks(resized.run, plan, session.emit_library(plan, directory.path()), benchmark, report);
}

db::BenchmarkRun record_benchmark(const ModelOptions& options, const harness::BenchmarkOptions& benchmark,
                                  const RecordOptions& record, std::ostream& report, const Callbacks& callbacks) {
  using enum db::Database::Access;
  check_build_tools(options);
  harness::validate_benchmark_flags(benchmark.flags);
  const DeviceSession session(require_device(options), options, callbacks, record.database ? read : write);
  std::optional<db::Database> other_database;
  db::Database& destination = record.database ? other_database.emplace(*record.database, write) : *session.database;
  const auto store_run = [&](db::BenchmarkRun run) {
    run.revision = record.revision ? *record.revision : get_git_revision(".");
    destination.add_runs({&run, 1});
    return run;
  };
  const aot::Plan plan = session.load_device_plan();
  try {
    return store_run(verify_and_measure(session, plan, benchmark, report));
  } catch (const CheckError& error) {
    store_run(make_untimed_run(make_series(session), db::RunStatus::wrong, error.what()));
    throw;
  }
}

db::BenchmarkRun make_untimed_run(const db::Series& series, db::RunStatus status, const std::string& failure) {
  utsname host{};
  uname(&host);
  const std::int64_t time_ms = db::get_unix_time_ms();
  return {.series = series, .time_ms = time_ms, .machine = host.nodename, .status = status, .failure = failure};
}

std::string get_git_revision(const fs::path& directory) {
  try {
    const std::string output = run_tool({{"git", "describe", "--always", "--dirty", "--exclude=*"}, directory});
    return output.substr(0, output.find('\n'));
  } catch (const EnvironmentError&) {
    return "";
  }
}

ProfileResult profile_model(const ModelOptions& options, const Callbacks& callbacks) {
  std::unique_ptr<harness::Device> device = find_device(options).value_or(nullptr);
  if (!device || !device->has_valid_timings()) {
    check_llvm_tools(options);
    return estimate_profile(std::make_shared<ModelSession>(options, callbacks), device.get());
  }
  check_build_tools(options);
  const auto session = std::make_shared<DeviceSession>(std::move(device), options, callbacks);
  const aot::Plan plan = session->load_device_plan();
  return {session, session->context, plan, harness::time_plans(session->run, {&plan, 1}, kBriefRounds).front(),
          session->measure_peaks()};
}

}  // namespace hone::session
