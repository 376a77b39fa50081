#include "bundles/batch_selection.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

#include "bundles/protocol.h"
#include "schedules/tensor_cores/search_space.h"

namespace hone::bundles {
namespace {

using search::TaskState;

// The candidate count per task without a trial limit. The strategy gets no feedback within a bundle.
constexpr int kDefaultCandidateCount = 12;
// Extra timeout for a task that has only a predicted time, because the device may be much slower than predicted.
constexpr double kUntriedTimeoutSeconds = 30;

bool has_incumbent(const TaskState& task) { return !task.tuner.get_ranking().empty(); }

class BatchSelector {
 public:
  BatchSelector(const search::TuneContext& context, db::Database& database, const search::TuningOptions& options,
                std::size_t max_code_bytes)
      : context_(context),
        database_(database),
        options_(options),
        scheduler_(nullptr, database, options),
        max_code_bytes_(max_code_bytes),
        batch_{context.target, {context.target.name}} {}

  CandidateBatch select_batch() {
    allocate_budget();
    batch_.model_seconds = scheduler_.get_model_seconds();
    add_plans();
    add_benchmarks(compile_candidates());
    return std::move(batch_);
  }

 private:
  // Sets each task's pending_count, charging each trial's predicted time on the device to the budget.
  void allocate_budget() {
    std::map<const TaskState*, std::ptrdiff_t> available_counts;
    for (const search::TuningTask& task : search::extract_tasks(context_.model)) {
      TaskState& state = scheduler_.add_task(context_, task);
      const int max_count = options_.max_trial_count ? kMaxCandidates - 1 : kDefaultCandidateCount;
      available_counts[&state] = std::ssize(state.tuner.propose_schedules(max_count));
      // A GPU's driver compiles each kernel before running it.
      state.seconds_per_trial = (context_.target.is_gpu() ? 0.6 : 0.03) + search::kConfirmationSeconds +
                                ((search::kConfirmationRoundCount + 3) * state.tuner.best_seconds());
      state.is_required = !has_incumbent(state);
    }
    double remaining_seconds = options_.budget_seconds;
    const auto reserve_trial = [&](TaskState& task, int /*count*/) -> search::TaskTuner::BatchSummary {
      // A task's first candidate also adds the incumbent to the benchmark.
      const double seconds = task.seconds_per_trial * (task.pending_count == 0 && !task.is_required ? 2 : 1);
      if (task.pending_count == available_counts[&task] || seconds > remaining_seconds) return {.is_task_done = true};
      remaining_seconds -= seconds;
      ++task.pending_count;
      task.is_required = false;
      return {.trial_count = 1};
    };
    scheduler_.run_tasks({[](const TaskState& /*task*/) { return 1.0; }, reserve_trial});
  }

  // Adds the kernel's functions to the bundle's code size, and returns its manifest entry.
  Candidate add_kernel(const TaskState& task, const Schedule& schedule, const aot::Kernel& kernel) {
    add_code_size(kernel);
    return {schedule, task.tuner.predict_seconds(schedule), "", search::compute_kernel_digest(kernel)};
  }

  void add_code_size(const aot::Kernel& kernel) {
    for (const aot::CompiledFunction& function : {kernel.run, kernel.pack.value_or(kernel.run)}) {
      if (symbols_.insert(function.symbol).second) code_bytes_ += std::filesystem::file_size(function.object);
    }
  }

  // Adds the current plan and, if the model is fast enough, reranking plans that use up to half of the code size.
  void add_plans() {
    const auto stored = select_plan(search::get_stored_plans(context_, database_), search::make_exact_query(context_));
    const aot::Plan current = search::load_plan(context_, database_, stored);
    for (const aot::PlannedLayer& layer : current) add_code_size(layer.kernel);
    batch_.plans = {current};
    const double reranking_seconds =
        batch_.model_seconds * search::kRerankingPlanCount * (search::kConfirmationRoundCount + 1);
    for (const TaskState& task : scheduler_.tasks()) {
      const std::size_t layer = task.tuner.layer_index();
      const auto has_same_schedule = [&](std::size_t i) { return current[i].schedule == current[layer].schedule; };
      std::size_t plan_count = 1;
      if (reranking_seconds <= search::kMaxRerankingSeconds && 2 * code_bytes_ <= max_code_bytes_ &&
          std::ranges::all_of(task.tuner.task().layer_indices, has_same_schedule)) {
        plan_count = task.tuner.fill_reranking_plans(batch_.plans, current[layer].schedule).size();
      }
      TaskCandidates& candidates = batch_.candidates.tasks.emplace_back();
      candidates.is_default = current[layer].origin == aot::ScheduleOrigin::by_default;
      for (const aot::Plan& plan : std::span(batch_.plans).first(plan_count)) {
        candidates.in_model.push_back(add_kernel(task, plan[layer].schedule, plan[layer].kernel));
      }
    }
  }

  // Returns each task's kernels. Compiles round-robin, so that the code size limit truncates all tasks equally.
  std::vector<std::vector<aot::Kernel>> compile_candidates() {
    auto& tasks = scheduler_.tasks();
    std::vector<std::vector<Schedule>> queues(tasks.size());
    for (const auto& [task, queue] : std::views::zip(tasks, queues)) {
      if (task.pending_count == 0) continue;
      queue = task.tuner.propose_schedules(task.pending_count);
      if (has_incumbent(task)) queue.insert(queue.begin(), task.tuner.get_ranking().front());
    }
    std::vector<std::vector<aot::Kernel>> kernels(tasks.size());
    for (std::size_t round = 0; round < kMaxCandidates && code_bytes_ <= max_code_bytes_; ++round) {
      std::vector<std::size_t> task_indices;
      std::vector<aot::KernelRequest> requests;
      for (std::size_t i = 0; i < queues.size(); ++i) {
        if (round >= queues[i].size()) continue;
        task_indices.push_back(i);
        requests.push_back({tasks[i].tuner.task().workload, queues[i][round]});
      }
      if (requests.empty()) break;
      for (const auto& [i, result] : std::views::zip(task_indices, options_.compile(requests, context_.target))) {
        if (code_bytes_ > max_code_bytes_) break;
        const Schedule& schedule = queues[i][round];
        TaskCandidates& candidates = batch_.candidates.tasks[i];
        if (result.kernel) {
          candidates.standalone.push_back(add_kernel(tasks[i], schedule, *result.kernel));
          kernels[i].push_back(*result.kernel);
        } else {
          candidates.compile_failures.push_back({schedule, tasks[i].tuner.predict_seconds(schedule), result.error});
        }
        if (round > 0 || !has_incumbent(tasks[i])) ++batch_.new_candidate_count;
      }
    }
    return kernels;
  }

  void add_benchmarks(const std::vector<std::vector<aot::Kernel>>& kernels) {
    const auto& tasks = scheduler_.tasks();
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      if (kernels[i].empty()) continue;
      harness::TimingOptions timing = tasks[i].tuner.make_timing_options(search::kConfirmationSeconds);
      if (!has_incumbent(tasks[i])) timing.timeout_seconds += kUntriedTimeoutSeconds;
      batch_.candidates.tasks[i].timeout_seconds = timing.timeout_seconds;
      batch_.benchmarks.push_back({i, tasks[i].tuner.layer_index(), timing, kernels[i]});
    }
    std::ranges::sort(batch_.benchmarks, std::greater(), [&](const TaskBenchmark& benchmark) {
      const TaskState& task = tasks[benchmark.task_index];
      return std::tuple(!has_incumbent(task), task.get_total_seconds(), benchmark.task_index);
    });
  }

  const search::TuneContext& context_;
  const db::Database& database_;
  const search::TuningOptions& options_;
  search::TaskScheduler scheduler_;
  std::size_t max_code_bytes_;
  std::size_t code_bytes_ = 0;
  std::set<std::string> symbols_;
  CandidateBatch batch_;
};

}  // namespace

CandidateBatch select_batch(const search::TuneContext& context, db::Database& database,
                            const search::TuningOptions& options, std::size_t max_code_bytes) {
  // The bundle's GPU is unknown. If it has no tensor cores, the candidates that need them fail there.
  search::TuneContext assumed = context;
  assumed.device_info = assume_tensor_cores(context.device_info);
  return BatchSelector(assumed, database, options, max_code_bytes).select_batch();
}

}  // namespace hone::bundles
