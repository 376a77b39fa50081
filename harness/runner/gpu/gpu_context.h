#pragma once

#include "harness/runner/workspace.h"
#include "runtime/gpu/driver.h"

// The runner's GPU context. A driver error prints the driver's message and exits, because a fault leaves a CUDA context
// unusable. The runner is then restarted without the program that was running.

extern hone_gpu* gpu;
extern hone_gpu_queue* gpu_queue;

void open_gpu(const struct workspace* workspace);
void close_gpu(void);

// Exits the process unless `status` is HONE_OK.
void check_gpu_status(int status);

hone_gpu_address allocate_on_gpu(size_t bytes);
// Copies `bytes` bytes to the host and blocks until the copy completes.
void download_from_gpu(void* destination, hone_gpu_address source, size_t bytes);

// Call the functions below after enter_program. They exclude the driver's compile time from the program's timeout.

// Creates a graph that starts with a timing event.
hone_gpu_graph* create_timed_graph(void);
void add_graph_step(hone_gpu_graph* graph, const hone_step* step, const hone_gpu_address* regions);
// Instantiates `graph` and runs it once. `intervals` receives the seconds between consecutive events.
void run_new_graph(hone_gpu_graph* graph, double* intervals);
// Returns the duration of `step` in seconds.
double run_step_once(const hone_step* step, const hone_gpu_address* regions);
