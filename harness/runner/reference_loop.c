#include "harness/runner/reference_loop.h"

#include <math.h>
#include <stdint.h>

#include "harness/runner/system.h"
#include "runtime/status.h"

enum { kMultipliesPerTask = 10000, kTasksPerThread = 10, kMinAttempts = 5 };

hone_thread_pool* create_thread_pool(int thread_count) {
  hone_thread_pool* pool = NULL;
  if (hone_create_thread_pool(thread_count, &pool) != HONE_OK) fail_with_errno("start", "the thread pool");
  return pool;
}

// A chain of dependent multiplications takes a fixed number of cycles, regardless of the state of the caches.
static int run_multiply_chain(void** arguments) {
  const int multiply_count = (*(const int32_t*)arguments[1] - *(const int32_t*)arguments[0]) * kMultipliesPerTask;
  uint64_t chain = 3;
  for (int i = 0; i < multiply_count; ++i) {
    chain *= chain;
    __asm__ volatile("" : "+r"(chain));
  }
  return 0;
}

double time_reference_loop(hone_thread_pool* pool, int thread_count, double target_seconds, double timeout_seconds) {
  const hone_step step = {.function = run_multiply_chain, .task_count = thread_count * kTasksPerThread};
  double now = get_monotonic_seconds();
  const double deadline = now + timeout_seconds;
  double best = INFINITY;
  for (int attempt = 0; attempt < kMinAttempts || (best > target_seconds && now < deadline); ++attempt) {
    const double start = now;
    hone_run_step(pool, &step, &(hone_step_memory){0});
    now = get_monotonic_seconds();
    best = fmin(best, now - start);
  }
  return best;
}
