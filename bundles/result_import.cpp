#include "bundles/result_import.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>

#include "harness/benchmark/statistics.h"
#include "harness/devices/gpu_device.h"
#include "search/plan_loading.h"
#include "search/trial_history.h"

namespace hone::bundles {
namespace {

// Converts one task's results into trials.
class ResultImporter {
 public:
  ResultImporter(const db::TuningKey& key, const TaskInfo& task, const TaskCandidates& candidates,
                 const db::Database& database)
      : task_(task), history_(key, nlohmann::json::parse(task.workload), database.get_trials(key, task.workload)) {
    for (const auto* list : {&candidates.in_model, &candidates.standalone}) {
      for (const Candidate& candidate : *list) history_.set_kernel_digest(candidate.schedule, candidate.kernel_digest);
    }
  }

  [[nodiscard]] const search::TrialHistory& history() const { return history_; }
  [[nodiscard]] std::span<const db::Trial> trials() const { return trials_; }

  void add_compile_failures(std::span<const Candidate> candidates) {
    harness::BatchResult result;
    for (const Candidate& candidate : candidates) {
      result.candidates.push_back({harness::TrialOutcome::compile_failed, candidate.compile_error});
    }
    add_trials(candidates, result, search::kScreenPhase);
  }

  // The model benchmark does not check individual layers, so only schedules that have passed on this device are used.
  void add_model_trials(std::span<const Candidate> candidates, const ModelBenchmarkResult& model) {
    std::vector<Candidate> checked;
    harness::BatchResult result;
    for (const auto& [candidate, plan, timings] : std::views::zip(candidates, model.plans, model.times)) {
      if (plan.outcome != harness::TrialOutcome::ok || !history_.find_seconds(candidate.schedule)) continue;
      checked.push_back(candidate);
      result.candidates.push_back({.seconds = search::compute_round_means(timings, task_.layer_indices)});
    }
    if (checked.size() > 1) add_trials(checked, result, search::kModelPhase);
  }

  // The database may have changed since the bundle was written, so its current ranking determines the incumbent.
  void add_trials(std::span<const Candidate> candidates, const harness::BatchResult& result, std::string_view phase) {
    const std::vector<Schedule> ranking = history_.get_ranking();
    std::vector<std::size_t> order(candidates.size());
    std::ranges::iota(order, 0);
    std::ranges::sort(order, {}, [&](std::size_t i) {
      return std::pair(std::ranges::find(ranking, candidates[i].schedule) - ranking.begin(), i);
    });
    std::vector<Schedule> schedules;
    harness::BatchResult ordered{.reference_seconds = result.reference_seconds};
    for (const std::size_t i : order) {
      schedules.push_back(candidates[i].schedule);
      ordered.candidates.push_back(result.candidates[i]);
    }
    std::vector<db::Trial> trials = history_.make_trials(schedules, ordered, phase);
    for (std::size_t i = 0; i < trials.size(); ++i) {
      trials[i].predicted_seconds = candidates[order[i]].predicted_seconds;
      if (!history_.is_tried(schedules[i])) trials[i].phase = search::kScreenPhase;
    }
    if (!ranking.empty() && std::ranges::count(schedules, ranking.front()) == 0) {
      rank_below_incumbent(trials, history_.find_seconds(ranking.front()).value_or(0));
    }
    history_.add_trials(trials);
    trials_.append_range(trials);
  }

 private:
  // Scales the times of `trials`, which were not compared with the incumbent, so that they rank below it. The next
  // bundle's reranking compares the best of them with the incumbent.
  static void rank_below_incumbent(std::vector<db::Trial>& trials, double incumbent_seconds) {
    double factor = 1;
    for (const db::Trial& trial : trials) {
      if (trial.normalized_seconds <= 0) continue;
      factor = std::max(factor, search::kUnconfirmedRatio * incumbent_seconds / trial.normalized_seconds);
    }
    for (db::Trial& trial : trials) trial.normalized_seconds *= factor;
  }

  const TaskInfo& task_;
  search::TrialHistory history_;
  std::vector<db::Trial> trials_;
};

harness::ProcessorInfo parse_device_probe(const std::string& probe, const Target& target) {
  return target.is_gpu() ? harness::ProcessorInfo{harness::parse_gpu_probe(probe, target.gpu)}
                         : harness::parse_probe(probe, target.architecture);
}

}  // namespace

bool has_model_failed(const BundleResults& results) {
  return results.model && results.model->plans.front().outcome != harness::TrialOutcome::ok;
}

ImportReport import_results(const BundleResults& results, db::Database& database) {
  const Manifest& manifest = results.manifest;
  ImportReport report{.device_info = parse_device_probe(results.probe, results.target).cpu};
  report.key = {results.target.name, report.device_info.get_key(), results.thread_count, manifest.code_version};
  std::vector<db::Trial> trials;
  std::vector<search::StoredLayer> plan(manifest.count_layers());
  for (std::size_t i = 0; i < manifest.tasks.size(); ++i) {
    const TaskCandidates& task = results.get_candidates().tasks[i];
    ResultImporter importer(report.key, manifest.tasks[i], task, database);
    const int previous_count = importer.history().count_schedules();
    if (results.model) importer.add_model_trials(task.in_model, *results.model);
    if (results.task_results.contains(i)) {
      importer.add_trials(task.standalone, results.task_results.at(i), search::kConfirmationPhase);
    }
    importer.add_compile_failures(task.compile_failures);
    trials.append_range(importer.trials());

    const search::TrialHistory& history = importer.history();
    report.new_candidate_count += history.count_schedules() - previous_count;
    const Schedule& previous = task.in_model.front().schedule;
    search::StoredLayer best{previous,
                             task.is_default ? aot::ScheduleOrigin::by_default : aot::ScheduleOrigin::borrowed};
    if (const std::vector<Schedule> ranking = history.get_ranking(); !ranking.empty()) {
      best = {ranking.front(), aot::ScheduleOrigin::measured};
    } else {
      report.unmeasured_layer_count += manifest.tasks[i].layer_indices.size();
    }
    best.kernel_digest = history.get_kernel_digest(best.schedule);
    if (best.schedule != previous) {
      report.changes.push_back({i, best.schedule, history.find_seconds(best.schedule).value_or(0),
                                history.find_seconds(previous).value_or(0)});
    }
    for (const std::size_t layer : manifest.tasks[i].layer_indices) plan[layer] = best;
  }
  std::ranges::remove_copy_if(trials, std::back_inserter(report.failures), search::has_passed);
  if (results.is_emulated) return report;

  std::optional<db::PlanRecord> stored;
  if (results.model && !has_model_failed(results)) {
    // The measured time belongs to the new plan only if no schedule has changed.
    const double seconds = report.changes.empty() ? harness::compute_median(results.model->times.front().seconds) : 0;
    // A bundle does not search the bands, so the device's previous choice remains.
    const auto previous =
        search::select_plan(database.get_plans(manifest.structure_hash, report.key.target, manifest.math_mode),
                            {report.key, search::DeviceFilter::same, report.key.thread_count});
    const std::string layers =
        search::format_plan_layers(plan, previous ? search::parse_band_options(*previous) : aot::BandOptions{});
    stored = {report.key, manifest.structure_hash, manifest.model_name, manifest.math_mode, layers, seconds};
  }
  report.is_stored =
      database.add_import({report.key, results.hash, results.probe}, trials, results.spent_seconds, stored);
  return report;
}

std::vector<harness::ProcessorInfo> get_imported_devices(const db::Database& database, const Target& target) {
  std::map<std::string, db::ImportRecord> latest;
  for (const db::ImportRecord& import : database.get_imports()) {
    if (parse_target(import.key.target).platform == target.platform) latest[import.key.device] = import;
  }
  const auto parse_import = [&](const db::ImportRecord& import) { return parse_device_probe(import.probe, target); };
  return latest | std::views::values | std::views::transform(parse_import) | std::ranges::to<std::vector>();
}

}  // namespace hone::bundles
