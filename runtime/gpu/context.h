#pragma once

#include "runtime/gpu/driver.h"
#include "runtime/program.h"
#include "runtime/sync.h"

// State shared by all contexts of one GPU library.
typedef struct {
  const hone_program* const* programs;  // The variants, in order of preference.
  int program_count;
  const char* constants;
  size_t constants_bytes;
  size_t parameter_bytes;  // Size of the prefix of `constants` that run steps read.
  const size_t* io_bytes;  // The size of each input and output, at the initial shapes.
  int input_count;

  hone_lock lock;                     // The lock that guards `devices` and its entries.
  struct hone_device_state* devices;  // Linked list with an entry for each GPU that has a context.
} hone_gpu_library;

typedef struct hone_gpu_context hone_gpu_context;

// Implementations of a library's public functions. Each int result is a hone_status.
int hone_create_gpu_context(hone_gpu_library* library, int thread_count, hone_gpu_context** result);
int hone_run_gpu_context(hone_gpu_context* context, const void* const* io_buffers);
int hone_set_gpu_context_input_shapes(hone_gpu_context* context, const int64_t* const* input_shapes);
int hone_get_gpu_context_output_shape(const hone_gpu_context* context, int output_index, int64_t* shape);
void hone_destroy_gpu_context(hone_gpu_context* context);

// Callbacks before and after a run is enqueued. `end` is called if `begin` is NULL or has succeeded.
typedef struct {
  int (*begin)(hone_gpu_queue* queue, void* stream);
  void* stream;
  int (*end)(hone_gpu_queue* queue);
} hone_stream_hooks;

int hone_run_gpu_context_with_hooks(hone_gpu_context* context, hone_stream_hooks hooks, const void* const* io_buffers);
