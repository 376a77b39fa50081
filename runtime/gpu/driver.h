#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/step.h"

// The GPU driver interface, implemented by cuda*.c and opencl.c. A program links one of them. Each int result is a
// hone_status. Constructors set their result to NULL on failure, and destructors accept NULL.

typedef struct hone_gpu hone_gpu;
typedef struct hone_gpu_module hone_gpu_module;
typedef struct hone_gpu_queue hone_gpu_queue;
typedef struct hone_gpu_graph hone_gpu_graph;

typedef struct {
  char name[256];
  int multiprocessor_count;
  size_t max_block_threads;
  size_t shared_bytes;
  size_t max_shared_bytes;  // The limit on a block's shared memory after a kernel opts in to more than `shared_bytes`.
  int compute_capability;   // 10 * major + minor, or 0 for OpenCL.
  size_t cache_bytes;
  double clock_hertz;
  bool is_cpu;
  bool has_exact_division;
} hone_gpu_properties;

// Loads the driver, and sets `*id` to the GPU that the calling thread should use.
int hone_gpu_select_device(intptr_t* id);
int hone_gpu_open_device(intptr_t id, hone_gpu** result);
void hone_gpu_close_device(hone_gpu* gpu);
const hone_gpu_properties* hone_gpu_get_properties(const hone_gpu* gpu);
// Returns the driver's native error code for the most recent failure.
int hone_gpu_get_last_error(const hone_gpu* gpu);

// Whether this process is a forked child of the one that loaded the driver. If so, hone_gpu_select_device and
// hone_gpu_push_context fail, and no other function may be called.
bool hone_gpu_is_inherited(void);

// Every call below must be made between a push and a pop, which preserve the thread's own current driver context.
int hone_gpu_push_context(hone_gpu* gpu);
void hone_gpu_pop_context(hone_gpu* gpu);

// Byte alignment of device memory regions, which minimizes the number of cache lines that a warp's loads touch.
enum { HONE_GPU_ALIGNMENT = 256 };
// Byte alignment that kernels require of a region.
enum { HONE_GPU_MIN_ALIGNMENT = 16 };

typedef struct {
  void* buffer;
  size_t offset;
} hone_gpu_address;

static inline size_t hone_gpu_align_size(size_t bytes) {
  return (bytes + HONE_GPU_ALIGNMENT - 1) / HONE_GPU_ALIGNMENT * HONE_GPU_ALIGNMENT;
}

static inline hone_gpu_address hone_gpu_add_offset(hone_gpu_address address, size_t bytes) {
  return (hone_gpu_address){address.buffer, address.offset + bytes};
}

static inline hone_gpu_address hone_gpu_resolve_argument(const hone_argument* argument,
                                                         const hone_gpu_address* regions) {
  return hone_gpu_add_offset(regions[argument->region], argument->offset);
}

// Allocates device memory. `bytes` may be 0.
int hone_gpu_allocate_buffer(hone_gpu* gpu, size_t bytes, hone_gpu_address* result);
void hone_gpu_free_buffer(hone_gpu* gpu, hone_gpu_address address);

// On failure, hone_gpu_compile_module writes the compiler's diagnostics to `log`, unless `log` is NULL.
// `source_text` must outlive the module.
enum { HONE_GPU_LOG_BYTES = 1024 };
int hone_gpu_compile_module(hone_gpu* gpu, const char* source_text, char* log, hone_gpu_module** result);
void hone_gpu_unload_module(hone_gpu* gpu, hone_gpu_module* module);

// A queue executes commands asynchronously and in order. Only one thread at a time may use a queue.
int hone_gpu_create_queue(hone_gpu* gpu, bool is_timed, hone_gpu_queue** result);
// Waits for the queue's commands, including those on a caller's stream, and then frees the queue.
void hone_gpu_destroy_queue(hone_gpu_queue* queue);
// Copies are asynchronous: the caller's buffer must stay valid and unmodified until the copy completes.
int hone_gpu_copy_to_device(hone_gpu_queue* queue, hone_gpu_address destination, const void* source, size_t bytes);
int hone_gpu_copy_to_host(hone_gpu_queue* queue, void* destination, hone_gpu_address source, size_t bytes);
int hone_gpu_fill_buffer(hone_gpu_queue* queue, hone_gpu_address destination, unsigned char value, size_t bytes);
// Blocks until all commands in the queue are complete.
int hone_gpu_synchronize_queue(hone_gpu_queue* queue);

// Between attach and detach, commands go to the caller's `stream`, in order, and may copy from and to device pointers.
// Neither call blocks. Both are CUDA-only: an OpenCL buffer or queue cannot be used outside its own context.
int hone_cuda_attach_stream(hone_gpu_queue* queue, void* stream);
int hone_cuda_detach_stream(hone_gpu_queue* queue);

// A graph is a sequence of kernel launches with bound arguments. Instantiate it once, then launch it repeatedly.
// Launches may run concurrently unless one writes a range that another accesses, or an event lies between them.
int hone_gpu_create_graph(hone_gpu* gpu, hone_gpu_graph** result);
// The graph must not be executing.
void hone_gpu_destroy_graph(hone_gpu_graph* graph);
// Adds one launch of `step`, with its arguments resolved against `regions`. The arguments must outlive the graph.
int hone_gpu_add_launch(hone_gpu_graph* graph, hone_gpu_module* module, const hone_step* step, int launch_index,
                        const hone_gpu_address* regions);
// Adds a timing event. A timed graph starts with an event, and has another after each interval of one or more launches.
int hone_gpu_add_event(hone_gpu_graph* graph);
int hone_gpu_instantiate_graph(hone_gpu_graph* graph);
int hone_gpu_launch_graph(hone_gpu_queue* queue, const hone_gpu_graph* graph);

// Returns whether kernels can access the memory at `pointer` directly. It is never so with OpenCL.
bool hone_gpu_can_bind_pointer(hone_gpu* gpu, const void* pointer);
// Moves the regions of an instantiated graph, for its later launches. Each element of `regions` must be the original
// address, or have as its `buffer` a pointer that can be bound. After a failure the addresses are unspecified.
int hone_gpu_bind_regions(hone_gpu_graph* graph, const hone_gpu_address* regions);

// Launches the graph, waits for it, and writes each interval's device time to `interval_seconds`. A driver may defer
// compilation until a kernel's first launch, so `on_wait`, if not NULL, receives the awaited kernel's running state.
int hone_gpu_time_graph(hone_gpu_queue* queue, const hone_gpu_graph* graph, void (*on_wait)(bool is_running),
                        double* interval_seconds);
