#pragma once

#include "harness/runner/values.h"

// The host and the runner communicate through files in the runner's directory, which hold arrays of the types below:
//   job, kIosFile, slots, constants    every operation
//   input-N                            the bytes of input N, unless `has_random_inputs` is set
//   sample, expected                   check: int64 indices of the sampled output pixels, and their reference values
//   digests-N                          check: compute_digest of each output block of program N
//   kDumpRangesFile, dump              dump: the ranges to copy, and the copied bytes
//   task-ranges                        partial check: the tasks to run
//   written-ranges-N, written-bytes-N  partial check: the output ranges that run N (0 or 1) accessed, and their bytes
// Timing prints the reference loop's seconds (0 on a GPU), then one line per sample with the program's index and the
// seconds of each step.
static const char* const kIosFile = "ios";
static const char* const kDumpRangesFile = "dump-ranges";

static const int kExitEnvironmentError = 3;  // The machine failed, for example because its disk or memory is full.
static const int kExitKernelRejected = 4;    // The GPU driver cannot compile or launch a kernel.
static const int kExitKernelFault = 5;       // A GPU kernel faulted.

// The timeout for a GPU driver to compile one function.
static const double kCompileTimeoutSeconds = 600;

// Interleaved timing restarts after a jump in clock frequency, up to this number of attempts in total.
static const int kMaxTimingAttempts = 3;

struct runner_timing_options {
  double seconds_per_program;
  int32_t min_rounds;
  int32_t max_rounds;
  bool cold_weights;
  bool prune_slow_candidates;
};

// The parameters for checking a layer's candidates. `pixel_bytes` is 0 if the programs are whole models.
struct runner_check_options {
  double tolerance;  // The upper bound on get_relative_error.
  uint64_t pixel_bytes;
  uint64_t pixel_stride_bytes;  // Distance between output pixels. The padding between them must stay unwritten.
  uint64_t block_bytes;
  uint64_t trusted_digest;  // Digest of the block digests of an output that has passed, or 0.
  bool is_all_finite;       // Whether the reference output is free of infinities and NaNs.
};

enum runner_operation {  // NOLINT(performance-enum-size): C17 cannot set an underlying type.
  RUNNER_CHECK_AND_TIME,
  RUNNER_DUMP,
  RUNNER_PARTIAL_CHECK,
};

struct runner_job {
  int32_t operation;
  int32_t thread_count;
  bool has_random_inputs;  // Whether fill_random_values fills input N with seed N.
  double timeout_seconds;  // A run that exceeds this timeout terminates the process with SIGALRM.
  struct runner_check_options check;
  struct runner_timing_options timing;
};

struct runner_io {
  uint64_t bytes;
  bool is_input;
  element_type type;
  struct random_range range;  // The range of an input if `has_random_inputs` is set.
};

enum runner_check_status {  // NOLINT(performance-enum-size): C17 cannot set an underlying type.
  RUNNER_UNCHECKED,
  RUNNER_PASSED,
  RUNNER_EXCLUDED,
  RUNNER_OUT_OF_BOUNDS_WRITE,
  RUNNER_INPUT_MODIFIED,
  RUNNER_MISMATCH,
  RUNNER_NOT_FINITE,
  RUNNER_NONDETERMINISTIC,
};

// The state of one program. The runner updates it in the memory-mapped file, so it survives a crash.
struct runner_slot {
  int32_t check_status;  // The runner checks RUNNER_UNCHECKED programs and times RUNNER_PASSED ones.
  bool is_running;
  uint64_t overread_bytes;
  uint64_t memory_bytes;  // Scratch plus packed weights of a layer's candidate, or 0 for a model. The runner sets it.
  double check_seconds;   // Duration of the last check run, or 0.
  struct error_stats errors;
};

// A byte range to copy to the dump after `step` has run. Ranges are sorted by step.
struct runner_dump_range {
  int32_t step;
  int32_t region;
  uint64_t offset;
  uint64_t bytes;
  uint64_t dump_offset;
};

struct runner_task_range {
  int32_t first;
  int32_t end;
};

struct runner_written_range {
  uint64_t offset;
  uint64_t bytes;
};

// Returns the byte that fills memory before the first or the second check run. As a float, the first poison is NaN
// and the second is a very large number, which a max operation cannot discard as it may discard NaN.
static inline int get_poison_byte(element_type type, bool is_first_run) {
  if (type == ELEMENT_F32) return is_first_run ? 0xFF : 0x7E;
  if (type == ELEMENT_F16) return is_first_run ? 0xFF : 0x7B;
  return is_first_run ? 0xA5 : 0x5A;
}

// Returns the index of the candidate that caused the runner to terminate, or -1 if no candidate is at fault. The host
// and a bundle's batch driver both apply this rule. The running candidate is at fault for a crash or a timeout. It is
// at fault for memory exhaustion (kExitEnvironmentError, or `is_killed` by a SIGKILL that is not a timeout) only if
// another remaining candidate needs less memory; otherwise the machine has too little memory for any of them.
static inline int find_faulty_candidate(const struct runner_slot* slots, int count, int exit_code, bool is_killed) {
  int running = 0;
  while (running < count && !slots[running].is_running) ++running;
  if (running == count) return -1;
  if (exit_code != kExitEnvironmentError && !is_killed) return running;
  for (int i = 0; i < count; ++i) {
    const bool is_remaining = slots[i].check_status == RUNNER_UNCHECKED || slots[i].check_status == RUNNER_PASSED;
    if (is_remaining && slots[i].memory_bytes < slots[running].memory_bytes) return running;
  }
  return -1;
}
