#include "reports/terminal/import_summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "harness/benchmark/statistics.h"
#include "reports/format.h"
#include "search/trial_history.h"
#include "support/text.h"

namespace hone::reports {
namespace {

using bundles::BundleResults, bundles::ImportReport, bundles::ScheduleChange;

constexpr std::size_t kMaxRowCount = 8;

// Estimates the whole-model time that a new schedule saves: the layers' time within the model, multiplied by the
// fractional improvement that was measured in isolation.
double estimate_saved_seconds(const BundleResults& results, const ScheduleChange& change) {
  const std::vector<std::size_t>& layers = results.manifest.tasks[change.task_index].layer_indices;
  if (change.previous_seconds == 0) return 0;
  const bool has_model_time = results.model && !has_model_failed(results);
  const double layer_seconds =
      has_model_time ? harness::compute_median(search::compute_round_means(results.model->times.front(), layers))
                     : change.previous_seconds;
  return layer_seconds * static_cast<double>(layers.size()) * (1 - (change.seconds / change.previous_seconds));
}

std::string format_improvement_table(const BundleResults& results, std::vector<ScheduleChange> changes) {
  std::ranges::sort(changes, std::greater(),
                    [&](const ScheduleChange& change) { return estimate_saved_seconds(results, change); });
  std::vector<std::vector<std::string>> rows;
  for (const ScheduleChange& change : changes | std::views::take(kMaxRowCount)) {
    const bundles::TaskInfo& layer = results.manifest.tasks[change.task_index];
    rows.push_back({escape_for_terminal(layer.name), std::to_string(layer.layer_indices.size()),
                    change.previous_seconds > 0 ? format_seconds(change.previous_seconds) : "-",
                    format_seconds(change.seconds),
                    fmt::format("{}, {}", get_algorithm_name(change.schedule), describe_schedule(change.schedule))});
  }
  constexpr auto kRight = TableColumn::Alignment::right;
  return format_table({{"Layer"}, {"Count", kRight}, {"Before", kRight}, {"Now", kRight}, {"New schedule"}}, rows);
}

std::string describe_model_check(const bundles::ModelBenchmarkResult& benchmark) {
  const harness::Measurement& current = benchmark.plans.front();
  if (current.outcome != harness::TrialOutcome::ok)
    return "the whole model failed: " + escape_for_terminal(current.message);
  if (!benchmark.is_compared) return "the whole model ran, and was not compared with the reference";
  if (current.error == 0) return "the whole model gave the reference's output exactly, on seeded weights";
  return fmt::format("the whole model was within {:.1e} of the reference, on seeded weights", current.error);
}

std::string format_model_entries(const BundleResults& results, const ImportReport& report) {
  if (!results.model) return format_entry("Model", "not run, because the budget expired or the machine failed");
  std::string text = format_entry("Check", describe_model_check(*results.model));
  if (results.is_emulated || has_model_failed(results)) return text;
  const std::vector<double>& samples = results.model->times.front().seconds;
  double seconds = harness::compute_median(samples);
  text += format_entry("Time", "{} for the whole model (median of {}), with the schedules from before this batch",
                       format_seconds(seconds), format_count(samples.size(), "run"));
  if (report.changes.empty()) return text;
  for (const ScheduleChange& change : report.changes) seconds -= estimate_saved_seconds(results, change);
  return text + format_entry("", "an estimated {} with the new schedules; the next bundle measures them",
                             format_seconds(seconds));
}

std::string format_search_entries(const BundleResults& results, const ImportReport& report) {
  const auto has_candidates = [](const bundles::TaskCandidates& task) { return !task.standalone.empty(); };
  const std::size_t planned_count = std::ranges::count_if(results.get_candidates().tasks, has_candidates);
  std::string text = format_entry("Search", "{} ({} failed) in {}; {} of {} finished",
                                  format_count(report.new_candidate_count, "trial"), report.failures.size(),
                                  format_clock(results.spent_seconds), results.task_results.size(),
                                  format_count(planned_count, "distinct layer"));
  for (const db::Trial& trial : report.failures | std::views::take(kMaxRowCount)) {
    const auto layer = std::ranges::find(results.manifest.tasks, trial.workload, &bundles::TaskInfo::workload);
    text +=
        format_entry("Failed", escape_for_terminal(fmt::format("a schedule of '{}': {}", layer->name, trial.message)));
  }
  return text;
}

}  // namespace

std::string summarize_import(const BundleResults& results, const ImportReport& report) {
  std::string text = escape_for_terminal(fmt::format("{}, {}, {} on {}", results.manifest.model_name,
                                                     results.target.name, format_count(results.thread_count, "thread"),
                                                     results.is_emulated ? "an emulator" : report.device_info.name));
  text += "\n\n";
  if (!results.is_emulated && !report.changes.empty()) text += format_improvement_table(results, report.changes) + "\n";
  text += format_model_entries(results, report) + format_search_entries(results, report);
  if (results.is_emulated)
    return text + format_entry("Stored", "nothing, because emulated times are not representative");
  const std::size_t total = results.manifest.count_layers();
  const std::size_t measured = total - report.unmeasured_layer_count;
  const std::string plan = has_model_failed(results)
                               ? "no plan"
                               : fmt::format("a plan with {} of {} measured", measured, format_count(total, "layer"));
  const std::string device = escape_for_terminal(report.key.device.substr(0, report.key.device.find(' ')));
  return text + format_entry("Stored", "the trials and {}, for the device '{}'", plan, device);
}

}  // namespace hone::reports
