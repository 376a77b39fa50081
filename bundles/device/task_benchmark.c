#include "bundles/device/task_benchmark.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bundles/device/constants_spec.h"

struct task_state {
  const struct run_context* context;
  const struct batch_task* task;
  struct runner_slot* slots;  // The slots of all the runner's programs; `candidates` points to this task's.
  struct runner_slot* candidates;
  enum candidate_outcome outcomes[kMaxCandidates];
  struct program_result crashes[kMaxCandidates];
};
struct program_result run_program(const char* emulator, const char* program, double deadline) {
  const double timeout_seconds = deadline - get_monotonic_seconds();
  if (timeout_seconds <= 0) return (struct program_result){.status = {.has_timed_out = true}};
  char* const arguments[] = {(char*)emulator, (char*)program, NULL};
  fflush(NULL);
  struct program_result result = {run_subprocess(emulator ? arguments : arguments + 1, timeout_seconds, 0, NULL)};
  if (result.status.has_timed_out) return result;
  char* text = read_text_file("stderr");
  for (size_t end = strlen(text); end > 0 && text[end - 1] == '\n';) text[--end] = '\0';
  const char* line = strrchr(text, '\n');
  snprintf(result.last_error_line, sizeof result.last_error_line, "%s", line ? line + 1 : text);
  free(text);
  return result;
}

bool has_succeeded(const struct program_result* result) {
  return !result->status.has_timed_out && result->status.signal == 0 && result->status.exit_code == 0;
}

static void write_constants(void) {
  char* specs = read_text_file(kConstantsSpecFile);
  const char* end = specs + get_file_size(kConstantsSpecFile);
  uint64_t bytes = 0;
  memcpy(&bytes, specs, sizeof bytes);
  char* pool = allocate_zeroed(bytes, 1);
  struct constant_spec spec;
  for (const char* next = specs + sizeof bytes; next < end; next += sizeof spec + spec.payload_bytes) {
    memcpy(&spec, next, sizeof spec);
    generate_constant(pool + spec.offset, &spec, (const uint8_t*)next + sizeof spec);
  }
  write_bytes("constants", pool, bytes);
  free(pool);
  free(specs);
}

static void exclude_candidate(struct task_state* state, int index, enum candidate_outcome outcome) {
  state->outcomes[index] = outcome;
  state->candidates[index].check_status = RUNNER_EXCLUDED;
  state->candidates[index].is_running = false;
}

// Restarts the runner each time a candidate terminates it. A candidate is excluded for a timeout only if the timeout
// repeats, because suspending the process also causes one.
static struct program_result supervise_runner(struct task_state* state, enum runner_operation operation) {
  struct runner_job job = state->task->job;
  job.operation = operation;
  job.thread_count = state->context->thread_count;
  if (state->context->emulator) {
    job.timeout_seconds = 0;
    job.timing = (struct runner_timing_options){.min_rounds = 1, .max_rounds = 1};
  }
  write_bytes("job", &job, sizeof job);
  char runner[32];
  snprintf(runner, sizeof runner, "../runner-%d", state->task->variant);
  const size_t bytes = (size_t)state->context->program_count * sizeof(struct runner_slot);
  bool has_timed_out[kMaxCandidates] = {};
  for (;;) {
    struct runner_slot initial_slots[kMaxCandidates];
    memcpy(initial_slots, state->candidates, (size_t)state->task->candidate_count * sizeof *initial_slots);
    write_bytes("slots", state->slots, bytes);
    const struct program_result result = run_program(state->context->emulator, runner, state->context->deadline);
    read_bytes("slots", state->slots, bytes);
    const int faulty = find_faulty_candidate(state->candidates, state->task->candidate_count, result.status.exit_code,
                                             result.status.signal == SIGKILL);
    if (result.status.has_timed_out || faulty < 0) return result;
    if (result.status.signal == SIGALRM && !has_timed_out[faulty]) {
      has_timed_out[faulty] = true;
      state->candidates[faulty] = initial_slots[faulty];
      continue;
    }
    state->crashes[faulty] = result;
    exclude_candidate(state, faulty, CANDIDATE_TERMINATED);
    if (operation == RUNNER_DUMP) return (struct program_result){0};
  }
}

// Quantized kernels must agree on every byte, including those outside the sample. The reference evaluator is not on
// the device, so only the digest of a strict majority is accepted. Returns whether any candidate was excluded.
static bool reject_minority_digests(struct task_state* state) {
  const int count = state->task->candidate_count;
  uint64_t digests[kMaxCandidates] = {0};
  bool has_digest[kMaxCandidates] = {0};
  int digest_count = 0;
  for (int i = 0; i < count; ++i) {
    const char* path = format_indexed_name("digests", state->task->first_program + i);
    has_digest[i] = state->candidates[i].check_status == RUNNER_PASSED && access(path, F_OK) == 0;
    if (has_digest[i]) read_bytes(path, &digests[i], sizeof digests[i]);
    digest_count += has_digest[i];
  }
  bool has_excluded = false;
  for (int i = 0; i < count; ++i) {
    int match_count = 0;
    for (int other = 0; other < count; ++other) match_count += has_digest[other] && digests[other] == digests[i];
    if (!has_digest[i] || 2 * match_count > digest_count) continue;
    exclude_candidate(state, i, CANDIDATE_MINORITY_DIGEST);
    has_excluded = true;
  }
  return has_excluded;
}

static struct program_result benchmark_layer(struct task_state* state) {
  for (int i = 0; i < state->task->candidate_count; ++i) state->candidates[i].check_status = RUNNER_UNCHECKED;
  const struct program_result result = supervise_runner(state, RUNNER_CHECK_AND_TIME);
  if (!has_succeeded(&result) || !reject_minority_digests(state)) return result;
  // An incorrect but fast kernel may have caused correct ones to be pruned, so the timing is repeated.
  return supervise_runner(state, RUNNER_CHECK_AND_TIME);
}

// Compares the model outputs, which are consecutive in the dump, and stores the worst output's errors in `slot`.
static void compare_outputs(struct runner_slot* slot, double tolerance) {
  char* dump = read_text_file("dump");
  char* expected = read_text_file("expected");
  const struct runner_io* ios = map_shared_file(kIosFile);
  size_t offset = 0;
  for (size_t i = 0; i < get_file_size(kIosFile) / sizeof *ios && slot->check_status == RUNNER_PASSED; ++i) {
    if (ios[i].is_input) continue;
    const element_type type = ios[i].type;
    struct error_stats errors = {0};
    compare_values(&errors, dump + offset, expected + offset, 0, (int64_t)(ios[i].bytes / get_element_bytes(type)),
                   type);
    if (get_relative_error(&errors) > (is_float_element(type) ? tolerance : 0)) slot->check_status = RUNNER_MISMATCH;
    if (slot->check_status != RUNNER_PASSED || get_relative_error(&errors) >= get_relative_error(&slot->errors)) {
      slot->errors = errors;
    }
    offset += round_up(ios[i].bytes, sizeof(int64_t));
  }
  free(expected);
  free(dump);
}

// Candidate 0 is the plan that a library would use, and is checked and timed. The other plans are only timed.
static struct program_result benchmark_model(struct task_state* state) {
  state->candidates[0].check_status = RUNNER_PASSED;
  if (access("expected", F_OK) == 0) {
    const struct program_result result = supervise_runner(state, RUNNER_DUMP);
    if (!has_succeeded(&result)) return result;
    if (state->outcomes[0] == CANDIDATE_CHECKED) compare_outputs(state->candidates, state->task->job.check.tolerance);
    remove("dump");
  }
  const int status = state->candidates[0].check_status;
  for (int i = 1; i < state->task->candidate_count; ++i) state->candidates[i].check_status = status;
  return supervise_runner(state, RUNNER_CHECK_AND_TIME);
}

static void print_candidate(const struct task_state* state, int index) {
  const struct program_result* crash = &state->crashes[index];
  const struct error_stats* errors = &state->candidates[index].errors;
  fprintf(state->context->results, "entrant %d %d %d %d %" PRId64 " %" PRId64 " %" PRId64 " %.9g %.9g %.9g %.9g %s\n",
          state->outcomes[index], state->candidates[index].check_status, crash->status.signal, crash->status.exit_code,
          errors->element_count, errors->equal_count, errors->worst_index, errors->worst_actual, errors->worst_expected,
          errors->max_error, errors->max_magnitude, crash->last_error_line);
}

static int compare_doubles(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

// Copies the runner's samples to the results, and returns the median time of candidate 0.
static double print_samples(const struct task_state* state) {
  char* text = read_text_file("stdout");
  double* samples = allocate_zeroed((size_t)state->task->job.timing.max_rounds, sizeof(double));
  int count = 0;
  const char* reference = strtok(text, "\n");
  fprintf(state->context->results, "reference %s\n", reference ? reference : "0");
  for (char* line = strtok(NULL, "\n"); line; line = strtok(NULL, "\n")) {
    const long index = strtol(line, &line, 10) - state->task->first_program;
    fprintf(state->context->results, "sample %ld%s\n", index, line);
    if (index != 0 || count == state->task->job.timing.max_rounds) continue;
    for (const char* previous = NULL; line != previous;) {
      previous = line;
      samples[count] += strtod(line, &line);
    }
    ++count;
  }
  qsort(samples, (size_t)count, sizeof(double), compare_doubles);
  const double median = count > 0 ? (samples[(count - 1) / 2] + samples[count / 2]) / 2 : 0;
  free(samples);
  free(text);
  return median;
}

struct task_report benchmark_task(const struct run_context* context, const struct batch_task* task) {
  const double start = get_monotonic_seconds();
  const char* directory = task->layer == kWholeModel ? "model" : format_indexed_name("layer", task->layer);
  if (chdir(directory) != 0) fail_with_errno("enter", directory);
  write_constants();
  struct task_state state = {context, task,
                             allocate_zeroed((size_t)context->program_count, sizeof(struct runner_slot))};
  state.candidates = state.slots + task->first_program;
  for (int i = 0; i < context->program_count; ++i) state.slots[i].check_status = RUNNER_EXCLUDED;
  for (int i = 0; i < task->candidate_count; ++i) state.candidates[i].overread_bytes = task->overread_bytes[i];

  struct task_report report = {task->layer == kWholeModel ? benchmark_model(&state) : benchmark_layer(&state)};
  if (has_succeeded(&report.result)) {
    fprintf(context->results, "race %d %.3f\n", task->layer, get_monotonic_seconds() - start);
    for (int i = 0; i < task->candidate_count; ++i) {
      print_candidate(&state, i);
      report.failed_count += state.candidates[i].check_status != RUNNER_PASSED;
    }
    report.errors = state.candidates[0].errors;
    report.seconds = print_samples(&state);
  }
  free(state.slots);
  remove("constants");
  if (chdir("..") != 0) fail_with_errno("leave", "the task directory");
  return report;
}
