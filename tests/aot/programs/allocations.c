// This program is linked with --wrap for each function that allocates memory or threads. It fails each allocation of
// net_create in order, counts the allocations of net_run, and prints the resources that are live after each stage.
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

#include "net.h"

static int request_count;
static int failing_request;
static long live_resource_count;  // Sum of the live heap blocks, threads and mapped bytes.

static int should_fail(void) { return ++request_count == failing_request; }

void* __real_calloc(size_t count, size_t size);
void* __wrap_calloc(size_t count, size_t size) {
  if (should_fail()) return NULL;
  ++live_resource_count;
  return __real_calloc(count, size);
}

int __real_posix_memalign(void** block, size_t alignment, size_t size);
int __wrap_posix_memalign(void** block, size_t alignment, size_t size) {
  if (should_fail()) return ENOMEM;
  ++live_resource_count;
  return __real_posix_memalign(block, alignment, size);
}

void __real_free(void* block);
void __wrap_free(void* block) {
  --live_resource_count;
  __real_free(block);
}

void* __real_mmap(void* address, size_t size, int protection, int flags, int file, off_t offset);
void* __wrap_mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  if (should_fail()) return MAP_FAILED;
  live_resource_count += (long)size;
  return __real_mmap(address, size, protection, flags, file, offset);
}

int __real_munmap(void* address, size_t size);
int __wrap_munmap(void* address, size_t size) {
  live_resource_count -= (long)size;
  return __real_munmap(address, size);
}

int __real_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*), void* argument);
int __wrap_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*), void* argument) {
  if (should_fail()) return EAGAIN;
  ++live_resource_count;
  return __real_pthread_create(thread, attributes, body, argument);
}

int __real_pthread_join(pthread_t thread, void** result);
int __wrap_pthread_join(pthread_t thread, void** result) {
  --live_resource_count;
  return __real_pthread_join(thread, result);
}

int main(void) {
  static float input[NET_INPUT_ELEMENTS];
  static float output[NET_OUTPUT_ELEMENTS];
  net_context* context = NULL;
  for (failing_request = 1;; ++failing_request) {
    request_count = 0;
    const int status = net_create(3, &context);
    if (status == 0) break;
    printf("failed: %s; %ld live\n", net_error_message(status), live_resource_count);
  }

  request_count = failing_request = 0;
  const int status = net_run(context, input, output);
  printf("run: %s; %d requests\n", net_error_message(status), request_count);
  net_destroy(context);

  const long baseline = live_resource_count;
  net_create(3, &context);
  net_destroy(context);
  printf("second context: %ld more live\n", live_resource_count - baseline);
  return 0;
}
