#include "harness/runner/gpu/gpu_context.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "harness/runner/system.h"
#include "runtime/gpu/modules.h"
#include "runtime/status.h"

hone_gpu* gpu;
hone_gpu_queue* gpu_queue;

static char compiler_log[HONE_GPU_LOG_BYTES];
static hone_gpu_module_cache modules = {.log = compiler_log};
static double timeout_seconds;

static int get_exit_code(int status) {
  if (status == HONE_KERNEL_REJECTED || status == HONE_KERNEL_EXCEEDS_LIMITS || status == HONE_INEXACT_DIVISION) {
    return kExitKernelRejected;
  }
  return status == HONE_GPU_FAILED && gpu_queue ? kExitKernelFault : kExitEnvironmentError;
}

void check_gpu_status(int status) {
  if (status == HONE_OK) return;
  fputs(hone_describe_status(status), stderr);
  const int driver_error = gpu ? hone_gpu_get_last_error(gpu) : 0;
  if (driver_error != 0) fprintf(stderr, " (the driver's error %d)", driver_error);
  if (status == HONE_KERNEL_REJECTED) fprintf(stderr, ": %.*s", (int)strcspn(compiler_log, "\n"), compiler_log);
  fputs("\n", stderr);
  _exit(get_exit_code(status));
}

void open_gpu(const struct workspace* workspace) {
  timeout_seconds = workspace->job.timeout_seconds;
  intptr_t id = 0;
  check_gpu_status(hone_gpu_select_device(&id));
  check_gpu_status(hone_gpu_open_device(id, &gpu));
  check_gpu_status(hone_gpu_push_context(gpu));
  check_gpu_status(hone_gpu_create_queue(gpu, true, &gpu_queue));
  modules.gpu = gpu;
}

void close_gpu(void) {
  hone_gpu_destroy_queue(gpu_queue);
  hone_gpu_unload_modules(&modules);
  hone_gpu_pop_context(gpu);
  hone_gpu_close_device(gpu);
}

hone_gpu_address allocate_on_gpu(size_t bytes) {
  hone_gpu_address address = {0};
  check_gpu_status(hone_gpu_allocate_buffer(gpu, bytes, &address));
  return address;
}

void download_from_gpu(void* destination, hone_gpu_address source, size_t bytes) {
  check_gpu_status(hone_gpu_copy_to_host(gpu_queue, destination, source, bytes));
  check_gpu_status(hone_gpu_synchronize_queue(gpu_queue));
}

static void set_phase_timeout(bool is_running) { set_alarm(is_running ? timeout_seconds : kCompileTimeoutSeconds); }

hone_gpu_graph* create_timed_graph(void) {
  hone_gpu_graph* graph = NULL;
  check_gpu_status(hone_gpu_create_graph(gpu, &graph));
  check_gpu_status(hone_gpu_add_event(graph));
  return graph;
}

void add_graph_step(hone_gpu_graph* graph, const hone_step* step, const hone_gpu_address* regions) {
  set_phase_timeout(false);
  check_gpu_status(hone_gpu_add_step(graph, &modules, step, regions));
}

void run_new_graph(hone_gpu_graph* graph, double* intervals) {
  set_phase_timeout(false);
  check_gpu_status(hone_gpu_instantiate_graph(graph));
  check_gpu_status(hone_gpu_synchronize_queue(gpu_queue));
  check_gpu_status(hone_gpu_time_graph(gpu_queue, graph, set_phase_timeout, intervals));
  set_phase_timeout(true);
}

double run_step_once(const hone_step* step, const hone_gpu_address* regions) {
  hone_gpu_graph* graph = create_timed_graph();
  add_graph_step(graph, step, regions);
  check_gpu_status(hone_gpu_add_event(graph));
  double seconds = 0;
  run_new_graph(graph, &seconds);
  hone_gpu_destroy_graph(graph);
  return seconds;
}
