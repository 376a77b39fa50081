#pragma once

#include "runtime/gpu/context.h"
#include "runtime/gpu/modules.h"
#include "runtime/status.h"

// State that a library's contexts share on one GPU. The functions below require the library's lock.
typedef struct hone_device_state {
  struct hone_device_state* next;
  intptr_t id;
  hone_gpu* gpu;
  const hone_program* program;  // The library's first variant that the GPU can run.
  hone_gpu_module_cache modules;
  hone_gpu_address packed;  // The packed weights, which are followed by the padded parameters.
  hone_gpu_address parameters;
  int context_count;
} hone_device_state;

// Adds a reference to the state of the GPU that the calling thread should use. Returns a hone_status.
int hone_acquire_device(hone_gpu_library* library, hone_device_state** result);
void hone_release_device(hone_gpu_library* library, hone_device_state* device);

// Uploads and packs the weights, once for each state. The GPU's context must be pushed. Returns a hone_status.
int hone_load_weights(const hone_gpu_library* library, hone_device_state* device, hone_gpu_queue* queue);

static inline int get_first_error(int status, int next_status) { return status != HONE_OK ? status : next_status; }
