#include "session/model_session.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "aot/toolchain.h"
#include "graph/passes/passes.h"
#include "graph/resizing.h"
#include "importer/precision.h"
#include "rewrite/rules/rule_parser.h"
#include "search/plan_loading.h"
#include "session/graph_loading.h"
#include "support/error.h"
#include "support/machine_lock.h"
#include "support/process.h"
#include "support/text.h"

namespace hone::session {
namespace {

constexpr int kReferenceThreadCount = 4;  // The performance core count of a typical phone or a Raspberry Pi.

// A GPU target ignores --threads, so the option must not affect which stored plan is selected.
ModelOptions normalize_options(ModelOptions options) {
  if (parse_variants(options.target).front().is_gpu()) options.thread_count.reset();
  return options;
}

}  // namespace

ModelSession::ModelSession(ModelOptions model_options, Callbacks session_callbacks, db::Database::Access access)
    : options(normalize_options(std::move(model_options))),
      callbacks(std::move(session_callbacks)),
      library_options{.name = get_library_name(options),
                      .has_synthetic_weights = !is_onnx_file(options.model.name) && !options.model.weights,
                      .is_shared = options.is_shared,
                      .jni_class = options.jni_class},
      targets(parse_variants(options.target)),
      user_rules(rewrite::read_rules(options.rule_files)) {
  {
    const MachineLock lock(MachineLock::Mode::shared);
    LoadedGraph loaded = load_graph(options);
    run_inputs = std::move(loaded.inputs);
    user_inputs = fit_inputs(loaded.graph, run_inputs);
    const bool has_default_mode = options.math_mode == MathMode::fp32 && !options.has_explicit_precision;
    math_mode = has_default_mode && is_float16_model(options, loaded.graph) ? MathMode::mixed : options.math_mode;
    source.original = simplify_graph(std::move(loaded.graph));
    model = search::make_model(source);
  }
  for (const auto& [input, axis, reason] : source.original.fixed_axes) {
    const GraphIo& io = source.original.inputs[input];
    log_info(escape_for_terminal(
        fmt::format("Axis {} of the input '{}' stays {}, because {}.", axis, io.name, io.shape[axis], reason)));
  }
  database = std::make_unique<db::Database>(options.database, access);
  can_rewrite = !options.no_rewrite && !search::find_accuracy_constraint(source.original, *database, math_mode);
}

search::TuneContext ModelSession::make_context(const Target& target, const DeviceInfo& info, int thread_count) const {
  return {model, get_short_model_name(options.model.name), target, info, thread_count, math_mode, &source};
}

search::TuneContext ModelSession::make_context(const Target& target, const harness::Device* device) const {
  if (target.is_gpu()) {
    return make_context(target, device != nullptr ? device->info() : get_reference_device(target).info, 1);
  }
  const bool is_arm = target.architecture == Architecture::arm64;
  const std::optional<int> requested = options.thread_count;
  if (device == nullptr || !device->has_valid_timings()) {
    return is_arm ? make_context(target, get_reference_device(target).info, requested.value_or(kReferenceThreadCount))
                  : make_context(target, get_host_cpu(), requested.value_or(count_usable_cores()));
  }
  const bool needs_reference = is_arm && !device->info().find_missing_features(target).empty();
  return make_context(target, needs_reference ? get_reference_device(target).info : device->info(),
                      requested.value_or(device->get_default_thread_count()));
}

std::vector<db::GraphSearchRecord> ModelSession::load_graph_searches() const {
  std::vector<db::GraphSearchRecord> records;
  if (!can_rewrite) return records;
  for (const Target& target : targets) {
    records.append_range(search::load_graph_searches(source.original, target.name, math_mode, *database));
  }
  return records;
}

void ModelSession::select_graph_variant(search::GraphSearchResult result) {
  const bool has_changed = result.variant != source.search_result.variant;
  source.search_result = std::move(result);
  if (has_changed) model = search::make_model(source);
}

void ModelSession::select_stored_graph_variant(const search::PlanQuery& query) {
  const std::optional<db::GraphSearchRecord> record = search::select_plan(load_graph_searches(), query);
  select_graph_variant(record ? search::parse_graph_search(*record) : search::GraphSearchResult{});
}

std::optional<db::PlanRecord> ModelSession::find_stored_plan(const search::TuneContext& context) const {
  search::PlanQuery query = make_plan_query(context);
  query.thread_count = search::is_measurable(context) ? context.thread_count : options.thread_count;
  return search::select_plan(search::get_stored_plans(context, *database), query);
}

aot::Plan ModelSession::load_plan(search::TuneContext context, const std::optional<db::PlanRecord>& stored) const {
  if (stored) context.thread_count = stored->key.thread_count;
  return search::load_plan(context, *database, stored);
}

DeviceSession::DeviceSession(std::unique_ptr<harness::Device> opened_device, const ModelOptions& model_options,
                             const Callbacks& session_callbacks, db::Database::Access access)
    : ModelSession(model_options, session_callbacks, access),
      device(std::move(opened_device)),
      inputs(user_inputs.empty() ? harness::make_synthetic_inputs(model.graph) : user_inputs),
      context(make_context(select_target(targets, *device), device.get())),
      run{model, context.target, *device, options.thread_count.value_or(device->get_default_thread_count()), inputs} {
  select_stored_graph_variant(make_plan_query(context));
}

aot::Plan DeviceSession::load_device_plan() const {
  aot::Plan plan = load_plan(context, find_stored_plan(context));
  if (targets.size() > 1) log_info(fmt::format("Using the variant {}, which the device selects.", context.target.name));
  if (library_options.has_synthetic_weights) log_info("Using synthetic weights, as there is no --weights.");
  for (const std::string& line : list_unmeasured_layers(model, plan)) log_info(fmt::format("Using {}.", line));
  return plan;
}

aot::EmittedLibrary DeviceSession::emit_library(const aot::Plan& plan, const std::filesystem::path& directory) const {
  std::vector<aot::LibraryVariant> variants;
  for (const Target& target : targets) {
    const search::TuneContext other = make_context(target, device.get());
    variants.push_back({target, target.name == context.target.name ? plan : load_plan(other, find_stored_plan(other))});
  }
  return aot::emit_library(model, variants, library_options, directory);
}

harness::PeakThroughput DeviceSession::measure_peaks() const {
  return harness::measure_peak_throughput(context.target, *device, context.thread_count);
}

ResizedRun::ResizedRun(const DeviceSession& session)
    : shapes(select_run_shapes(session.options, session.model.graph, session.run_inputs)),
      original(resize_graph(session.source.original, shapes)),
      model(resize_model(session.model, shapes)),
      inputs(session.run_inputs.empty() ? harness::make_synthetic_inputs(model.graph) : session.run_inputs),
      run{model, session.run.target, session.run.device, session.run.thread_count, inputs} {}

bool is_float16_model(const ModelOptions& options, const Graph& graph) {
  return std::ranges::contains(graph.values, DType::f16, &Value::type) ||
         (is_onnx_file(options.model.name) && importer::has_float16_cast(options.model.name));
}

void check_llvm_tools(const ModelOptions& options) {
  for (const char* tool : {"ld.lld", "llvm-objcopy", "llvm-ar"}) find_llvm_tool(tool);
  if (parse_variants(options.target).front().architecture != Architecture::arm64) return;
  for (const char* tool : {"llvm-mc", "llvm-mca", "llvm-objdump"}) find_llvm_tool(tool);
}

void check_build_tools(const ModelOptions& options) {
  check_llvm_tools(options);
  aot::check_c_compiler(parse_variants(options.target).front());
}

harness::ExpectedDevice find_device(const ModelOptions& options) {
  return harness::try_open_device(options.device, parse_variants(options.target).back());
}

std::unique_ptr<harness::Device> require_device(const ModelOptions& options) {
  harness::ExpectedDevice device = find_device(options);
  if (device) {
    select_target(parse_variants(options.target), **device);  // Validate the device before creating a database.
    return std::move(*device);
  }
  if (const std::string& reason = device.error(); !reason.empty()) {
    throw EnvironmentError(fmt::format(
        "cannot run {} locally: {}.\nTo use another machine's GPU, add --device ssh://HOST.", options.target, reason));
  }
  throw EnvironmentError(
      fmt::format("there is no device to run {} on. Connect a phone, or use --device ssh://HOST or --device qemu.",
                  options.target));
}

const Target& select_target(std::span<const Target> targets, const harness::Device& device) {
  if (const auto index = device.info().select_variant(targets)) return targets[*index];
  const Target& baseline = targets.back();
  throw EnvironmentError(fmt::format("the device '{}' cannot run code for {}, as it lacks {}. Use --target {}.",
                                     device.name(), baseline.name,
                                     fmt::join(device.info().find_missing_features(baseline), ", "),
                                     device.name() == "local" ? "host" : baseline.platform));
}

search::PlanQuery make_plan_query(const search::TuneContext& context) {
  using enum search::DeviceFilter;
  return {search::make_tuning_key(context), search::is_measurable(context) ? same : any};
}

std::vector<std::string> list_unmeasured_layers(const Model& model, const aot::Plan& plan) {
  std::map<std::string, std::vector<std::string>> names_by_origin;
  for (const auto& [layer, planned] : std::views::zip(model.layers, plan)) {
    if (planned.origin == aot::ScheduleOrigin::measured) continue;
    const bool is_unchecked = planned.origin == aot::ScheduleOrigin::estimated && !planned.is_partially_checked;
    names_by_origin[to_string(planned.origin) + (is_unchecked ? " and unchecked" : "")].push_back(layer.name);
  }
  std::vector<std::string> lines;
  lines.reserve(names_by_origin.size());
  for (const auto& [origin, names] : names_by_origin) {
    lines.push_back(fmt::format("{} schedules for {}", origin, truncate_list(names)));
  }
  return lines;
}

}  // namespace hone::session
