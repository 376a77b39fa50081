#include "search/task_tuner.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "generators/weight_matrix.h"
#include "schedules/cost_model.h"
#include "schedules/search_space.h"
#include "search/plan_loading.h"
#include "search/time_estimation.h"

namespace hone::search {
namespace {

constexpr double kScreenSeconds = 0.015;
constexpr int kScreenRoundCount = 2;

// If the weights exceed half of the last-level cache, every inference loads each layer's weights from memory.
bool has_cold_weights(const TuneContext& context) {
  std::size_t bytes = 0;
  for (const Value& value : context.model.graph.values) bytes += value.constant ? value.constant->bytes().size() : 0;
  return bytes > (context.target.is_gpu() ? context.device_info.l2_bytes : context.device_info.l3_bytes) / 2;
}

}  // namespace

TaskTuner::TaskTuner(const TuneContext& context, TuningTask task, harness::Device* device, db::Database& database,
                     const TuningOptions& options)
    : context_(context),
      task_(std::move(task)),
      device_(device),
      database_(database),
      options_(options),
      history_(make_tuning_key(context), task_.workload,
               database.get_trials(make_tuning_key(context), task_.workload_key)),
      ranked_(
          rank_schedules(task_.workload, context.target, context.device_info, context.thread_count, context.math_mode)),
      default_(ranked_.front()) {
  const auto compute_norm = [&](std::size_t layer) {
    return generators::compute_max_filter_norm(context.model.graph, context.model.layers[layer]);
  };
  layer_index_ = std::ranges::min(task_.layer_indices, {}, compute_norm);
  is_allowed_ = [&context, &layer = context.model.layers[layer_index_], workload = task_.workload,
                 norm = compute_norm(layer_index_)](const Schedule& schedule) {
    return is_legal(workload, schedule, context.target, context.math_mode) &&
           is_within_limits(workload, schedule, context.device_info) &&
           is_valid_for_layer(context.model.graph, layer, workload, schedule, norm);
  };
  for (int round = 0; round < kMaxVerificationRounds; ++round) {
    if (const auto schedule = history_.find_unverified_best(is_allowed_)) restore_trials({*schedule});
  }
  update_best_seconds();
}

TaskTuner::BatchSummary TaskTuner::run_batch(int count) {
  std::vector<Schedule> schedules = get_strategy().propose_schedules(history_, count);
  if (schedules.empty()) return {.is_task_done = true};
  if (restore_trials(schedules)) return {};

  BatchSummary batch{.trial_count = static_cast<int>(schedules.size())};
  const std::vector<Schedule> ranking = get_ranking();
  if (!ranking.empty()) schedules.insert(schedules.begin(), ranking.front());
  std::vector<db::Trial> trials = measure_schedules(schedules, kScreenPhase);
  if (!ranking.empty()) trials.front().phase = kConfirmationPhase;
  batch.failed_trial_count =
      static_cast<int>(std::ranges::count_if(std::span(trials).last(batch.trial_count), std::not_fn(has_passed)));

  // The first schedule that passed is the incumbent, and the faster schedules are its challengers.
  std::vector<Schedule> challengers;
  double incumbent_seconds = 0;
  for (const auto& [schedule, trial] : std::views::zip(schedules, trials)) {
    if (!has_passed(trial) || (!challengers.empty() && trial.normalized_seconds >= incumbent_seconds)) continue;
    if (challengers.empty()) incumbent_seconds = trial.normalized_seconds;
    challengers.push_back(schedule);
  }
  if (challengers.size() > 1) trials.append_range(measure_schedules(challengers, kConfirmationPhase));
  const double previous_seconds = best_seconds_;
  store_trials(std::move(trials));
  batch.has_improved = ranking.empty() || best_seconds_ < 0.99 * previous_seconds;
  return batch;
}

std::vector<Schedule> TaskTuner::propose_schedules(int count) {
  for (;;) {
    std::vector<Schedule> schedules = get_strategy().propose_schedules(history_, count);
    if (!restore_trials(schedules)) return schedules;
  }
}

harness::TimingOptions TaskTuner::make_timing_options(double seconds_per_candidate) const {
  return {.thread_count = context_.thread_count,
          .cold_weights = has_cold_weights(context_),
          .seconds_per_candidate = seconds_per_candidate,
          .min_rounds = seconds_per_candidate < kConfirmationSeconds ? kScreenRoundCount : kConfirmationRoundCount,
          .timeout_seconds = 2 + (50 * context_.thread_count * best_seconds_)};
}

std::vector<Schedule> TaskTuner::get_ranking() const {
  return history_.get_ranking() | std::views::filter(is_allowed_) | std::ranges::to<std::vector>();
}

// The plans are only timed, so a candidate need not be exact for the weights of every layer.
std::vector<Schedule> TaskTuner::fill_reranking_plans(std::vector<aot::Plan>& plans,
                                                      const std::optional<Schedule>& first) const {
  std::vector<Schedule> schedules = get_ranking();
  if (!schedules.empty())
    std::ranges::stable_partition(schedules | std::views::drop(1),
                                  [&](const Schedule& schedule) { return schedule == default_; });
  if (first) {
    std::erase(schedules, *first);
    schedules.insert(schedules.begin(), *first);
  }
  // The guard's cost and a sparse product's gain depend on the real activations, so the plans include an alternative to
  // each.
  const auto include_best = [&](const auto& predicate) {
    const auto best = std::ranges::find_if(schedules, predicate, [](const Schedule& s) { return get_algorithm(s); });
    if (best != schedules.end() && std::cmp_greater_equal(best - schedules.begin(), kRerankingPlanCount))
      schedules[kRerankingPlanCount - 1] = *best;
  };
  if (!task_.workload.is_quantized()) include_best(std::not_fn(&GemmAlgorithm::mixes_channels));
  include_best(&GemmAlgorithm::is_sparse);
  include_best(std::not_fn(&GemmAlgorithm::is_sparse));
  schedules.resize(std::min(schedules.size(), kRerankingPlanCount));

  std::vector<Schedule> candidates;
  for (const auto& [schedule, result] :
       std::views::zip(schedules, aot::compile_kernels(make_requests(schedules), context_.target))) {
    if (!result.kernel) continue;
    if (plans.size() == candidates.size()) plans.push_back(plans.front());
    for (const std::size_t layer : task_.layer_indices) {
      plans[candidates.size()][layer] = {schedule, aot::ScheduleOrigin::measured, *result.kernel};
    }
    candidates.push_back(schedule);
  }
  return candidates;
}

void TaskTuner::store_model_trials(std::span<const Schedule> schedules, std::span<const std::vector<double>> seconds) {
  harness::BatchResult result;
  for (const std::vector<double>& samples : seconds) result.candidates.push_back({.seconds = samples});
  store_trials(history_.make_trials(schedules, result, kModelPhase));
}

double TaskTuner::predict_seconds(const Schedule& schedule) const {
  const CostModel cost_model(context_.target, context_.device_info, context_.thread_count);
  return cost_model.estimate_seconds(task_.workload, schedule);
}

// The strategy is created on first use, so that it can borrow from the tasks that were tuned earlier in this run.
SearchStrategy& TaskTuner::get_strategy() {
  if (!strategy_) {
    const std::vector<Schedule> borrowed = get_borrowed_schedules(context_, task_.workload, database_);
    strategy_ = make_strategy(options_.strategy, {context_, task_.workload, std::move(ranked_), borrowed, is_allowed_},
                              options_.seed);
  }
  return *strategy_;
}

std::vector<aot::KernelRequest> TaskTuner::make_requests(std::span<const Schedule> schedules) const {
  const auto make_request = [&](const Schedule& schedule) { return aot::KernelRequest{task_.workload, schedule}; };
  return schedules | std::views::transform(make_request) | std::ranges::to<std::vector>();
}

std::vector<aot::CompileResult> TaskTuner::compile_schedules(std::span<const Schedule> schedules) {
  std::vector<aot::CompileResult> results = options_.compile(make_requests(schedules), context_.target);
  for (const auto& [schedule, result] : std::views::zip(schedules, results)) {
    history_.set_kernel_digest(schedule, result.kernel ? compute_kernel_digest(*result.kernel) : "");
  }
  return results;
}

// Compiles those of `schedules` that have unverified trials, and returns true if any kernel is unchanged.
bool TaskTuner::restore_trials(std::vector<Schedule> schedules) {
  std::erase_if(schedules, [&](const Schedule& schedule) { return !history_.is_unverified(schedule); });
  if (schedules.empty()) return false;
  const int previous_count = count_trials();
  compile_schedules(schedules);
  update_best_seconds();
  return count_trials() > previous_count;
}

std::vector<db::Trial> TaskTuner::measure_schedules(std::span<const Schedule> schedules, const char* phase) {
  const std::vector<aot::CompileResult> compiled = compile_schedules(schedules);
  if (device_ == nullptr) {
    return history_.make_trials(schedules, estimate_batch(context_, make_requests(schedules), compiled), phase);
  }
  std::vector<aot::Kernel> kernels;
  for (const aot::CompileResult& entry : compiled) {
    if (entry.kernel) kernels.push_back(*entry.kernel);
  }
  if (!benchmark_) {
    benchmark_ = std::make_unique<harness::LayerBenchmark>(context_.model, layer_index_, context_.target, *device_);
  }
  const double seconds = std::string_view(phase) == kScreenPhase ? kScreenSeconds : kConfirmationSeconds;
  harness::BatchResult result;
  if (!kernels.empty()) result = benchmark_->measure_kernels(kernels, make_timing_options(seconds));
  for (const auto& [index, entry] : std::views::enumerate(compiled)) {
    if (entry.kernel) continue;
    result.candidates.insert(result.candidates.begin() + index, {harness::TrialOutcome::compile_failed, entry.error});
  }
  return history_.make_trials(schedules, result, phase);
}

void TaskTuner::store_trials(std::vector<db::Trial> trials) {
  for (db::Trial& trial : trials) {
    trial.predicted_seconds = predict_seconds(parse_schedule(nlohmann::json::parse(trial.schedule), task_.workload));
  }
  database_.add_trials(trials);
  history_.add_trials(trials);
  update_best_seconds();
}

void TaskTuner::update_best_seconds() {
  const std::vector<Schedule> ranking = get_ranking();
  best_seconds_ = ranking.empty() ? predict_seconds(default_) : history_.find_seconds(ranking.front()).value_or(0);
}

}  // namespace hone::search
