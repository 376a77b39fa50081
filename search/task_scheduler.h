#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <utility>

#include "search/task_tuner.h"
#include "support/stopwatch.h"

namespace hone::search {

enum class StopReason : std::uint8_t { budget, trial_limit, exhausted };

// A task's tuner, and the inputs of the task's priority.
struct TaskState {
  TaskTuner tuner;
  double seconds_per_trial = 1;
  int pending_count = 0;     // The number of trials that are allocated to the task but not yet measured.
  bool is_required = false;  // If true, the task precedes every task that is not required.
  bool is_improving = true;
  bool is_done = false;

  // Returns the summed time of all the task's layers.
  [[nodiscard]] double get_total_seconds() const;
  [[nodiscard]] std::pair<bool, double> get_priority() const;
};

// Divides a tuning budget among tasks.
//
// The objective is the model's latency, which is the sum of the tasks' total times. The scheduler is greedy: each batch
// of at most kBatchSize trials goes to the task with the largest expected latency reduction per second of tuning,
//
//   priority = total_seconds / (seconds_per_trial * (kBatchSize + trial_count)).
//
// The numerator assumes that tuning saves a similar fraction of any task's time, and the trial count models
// diminishing returns. In the steady state, each task's tuning time is therefore proportional to its contribution to
// the latency. A task whose last batch gained under 1% has its priority divided by 1.5.
//
// The scheduler does not know how a trial is performed. A Measurer supplies the cost and the execution of a batch:
//
//   Caller                 A batch is                         The budget is
//   tune_model             timed on the device                wall time
//   tune_by_estimate       compiled and estimated             wall time
//   search_graph_variants  timed on the device, once a task   a fraction of the wall time
//   bundles::select_batch  one slot reserved in a bundle      the predicted time on the remote device
class TaskScheduler {
 public:
  static constexpr int kBatchSize = 6;

  struct Measurer {
    // Returns the number of the task's trials that fit in the remaining budget. A value below 1 ends the search.
    std::function<double(const TaskState&)> count_affordable_trials;
    // Runs up to `count` trials, and updates the task's priority inputs.
    std::function<TaskTuner::BatchSummary(TaskState&, int count)> run_batch;
  };

  // The arguments are passed to each TaskTuner. The budget starts at construction.
  TaskScheduler(harness::Device* device, db::Database& database, const TuningOptions& options)
      : device_(device), database_(database), options_(options) {}

  TaskState& add_task(const TuneContext& context, TuningTask task);
  // Runs batches until the budget or the trial limit is reached, or every task is done.
  StopReason run_tasks(const Measurer& measurer);
  // Runs one batch of up to `count` trials of `task`, within the trial limit.
  void run_batch(const Measurer& measurer, TaskState& task, int count);

  // Throws Interrupted after Ctrl-C, and otherwise calls TuningOptions::on_progress.
  void report_progress(const std::string& activity, double model_seconds = 0) const;

  [[nodiscard]] double get_model_seconds() const;
  [[nodiscard]] double get_remaining_seconds() const;
  [[nodiscard]] std::deque<TaskState>& tasks() { return tasks_; }
  [[nodiscard]] int trial_count() const { return trial_count_; }
  [[nodiscard]] int failed_trial_count() const { return failed_trial_count_; }

 private:
  harness::Device* device_;
  db::Database& database_;
  const TuningOptions& options_;
  Stopwatch stopwatch_;
  std::deque<TaskState> tasks_;
  int trial_count_ = 0;
  int failed_trial_count_ = 0;
};

}  // namespace hone::search
