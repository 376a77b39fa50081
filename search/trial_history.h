#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "harness/benchmark/layer_benchmark.h"
#include "harness/benchmark/model_benchmark.h"
#include "search/tune_context.h"

namespace hone::search {

// The stored values of db::Trial::phase.
inline constexpr const char* kScreenPhase = "screen";            // A candidate's first, short measurement.
inline constexpr const char* kConfirmationPhase = "duel";        // A longer comparison with the incumbent.
inline constexpr const char* kModelPhase = "model";              // A comparison inside the whole model.
inline constexpr const char* kPartialCheckPhase = "spot check";  // An estimated kernel's check under an emulator.

// The time ratio to the incumbent that is recorded for a schedule whose speedup is not statistically significant.
inline constexpr double kUnconfirmedRatio = 1.0001;

// After a change of code version, at most this many of a workload's best schedules are verified before they are needed.
inline constexpr int kMaxVerificationRounds = 2;

// Returns the median ratio of `seconds` to `baseline` over samples of the same round, which cancels clock drift.
double compute_paired_ratio(std::span<const double> seconds, std::span<const double> baseline);

// Returns true if a one-sided sign test at the 2.5% level finds `seconds` smaller than `baseline`.
bool is_significantly_faster(std::span<const double> seconds, std::span<const double> baseline);

// Returns, for each round, the mean time of the layers with `layer_indices`.
std::vector<double> compute_round_means(const harness::PlanTimings& times, std::span<const std::size_t> layer_indices);

// Hashes a kernel's code, constant data and signatures. Its symbol names, which encode the code version, are excluded.
std::string compute_kernel_digest(const aot::Kernel& kernel);

// Recovers the digest of a record that was stored without one, from the kernel that its code version left in the cache.
// Returns an empty string if that kernel has been evicted.
std::string find_cached_digest(const aot::KernelRequest& request, const db::TuningKey& key);

bool has_passed(const db::Trial& trial);

// The results of one workload's schedules under one tuning key. A schedule's result is its latest trial, except that a
// timeout counts only once it has repeated, because suspending the tuner also causes timeouts.
//
// Trials of other code versions are initially *unverified*, and have no effect. When the caller has compiled such a
// schedule, set_kernel_digest restores the trials that measured the same bytes and discards the others. Verification
// is lazy because compiling a whole history would take about as long as the search that produced it.
class TrialHistory {
 public:
  TrialHistory(db::TuningKey key, Workload workload, std::span<const db::Trial> trials);

  void add_trials(std::span<const db::Trial> trials);

  // Converts a batch to trials, without predicted times. The baseline is the first schedule that passed: it keeps its
  // recorded time, and the other times are normalized by their paired ratios to it. Except in kScreenPhase, a schedule
  // ranks ahead of the baseline only if it is significantly faster.
  [[nodiscard]] std::vector<db::Trial> make_trials(std::span<const Schedule> schedules,
                                                   const harness::BatchResult& result, std::string_view phase) const;

  [[nodiscard]] bool is_tried(const Schedule& schedule) const { return results_.contains(schedule); }
  [[nodiscard]] bool has_failed(const Schedule& schedule) const { return is_tried(schedule) && !results_.at(schedule); }
  [[nodiscard]] bool is_partially_checked(const Schedule& schedule) const { return checked_.contains(schedule); }
  // Returns the schedule's normalized time, or nullopt if it failed or is untried.
  [[nodiscard]] std::optional<double> find_seconds(const Schedule& schedule) const;
  // Returns the schedules that passed, fastest first.
  [[nodiscard]] std::vector<Schedule> get_ranking() const;
  [[nodiscard]] int count_schedules() const { return static_cast<int>(results_.size()); }

  [[nodiscard]] bool is_unverified(const Schedule& schedule) const { return unverified_.contains(schedule); }
  // Returns the fastest allowed schedule, verified or not, if it is unverified.
  [[nodiscard]] std::optional<Schedule> find_unverified_best(
      const std::function<bool(const Schedule&)>& is_allowed) const;
  // Records the digest that `schedule` has in this code version, which is empty if it does not compile.
  void set_kernel_digest(const Schedule& schedule, const std::string& digest);
  // Returns the digest from set_kernel_digest or from the schedule's latest trial, or an empty string.
  [[nodiscard]] std::string get_kernel_digest(const Schedule& schedule) const;

 private:
  void apply_trial(const Schedule& schedule, const db::Trial& trial);

  db::TuningKey key_;
  Workload workload_;
  std::map<Schedule, std::optional<double>> results_;
  std::map<Schedule, std::string> digests_;
  std::map<Schedule, std::vector<db::Trial>> unverified_;
  std::set<Schedule> checked_;    // The schedules that passed a partial check.
  std::set<Schedule> timed_out_;  // The schedules whose latest trial is a timeout.
};

// Returns the best measured schedules of similar workloads, or of this workload under other keys, adapted to
// `workload` and sorted by decreasing similarity.
std::vector<Schedule> get_borrowed_schedules(const TuneContext& context, const Workload& workload,
                                             const db::Database& database);

}  // namespace hone::search
