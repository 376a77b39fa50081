#pragma once

#include <stdatomic.h>
#include <stdint.h>

// An event count: a counter that threads can wait on. Zero-initialize it.
typedef struct {
  _Atomic uint32_t count;
  atomic_int sleeper_count;
} hone_event;

// Waits until the count differs from `last_count`, and returns the new count. Spins briefly, then sleeps on a futex.
uint32_t hone_wait_event(hone_event* event, uint32_t last_count);

void hone_signal_event(hone_event* event);

// A mutex that replaces pthread_mutex_t, whose layout differs between C libraries. Zero-initialize it. A forked child
// has no owning thread and sees the mutex as unlocked, so the guarded data must be consistent at all times.
typedef struct {
  atomic_int holder_process_id;  // ID of the process that holds the lock, or 0 while the lock is free.
  hone_event release_event;
} hone_lock;

void hone_acquire_lock(hone_lock* lock);
// Returns 0 if another thread holds the lock.
int hone_try_acquire_lock(hone_lock* lock);
void hone_release_lock(hone_lock* lock);
