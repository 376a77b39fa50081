#pragma once

#include "runtime/thread_pool.h"

// Creates a thread pool, or exits with kExitEnvironmentError.
hone_thread_pool* create_thread_pool(int thread_count);

// Returns the best time of a fixed loop on all threads of `pool`, which measures their clock frequency. An idle core
// ramps up slowly, so attempts continue for up to `timeout_seconds` until one takes at most `target_seconds`.
double time_reference_loop(hone_thread_pool* pool, int thread_count, double target_seconds, double timeout_seconds);
