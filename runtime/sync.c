#include "runtime/sync.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runtime/cpu.h"

// Waking a sleeping thread takes tens of microseconds, a large fraction of a small layer, so a waiter spins for the
// typical interval between two steps. After YIELD_AFTER_NS it yields between polls, in case the CPU is oversubscribed.
enum { YIELD_AFTER_NS = 20'000, SLEEP_AFTER_NS = 300'000, POLLS_PER_CLOCK_READ = 32 };

static int64_t get_time_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (int64_t)time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

static int poll_event(hone_event* event, uint32_t last_count) {
  for (int poll = 0; poll < POLLS_PER_CLOCK_READ; ++poll) {
    if (atomic_load_explicit(&event->count, memory_order_relaxed) != last_count) return 1;
    hone_relax_cpu();
  }
  return 0;
}

static void sleep_until_changed(hone_event* event, uint32_t last_count) {
  atomic_fetch_add(&event->sleeper_count, 1);
  while (atomic_load(&event->count) == last_count)
    syscall(SYS_futex, &event->count, FUTEX_WAIT_PRIVATE, last_count, NULL);
  atomic_fetch_sub(&event->sleeper_count, 1);
}

uint32_t hone_wait_event(hone_event* event, uint32_t last_count) {
  const int64_t start_ns = get_time_ns();
  while (!poll_event(event, last_count)) {
    const int64_t elapsed_ns = get_time_ns() - start_ns;
    if (elapsed_ns > SLEEP_AFTER_NS) {
      sleep_until_changed(event, last_count);
    } else if (elapsed_ns > YIELD_AFTER_NS) {
      sched_yield();
    }
  }
  return atomic_load(&event->count);
}

void hone_signal_event(hone_event* event) {
  atomic_fetch_add(&event->count, 1);
  if (atomic_load(&event->sleeper_count)) syscall(SYS_futex, &event->count, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void hone_acquire_lock(hone_lock* lock) {
  uint32_t last_count = atomic_load(&lock->release_event.count);
  while (!hone_try_acquire_lock(lock)) last_count = hone_wait_event(&lock->release_event, last_count);
}

int hone_try_acquire_lock(hone_lock* lock) {
  const pid_t process_id = getpid();
  return atomic_exchange(&lock->holder_process_id, process_id) != process_id;
}

void hone_release_lock(hone_lock* lock) {
  atomic_store(&lock->holder_process_id, 0);
  hone_signal_event(&lock->release_event);
}
