#include <fmt/format.h>

#include "session/api.h"
#include "support/error.h"
#include "support/text.h"

namespace hone::session {
namespace {

using harness::ProcessorInfo;

constexpr const char* kNewDevice = "new";

// Returns the imported device that --device names or implies, or nullopt for a new device.
std::optional<ProcessorInfo> select_imported_device(const ModelSession& session) {
  const std::optional<std::string>& name = session.options.device;
  if (name == kNewDevice) return std::nullopt;
  std::vector<std::string> keys;
  std::vector<ProcessorInfo> matches;
  for (const ProcessorInfo& device : bundles::get_imported_devices(*session.database, session.targets.front())) {
    if (!device.cpu.select_variant(session.targets)) continue;
    keys.push_back(device.cpu.get_key());
    if (!name || search::matches_device_name(*name, keys.back())) matches.push_back(device);
  }
  if (keys.empty() && !name) return std::nullopt;
  if (matches.size() == 1) return matches.front();

  std::string choices;
  for (const std::string& key : keys) choices += fmt::format("--device '{}', or ", search::get_device_name(key, keys));
  const std::string cause = matches.empty() ? fmt::format("no results for {} have been imported from the device '{}'",
                                                          format_variants(session.targets), name.value_or(""))
                                            : "results have been imported from several devices";
  throw UserError(fmt::format("{}.\nChoose {}--device {} for another.", cause, choices, kNewDevice));
}

// Makes the context of the variant that `device` selects. For a new device, it makes one context per variant, each
// with that variant's default processor and a key that has no records.
std::vector<search::TuneContext> make_bundle_contexts(const ModelSession& session,
                                                      const std::optional<ProcessorInfo>& device) {
  if (const auto variant = device ? device->cpu.select_variant(session.targets) : std::nullopt; device && variant) {
    return {session.make_context(session.targets[*variant], device->cpu,
                                 session.options.thread_count.value_or(device->fast_core_count))};
  }
  std::vector<search::TuneContext> contexts;
  for (const Target& target : session.targets) {
    contexts.emplace_back(session.make_context(target, nullptr)).device_info.modelled_core = kNewDevice;
  }
  return contexts;
}

bundles::ThreadAffinity make_thread_affinity(const ModelSession& session, const search::TuneContext& context,
                                             const std::optional<ProcessorInfo>& device) {
  if (!device && !context.target.is_gpu()) return {session.options.thread_count.value_or(0)};
  bundles::ThreadAffinity affinity{context.thread_count};
  if (device && std::ssize(device->ranked_cores) >= context.thread_count) {
    affinity.cores.assign(device->ranked_cores.begin(), device->ranked_cores.begin() + context.thread_count);
  }
  return affinity;
}

}  // namespace

BundleResult create_bundle(const ModelOptions& options, const search::TuningOptions& tuning,
                           const std::optional<fs::path>& output_directory, const Callbacks& callbacks) {
  check_build_tools(options);
  ModelSession session(options, callbacks);
  const std::optional<ProcessorInfo> device = select_imported_device(session);
  BundleResult result{.directory = resolve_output_directory(options, output_directory, "-bundle"),
                      .device_name = device ? escape_for_terminal(device->cpu.name) : "a new device"};
  bundles::check_bundle_directory(result.directory);
  const std::vector<search::TuneContext> contexts = make_bundle_contexts(session, device);
  if (device) session.select_stored_graph_variant(make_plan_query(contexts.front()));
  for (const search::TuneContext& context : contexts) result.target_names.push_back(context.target.name);

  session.log_info("Compiling the next batch for " + result.device_name);
  const bundles::ThreadAffinity affinity = make_thread_affinity(session, contexts.front(), device);
  result.info = bundles::write_bundle(contexts, affinity, *session.database, tuning, result.directory);
  return result;
}

BundleImport import_bundle(const fs::path& file, const fs::path& database) {
  BundleImport result{bundles::read_results(file)};
  db::Database opened(database, result.results.is_emulated ? db::Database::Access::read : db::Database::Access::write);
  result.report = bundles::import_results(result.results, opened);
  return result;
}

void check_bundle_model(const bundles::BundleResults& results) {
  if (!results.model) {
    throw EnvironmentError(
        "the whole model did not finish on the device, so no plan was stored.\n"
        "Run the next bundle while the device is idle.");
  }
  if (bundles::has_model_failed(results)) {
    throw CheckError(
        "the whole model failed on the device, so no plan was stored.\n"
        "The next bundle omits the failed schedules. If a float model only exceeded its tolerance, use --plain-float.");
  }
}

}  // namespace hone::session
