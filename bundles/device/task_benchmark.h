#pragma once

#include <stdio.h>

#include "bundles/device/batch_config.h"
#include "harness/runner/system.h"
#include "support/cores/affinity.h"

struct program_result {
  struct process_status status;
  char last_error_line[400];  // The last line that the program wrote to stderr.
};

// Runs `program`, under `emulator` unless that is NULL, and kills it when get_monotonic_seconds() reaches `deadline`.
struct program_result run_program(const char* emulator, const char* program, double deadline);
bool has_succeeded(const struct program_result* result);

// The settings that all tasks of one run share.
struct run_context {
  const char* emulator;  // The emulator program, or NULL for native execution.
  int program_count;     // Number of programs in the variant's runner.
  int thread_count;
  const hone_core_set* cores;  // The affinity mask that timings require, or NULL.
  double deadline;
  FILE* results;
};

struct task_report {
  struct program_result result;  // Result of the last runner process. The task has results only if it succeeded.
  int failed_count;              // Number of candidates that failed.
  struct error_stats errors;     // Errors of candidate 0 against the reference.
  double seconds;                // Median time of candidate 0, or 0 if it was not timed.
};

// Runs `task` in its directory and appends its lines to the results.
struct task_report benchmark_task(const struct run_context* context, const struct batch_task* task);
