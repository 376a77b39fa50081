#include "search/graph_search.h"

#include <algorithm>
#include <deque>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "harness/benchmark/statistics.h"
#include "rewrite/rewriter.h"
#include "search/layer_costs.h"

namespace hone::search {
namespace {

// The fractions of the budget for tuning the layers that differ, and for timing whole models.
constexpr double kTuningFraction = 0.25;
constexpr double kBenchmarkFraction = 0.1;
constexpr double kMaxBenchmarkSeconds = 10;
constexpr int kBenchmarkRoundCount = 9;
constexpr double kMinGain = 0.005;         // The smallest measurable gain, as a fraction of the model's time.
constexpr double kSignificantGain = 0.05;  // The relative gain that exceeds the typical prediction error.
constexpr std::size_t kMaxProposalCount = 3;
constexpr int kMaxEarlierTrialCount = 12;  // A task with this many recorded trials is not tuned further.
constexpr double kSecondsPerKernel = 0.25;

struct CandidateState {
  CandidateState(rewrite::VariantProposal proposal, const TuneContext& base)
      : variant(rewrite::serialize_variant(proposal.variant)),
        model(std::move(proposal.model)),
        context{model, base.model_name, base.target, base.device_info, base.thread_count, base.math_mode},
        record{std::move(proposal.rules), model.layers.size()} {}

  std::string variant;
  Model model;
  TuneContext context;
  GraphCandidate record;
};

class GraphSearch {
 public:
  GraphSearch(const TuneContext& context, std::span<const rewrite::Rule> user_rules, harness::Device* device,
              db::Database& database, std::span<const Tensor> inputs, const TuningOptions& options)
      : context_(context),
        device_(device),
        database_(database),
        inputs_(inputs),
        options_(options),
        scheduler_(device, database, options),
        rewriter_(context.source->original, user_rules) {}

  GraphSearchReport run_search() {
    scheduler_.report_progress("rewriting");
    const GraphSearchResult& previous = context_.source->search_result;
    add_candidate({.model = make_model(context_.source->original)});
    add_candidate({rewrite::parse_variant(previous.variant), previous.get_applied_rules(), context_.model});
    std::size_t best = candidates_.size() - 1;
    add_proposals(kMaxProposalCount);

    if (candidates_.size() > 1 && device_ != nullptr && can_afford_benchmark()) {
      tune_differing_tasks();
      // The new measurements may favor a combination of rewrites that no candidate has.
      if (scheduler_.trial_count() > 0) add_proposals(1);
      best = benchmark_candidates(best);
    } else if (get_predicted_seconds(find_cheapest_candidate()) <
               (1 - kSignificantGain) * get_predicted_seconds(best)) {
      best = find_cheapest_candidate();
    }

    GraphSearchResult result{
        .variant = candidates_[best].variant,
        .candidates = candidates_ | std::views::transform(&CandidateState::record) | std::ranges::to<std::vector>(),
        .best_index = best,
        .stop_reason = format_saturation(rewriter_.saturation()),
        .notes = {std::from_range, rewriter_.rejections()}};
    return {std::move(result), scheduler_.trial_count(), scheduler_.failed_trial_count()};
  }

 private:
  [[nodiscard]] double get_predicted_seconds(std::size_t i) const { return candidates_[i].record.predicted_seconds; }

  [[nodiscard]] std::size_t find_cheapest_candidate() const {
    return std::ranges::min(std::views::iota(0UZ, candidates_.size()), {},
                            [&](std::size_t index) { return get_predicted_seconds(index); });
  }

  void add_candidate(rewrite::VariantProposal proposal) {
    if (!structure_hashes_.insert(compute_structure_hash(proposal.model)).second) return;
    candidates_.emplace_back(std::move(proposal), context_);
  }

  void add_proposals(std::size_t count) {
    LayerCostModel costs(context_, database_);
    const double max_seconds = (1 - kMinGain) * rewrite::compute_total_cost(candidates_.front().model, std::ref(costs));
    for (rewrite::VariantProposal& proposal : rewriter_.propose_variants(std::ref(costs))) {
      if (proposal.seconds >= max_seconds || count-- == 0) break;
      add_candidate(std::move(proposal));
    }
    for (CandidateState& candidate : candidates_) {
      candidate.record.predicted_seconds = rewrite::compute_total_cost(candidate.model, std::ref(costs));
    }
  }

  // Returns the tasks that occur in some but not all unpruned candidates, each with the first context that has it.
  [[nodiscard]] std::vector<std::pair<const TuneContext*, TuningTask>> find_differing_tasks() const {
    std::map<std::string, std::vector<std::pair<const TuneContext*, TuningTask>>> occurrences;
    std::size_t candidate_count = 0;
    for (const CandidateState& candidate : candidates_) {
      if (candidate.record.is_pruned) continue;
      ++candidate_count;
      for (const TuningTask& task : extract_tasks(candidate.model)) {
        occurrences[task.workload_key].emplace_back(&candidate.context, task);
      }
    }
    std::vector<std::pair<const TuneContext*, TuningTask>> tasks;
    for (const auto& entries : std::views::values(occurrences)) {
      if (entries.size() < candidate_count) tasks.push_back(entries.front());
    }
    return tasks;
  }

  // Returns the predicted time of the minimum number of rounds and one warm-up round.
  [[nodiscard]] double get_min_benchmark_seconds() const {
    double seconds = 0;
    for (const CandidateState& candidate : candidates_) seconds += candidate.record.predicted_seconds;
    return (kBenchmarkRoundCount + 1) * seconds;
  }

  // Only the differing kernels count as a cost, because the common kernels are always compiled.
  [[nodiscard]] bool can_afford_benchmark() const {
    const double compile_seconds = kSecondsPerKernel * static_cast<double>(find_differing_tasks().size());
    return get_min_benchmark_seconds() <= kBenchmarkFraction * options_.budget_seconds &&
           compile_seconds <= kTuningFraction * options_.budget_seconds;
  }

  // Runs one batch of each differing task. The main search reuses the trials of the selected variant's tasks.
  void tune_differing_tasks() {
    const double max_seconds = (1 + kSignificantGain) * get_predicted_seconds(find_cheapest_candidate());
    for (CandidateState& candidate : candidates_) {
      candidate.record.is_pruned = candidate.record.predicted_seconds > max_seconds;
    }
    for (const auto& [context, task] : find_differing_tasks()) {
      TaskState& state = scheduler_.add_task(*context, task);
      state.is_done = state.tuner.count_trials() >= kMaxEarlierTrialCount;
    }
    const Stopwatch stopwatch;
    // The affordable trials are divided equally among the remaining tasks.
    const auto count_affordable_trials = [&](const TaskState& /*task*/) {
      const double elapsed_seconds = stopwatch.get_elapsed_seconds();
      const int trial_count = scheduler_.trial_count();
      const double seconds_per_trial = (elapsed_seconds + (2 * kSecondsPerKernel)) / (trial_count + 1);
      double count = ((kTuningFraction * options_.budget_seconds) - elapsed_seconds) / seconds_per_trial;
      if (options_.max_trial_count)
        count = std::min(count, (kTuningFraction * *options_.max_trial_count) - trial_count);
      const auto task_count = static_cast<double>(std::ranges::count(scheduler_.tasks(), false, &TaskState::is_done));
      return count < 1 ? count : std::max(1.0, count / task_count);
    };
    const auto run_batch = [&](TaskState& task, int count) {
      scheduler_.report_progress("comparing graph variants");
      TaskTuner::BatchSummary batch = task.tuner.run_batch(count);
      if (batch.trial_count > 0 || task.tuner.count_trials() >= kMaxEarlierTrialCount) batch.is_task_done = true;
      return batch;
    };
    scheduler_.run_tasks({count_affordable_trials, run_batch});
  }

  // Times the candidates in interleaved rounds, and returns the fastest one that is significantly faster than
  // `incumbent`, or else `incumbent`.
  std::size_t benchmark_candidates(std::size_t incumbent) {
    scheduler_.report_progress("timing graph variants");
    std::vector<harness::PlannedModel> models;
    models.reserve(candidates_.size());
    for (const CandidateState& candidate : candidates_) {
      models.push_back({candidate.model, load_plan(candidate.context, database_, std::nullopt)});
    }
    const double seconds = std::min(
        {kBenchmarkFraction / 2 * options_.budget_seconds, kMaxBenchmarkSeconds, 25 * get_min_benchmark_seconds()});
    const harness::ModelRun run{context_.model, context_.target, *device_, context_.thread_count, inputs_};
    const std::vector<harness::PlanTimings> times = harness::time_models(run, models, {seconds, kBenchmarkRoundCount});

    const std::vector<double>& baseline = times[incumbent].seconds;
    for (const auto& [candidate, timings] : std::views::zip(candidates_, times)) {
      candidate.record.seconds = harness::compute_median(baseline) * compute_paired_ratio(timings.seconds, baseline);
    }
    std::size_t best = incumbent;
    for (std::size_t i = 0; i < times.size(); ++i) {
      const bool is_faster = candidates_[i].record.seconds < candidates_[best].record.seconds;
      if (is_faster && is_significantly_faster(times[i].seconds, baseline)) best = i;
    }
    return best;
  }

  const TuneContext& context_;
  harness::Device* device_;
  db::Database& database_;
  std::span<const Tensor> inputs_;
  const TuningOptions& options_;
  std::deque<CandidateState> candidates_;  // The candidates, original first. Scheduler tasks point into them.
  TaskScheduler scheduler_;
  rewrite::Rewriter rewriter_;
  std::set<std::string> structure_hashes_;
};

}  // namespace

GraphSearchReport search_graph_variants(const TuneContext& context, std::span<const rewrite::Rule> user_rules,
                                        harness::Device* device, db::Database& database, std::span<const Tensor> inputs,
                                        const TuningOptions& options) {
  return GraphSearch(context, user_rules, device, database, inputs, options).run_search();
}

}  // namespace hone::search
