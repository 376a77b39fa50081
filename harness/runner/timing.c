#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "harness/runner/engine.h"
#include "harness/runner/system.h"

// A candidate is pruned when its best time exceeds the best of all candidates by this ratio.
static const double kPruneRatio = 1.25;
// Short runs are noisy and cheap, so a candidate is pruned only after this many short runs.
enum { kMinShortRunsBeforePruning = 3 };

// Interleaving cancels a gradual drift in clock frequency but not a jump, such as thermal throttling, which favors the
// candidates that ran on its faster side. Timing restarts after a jump by this ratio.
static const double kClockJumpRatio = 1.3;
static const double kSecondsBetweenClockChecks = 0.05;

struct candidate_timing {
  bool is_active;
  double best_seconds;
  double spent_seconds;  // Total time used by this candidate, including cache eviction.
  double* samples;       // The step times, indexed by round and then by step.
  int round_count;
};

static void record_sample(const struct workspace* workspace, int index, struct candidate_timing* candidate) {
  const int step_count = runner_programs[index]->run_step_count;
  double* sample = candidate->samples + (size_t)candidate->round_count * (size_t)step_count;
  enter_program(workspace, index);
  const double start = get_monotonic_seconds();
  time_steps(index, sample);
  candidate->spent_seconds += get_monotonic_seconds() - start;
  leave_program(workspace, index);
  candidate->best_seconds = fmin(candidate->best_seconds, sum_values(sample, step_count));
  ++candidate->round_count;
}

// Odd rounds run in reverse order, which cancels a linear drift in clock frequency.
static void run_round(const struct workspace* workspace, struct candidate_timing* candidates, int round) {
  for (int position = 0; position < runner_program_count; ++position) {
    const int index = round % 2 == 0 ? position : runner_program_count - 1 - position;
    if (candidates[index].is_active) record_sample(workspace, index, &candidates[index]);
  }
}

static double get_best_seconds(const struct candidate_timing* candidates) {
  double best = INFINITY;
  for (int i = 0; i < runner_program_count; ++i) best = fmin(best, candidates[i].best_seconds);
  return best;
}

static void prune_slow_candidates(const struct workspace* workspace, struct candidate_timing* candidates) {
  const double limit = kPruneRatio * get_best_seconds(candidates);
  for (int i = 0; i < runner_program_count; ++i) {
    struct candidate_timing* candidate = &candidates[i];
    // One slow run may be an outlier, so a long run needs a second slow sample, which can be the check run.
    const int min_long_runs = workspace->slots[i].check_seconds > limit ? 1 : 2;
    const int min_runs = candidate->best_seconds < kLongRunSeconds ? kMinShortRunsBeforePruning : min_long_runs;
    if (candidate->round_count >= min_runs && candidate->best_seconds > limit) candidate->is_active = false;
  }
}

static bool has_time_budget_left(const struct runner_timing_options* timing,
                                 const struct candidate_timing* candidates) {
  double remaining_seconds = 0;
  for (int i = 0; i < runner_program_count; ++i) {
    if (candidates[i].is_active) remaining_seconds += timing->seconds_per_program - candidates[i].spent_seconds;
  }
  return remaining_seconds > 0;
}

static void clear_samples(struct candidate_timing* candidates) {
  for (int i = 0; i < runner_program_count; ++i) {
    candidates[i].best_seconds = INFINITY;
    candidates[i].spent_seconds = 0;
    candidates[i].round_count = 0;
  }
}

static void print_samples(int index, const struct candidate_timing* candidate) {
  const double* next = candidate->samples;
  for (int round = 0; round < candidate->round_count; ++round) {
    printf("%d", index);
    for (int step = 0; step < runner_programs[index]->run_step_count; ++step) printf(" %.9f", *next++);
    printf("\n");
  }
}

static bool has_clock_jumped(double reference) {
  const double now = measure_reference_seconds(reference * kClockJumpRatio, kSecondsBetweenClockChecks);
  return now > reference * kClockJumpRatio || now < reference / kClockJumpRatio;
}

// Times the passed programs in interleaved rounds. If `reference` points to the reference loop's initial time,
// returns false as soon as the clock frequency has jumped relative to it.
static bool benchmark_interleaved(const struct workspace* workspace, struct candidate_timing* candidates,
                                  const double* reference) {
  const struct runner_timing_options* timing = &workspace->job.timing;
  for (int i = 0; i < runner_program_count; ++i) {
    candidates[i].is_active = workspace->slots[i].check_status == RUNNER_PASSED;
  }
  clear_samples(candidates);
  double last_check_time = get_monotonic_seconds();

  // The first round is a warm-up, unless its runs are too long to need one.
  run_round(workspace, candidates, 0);
  int round = 1;
  if (get_best_seconds(candidates) < kLongRunSeconds) {
    clear_samples(candidates);
    round = 0;
  }
  for (; round < timing->max_rounds; ++round) {
    if (timing->prune_slow_candidates) prune_slow_candidates(workspace, candidates);
    if (round >= timing->min_rounds && !has_time_budget_left(timing, candidates)) break;
    if (reference && get_monotonic_seconds() > last_check_time + kSecondsBetweenClockChecks) {
      if (has_clock_jumped(*reference)) return false;
      last_check_time = get_monotonic_seconds();
    }
    run_round(workspace, candidates, round);
  }
  return !reference || !has_clock_jumped(*reference);
}

void time_programs(const struct workspace* workspace) {
  static const double kWakeUpSeconds = 0.002;  // Time for the worker threads to wake up.
  load_programs();
  struct candidate_timing* candidates = allocate_zeroed((size_t)runner_program_count, sizeof(struct candidate_timing));
  for (int i = 0; i < runner_program_count; ++i) {
    const size_t round_bytes = (size_t)runner_programs[i]->run_step_count * sizeof(double);
    candidates[i].samples = allocate_zeroed((size_t)workspace->job.timing.max_rounds, round_bytes);
  }
  double reference = 0;
  for (int restarts_left = runner_program_count > 1 ? kMaxTimingAttempts - 1 : 0;; --restarts_left) {
    reference = measure_reference_seconds(0, kWakeUpSeconds);
    if (benchmark_interleaved(workspace, candidates, restarts_left > 0 ? &reference : NULL)) break;
  }

  printf("%.9f\n", (reference + measure_reference_seconds(0, 0)) / 2);
  for (int i = 0; i < runner_program_count; ++i) {
    print_samples(i, &candidates[i]);
    free(candidates[i].samples);
  }
  free(candidates);
}
