// Each graph owns its kernel objects and sets their arguments once, so threads never share a kernel object.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/gpu/driver.h"
#include "runtime/gpu/driver_loader.h"
#include "runtime/gpu/opencl_api.h"
#include "runtime/status.h"

static struct {
  HONE_OPENCL_FUNCTIONS(HONE_DRIVER_FIELD)
} api;
static const char* const symbol_names[] = {HONE_OPENCL_FUNCTIONS(HONE_DRIVER_NAME) NULL};
static hone_driver driver = {"libOpenCL.so.1", HONE_NO_OPENCL_DRIVER, symbol_names, &api};

struct hone_gpu {
  cl_device_id device;
  cl_context context;
  hone_gpu_properties properties;
  atomic_int last_error;
};

struct hone_gpu_queue {
  hone_gpu* gpu;
  cl_command_queue commands;
};

typedef struct {
  cl_kernel kernel;
  size_t global_size;
  size_t local_size;
  bool is_interval_end;
} kernel_node;

struct hone_gpu_graph {
  hone_gpu* gpu;
  kernel_node* nodes;
  size_t node_count;
};

static int check_result(hone_gpu* gpu, cl_int result) {
  if (result == CL_SUCCESS) return HONE_OK;
  gpu->last_error = result;
  switch (result) {
    case CL_OUT_OF_HOST_MEMORY:
      return HONE_OUT_OF_MEMORY;
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_INVALID_BUFFER_SIZE:
      return HONE_OUT_OF_GPU_MEMORY;
    case CL_DEVICE_NOT_AVAILABLE:
      return HONE_GPU_UNAVAILABLE;
    case CL_COMPILER_NOT_AVAILABLE:
      return HONE_NO_JIT_COMPILER;
    case CL_BUILD_PROGRAM_FAILURE:
      return HONE_KERNEL_REJECTED;
    case CL_INVALID_WORK_GROUP_SIZE:
    case CL_INVALID_WORK_ITEM_SIZE:
      return HONE_KERNEL_EXCEEDS_LIMITS;
    default:
      return HONE_GPU_FAILED;
  }
}

static bool has_device_flag(cl_device_id device, cl_uint property) {
  cl_uint value = CL_FALSE;
  return api.clGetDeviceInfo(device, property, sizeof value, &value, NULL) == CL_SUCCESS && value != CL_FALSE;
}

// Returns the platform's first device of `type` that is available and can compile OpenCL C, or NULL.
static cl_device_id find_usable_device(cl_platform_id platform, cl_ulong type) {
  enum { MAX_DEVICES = 64 };
  cl_device_id devices[MAX_DEVICES];
  cl_uint device_count = 0;
  if (api.clGetDeviceIDs(platform, type, MAX_DEVICES, devices, &device_count) != CL_SUCCESS) return NULL;
  for (cl_uint i = 0; i < device_count && i < MAX_DEVICES; ++i) {
    if (has_device_flag(devices[i], CL_DEVICE_AVAILABLE) && has_device_flag(devices[i], CL_DEVICE_COMPILER_AVAILABLE)) {
      return devices[i];
    }
  }
  return NULL;
}

// Selects the first usable GPU, or else the first usable device of another type.
int hone_gpu_select_device(intptr_t* id) {
  enum { MAX_PLATFORMS = 32 };
  static const cl_ulong device_types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR | CL_DEVICE_TYPE_CPU};
  const int status = hone_load_driver(&driver);
  if (status != HONE_OK) return status;
  cl_platform_id platforms[MAX_PLATFORMS];
  cl_uint count = 0;
  if (api.clGetPlatformIDs(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS || count == 0) return HONE_NO_OPENCL_DRIVER;
  for (size_t type_index = 0; type_index < sizeof device_types / sizeof *device_types; ++type_index) {
    for (cl_uint i = 0; i < count && i < MAX_PLATFORMS; ++i) {
      *id = (intptr_t)find_usable_device(platforms[i], device_types[type_index]);
      if (*id != 0) return HONE_OK;
    }
  }
  return HONE_NO_GPU;
}

// The host is little-endian, so a property narrower than 64 bits fills the low bytes of `value`.
static cl_ulong get_device_integer(hone_gpu* gpu, cl_uint property) {
  cl_ulong value = 0;
  check_result(gpu, api.clGetDeviceInfo(gpu->device, property, sizeof value, &value, NULL));
  return value;
}

static int query_properties(hone_gpu* gpu) {
  hone_gpu_properties* properties = &gpu->properties;
  check_result(gpu, api.clGetDeviceInfo(gpu->device, CL_DEVICE_NAME, sizeof properties->name, properties->name, NULL));
  properties->multiprocessor_count = (int)get_device_integer(gpu, CL_DEVICE_MAX_COMPUTE_UNITS);
  properties->max_block_threads = get_device_integer(gpu, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  properties->shared_bytes = properties->max_shared_bytes = get_device_integer(gpu, CL_DEVICE_LOCAL_MEM_SIZE);
  properties->cache_bytes = get_device_integer(gpu, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
  properties->clock_hertz = 1e6 * (double)get_device_integer(gpu, CL_DEVICE_MAX_CLOCK_FREQUENCY);
  properties->is_cpu = get_device_integer(gpu, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
  properties->has_exact_division =
      get_device_integer(gpu, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  return check_result(gpu, gpu->last_error);
}

int hone_gpu_open_device(intptr_t id, hone_gpu** result) {
  *result = NULL;
  hone_gpu* gpu = calloc(1, sizeof *gpu);
  if (!gpu) return HONE_OUT_OF_MEMORY;
  gpu->device = (cl_device_id)id;  // NOLINT(performance-no-int-to-ptr)
  int status = query_properties(gpu);
  if (status == HONE_OK) {
    cl_int error = CL_SUCCESS;
    gpu->context = api.clCreateContext(NULL, 1, &gpu->device, NULL, NULL, &error);
    status = check_result(gpu, error);
  }
  if (status == HONE_OK) {
    *result = gpu;
  } else {
    free(gpu);
  }
  return status;
}

void hone_gpu_close_device(hone_gpu* gpu) {
  if (gpu) api.clReleaseContext(gpu->context);
  free(gpu);
}

const hone_gpu_properties* hone_gpu_get_properties(const hone_gpu* gpu) { return &gpu->properties; }

int hone_gpu_get_last_error(const hone_gpu* gpu) { return gpu->last_error; }

bool hone_gpu_is_inherited(void) { return hone_is_driver_inherited(&driver); }

// OpenCL has no per-thread current context.
int hone_gpu_push_context(hone_gpu*) { return hone_gpu_is_inherited() ? HONE_DRIVER_INHERITED : HONE_OK; }

void hone_gpu_pop_context(hone_gpu*) {}

int hone_gpu_allocate_buffer(hone_gpu* gpu, size_t bytes, hone_gpu_address* result) {
  cl_int error = CL_SUCCESS;
  *result = (hone_gpu_address){api.clCreateBuffer(gpu->context, CL_MEM_READ_WRITE, bytes ? bytes : 1, NULL, &error)};
  return check_result(gpu, error);
}

void hone_gpu_free_buffer(hone_gpu* gpu, hone_gpu_address address) {
  if (address.buffer) check_result(gpu, api.clReleaseMemObject(address.buffer));
}

// clGetProgramBuildInfo cannot truncate, so the log is read into a temporary buffer of its full size.
static void copy_build_log(const hone_gpu* gpu, cl_program program, char* log) {
  size_t bytes = 0;
  api.clGetProgramBuildInfo(program, gpu->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
  char* full_log = calloc(bytes + 1, 1);
  if (!full_log) return;
  api.clGetProgramBuildInfo(program, gpu->device, CL_PROGRAM_BUILD_LOG, bytes, full_log, NULL);
  snprintf(log, HONE_GPU_LOG_BYTES, "%s", full_log);
  free(full_log);
}

// The option -w is needed because some OpenCL compilers print warnings to stderr.
int hone_gpu_compile_module(hone_gpu* gpu, const char* source_text, char* log, hone_gpu_module** result) {
  const char* options = gpu->properties.has_exact_division ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                                                           : "-cl-std=CL1.2 -w";
  cl_int error = CL_SUCCESS;
  cl_program program = api.clCreateProgramWithSource(gpu->context, 1, &source_text, NULL, &error);
  if (error == CL_SUCCESS) error = api.clBuildProgram(program, 1, &gpu->device, options, NULL, NULL);
  *result = error == CL_SUCCESS ? (hone_gpu_module*)program : NULL;
  if (error != CL_SUCCESS && program) {
    if (log) copy_build_log(gpu, program, log);
    api.clReleaseProgram(program);
  }
  return check_result(gpu, error);
}

void hone_gpu_unload_module(hone_gpu* gpu, hone_gpu_module* module) {
  if (module) check_result(gpu, api.clReleaseProgram((cl_program)module));
}

int hone_gpu_create_queue(hone_gpu* gpu, bool is_timed, hone_gpu_queue** result) {
  hone_gpu_queue* queue = *result = calloc(1, sizeof *queue);
  if (!queue) return HONE_OUT_OF_MEMORY;
  cl_int error = CL_SUCCESS;
  queue->gpu = gpu;
  queue->commands =
      api.clCreateCommandQueue(gpu->context, gpu->device, is_timed ? CL_QUEUE_PROFILING_ENABLE : 0, &error);
  if (error != CL_SUCCESS) {
    free(queue);
    *result = NULL;
  }
  return check_result(gpu, error);
}

void hone_gpu_destroy_queue(hone_gpu_queue* queue) {
  if (!queue) return;
  api.clFinish(queue->commands);
  api.clReleaseCommandQueue(queue->commands);
  free(queue);
}

int hone_gpu_copy_to_device(hone_gpu_queue* queue, hone_gpu_address destination, const void* source, size_t bytes) {
  if (bytes == 0) return HONE_OK;
  return check_result(queue->gpu, api.clEnqueueWriteBuffer(queue->commands, destination.buffer, CL_FALSE,
                                                           destination.offset, bytes, source, 0, NULL, NULL));
}

int hone_gpu_copy_to_host(hone_gpu_queue* queue, void* destination, hone_gpu_address source, size_t bytes) {
  if (bytes == 0) return HONE_OK;
  return check_result(queue->gpu, api.clEnqueueReadBuffer(queue->commands, source.buffer, CL_FALSE, source.offset,
                                                          bytes, destination, 0, NULL, NULL));
}

int hone_gpu_fill_buffer(hone_gpu_queue* queue, hone_gpu_address destination, unsigned char value, size_t bytes) {
  if (bytes == 0) return HONE_OK;
  return check_result(queue->gpu, api.clEnqueueFillBuffer(queue->commands, destination.buffer, &value, 1,
                                                          destination.offset, bytes, 0, NULL, NULL));
}

int hone_gpu_synchronize_queue(hone_gpu_queue* queue) {
  return check_result(queue->gpu, api.clFinish(queue->commands));
}

int hone_gpu_create_graph(hone_gpu* gpu, hone_gpu_graph** result) {
  hone_gpu_graph* graph = *result = calloc(1, sizeof *graph);
  if (!graph) return HONE_OUT_OF_MEMORY;
  graph->gpu = gpu;
  return HONE_OK;
}

void hone_gpu_destroy_graph(hone_gpu_graph* graph) {
  if (!graph) return;
  for (size_t i = 0; i < graph->node_count; ++i) api.clReleaseKernel(graph->nodes[i].kernel);
  free(graph->nodes);
  free(graph);
}

// Register usage can limit a kernel to a smaller work-group than the device's maximum.
static int check_kernel_limits(hone_gpu* gpu, cl_kernel kernel, const hone_launch* launch) {
  size_t max_threads = 0;
  cl_ulong shared_bytes = 0;
  cl_int error = api.clGetKernelWorkGroupInfo(kernel, gpu->device, CL_KERNEL_WORK_GROUP_SIZE, sizeof max_threads,
                                              &max_threads, NULL);
  if (error == CL_SUCCESS) {
    error = api.clGetKernelWorkGroupInfo(kernel, gpu->device, CL_KERNEL_LOCAL_MEM_SIZE, sizeof shared_bytes,
                                         &shared_bytes, NULL);
  }
  if (error != CL_SUCCESS) return check_result(gpu, error);
  if ((size_t)launch->thread_count > max_threads) return HONE_KERNEL_EXCEEDS_LIMITS;
  return shared_bytes <= gpu->properties.shared_bytes ? HONE_OK : HONE_KERNEL_EXCEEDS_LIMITS;
}

int hone_gpu_add_launch(hone_gpu_graph* graph, hone_gpu_module* module, const hone_step* step, int launch_index,
                        const hone_gpu_address* regions) {
  const hone_launch* launch = &step->gpu_function->launches[launch_index];
  kernel_node* nodes = realloc(graph->nodes, (graph->node_count + 1) * sizeof(kernel_node));
  if (!nodes) return HONE_OUT_OF_MEMORY;
  graph->nodes = nodes;
  cl_int error = CL_SUCCESS;
  cl_kernel kernel = api.clCreateKernel((cl_program)module, launch->entry, &error);
  if (error != CL_SUCCESS) return check_result(graph->gpu, error);
  nodes[graph->node_count++] = (kernel_node){
      kernel, (size_t)step->block_counts[launch_index] * (size_t)launch->thread_count, (size_t)launch->thread_count};
  for (int i = 0; error == CL_SUCCESS && i < step->argument_count; ++i) {
    const hone_gpu_address address = hone_gpu_resolve_argument(&step->arguments[i], regions);
    const cl_ulong offset = address.offset;
    error = api.clSetKernelArg(kernel, 2 * i, sizeof(cl_mem), (const void*)&address.buffer);
    if (error == CL_SUCCESS) error = api.clSetKernelArg(kernel, 2 * i + 1, sizeof offset, &offset);
  }
  return error == CL_SUCCESS ? check_kernel_limits(graph->gpu, kernel, launch) : check_result(graph->gpu, error);
}

int hone_gpu_add_event(hone_gpu_graph* graph) {
  if (graph->node_count > 0) graph->nodes[graph->node_count - 1].is_interval_end = true;
  return HONE_OK;
}

int hone_gpu_instantiate_graph(hone_gpu_graph*) { return HONE_OK; }

bool hone_gpu_can_bind_pointer(hone_gpu*, const void*) { return false; }

int hone_gpu_bind_regions(hone_gpu_graph*, const hone_gpu_address*) { return HONE_OK; }

static cl_int enqueue_kernel(const hone_gpu_queue* queue, const kernel_node* node, const cl_event* dependency,
                             cl_event* event) {
  return api.clEnqueueNDRangeKernel(queue->commands, node->kernel, 1, NULL, &node->global_size, &node->local_size,
                                    dependency ? 1 : 0, dependency, event);
}

int hone_gpu_launch_graph(hone_gpu_queue* queue, const hone_gpu_graph* graph) {
  cl_int error = CL_SUCCESS;
  for (size_t i = 0; error == CL_SUCCESS && i < graph->node_count; ++i)
    error = enqueue_kernel(queue, &graph->nodes[i], NULL, NULL);
  return check_result(queue->gpu, error);
}

// A user event gates the first launch until GATED_LAUNCH_COUNT launches are queued, so the device is never idle.
static cl_int enqueue_with_events(const hone_gpu_queue* queue, const hone_gpu_graph* graph, cl_event* events) {
  enum { GATED_LAUNCH_COUNT = 64 };
  cl_int error = CL_SUCCESS;
  cl_event gate = api.clCreateUserEvent(queue->gpu->context, &error);
  if (error != CL_SUCCESS) return error;
  size_t i = 0;
  for (; error == CL_SUCCESS && i < graph->node_count && i < GATED_LAUNCH_COUNT; ++i) {
    error = enqueue_kernel(queue, &graph->nodes[i], i == 0 ? &gate : NULL, &events[i]);
  }
  api.clSetUserEventStatus(gate, CL_COMPLETE);
  api.clReleaseEvent(gate);
  for (; error == CL_SUCCESS && i < graph->node_count; ++i)
    error = enqueue_kernel(queue, &graph->nodes[i], NULL, &events[i]);
  return error == CL_SUCCESS ? api.clFlush(queue->commands) : error;
}

static void wait_for_kernel(cl_event event, void (*on_wait)(bool is_running)) {
  cl_int state = CL_COMPLETE;
  on_wait(false);
  while (api.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL) == CL_SUCCESS &&
         state > CL_RUNNING) {
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
  }
  on_wait(true);
  api.clWaitForEvents(1, &event);
}

static cl_int read_intervals(const hone_gpu_graph* graph, const cl_event* events, double* interval_seconds) {
  cl_ulong start = 0;
  cl_int error = api.clGetEventProfilingInfo(events[0], CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
  for (size_t i = 0; error == CL_SUCCESS && i < graph->node_count; ++i) {
    if (!graph->nodes[i].is_interval_end) continue;
    cl_ulong end = 0;
    error = api.clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    *interval_seconds++ = (double)(end - start) * 1e-9;
    start = end;
  }
  return error;
}

int hone_gpu_time_graph(hone_gpu_queue* queue, const hone_gpu_graph* graph, void (*on_wait)(bool is_running),
                        double* interval_seconds) {
  cl_event* events = (cl_event*)calloc(graph->node_count, sizeof(cl_event));
  if (!events) return HONE_OUT_OF_MEMORY;
  cl_int error = enqueue_with_events(queue, graph, events);
  for (size_t i = 0; on_wait && error == CL_SUCCESS && i < graph->node_count; ++i) wait_for_kernel(events[i], on_wait);
  if (error == CL_SUCCESS) error = api.clWaitForEvents((cl_uint)graph->node_count, events);
  if (error == CL_SUCCESS) error = read_intervals(graph, events, interval_seconds);
  for (size_t i = 0; i < graph->node_count && events[i]; ++i) api.clReleaseEvent(events[i]);
  free((void*)events);
  return check_result(queue->gpu, error);
}
