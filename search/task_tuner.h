#pragma once

#include <functional>
#include <memory>

#include "search/accuracy.h"
#include "search/strategy.h"

namespace hone::search {

// The minimum time and round count that a confirmation gives each schedule.
inline constexpr double kConfirmationSeconds = 0.05;
inline constexpr int kConfirmationRoundCount = 9;

// The number of plans that reranking compares inside the whole model, and its time limit.
inline constexpr std::size_t kRerankingPlanCount = 4;
inline constexpr double kMaxRerankingSeconds = 16;

using CompileFunction =
    std::function<std::vector<aot::CompileResult>(std::span<const aot::KernelRequest>, const Target&)>;

struct TuningProgress {
  double elapsed_seconds = 0;
  double budget_seconds = 0;
  int trial_count = 0;
  double model_seconds = 0;  // The sum of the layers' best or predicted times, or 0 before the first trial.
  std::string activity;      // The name of the layer being tuned, or of the current stage.
};

struct TuningOptions {
  double budget_seconds = 300;
  std::optional<int> max_trial_count{};
  std::uint64_t seed = 0;
  StrategyKind strategy = StrategyKind::guided;
  std::function<void(const TuningProgress&)> on_progress{};
  double model_tolerance = harness::kModelTolerance;
  CompileFunction compile = aot::compile_kernels;
};

// Searches the schedules of one tuning task.
class TaskTuner {
 public:
  // If `device` is null, candidates are estimated instead of measured. The references must outlive the tuner.
  TaskTuner(const TuneContext& context, TuningTask task, harness::Device* device, db::Database& database,
            const TuningOptions& options);

  struct BatchSummary {
    int trial_count = 0;
    int failed_trial_count = 0;
    bool has_improved = false;
    bool is_task_done = false;  // True if the task needs no further batch.
  };

  // Screens up to `count` new candidates against the incumbent, confirms those that appear faster, and stores all
  // trials. If a candidate has valid trials from another code version, restores those trials and measures nothing.
  BatchSummary run_batch(int count);

  // Returns up to `count` untried schedules, highest priority first, without measuring them.
  std::vector<Schedule> propose_schedules(int count);
  [[nodiscard]] harness::TimingOptions make_timing_options(double seconds_per_candidate) const;

  // Returns the allowed schedules that passed, fastest first.
  [[nodiscard]] std::vector<Schedule> get_ranking() const;

  // Gives this task's layers in plans[i] the i-th reranking candidate, appends copies of plans[0] as needed, and
  // returns the candidates: `first` if given, the incumbent, the default, and the next fastest. The default is included
  // because isolated timing can favor a whole family of schedules that is slower inside the model. So is an
  // unpaired schedule, because the model's activations can fail the guard of a paired one.
  std::vector<Schedule> fill_reranking_plans(std::vector<aot::Plan>& plans,
                                             const std::optional<Schedule>& first = {}) const;
  // Stores the results of reranking. seconds[i] holds the samples of schedules[i], and the incumbent is first.
  void store_model_trials(std::span<const Schedule> schedules, std::span<const std::vector<double>> seconds);

  // The time of one layer: the incumbent's, or the cost model's prediction while there is no incumbent.
  [[nodiscard]] double best_seconds() const { return best_seconds_; }
  [[nodiscard]] const TuningTask& task() const { return task_; }
  [[nodiscard]] std::size_t layer_index() const { return layer_index_; }
  [[nodiscard]] int count_trials() const { return history_.count_schedules(); }
  [[nodiscard]] double predict_seconds(const Schedule& schedule) const;

 private:
  SearchStrategy& get_strategy();
  [[nodiscard]] std::vector<aot::KernelRequest> make_requests(std::span<const Schedule> schedules) const;
  std::vector<aot::CompileResult> compile_schedules(std::span<const Schedule> schedules);
  bool restore_trials(std::vector<Schedule> schedules);
  std::vector<db::Trial> measure_schedules(std::span<const Schedule> schedules, const char* phase);
  void store_trials(std::vector<db::Trial> trials);
  void update_best_seconds();

  const TuneContext& context_;
  TuningTask task_;
  harness::Device* device_;
  db::Database& database_;
  const TuningOptions& options_;
  TrialHistory history_;
  std::size_t layer_index_ = 0;  // The index of the timed layer, whose weights allow the most algorithms.
  std::function<bool(const Schedule&)> is_allowed_;
  std::vector<Schedule> ranked_;
  Schedule default_;
  double best_seconds_ = 0;
  std::unique_ptr<SearchStrategy> strategy_;
  std::unique_ptr<harness::LayerBenchmark> benchmark_;
};

}  // namespace hone::search
