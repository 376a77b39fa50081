// A fork-join thread pool with work stealing. A step is one parallel loop, of `task_count` independent tasks.
//
// Partitioning. The calling thread splits the tasks into one contiguous range per thread, and is itself worker 0:
//
//   tasks    0 1 2 3 | 4 5 6 | 7 8 9
//   worker      0    |   1   |   2
//
// Contiguous ranges keep adjacent tasks, which read overlapping data, on one core. Each range is a 64-bit cursor, and
// one atomic increment claims its next task. A worker whose range is empty steals from the following ranges in order.
//
// Completion. A step ends when `pending_task_count` reaches 0. There is no barrier that every worker must reach, so a
// worker that is asleep or descheduled, and holds no task, does not delay the step. Such a worker may resume during any
// later step, or between steps. That is safe because it reads `step` only after it has claimed a task, and the step
// cannot end until the worker reports that task as complete.
//
// Fork. A forked child has no worker threads, so its calling thread steals every task and needs no special case.
#include "runtime/thread_pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/cpu.h"
#include "runtime/status.h"
#include "runtime/sync.h"
#include "runtime/topology.h"

// The alignment that prevents false sharing is two cache lines, because prefetchers fetch lines in pairs.
enum { FALSE_SHARING_BYTES = 128 };

enum { NO_TASK = -1, FIXED_ARGUMENT_COUNT = 3 };

typedef struct {
  // The low 32 bits are the next task and the high 32 bits the range's end, so one fetch-add claims and bounds-checks.
  alignas(FALSE_SHARING_BYTES) _Atomic uint64_t cursor;
  hone_thread_pool* pool;
  pthread_t thread;
} worker_state;

struct hone_thread_pool {
  int thread_count;
  atomic_int is_stopping;
  pid_t process_id;  // ID of the process that owns the worker threads.
  hone_core_set worker_cores;

  alignas(FALSE_SHARING_BYTES) hone_event step_started;
  const hone_step* step;
  const hone_step_memory* memory;

  alignas(FALSE_SHARING_BYTES) hone_event step_finished;
  atomic_int pending_task_count;

  worker_state workers[];  // Element 0 belongs to the calling thread.
};

static int get_next_task(uint64_t cursor) { return (uint32_t)cursor < cursor >> 32 ? (int)(uint32_t)cursor : NO_TASK; }

// Claims a task from the first non-empty range, starting at `worker_index`. `*empty_count` is the number of ranges
// already found empty. Returns NO_TASK if all are empty.
static int claim_task(hone_thread_pool* pool, int worker_index, int* empty_count) {
  for (; *empty_count < pool->thread_count; ++*empty_count) {
    _Atomic uint64_t* cursor = &pool->workers[(worker_index + *empty_count) % pool->thread_count].cursor;
    if (get_next_task(atomic_load_explicit(cursor, memory_order_relaxed)) == NO_TASK) continue;
    const int task = get_next_task(atomic_fetch_add_explicit(cursor, 1, memory_order_acquire));
    if (task != NO_TASK) return task;
  }
  return NO_TASK;
}

static void run_tasks(const hone_step* step, const hone_step_memory* memory, int worker_index, int32_t first,
                      int32_t end) {
  void* arguments[FIXED_ARGUMENT_COUNT + step->argument_count];
  arguments[0] = &first;
  arguments[1] = &end;
  arguments[2] = memory->scratch + (size_t)worker_index * memory->scratch_stride;
  for (int i = 0; i < step->argument_count; ++i) {
    arguments[FIXED_ARGUMENT_COUNT + i] = (char*)memory->regions[step->arguments[i].region] + step->arguments[i].offset;
  }
  step->function(arguments);
}

static void drain_tasks(hone_thread_pool* pool, int worker_index) {
  int empty_count = 0;
  int completed_count = 0;
  for (int task = 0; (task = claim_task(pool, worker_index, &empty_count)) != NO_TASK;) {
    run_tasks(pool->step, pool->memory, worker_index, task, task + 1);
    ++completed_count;
  }
  if (completed_count && atomic_fetch_sub(&pool->pending_task_count, completed_count) == completed_count)
    hone_signal_event(&pool->step_finished);
}

static void* run_worker(void* argument) {
  worker_state* self = argument;
  hone_thread_pool* pool = self->pool;
  // Skip pinning if the inherited mask is already correct: an explicit mask would not follow a cpuset that grows.
  if (!hone_is_pinned_to(&pool->worker_cores)) hone_pin_thread(&pool->worker_cores);
  hone_set_default_float_mode();
  for (uint32_t last_count = 0;;) {
    last_count = hone_wait_event(&pool->step_started, last_count);
    if (atomic_load(&pool->is_stopping)) return NULL;
    drain_tasks(pool, (int)(self - pool->workers));
  }
}

static void run_in_parallel(hone_thread_pool* pool, const hone_step* step, const hone_step_memory* memory,
                            int first_task, int task_count) {
  const uint32_t finished_count = atomic_load(&pool->step_finished.count);
  pool->step = step;
  pool->memory = memory;
  atomic_store_explicit(&pool->pending_task_count, task_count, memory_order_relaxed);
  uint64_t first = (uint64_t)first_task;
  for (int i = 0; i < pool->thread_count; ++i) {
    const uint64_t end = first_task + ((uint64_t)task_count * (i + 1) + pool->thread_count - 1) / pool->thread_count;
    atomic_store_explicit(&pool->workers[i].cursor, end << 32 | first, memory_order_release);
    first = end;
  }
  hone_signal_event(&pool->step_started);
  drain_tasks(pool, 0);
  hone_wait_event(&pool->step_finished, finished_count);
}

void hone_run_tasks(hone_thread_pool* pool, const hone_step* step, const hone_step_memory* memory, int first_task,
                    int end_task) {
  const uint32_t previous_mode = hone_set_default_float_mode();
  if (pool->thread_count == 1 || end_task - first_task <= 1) {
    run_tasks(step, memory, 0, first_task, end_task);
  } else {
    run_in_parallel(pool, step, memory, first_task, end_task - first_task);
  }
  hone_restore_float_mode(previous_mode);
}

void hone_run_step(hone_thread_pool* pool, const hone_step* step, const hone_step_memory* memory) {
  hone_run_tasks(pool, step, memory, 0, step->task_count);
}

// Workers inherit a full signal mask, so the application's signal handlers never run on them. Only the C library reads
// sigset_t, and Bionic's layout is a prefix of glibc's, so this code is portable between them.
static void start_workers(hone_thread_pool* pool, int thread_count) {
  sigset_t all_signals;
  sigset_t previous_signals;
  sigfillset(&all_signals);
  pthread_sigmask(SIG_SETMASK, &all_signals, &previous_signals);
  for (; pool->thread_count < thread_count; ++pool->thread_count) {
    worker_state* worker = &pool->workers[pool->thread_count];
    worker->pool = pool;
    if (pthread_create(&worker->thread, NULL, run_worker, worker) != 0) break;
  }
  pthread_sigmask(SIG_SETMASK, &previous_signals, NULL);
}

int hone_create_thread_pool(int thread_count, hone_thread_pool** result) {
  *result = NULL;
  if (thread_count < 1 || thread_count > HONE_MAX_THREADS) return HONE_INVALID_THREAD_COUNT;
  const size_t bytes = sizeof(hone_thread_pool) + (size_t)thread_count * sizeof(worker_state);
  void* allocation = NULL;
  if (posix_memalign(&allocation, FALSE_SHARING_BYTES, bytes) != 0) return HONE_OUT_OF_MEMORY;
  hone_thread_pool* pool = memset(allocation, 0, bytes);
  pool->thread_count = 1;
  pool->process_id = getpid();
  if (thread_count > 1) pool->worker_cores = hone_select_worker_cores(thread_count);
  start_workers(pool, thread_count);
  if (pool->thread_count < thread_count) {
    hone_destroy_thread_pool(pool);
    return HONE_THREAD_CREATE_FAILED;
  }
  *result = pool;
  return HONE_OK;
}

static void stop_workers(hone_thread_pool* pool) {
  atomic_store(&pool->is_stopping, 1);
  hone_signal_event(&pool->step_started);
  for (int i = 1; i < pool->thread_count; ++i) pthread_join(pool->workers[i].thread, NULL);
}

void hone_destroy_thread_pool(hone_thread_pool* pool) {
  if (!pool) return;
  // In a forked child the workers' handles are dangling, or refer to threads that the child has started since.
  if (pool->process_id == getpid()) stop_workers(pool);
  free(pool);
}
