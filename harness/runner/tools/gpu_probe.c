// Prints the properties of the GPU that a library would select, in two lines:
//   NAME
//   MULTIPROCESSOR_COUNT MAX_BLOCK_THREADS SHARED_BYTES CACHE_BYTES CLOCK_HERTZ IS_CPU COMPUTE_CAPABILITY
//   MAX_SHARED_BYTES
// If no GPU is usable, prints the reason to stderr and exits with kExitEnvironmentError.
#include <stdio.h>

#include "harness/runner/protocol.h"
#include "runtime/gpu/driver.h"
#include "runtime/status.h"

int main(void) {
  intptr_t id = 0;
  hone_gpu* gpu = NULL;
  int status = hone_gpu_select_device(&id);
  if (status == HONE_OK) status = hone_gpu_open_device(id, &gpu);
  if (status != HONE_OK) {
    fprintf(stderr, "%s\n", hone_describe_status(status));
    return kExitEnvironmentError;
  }
  const hone_gpu_properties* properties = hone_gpu_get_properties(gpu);
  printf("%s\n%d %zu %zu %zu %.0f %d %d %zu\n", properties->name, properties->multiprocessor_count,
         properties->max_block_threads, properties->shared_bytes, properties->cache_bytes, properties->clock_hertz,
         properties->is_cpu, properties->compute_capability, properties->max_shared_bytes);
  hone_gpu_close_device(gpu);
  return 0;
}
