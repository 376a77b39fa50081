// Calls an emitted library through its public API, as the `job` file in the working directory specifies. Writes each
// output of the first run to output-N. Prints the duration of `create`, the peak resident bytes, the status of the
// last run, and the duration of each later run.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/runner/protocol.h"
#include "harness/runner/system.h"
#include "runtime/status.h"
// The host generates these four functions. Each forwards to one public function of the library.
int open_library(int thread_count, void** context);
int call_library(void* context, void* const* buffers);
void close_library(void* context);
const char* describe_library_status(int status);

static void require_success(int status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", describe_library_status(status));
  exit(kExitEnvironmentError);
}

// Reads VmHWM, because getrusage() also counts the peak of the parent process from before the exec.
static long long read_peak_resident_bytes(void) {
  static const char kKey[] = "VmHWM:";
  FILE* status = fopen("/proc/self/status", "r");
  if (!status) fail_with_errno("read", "/proc/self/status");
  long long kibibytes = 0;
  char line[256];
  while (kibibytes == 0 && fgets(line, sizeof line, status)) {
    if (strncmp(line, kKey, strlen(kKey)) == 0) kibibytes = strtoll(line + strlen(kKey), NULL, 10);
  }
  fclose(status);
  return kibibytes * 1024;
}

// A run that reports an invalid value has still completed, so its duration is valid.
static double time_call(const struct runner_job* job, void* context, void* const* buffers, int* status) {
  set_alarm(job->timeout_seconds);
  const double start = get_monotonic_seconds();
  *status = call_library(context, buffers);
  if (*status != HONE_NAN_TO_INTEGER && *status != HONE_INDEX_OUT_OF_RANGE) require_success(*status);
  const double seconds = get_monotonic_seconds() - start;
  set_alarm(0);
  return seconds;
}

int main(void) {
  struct runner_job job;
  read_bytes("job", &job, sizeof job);
  const struct runner_io* ios = map_shared_file(kIosFile);
  const int io_count = (int)(get_file_size(kIosFile) / sizeof(struct runner_io));
  void** buffers = (void**)allocate_zeroed((size_t)io_count, sizeof(void*));
  for (int i = 0; i < io_count; ++i) {
    buffers[i] = allocate_zeroed(ios[i].bytes, 1);
    if (ios[i].is_input) read_bytes(format_indexed_name("input", i), buffers[i], ios[i].bytes);
  }

  void* context = NULL;
  const double start = get_monotonic_seconds();
  require_success(open_library(job.thread_count, &context));
  const double create_seconds = get_monotonic_seconds() - start;
  int status = HONE_OK;
  time_call(&job, context, buffers, &status);
  for (int i = 0; i < io_count; ++i) {
    if (!ios[i].is_input) write_bytes(format_indexed_name("output", i), buffers[i], ios[i].bytes);
  }

  double* samples = allocate_zeroed((size_t)job.timing.max_rounds, sizeof(double));
  int run_count = 0;
  double elapsed_seconds = 0;
  while (run_count < job.timing.max_rounds &&
         (run_count < job.timing.min_rounds || elapsed_seconds < job.timing.seconds_per_program)) {
    samples[run_count] = time_call(&job, context, buffers, &status);
    elapsed_seconds += samples[run_count++];
  }
  printf("%.9f %lld %d\n", create_seconds, read_peak_resident_bytes(), status);
  for (int i = 0; i < run_count; ++i) printf("%.9f\n", samples[i]);

  close_library(context);
  for (int i = 0; i < io_count; ++i) free(buffers[i]);
  free((void*)buffers);
  free(samples);
  flush_stdout();
  return 0;
}
