#include "search/task_scheduler.h"

#include <algorithm>
#include <ranges>

#include "support/interrupt.h"

namespace hone::search {

double TaskState::get_total_seconds() const {
  return tuner.best_seconds() * static_cast<double>(tuner.task().layer_indices.size());
}

std::pair<bool, double> TaskState::get_priority() const {
  const int decay = TaskScheduler::kBatchSize + tuner.count_trials() + pending_count;
  return {is_required, get_total_seconds() / (seconds_per_trial * decay * (is_improving ? 1 : 1.5))};
}

TaskState& TaskScheduler::add_task(const TuneContext& context, TuningTask task) {
  return tasks_.emplace_back(TaskTuner(context, std::move(task), device_, database_, options_));
}

StopReason TaskScheduler::run_tasks(const Measurer& measurer) {
  for (;;) {
    auto active = tasks_ | std::views::filter(std::not_fn(&TaskState::is_done));
    if (active.empty()) return StopReason::exhausted;
    if (options_.max_trial_count && trial_count_ >= *options_.max_trial_count) return StopReason::trial_limit;
    TaskState& task = *std::ranges::max_element(active, {}, &TaskState::get_priority);
    const double affordable_count = measurer.count_affordable_trials(task);
    if (affordable_count < 1) return StopReason::budget;
    run_batch(measurer, task, static_cast<int>(std::min<double>(kBatchSize, affordable_count)));
  }
}

void TaskScheduler::run_batch(const Measurer& measurer, TaskState& task, int count) {
  if (options_.max_trial_count) count = std::min(count, *options_.max_trial_count - trial_count_);
  if (count <= 0) return;
  const TaskTuner::BatchSummary batch = measurer.run_batch(task, count);
  trial_count_ += batch.trial_count;
  failed_trial_count_ += batch.failed_trial_count;
  task.is_done = batch.is_task_done;
}

void TaskScheduler::report_progress(const std::string& activity, double model_seconds) const {
  throw_if_interrupted();
  if (!options_.on_progress) return;
  options_.on_progress(
      {stopwatch_.get_elapsed_seconds(), options_.budget_seconds, trial_count_, model_seconds, activity});
}

double TaskScheduler::get_model_seconds() const {
  return std::ranges::fold_left(tasks_ | std::views::transform(&TaskState::get_total_seconds), 0.0, std::plus());
}

double TaskScheduler::get_remaining_seconds() const {
  return options_.budget_seconds - stopwatch_.get_elapsed_seconds();
}

}  // namespace hone::search
