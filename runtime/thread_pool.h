#pragma once

#include "runtime/step.h"

// NOLINTBEGIN(modernize-use-using,performance-enum-size): C++ includes this C header.

enum { HONE_MAX_THREADS = 1024 };

// Threads that execute the tasks of one step at a time. The calling thread is one of them.
typedef struct hone_thread_pool hone_thread_pool;

// `thread_count` must be from 1 to HONE_MAX_THREADS. Pins workers to hone_select_worker_cores. Returns a hone_status.
int hone_create_thread_pool(int thread_count, hone_thread_pool** result);
void hone_destroy_thread_pool(hone_thread_pool* pool);

// Runs every task of `step`, and blocks until all are complete.
void hone_run_step(hone_thread_pool* pool, const hone_step* step, const hone_step_memory* memory);
// Runs the tasks of `step` from `first_task` up to `end_task`, and blocks until all are complete.
void hone_run_tasks(hone_thread_pool* pool, const hone_step* step, const hone_step_memory* memory, int first_task,
                    int end_task);

// NOLINTEND(modernize-use-using,performance-enum-size)
