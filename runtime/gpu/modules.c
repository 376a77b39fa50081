#include "runtime/gpu/modules.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/status.h"

struct hone_loaded_function {
  const hone_gpu_function* function;
  hone_gpu_module* module;
  struct hone_loaded_function* next;
};

static int get_or_compile_module(hone_gpu_module_cache* modules, const hone_gpu_function* function,
                                 hone_gpu_module** result) {
  struct hone_loaded_function* entry = modules->first;
  while (entry && entry->function != function) entry = entry->next;
  if (entry) {
    *result = entry->module;
    return HONE_OK;
  }
  entry = malloc(sizeof *entry);
  if (!entry) return HONE_OUT_OF_MEMORY;
  const int status = hone_gpu_compile_module(modules->gpu, function->source, modules->log, result);
  if (status == HONE_OK) {
    *entry = (struct hone_loaded_function){function, *result, modules->first};
    modules->first = entry;
  } else {
    free(entry);
  }
  return status;
}

// Returns the compute capability that PTX `source` targets, or 0 for OpenCL C. strtol's symbol differs between C
// libraries.
static int get_min_capability(const char* source) {
  static const char directive[] = "\n.target sm_";
  const char* target = strstr(source, directive);
  if (!target) return 0;
  int capability = 0;
  for (const char* digit = target + strlen(directive); *digit >= '0' && *digit <= '9'; ++digit)
    capability = 10 * capability + (*digit - '0');
  return capability;
}

int hone_gpu_check_function(const hone_gpu_properties* properties, const hone_gpu_function* function) {
  if (get_min_capability(function->source) > properties->compute_capability) return HONE_KERNEL_EXCEEDS_LIMITS;
  for (int i = 0; i < function->launch_count; ++i) {
    const hone_launch* launch = &function->launches[i];
    if ((size_t)launch->thread_count > properties->max_block_threads) return HONE_KERNEL_EXCEEDS_LIMITS;
    if ((size_t)launch->shared_bytes > properties->max_shared_bytes) return HONE_KERNEL_EXCEEDS_LIMITS;
  }
  return function->needs_exact_division && !properties->has_exact_division ? HONE_INEXACT_DIVISION : HONE_OK;
}

int hone_gpu_add_step(hone_gpu_graph* graph, hone_gpu_module_cache* modules, const hone_step* step,
                      const hone_gpu_address* regions) {
  const hone_gpu_function* function = step->gpu_function;
  hone_gpu_module* module = NULL;
  // The driver's compiler would reject an oversized kernel with an unclear error.
  int status = hone_gpu_check_function(hone_gpu_get_properties(modules->gpu), function);
  if (status == HONE_OK) status = get_or_compile_module(modules, function, &module);
  for (int i = 0; status == HONE_OK && i < function->launch_count; ++i) {
    status = hone_gpu_add_launch(graph, module, step, i, regions);
  }
  return status;
}

void hone_gpu_unload_modules(hone_gpu_module_cache* modules) {
  while (modules->first) {
    struct hone_loaded_function* entry = modules->first;
    modules->first = entry->next;
    hone_gpu_unload_module(modules->gpu, entry->module);
    free(entry);
  }
}
