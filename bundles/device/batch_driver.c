// Usage: batch_driver [EMULATOR]
// Runs a bundle's tasks in the directory that bundles/device/batch_config.h describes, and writes ../results.txt.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "bundles/device/task_benchmark.h"
#include "harness/runner/system.h"
#include "runtime/cpu_features.h"
#include "runtime/topology.h"

enum { kExitCheckFailed = 1 };

struct run_summary {
  int layer_count;
  int finished_layer_count;
  int candidate_count;
  int failed_candidate_count;
  int environment_error_count;
  bool has_model_failed;
};

static char* results_text;
static size_t results_bytes;

__attribute__((format(printf, 1, 2))) _Noreturn static void exit_with_error(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);  // NOLINT(clang-analyzer-security.VAList): C23 va_start is not modeled.
  va_end(arguments);
  exit(kExitEnvironmentError);
}

static void lock_directory(void) {
  const int file = open(kBatchConfigFile, O_RDWR | O_CLOEXEC);
  if (file < 0) fail_with_errno("write to", "the bundle directory");
  if (fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0 && errno == EAGAIN) {
    exit_with_error("This bundle is already running.\n");
  }
}

// A corrupted file would make correct kernels fail their checks, so every file is verified first.
static void verify_checksums(void) {
  char* contents = read_text_file("contents");
  for (char* line = strtok(contents, "\n"); line; line = strtok(NULL, "\n")) {
    const uint64_t digest = strtoull(line, &line, 16);
    const char* path = line + strspn(line, " ");
    char* bytes = read_text_file(path);
    const bool is_intact = compute_digest(bytes, get_file_size(path)) == digest;
    if (!is_intact) exit_with_error("bundle/%s is corrupt: its checksum differs. Copy the bundle again.\n", path);
    free(bytes);
  }
  free(contents);
}

static char* run_probe(const char* emulator) {
  static const double kProbeTimeoutSeconds = 120;  // A GPU driver can be slow to initialize.
  const struct program_result result = run_program(emulator, "./probe", get_monotonic_seconds() + kProbeTimeoutSeconds);
  const char* cause = result.last_error_line[0] ? result.last_error_line : "the probe did not finish.";
  if (!has_succeeded(&result)) exit_with_error("Cannot identify the device: %s\n", cause);
  return read_text_file("stdout");
}

// Returns the first variant whose features the CPU has, as a library's `create` does.
static int select_variant(const struct batch_variant* variants, const char* probe) {
  const int count = (int)(get_file_size("variants") / sizeof *variants);
  hone_feature_set required[count];
  for (int i = 0; i < count; ++i) required[i] = hone_parse_features(variants[i].features);
  const hone_feature_set available = hone_parse_features(probe);
  const int variant = hone_select_variant(required, count, available);
  if (variant >= 0) return variant;
  exit_with_error("This CPU lacks %s. Make the bundle for an older --target, and with --device new.\n",
                  hone_get_feature_name(hone_find_missing_feature(required[count - 1], available)));
}

static void print_lines(FILE* results, const char* key, char* text) {
  for (const char* line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) fprintf(results, "%s %s\n", key, line);
  free(text);
}

// Replaces results.txt atomically, so a killed run loses only the task in progress.
static void save_results(FILE* results) {
  fflush(results);
  FILE* file = fopen("results.new", "w");
  if (!file || fwrite(results_text, 1, results_bytes, file) != results_bytes ||
      fprintf(file, "end %016" PRIx64 "\n", compute_digest(results_text, results_bytes)) < 0 || fclose(file) != 0 ||
      rename("results.new", "../results.txt") != 0) {
    fail_with_errno("write", "results.txt");
  }
}

static void print_model_result(const struct task_report* report, bool is_emulated) {
  const struct error_stats* errors = &report->errors;
  if (report->result.status.has_timed_out) {
    printf("Whole model: timed out\n");
    return;
  }
  printf("Whole model: %s", report->seconds == 0 ? "FAILED" : errors->element_count > 0 ? "correct" : "not compared");
  if (errors->element_count > 0) {
    printf(", %" PRId64 " of %" PRId64 " elements equal, relative error %.2g", errors->equal_count,
           errors->element_count, get_relative_error(errors));
  }
  if (report->seconds > 0 && !is_emulated) printf(", %.4f ms", report->seconds * 1e3);
  printf("\n");
}

// Exits if the affinity mask has changed, since timings from other cores would be stored under this device's key.
static void require_affinity(const struct run_context* context) {
  if (!context->cores || hone_is_pinned_to(context->cores)) return;
  exit_with_error(
      "Cannot stay pinned to the bundle's cores: one is offline or outside the cpuset. Try again, or use --device "
      "new.\n");
}

static void run_task(const struct run_context* context, const struct batch_task* task, struct run_summary* summary) {
  require_affinity(context);
  const struct task_report report = benchmark_task(context, task);
  require_affinity(context);
  const struct process_status* status = &report.result.status;
  if (!has_succeeded(&report.result) && !status->has_timed_out) {
    fprintf(stderr, "The runner failed with exit code %d and signal %d: %s\n", status->exit_code, status->signal,
            report.result.last_error_line);
    ++summary->environment_error_count;
  } else if (task->layer == kWholeModel) {
    print_model_result(&report, context->emulator);
    summary->environment_error_count += status->has_timed_out;
    summary->has_model_failed = has_succeeded(&report.result) && report.seconds == 0;
  } else if (has_succeeded(&report.result)) {
    ++summary->finished_layer_count;
    summary->candidate_count += task->candidate_count;
    summary->failed_candidate_count += report.failed_count;
  }
  save_results(context->results);
}

static struct run_summary run_tasks(struct run_context context, const struct batch_config* config, int variant) {
  enum { kMaxEnvironmentErrors = 3 };
  const struct batch_task* tasks = map_shared_file(kBatchTasksFile);
  struct run_summary summary = {0};
  context.deadline = get_monotonic_seconds() + config->model_seconds;
  const size_t count = get_file_size(kBatchTasksFile) / sizeof *tasks;
  for (size_t i = 0; i < count; ++i) {
    const struct batch_task* task = &tasks[i];
    if (task->variant != variant) continue;
    if (task->layer != kWholeModel && summary.layer_count++ == 0) {
      context.deadline = get_monotonic_seconds() + config->budget_seconds;
    }
    if (summary.environment_error_count >= kMaxEnvironmentErrors || get_monotonic_seconds() >= context.deadline)
      continue;
    run_task(&context, task, &summary);
  }
  return summary;
}

int main(int count, char** arguments) {
  const char* emulator = count > 1 ? arguments[1] : NULL;
  verify_checksums();
  const struct batch_config* config = map_shared_file(kBatchConfigFile);
  lock_directory();
  char* probe = run_probe(emulator);
  const struct batch_variant* variants = map_shared_file("variants");
  const int variant = select_variant(variants, probe);
  const int thread_count = config->thread_count > 0 ? config->thread_count : hone_get_default_thread_count();
  const hone_core_set cores =
      config->core_mask != 0 ? (hone_core_set){{config->core_mask}} : hone_select_worker_cores(thread_count);
  const bool requires_cores = !emulator && (config->core_mask != 0 || !hone_is_pinned_to(&cores));
  const struct run_context context = {.emulator = emulator,
                                      .program_count = variants[variant].program_count,
                                      .thread_count = thread_count,
                                      .cores = requires_cores ? &cores : NULL,
                                      .results = open_memstream(&results_text, &results_bytes)};
  if (!context.results) fail_with_errno("allocate", "memory");
  if (context.cores) hone_pin_thread(context.cores);
  fprintf(context.results, "%s\n", kResultsHeader);
  print_lines(context.results, "manifest", read_text_file("manifest"));
  print_lines(context.results, "probe", probe);
  fprintf(context.results, "setting %d %d %d\n", variant, context.thread_count, emulator != NULL);

  printf("Running for at most %.0f s\n", config->model_seconds + config->budget_seconds);
  const struct run_summary summary = run_tasks(context, config, variant);
  printf("Layers: %d of %d finished, %d schedules checked, %d failed\n", summary.finished_layer_count,
         summary.layer_count, summary.candidate_count, summary.failed_candidate_count);
  printf("Import results.txt with `tune bundle --import`.\n");
  if (summary.environment_error_count > 0) return kExitEnvironmentError;
  return summary.has_model_failed ? kExitCheckFailed : 0;
}
