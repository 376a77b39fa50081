#include "search/tuner.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>
#include <utility>

#include "harness/benchmark/statistics.h"
#include "search/band_search.h"
#include "search/size_generalization.h"
#include "search/time_estimation.h"
#include "support/machine_lock.h"

namespace hone::search {
namespace {

// The maximum fraction of the budget for timing the whole model, and the minimum useful number of rounds.
constexpr double kRerankingFraction = 0.08;
constexpr int kRerankingRoundCount = 3;

// The time that tune_by_estimate reserves per task, to compile and link the best kernel and to check it.
constexpr double kCompileSeconds = 0.5;
constexpr double kCheckSeconds = 0.9;

const std::string& get_task_name(const TuneContext& context, const TaskState& task) {
  return context.model.layers[task.tuner.task().layer_indices.front()].name;
}

class ModelTuner {
 public:
  ModelTuner(const TuneContext& context, harness::Device& device, db::Database& database,
             std::span<const Tensor> inputs, const TuningOptions& options)
      : context_(context),
        options_(options),
        database_(database),
        scheduler_(&device, database, options),
        run_{context.model, context.target, device, context.thread_count, inputs} {}

  TuningResult run_search() {
    const auto stored = select_plan(get_stored_plans(context_, database_), make_exact_query(context_));
    // The final plan reuses most of these kernels, so compiling them first charges their cost to the budget.
    report_progress("compiling");
    TuningResult result{.plan = load_plan(context_, database_, stored)};
    double seconds = 0;
    if (options_.budget_seconds > 0) {
      result.stop_reason = tune_tasks(list_band_candidates(context_.model, result.plan, context_.thread_count).size());
      result.trial_count = scheduler_.trial_count();
      result.failed_trial_count = scheduler_.failed_trial_count();
      report_progress("timing the whole model");
      const aot::BandOptions bands = result.plan.bands;
      std::tie(result.plan, seconds) = select_final_plan(rerank_in_model(bands), stored);
      seconds *= select_bands(result.plan);
    }

    report_progress("checking accuracy");
    result.accuracy = restore_accuracy(context_, database_, run_, result.plan, options_.model_tolerance);
    result.direct_layer_names = get_direct_layer_names(context_, database_);
    if (result.accuracy == AccuracyStatus::met && options_.budget_seconds > 0) {
      database_.add_plan(make_plan_record(context_, result.plan, seconds));
    }
    return result;
  }

 private:
  static bool is_untried(const TaskState& task) { return task.tuner.count_trials() == 0; }

  void report_progress(const std::string& activity) {
    const bool is_starting = std::ranges::all_of(scheduler_.tasks(), is_untried);
    scheduler_.report_progress(activity, is_starting ? 0 : scheduler_.get_model_seconds());
  }

  // Returns the time to spend on timing `plan_count` plans, or 0 if the minimum round count exceeds the limit.
  [[nodiscard]] double get_reranking_seconds(std::size_t plan_count) const {
    const double limit = std::min(kRerankingFraction * options_.budget_seconds, kMaxRerankingSeconds) / 2;
    const double minimum =
        scheduler_.get_model_seconds() * static_cast<double>(plan_count) * (kRerankingRoundCount + 1);
    return minimum > limit ? 0 : std::min(limit, std::max(0.1, 25 * minimum));
  }

  [[nodiscard]] std::size_t count_affordable_plans(std::size_t plan_count) const {
    while (plan_count > 0 && get_reranking_seconds(plan_count) == 0) --plan_count;
    return plan_count;
  }

  // Reserves time for reranking, the accuracy check, one trial of each untried task, and the batch's incumbent.
  double count_affordable_trials(const TaskState& task) {
    double seconds = scheduler_.get_remaining_seconds() - get_reranking_seconds(kRerankingPlanCount) -
                     get_reranking_seconds(2) - reserved_seconds_ - estimate_accuracy_check_seconds(context_.model);
    for (const TaskState& other : scheduler_.tasks()) seconds -= is_untried(other) ? other.seconds_per_trial : 0;
    return (seconds / task.seconds_per_trial) - 0.5;
  }

  TaskTuner::BatchSummary run_batch(TaskState& task, int count) {
    report_progress(get_task_name(context_, task));
    const Stopwatch stopwatch;
    const double initial_wait_seconds = get_lock_wait_seconds();
    const TaskTuner::BatchSummary batch = task.tuner.run_batch(count);
    if (batch.trial_count == 0) return batch;
    // Waiting for the machine lock consumes the budget, but is not part of this task's cost.
    const double wait_seconds = get_lock_wait_seconds() - initial_wait_seconds;
    task.seconds_per_trial = (stopwatch.get_elapsed_seconds() - wait_seconds) / batch.trial_count;
    task.is_improving = batch.has_improved;
    return batch;
  }

  StopReason tune_tasks(std::size_t band_candidate_count) {
    for (const TuningTask& task : extract_tasks(context_.model)) {
      TaskState& state = scheduler_.add_task(context_, task);
      state.seconds_per_trial = 0.3 + (8 * state.tuner.best_seconds());
    }
    const auto affordable_count = count_affordable_plans(band_candidate_count);
    reserved_seconds_ = (affordable_count > 1 ? get_reranking_seconds(affordable_count) : 0) +
                        (context_.model.graph.is_dynamic() ? 2 * get_reranking_seconds(kRerankingPlanCount) : 0);
    const TaskScheduler::Measurer measurer{std::bind_front(&ModelTuner::count_affordable_trials, this),
                                           std::bind_front(&ModelTuner::run_batch, this)};
    const StopReason reason = scheduler_.run_tasks(measurer);
    for (TaskState& task : scheduler_.tasks()) {
      const bool has_time = task.seconds_per_trial < scheduler_.get_remaining_seconds();
      if (is_untried(task) && has_time) scheduler_.run_batch(measurer, task, 1);
    }
    return reason;
  }

  [[nodiscard]] aot::Plan load_best_plan(const aot::BandOptions& bands) const {
    aot::Plan plan = load_plan(context_, database_, std::nullopt);
    plan.bands = bands;
    return plan;
  }

  // Compares each task's best schedules again inside the model, where the cache state differs from isolated timing.
  // Returns the plan of the best schedules.
  aot::Plan rerank_in_model(const aot::BandOptions& bands) {
    const double seconds = get_reranking_seconds(kRerankingPlanCount);
    if (seconds == 0 || scheduler_.trial_count() == 0) return load_best_plan(bands);
    std::vector<aot::Plan> plans(kRerankingPlanCount, load_best_plan(bands));
    std::vector<std::vector<Schedule>> candidates;
    for (const TaskState& task : scheduler_.tasks()) candidates.push_back(task.tuner.fill_reranking_plans(plans));
    const std::vector<harness::PlanTimings> times = harness::time_plans(run_, plans, {seconds, kRerankingRoundCount});

    for (const auto& [task, schedules] : std::views::zip(scheduler_.tasks(), candidates)) {
      std::vector<std::vector<double>> samples;
      for (const harness::PlanTimings& timings : std::span(times).first(schedules.size())) {
        samples.push_back(compute_round_means(timings, task.tuner.task().layer_indices));
      }
      if (samples.size() > 1) task.tuner.store_model_trials(schedules, samples);
    }
    aot::Plan best = load_best_plan(bands);
    if (!context_.model.graph.is_dynamic()) return best;
    const bool can_enlarge = get_reranking_seconds(4 * plans.size()) > 0;
    const auto other_times = time_at_other_sizes(run_, plans, can_enlarge, {seconds / 2, kRerankingRoundCount});
    has_generalized_ = prefer_general_schedules(context_.model, plans, times, other_times, best);
    return has_generalized_ ? apply_accuracy_constraint(context_, database_, best) : best;
  }

  // Returns `best`, or the stored plan if that is faster as a whole, and its time. If the model is too slow to time,
  // the time is the sum of the layer times.
  std::pair<aot::Plan, double> select_final_plan(const aot::Plan& best, const std::optional<db::PlanRecord>& stored) {
    std::vector<aot::Plan> plans{best};
    if (stored) plans.push_back(load_plan(context_, database_, stored));
    const double seconds = get_reranking_seconds(plans.size());
    if (seconds == 0) return {plans.front(), scheduler_.get_model_seconds()};
    const auto times = harness::time_plans(run_, plans, {stored ? seconds : 0, kRerankingRoundCount});
    const double max_ratio = has_generalized_ ? 1 / kMaxNominalSlowdown : 0.995;
    const std::size_t index = stored && compute_paired_ratio(times[1].seconds, times[0].seconds) < max_ratio ? 1 : 0;
    return {plans[index], harness::compute_median(times[index].seconds)};
  }

  // Gives `plan` the fastest of the band options that there is time to compare. Returns its new time over its old.
  double select_bands(aot::Plan& plan) {
    const std::vector<aot::BandOptions> candidates = list_band_candidates(context_.model, plan, context_.thread_count);
    std::vector<aot::Plan> plans(count_affordable_plans(candidates.size()), plan);
    if (plans.size() < 2) return 1;
    for (const auto& [candidate, bands] : std::views::zip(plans, candidates)) candidate.bands = bands;
    const auto times = harness::time_plans(run_, plans, {get_reranking_seconds(plans.size()), kRerankingRoundCount});
    double best_ratio = 1;
    for (const auto& [bands, timings] : std::views::zip(candidates, times)) {
      const double ratio = compute_paired_ratio(timings.seconds, times.front().seconds);
      if (ratio >= best_ratio || !is_significantly_faster(timings.seconds, times.front().seconds)) continue;
      best_ratio = ratio;
      plan.bands = bands;
    }
    return best_ratio;
  }

  const TuneContext& context_;
  const TuningOptions& options_;
  db::Database& database_;
  TaskScheduler scheduler_;
  harness::ModelRun run_;
  bool has_generalized_ = false;  // Whether a schedule was preferred for its speed at other sizes.
  double reserved_seconds_ = 0;   // The time for comparing bands, and for timing a dynamic model at other sizes.
};

StopReason estimate_tasks(const TuneContext& context, TaskScheduler& scheduler, double reserved_seconds_per_task) {
  for (const TuningTask& task : extract_tasks(context.model)) scheduler.add_task(context, task);
  const double reserved_seconds = static_cast<double>(scheduler.tasks().size()) * reserved_seconds_per_task;
  double seconds_per_trial = kCompileSeconds;  // The cost of an estimate, which is similar for every task.
  const auto count_affordable_trials = [&](const TaskState& /*task*/) {
    return (scheduler.get_remaining_seconds() - reserved_seconds) / seconds_per_trial;
  };
  const auto run_batch = [&](TaskState& task, int count) {
    scheduler.report_progress("estimating " + get_task_name(context, task));
    const Stopwatch stopwatch;
    TaskTuner::BatchSummary batch = task.tuner.run_batch(count);
    // A GPU estimate differs from the cost model only by the register count, so one successful batch is enough.
    if (context.target.is_gpu() && !task.tuner.get_ranking().empty()) batch.is_task_done = true;
    if (batch.trial_count > 0 && !batch.is_task_done) {
      seconds_per_trial = stopwatch.get_elapsed_seconds() / batch.trial_count;
    }
    return batch;
  };
  return scheduler.run_tasks({count_affordable_trials, run_batch});
}

// Runs a partial check of one layer's kernel, stores it as a trial, and returns its result.
harness::PartialCheckResult check_kernel(const TuneContext& context, harness::Device& emulator, db::Database& database,
                                         std::size_t layer_index, const aot::PlannedLayer& planned) {
  const Workload workload = make_workload(context.model.graph, context.model.layers[layer_index]);
  const harness::PartialCheckResult check =
      harness::LayerBenchmark(context.model, layer_index, context.target, emulator).run_partial_check(planned.kernel);
  db::Trial trial{.key = make_tuning_key(context),
                  .workload = format_workload_key(workload),
                  .schedule = format_schedule_key(planned.schedule),
                  .phase = kPartialCheckPhase,
                  .outcome = harness::to_string(check.outcome),
                  .message = check.message,
                  .kernel_digest = compute_kernel_digest(planned.kernel)};
  if (has_passed(trial)) {
    trial.message = fmt::format("{:.3g}% of the output was checked", 100 * check.checked_fraction);
    trial.seconds = trial.normalized_seconds = estimate_seconds(context, {workload, planned.schedule}, planned.kernel);
  }
  database.add_trials({&trial, 1});
  return check;
}

}  // namespace

TuningResult tune_model(const TuneContext& context, harness::Device& device, db::Database& database,
                        std::span<const Tensor> inputs, const TuningOptions& options) {
  return ModelTuner(context, device, database, inputs, options).run_search();
}

EstimationResult tune_by_estimate(const TuneContext& context, harness::Device* emulator, db::Database& database,
                                  const TuningOptions& options) {
  const bool can_check = emulator != nullptr && emulator->info().find_missing_features(context.target).empty();
  TaskScheduler scheduler(nullptr, database, options);
  TuningResult search;
  if (options.budget_seconds > 0) {
    search.stop_reason = estimate_tasks(context, scheduler, kCompileSeconds + (can_check ? kCheckSeconds : 0));
  }
  search.trial_count = scheduler.trial_count();
  search.failed_trial_count = scheduler.failed_trial_count();

  // The plan is reloaded after new checks, because a failure changes a layer's schedule and a pass changes its label.
  std::map<std::string, double> fractions;  // The checked fraction of each kernel's output, keyed by symbol.
  for (bool has_new_checks = true; std::exchange(has_new_checks, false);) {
    scheduler.report_progress("compiling");
    search.plan = load_plan(context, database, std::nullopt);
    for (const auto& [index, layer] : std::views::enumerate(search.plan)) {
      if (!can_check || fractions.contains(layer.kernel.run.symbol)) continue;
      scheduler.report_progress("checking " + context.model.layers[index].name);
      const harness::PartialCheckResult check = check_kernel(context, *emulator, database, index, layer);
      fractions[layer.kernel.run.symbol] = check.checked_fraction;
      search.failed_trial_count += check.outcome == harness::TrialOutcome::ok ? 0 : 1;
      has_new_checks = true;
    }
  }
  EstimationResult result{search, estimate_plan(context, search.plan), {}};
  for (const aot::PlannedLayer& layer : search.plan) {
    if (const auto node = fractions.extract(layer.kernel.run.symbol)) result.checked_fractions.push_back(node.mapped());
  }
  database.add_plan(make_plan_record(context, search.plan, result.times.seconds.front()));
  return result;
}

}  // namespace hone::search
