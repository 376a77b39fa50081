#include <fmt/format.h>

#include <set>
#include <utility>

#include "io/input_file.h"
#include "search/plan_selection.h"
#include "session/api.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace hone::session {
namespace {

using search::DeviceFilter;

// Returns the key that tuning on this machine would use. Querying the GPU driver is slow, so a GPU target gets the
// key of its ReferenceDevice unless `has_measurements` is set.
db::TuningKey make_local_key(const ModelSession& session, bool has_measurements) {
  const Target& target = session.targets.front();
  if (!target.is_gpu()) {
    const int thread_count = session.options.thread_count.value_or(count_usable_cores());
    return search::make_tuning_key(session.make_context(target, get_host_cpu(), thread_count));
  }
  const std::unique_ptr<harness::Device> gpu = has_measurements ? harness::open_device(std::nullopt, target) : nullptr;
  return search::make_tuning_key(session.make_context(target, gpu.get()));
}

// Selects the device and thread count whose measurements the options refer to. Returns nullopt if none are stored.
std::optional<db::TuningKey> select_measured_key(const ModelSession& session) {
  std::vector<db::TuningKey> keys;
  for (const Target& target : session.targets) {
    const search::TuneContext context = session.make_context(target, nullptr);
    for (const db::PlanRecord& plan : search::get_stored_plans(context, *session.database)) keys.push_back(plan.key);
  }
  // A rewritten model's plans are keyed by its graph variant, so only its graph searches identify their devices.
  for (const db::GraphSearchRecord& record : session.load_graph_searches()) keys.push_back(record.key);
  std::erase_if(keys, search::is_estimated);
  const ModelOptions& options = session.options;
  const auto index =
      search::select_key(keys, {.key = make_local_key(session, !keys.empty()),
                                .filter = DeviceFilter::unique,
                                .thread_count = options.thread_count,
                                .device_name = options.device == "qemu" ? std::nullopt : options.device});
  return index ? std::optional(keys[*index]) : std::nullopt;
}

void require_measured_schedules(const ModelSession& session, const aot::LibraryVariant& variant) {
  const std::vector<std::string> unmeasured = list_unmeasured_layers(session.model, variant.plan);
  if (unmeasured.empty()) return;
  throw UserError(
      fmt::format("--strict needs every layer measured, but for {} '{}' gives {}.\n"
                  "Run `tune` with the same model options on a device first, or omit --strict.",
                  variant.target.name, session.options.database.string(), fmt::join(unmeasured, "; ")));
}

std::string escape_make_path(const fs::path& path) {
  const std::string text = fs::absolute(path);
  if (text.find_first_of("\t\n\r;|\\") != std::string::npos) {
    throw UserError(fmt::format(
        "--depfile cannot list '{}', as Make cannot parse ';', '|', '\\', a tab or a line break in a path. Rename it.",
        escape_for_terminal(text)));
  }
  std::string escaped;
  for (const char character : text) {
    if (character == ' ' || character == '#') escaped += '\\';
    if (character == '$') escaped += '$';
    escaped += character;
  }
  return escaped;
}

// Writes a rule, like a C compiler's -MD, that makes `archive` depend on every input file that this process has read.
void write_depfile(const fs::path& depfile, const fs::path& archive, const ModelOptions& options) {
  std::set<fs::path> inputs = io::get_opened_input_files();
  inputs.insert_range(options.rule_files);
  if (fs::exists(options.database)) inputs.insert(options.database);
  std::string rule = escape_make_path(archive) + ":";
  for (const fs::path& input : inputs) rule += " \\\n  " + escape_make_path(input);
  write_file(depfile, rule + "\n");
}

}  // namespace

BuildResult build_library(const ModelOptions& options, const BuildOptions& build, const Callbacks& callbacks) {
  check_build_tools(options);
  const auto session = std::make_shared<ModelSession>(options, callbacks);
  const fs::path directory = resolve_output_directory(options, build.output_directory);
  if (build.depfile) check_directory_writable("--depfile", build.depfile->parent_path());
  if (!fs::exists(options.database)) {
    session->log_info(
        fmt::format("The database '{}' does not exist, so no layer is tuned. `tune` with the same options creates it.",
                    escape_for_terminal(options.database.string())));
  }

  // With a measured key, the graph variant must come from that device. Without one, only estimates qualify.
  const std::optional<db::TuningKey> measured = select_measured_key(*session);
  const db::TuningKey default_key = search::make_tuning_key(session->make_context(session->targets.front(), nullptr));
  session->select_stored_graph_variant(
      {measured.value_or(default_key), measured ? DeviceFilter::same : DeviceFilter::estimated});

  std::vector<aot::LibraryVariant> variants;
  for (const Target& target : session->targets) {
    search::TuneContext context = session->make_context(target, nullptr);
    if (measured) context.thread_count = measured->thread_count;
    const search::PlanQuery query{measured.value_or(search::make_tuning_key(context)),
                                  measured ? DeviceFilter::any : DeviceFilter::estimated,
                                  session->options.thread_count};
    const auto stored = search::select_plan(search::get_stored_plans(context, *session->database), query);
    variants.push_back({target, session->load_plan(context, stored)});
    if (build.is_strict) require_measured_schedules(*session, variants.back());
  }
  aot::EmittedLibrary library = aot::emit_library(session->model, variants, session->library_options, directory);
  if (build.depfile) write_depfile(*build.depfile, library.get_archive_path(), options);
  return {session, std::move(variants), std::move(library)};
}

}  // namespace hone::session
