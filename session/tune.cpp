#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "harness/benchmark/statistics.h"
#include "search/graph_search.h"
#include "search/plan_loading.h"
#include "session/api.h"
#include "support/error.h"
#include "support/files.h"
#include "support/stopwatch.h"

namespace hone::session {
namespace {

// The fraction of the remaining budget for each variant that the device does not select.
constexpr double kSecondaryBudgetFraction = 0.15;
constexpr harness::RoundLimits kComparisonRounds{.min_seconds = 1, .min_count = 3};

// Runs a library's searches in sequence, under one time budget and one trial limit. Each search gets `fraction` of
// the time and trials that the earlier searches left unused.
class VariantTuner {
 public:
  VariantTuner(ModelSession& session, const search::TuningOptions& options) : session_(session), options_(options) {}

  // Searches the graph's variants, and stores and selects the best. With a null `device`, predicted costs decide.
  search::GraphSearchReport tune_graph(const search::TuneContext& context, harness::Device* device,
                                       std::span<const Tensor> inputs) {
    search::GraphSearchReport report;
    if (!session_.can_rewrite || options_.budget_seconds == 0) return report;
    graph_search_seconds_ = run_search(1, [&](const search::TuningOptions& options) {
      report = search::search_graph_variants(context, session_.user_rules, device, *session_.database, inputs, options);
      return report.trial_count;
    });
    session_.select_graph_variant(report.result);
    search::store_graph_search(session_.source, search::make_tuning_key(context), context.math_mode,
                               *session_.database);
    return report;
  }

  // Tunes a variant that `device` can time.
  void measure_variant(VariantResult& variant, harness::Device& device, std::span<const Tensor> inputs,
                       double fraction) {
    session_.callbacks.on_variant_start(variant.context);
    variant.is_measured = true;
    variant.search_seconds = run_search(fraction, [&](const search::TuningOptions& options) {
      variant.tuning = search::tune_model(variant.context, device, *session_.database, inputs, options);
      return variant.tuning.trial_count;
    });
  }

  // Plans a variant that no available device can time. A variant with a ReferenceDevice is tuned by estimates, unless
  // a measured plan is stored. Any other variant loads its stored plan.
  void tune_unmeasured_variant(VariantResult& variant, double fraction) {
    const search::TuneContext& context = variant.context;
    const std::optional<db::PlanRecord> stored = session_.find_stored_plan(context);
    if (!search::is_estimated(search::make_tuning_key(context)) || (stored && !search::is_estimated(stored->key))) {
      variant.tuning.plan = session_.load_plan(context, stored);
    } else {
      const std::unique_ptr<harness::Device> emulator = harness::open_emulator(context.target);
      session_.callbacks.on_variant_start(context);
      variant.search_seconds = run_search(fraction, [&](const search::TuningOptions& options) {
        variant.estimation = search::tune_by_estimate(context, emulator.get(), *session_.database, options);
        variant.tuning.plan = variant.estimation->search.plan;
        return variant.estimation->search.trial_count;
      });
    }
    if (!session_.user_inputs.empty()) check_accuracy_on_host(context, variant.tuning);
  }

  [[nodiscard]] double graph_search_seconds() const { return graph_search_seconds_; }

 private:
  void check_accuracy_on_host(const search::TuneContext& context, search::TuningResult& result) const {
    session_.log_info(fmt::format("Checking the accuracy of {} on --input, with the same algorithms on this CPU",
                                  context.target.name));
    const Target host = parse_target("host");
    const std::unique_ptr<harness::Device> device = harness::open_device(std::nullopt, host);
    const harness::ModelRun run{context.model, host, *device, device->get_default_thread_count(), session_.user_inputs};
    result.accuracy = search::restore_accuracy(context, *session_.database, run, result.plan, options_.model_tolerance);
    result.direct_layer_names = search::get_direct_layer_names(context, *session_.database);
  }

  // Calls `run_trials`, which returns its trial count, with the limits of one search. Returns the elapsed seconds.
  double run_search(double fraction, const std::function<int(const search::TuningOptions&)>& run_trials) {
    const double start_seconds = stopwatch_.get_elapsed_seconds();
    search::TuningOptions options = options_;
    if (options.budget_seconds > 0) {
      // The budget stays positive, since a budget of 0 disables the search and stores no plan.
      options.budget_seconds =
          std::max(fraction * (options.budget_seconds - start_seconds), std::numeric_limits<double>::min());
    }
    if (options.max_trial_count) {
      options.max_trial_count = static_cast<int>(fraction * (*options.max_trial_count - trial_count_));
    }

    const auto report_progress = [&](search::TuningProgress progress) {
      progress.elapsed_seconds = stopwatch_.get_elapsed_seconds();
      progress.budget_seconds = options_.budget_seconds;
      progress.trial_count += trial_count_;
      session_.callbacks.on_progress(progress);
    };
    search::TuningProgress latest;
    options.on_progress = [&](const search::TuningProgress& progress) { report_progress(latest = progress); };
    const aot::CompileObserver observer([&](std::size_t compiled_count, std::size_t total_count) {
      // While one batch of candidates compiles, the activity remains the layer's name.
      constexpr std::size_t kMaxBatchFunctionCount = 16;
      search::TuningProgress progress = latest;
      if (total_count > kMaxBatchFunctionCount && compiled_count < total_count) {
        progress.activity = fmt::format("compiling kernels, {} of {} done", compiled_count, total_count);
      }
      report_progress(progress);
    });
    trial_count_ += run_trials(options);
    session_.callbacks.on_search_end();
    return stopwatch_.get_elapsed_seconds() - start_seconds;
  }

  ModelSession& session_;
  const search::TuningOptions& options_;
  Stopwatch stopwatch_;
  int trial_count_ = 0;
  double graph_search_seconds_ = 0;
};

bool is_accurate(const VariantResult& variant) { return variant.tuning.accuracy == search::AccuracyStatus::met; }

// Calls `tune_variants`, which returns whether every variant is accurate. If any is not, reverts to the original graph
// and calls it again.
std::vector<VariantResult> tune_accurate_plans(ModelSession& session, const harness::Device* device,
                                               const std::function<bool(std::span<VariantResult>)>& tune_variants) {
  for (;;) {
    std::vector<VariantResult> variants;
    variants.reserve(session.targets.size());
    for (const Target& target : session.targets) variants.push_back({session.make_context(target, device)});
    if (tune_variants(variants)) return variants;
    search::GraphSearchResult result = session.source.search_result;
    result.notes.push_back(fmt::format("variant {} was rejected, as it exceeded its tolerance", result.best_index));
    result.variant.clear();
    result.best_index = 0;
    session.select_graph_variant(std::move(result));
  }
}

// Tunes the device's own variant last, so that it gets all of the remaining budget.
bool tune_device_variants(const DeviceSession& session, VariantTuner& tuner, std::span<VariantResult> variants,
                          VariantResult& selected) {
  for (VariantResult& variant : variants) {
    if (&variant == &selected) continue;
    if (search::is_measurable(variant.context)) {
      tuner.measure_variant(variant, *session.device, session.inputs, kSecondaryBudgetFraction);
    } else {
      tuner.tune_unmeasured_variant(variant, kSecondaryBudgetFraction);
    }
    if (!is_accurate(variant)) return false;
  }
  tuner.measure_variant(selected, *session.device, session.inputs, 1);
  return is_accurate(selected);
}

std::vector<aot::LibraryVariant> make_library_variants(std::span<const VariantResult> results) {
  std::vector<aot::LibraryVariant> variants;
  for (const VariantResult& result : results) variants.push_back({result.context.target, result.tuning.plan});
  return variants;
}

// Checks and times `library`, whose variant `variant_index` has `plan`.
LibraryTimings time_library(const DeviceSession& session, const aot::EmittedLibrary& library, const aot::Plan& plan,
                            std::size_t variant_index) {
  LibraryTimings timings{variant_index, harness::run_library(session.run, library, kBriefRounds)};
  // Each kernel has been verified, so the library is correct if its output equals the kernels' output byte for byte.
  const auto has_equal_bytes = [](const auto& a, const auto& b) { return std::ranges::equal(a.bytes(), b.bytes()); };
  if (!std::ranges::equal(timings.library.outputs, harness::run_plan(session.run, plan), has_equal_bytes)) {
    throw CheckError("the library's output differs from its kernels', so it was discarded. This is a bug in Hone.");
  }

  std::vector<aot::Plan> plans{plan, search::make_default_plan(session.context)};
  constexpr auto kSchedule = &aot::PlannedLayer::schedule;
  const bool is_default = std::ranges::equal(plans[0], plans[1], {}, kSchedule, kSchedule);
  if (is_default) plans.pop_back();
  const auto times = harness::time_plans(session.run, plans, is_default ? kBriefRounds : kComparisonRounds);
  timings.plan = times[0];
  timings.peaks = session.measure_peaks();
  if (!is_default) {
    timings.default_seconds =
        harness::compute_median(times[0].seconds) * search::compute_paired_ratio(times[1].seconds, times[0].seconds);
  }
  return timings;
}

TuneResult tune_on_device(const std::shared_ptr<DeviceSession>& session, const search::TuningOptions& options,
                          const fs::path& directory) {
  VariantTuner tuner(*session, options);
  const auto graph_search = tuner.tune_graph(session->context, session->device.get(), session->inputs);
  const std::size_t index = &select_target(session->targets, *session->device) - session->targets.data();
  std::vector<VariantResult> results = tune_accurate_plans(*session, session->device.get(), [&](auto variants) {
    return tune_device_variants(*session, tuner, variants, variants[index]);
  });
  VariantResult& selected = results[index];
  selected.tuning.trial_count += graph_search.trial_count;
  selected.tuning.failed_trial_count += graph_search.failed_trial_count;
  selected.search_seconds += tuner.graph_search_seconds();

  std::vector<aot::LibraryVariant> variants = make_library_variants(results);
  // The last accuracy check may have extended the accuracy constraint, which applies to every variant.
  if (!selected.tuning.direct_layer_names.empty()) {
    for (const auto& [result, variant] : std::views::zip(results, variants)) {
      variant.plan = search::apply_accuracy_constraint(result.context, *session->database, variant.plan);
    }
  }

  session->log_info("Building, checking and timing the library");
  // The library is checked in a staging directory, where a concurrent process cannot replace it.
  const TemporaryDirectory staging(directory);
  aot::EmittedLibrary library = aot::emit_library(session->model, variants, session->library_options, staging.path());
  LibraryTimings timings = time_library(*session, library, selected.tuning.plan, index);
  install_files(staging.path(), directory, library.get_archive_path().filename());
  library.directory = directory;
  return {{session, std::move(variants), std::move(library)}, std::move(results), std::move(timings)};
}

TuneResult tune_without_device(const std::shared_ptr<ModelSession>& session, const search::TuningOptions& options,
                               const fs::path& directory) {
  VariantTuner tuner(*session, options);
  session->log_info(
      fmt::format("No device can time {}, so schedules are ranked by estimates.", format_variants(session->targets)));
  const search::TuneContext context = session->make_context(session->targets.front(), nullptr);
  session->select_stored_graph_variant(make_plan_query(context));
  // An estimated graph search must not override a measured one.
  if (search::is_estimated(search::make_tuning_key(context)) &&
      std::ranges::all_of(session->load_graph_searches(), search::is_estimated, &db::GraphSearchRecord::key)) {
    tuner.tune_graph(context, nullptr, {});
  }

  std::vector<VariantResult> results = tune_accurate_plans(*session, nullptr, [&](auto variants) {
    for (std::size_t i = 0; i < variants.size(); ++i) {
      tuner.tune_unmeasured_variant(variants[i], 1 / static_cast<double>(variants.size() - i));
      if (!is_accurate(variants[i])) return false;
    }
    return true;
  });
  std::vector<aot::LibraryVariant> variants = make_library_variants(results);
  aot::EmittedLibrary library = aot::emit_library(session->model, variants, session->library_options, directory);
  return {{session, std::move(variants), std::move(library)}, std::move(results)};
}

}  // namespace

TuneResult tune_library(const ModelOptions& options, const search::TuningOptions& tuning,
                        const std::optional<fs::path>& output_directory, const Callbacks& callbacks) {
  constexpr auto kWrite = db::Database::Access::write;
  check_build_tools(options);
  const fs::path directory = resolve_output_directory(options, output_directory);
  harness::ExpectedDevice device = find_device(options);
  if (!device && !device.error().empty()) callbacks.on_log(fmt::format("Found no usable GPU: {}.", device.error()));
  if (!device || !(*device)->has_valid_timings()) {
    return tune_without_device(std::make_shared<ModelSession>(options, callbacks, kWrite), tuning, directory);
  }
  select_target(parse_variants(options.target), **device);  // Validate the device before creating the database.
  return tune_on_device(std::make_shared<DeviceSession>(std::move(*device), options, callbacks, kWrite), tuning,
                        directory);
}

}  // namespace hone::session
