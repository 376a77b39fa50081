#pragma once

#include "runtime/gpu/driver.h"

// A cache of the functions that the driver has compiled. Initialize `gpu` and `log`, and set `first` to NULL.
typedef struct {
  hone_gpu* gpu;
  char* log;  // The `log` argument for hone_gpu_compile_module.
  struct hone_loaded_function* first;
} hone_gpu_module_cache;

// Returns HONE_OK if a GPU with `properties` can run `function`, and otherwise the reason.
int hone_gpu_check_function(const hone_gpu_properties* properties, const hone_gpu_function* function);

// Adds the step's launches to `graph`, with their arguments resolved against `regions`. Returns a hone_status.
int hone_gpu_add_step(hone_gpu_graph* graph, hone_gpu_module_cache* modules, const hone_step* step,
                      const hone_gpu_address* regions);

// Unloads all cached modules. The graphs that use them must already be destroyed.
void hone_gpu_unload_modules(hone_gpu_module_cache* modules);
