#include "harness/benchmark/model_benchmark.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <ranges>
#include <sstream>

#include "harness/runner.h"
#include "harness/verify/random_inputs.h"
#include "harness/verify/sampling.h"
#include "harness/verify/tensor_dump.h"
#include "runtime/status.h"
#include "support/error.h"

namespace hone::harness {
namespace {

// Returns C source that defines the four functions that harness/runner/tools/library_driver.c declares. A
// dynamic library gets the nominal input shapes of `graph`.
std::string make_driver_source(const aot::EmittedLibrary& library, const Graph& graph) {
  const std::size_t io_count = graph.inputs.size() + graph.outputs.size();
  std::string shapes;
  for (const GraphIo& io : graph.inputs)
    shapes += fmt::format(", (const int64_t[]){{{}}}", fmt::join(io.shape.empty() ? Shape{1} : io.shape, ", "));
  const std::string final_status =
      graph.is_dynamic() ? fmt::format("{}_set_input_shapes(created{})", library.name, shapes) : "0";
  std::string arguments;
  for (std::size_t i = 0; i < io_count; ++i) arguments += fmt::format(", buffers[{}]", i);
  return fmt::format(R"(#include "library.h"
int open_library(int thread_count, void** context) {{
  {0}_context* created = 0;
  const int status = {0}_create(thread_count, &created);
  *context = created;
  return status != 0 ? status : {2};
}}
int call_library(void* context, void* const* buffers) {{ return {0}_run(context{1}); }}
void close_library(void* context) {{ {0}_destroy(context); }}
const char* describe_library_status(int status) {{ return {0}_error_message(status); }}
)",
                     library.name, arguments, final_status);
}

Tensor read_output(const RunDirectory& directory, const Graph& graph, std::size_t index) {
  const GraphIo& io = graph.outputs[index];
  Tensor tensor(graph.values[io.value].type, io.shape);
  const std::string bytes = read_file(directory.get_path(fmt::format("output-{}", graph.inputs.size() + index)));
  if (bytes.size() != tensor.bytes().size()) {
    throw EnvironmentError(fmt::format("cannot read output '{}' back from the device.", io.name));
  }
  std::ranges::copy(bytes, tensor.values<char>().begin());
  return tensor;
}

std::vector<PlanTimings> link_and_time_plans(Runner& runner, std::span<const aot::Plan> plans, int thread_count,
                                             RoundLimits rounds) {
  runner.link_plans(plans);
  const ProcessResult result = runner.run_trusted_job({.thread_count = thread_count,
                                                       .timeout_seconds = kModelTimeoutSeconds,
                                                       .timing = make_runner_timing(rounds, plans.size())});
  return parse_timings(result.out, plans.size()).programs;
}

}  // namespace

std::vector<Tensor> make_synthetic_inputs(const Graph& graph) {
  std::vector<Tensor> inputs;
  for (const GraphIo& io : graph.inputs) {
    Tensor input(graph.values[io.value].type, io.shape);
    fill_random_values(input.bytes().data(), 0, input.bytes().size(), to_element_type(input.type()),
                       select_model_input_range(graph, io.value), inputs.size());
    inputs.push_back(std::move(input));
  }
  return inputs;
}

std::vector<PlanTimings> time_plans(const ModelRun& run, std::span<const aot::Plan> plans, RoundLimits rounds) {
  if (plans.empty()) return {};
  Runner runner(run);
  return link_and_time_plans(runner, plans, run.thread_count, rounds);
}

std::vector<PlanTimings> time_models(const ModelRun& run, std::span<const PlannedModel> variants, RoundLimits rounds) {
  auto models = std::ranges::to<std::vector>(std::views::transform(variants, [](auto& entry) { return &entry.model; }));
  const auto plans = std::ranges::to<std::vector>(std::views::transform(variants, &PlannedModel::plan));
  Runner runner(std::move(models), run.target, run.device);
  runner.directory().write_inputs(run.model.graph, run.inputs);
  return link_and_time_plans(runner, plans, run.thread_count, rounds);
}

std::vector<Tensor> run_plan(const ModelRun& run, const aot::Plan& plan) {
  TensorDump dump(run, plan);
  std::vector<TensorDump::RequestId> ids;
  ids.reserve(run.model.graph.outputs.size());
  for (const GraphIo& output : run.model.graph.outputs) ids.push_back(dump.request_value(output.value));
  dump.run_plan();
  std::vector<Tensor> outputs;
  for (const auto& [id, output] : std::views::zip(ids, run.model.graph.outputs)) {
    outputs.push_back(dump.read_tensor(id).reshape(output.shape));
  }
  return outputs;
}

LibraryResult run_library(const ModelRun& run, const aot::EmittedLibrary& library, RoundLimits rounds) {
  const Graph& graph = run.model.graph;
  RunDirectory directory(run.target, run.device);
  const aot::SourceFiles header{{"library.h", read_file(library.directory / (library.name + ".h"))}};
  const std::string driver_source = make_driver_source(library, graph);
  directory.link_program({"library_driver", "system"},
                         {aot::compile_c_source(driver_source, run.target, header), library.get_archive_path()});
  directory.write_ios(graph);
  directory.write_inputs(graph, run.inputs);
  const runner_job job{.thread_count = run.thread_count,
                       .timeout_seconds = kModelTimeoutSeconds,
                       .timing = make_runner_timing(rounds, 1)};
  directory.write_job(job);
  const RunRequest request{.command = {.timeout_seconds = compute_process_timeout(job, 1)},
                           .thread_count = run.thread_count,
                           .is_timed = rounds.min_count > 0};
  ProcessResult process = directory.run_program(request);
  if (has_timed_out(process)) process = directory.run_program(request);
  require_success(process, fmt::format("a program that calls '{}'", library.get_archive_path().string()));

  LibraryResult result;
  std::istringstream report(process.out);
  int status = HONE_OK;
  report >> result.create_seconds >> result.peak_resident_bytes >> status;
  result.has_quantized_nan = status == HONE_NAN_TO_INTEGER;
  result.has_invalid_index = status == HONE_INDEX_OUT_OF_RANGE;
  result.seconds.assign(std::istream_iterator<double>(report), {});
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) result.outputs.push_back(read_output(directory, graph, i));
  return result;
}

}  // namespace hone::harness
