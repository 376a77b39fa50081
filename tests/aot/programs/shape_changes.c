// Runs `program`, a dynamic model with one 4-D input and one output, at the shapes in its arguments: N, C, H and W of
// each. It is linked with the runtime's sources, so that it can be built with a sanitizer. For each shape, three runs
// must agree: on whole tensors and in bands, both with guard pages around every buffer, and through a context that
// another thread is also using. --wrap makes each allocation of a change of shapes fail once.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/context.h"
#include "runtime/layout/layout.h"
#include "runtime/status.h"

enum { RANK = 4, THREAD_COUNT = 2, GUARD_BYTES = 1 << 20 };

extern const hone_program program;
extern const char constants[];

static const hone_variant variant = {.program = &program};
static hone_library library = {.variants = &variant, .variant_count = 1};
static hone_context* context;
static int chain_count;

// The number of this thread's allocations that succeed before one fails, or a negative number if none fails.
static _Thread_local int allocations_until_failure = -1;

static bool should_fail(void) {
  if (allocations_until_failure < 0) return false;
  return allocations_until_failure-- == 0;
}

void* __real_calloc(size_t count, size_t size);
void* __wrap_calloc(size_t count, size_t size) { return should_fail() ? NULL : __real_calloc(count, size); }
void* __real_realloc(void* block, size_t size);
void* __wrap_realloc(void* block, size_t size) { return should_fail() ? NULL : __real_realloc(block, size); }
void* __real_mmap(void* address, size_t size, int protection, int flags, int file, off_t offset);
void* __wrap_mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  return should_fail() ? MAP_FAILED : __real_mmap(address, size, protection, flags, file, offset);
}

static void assert_true(bool condition, const char* description) {
  if (condition) return;
  fprintf(stderr, "failed: %s\n", description);
  _Exit(EXIT_FAILURE);
}

// Returns poisoned memory that has `padding` readable bytes on both sides, and then an inaccessible page on one side.
static char* map_guarded(size_t bytes, size_t padding, bool is_at_end) {
  const size_t page_size = (size_t)getpagesize();
  const size_t capacity = (bytes + 2 * padding + page_size - 1) / page_size * page_size;
  char* block = mmap(NULL, capacity + 2 * (size_t)GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(block != MAP_FAILED, "mmap succeeds");
  char* pages = block + GUARD_BYTES;
  assert_true(mprotect(pages, capacity, PROT_READ | PROT_WRITE) == 0, "mprotect succeeds");
  memset(pages, 0xFF, capacity);
  return is_at_end ? pages + capacity - padding - bytes : pages + padding;
}

static float* make_input(size_t bytes, bool is_at_end) {
  float* input = (float*)map_guarded(bytes, 0, is_at_end);
  for (size_t i = 0; i < bytes / sizeof(float); ++i) input[i] = (float)(i * 7919 % 2001) / 1000 - 1;
  return input;
}

// Runs with each buffer, window and halo in a mapping of its own. Returns the output.
static char* run_guarded(const int64_t* shape, bool has_bands, bool is_at_end, size_t* input_bytes,
                         size_t* output_bytes) {
  hone_layout_spec spec = *program.layout_spec;
  if (!has_bands) spec.bands.band_bytes = 0;
  hone_program copy = program;
  copy.layout_spec = &spec;
  hone_layout* layout = NULL;
  hone_thread_pool* pool = NULL;
  assert_true(hone_create_layout(&copy, &shape, THREAD_COUNT, &layout) == HONE_OK, "the shape is valid");
  assert_true(hone_create_thread_pool(THREAD_COUNT, &pool) == HONE_OK, "the thread pool starts");
  chain_count += layout->chain_count;

  char* arena = map_guarded(layout->program.arena_bytes, 0, false);
  for (int i = 0; i < 2 * spec.buffer_count; ++i) {
    hone_allocation* allocation = &layout->allocations[i];
    if (allocation->bytes == 0) continue;
    const size_t bytes = (size_t)((allocation->bytes + spec.alignment - 1) / spec.alignment * spec.alignment);
    allocation->offset = (intptr_t)map_guarded(bytes, (size_t)spec.padding, is_at_end) - (intptr_t)arena - spec.padding;
  }
  hone_bind_arguments(layout);

  *input_bytes = hone_get_io_bytes(layout, 0);
  *output_bytes = hone_get_io_bytes(layout, 1);
  char* output = map_guarded(*output_bytes, 0, is_at_end);
  void* const regions[] = {(void*)library.constants, library.packed_weights, arena, make_input(*input_bytes, is_at_end),
                           output};
  const size_t scratch_bytes = layout->program.scratch_bytes;
  const hone_step_memory memory = {regions, map_guarded(THREAD_COUNT * scratch_bytes, 0, false), scratch_bytes};
  assert_true(hone_run_program(pool, &copy, layout, &memory, NULL) == HONE_OK, "the guarded run succeeds");
  hone_destroy_thread_pool(pool);
  hone_destroy_layout(layout);
  return output;
}

// Calls the functions that may overlap another thread's run or change of shapes.
static void* use_context_concurrently(void* is_done) {
  const int64_t invalid_shape[RANK] = {0};
  while (!atomic_load((atomic_bool*)is_done)) {
    const int status = hone_set_context_input_shapes(context, (const int64_t*[]){invalid_shape});
    assert_true(status == HONE_CONTEXT_BUSY || status >= HONE_FIRST_SHAPE_RULE, "an invalid shape is rejected");
    int64_t shape[RANK] = {0};
    assert_true(hone_get_context_output_shape(context, 0, shape) == HONE_OK && shape[0] > 0, "the output has a shape");
    usleep(200);
  }
  return NULL;
}

static void set_shape_despite_failures(const int64_t* shape) {
  int64_t previous[RANK] = {0};
  hone_get_context_output_shape(context, 0, previous);
  for (int failing_allocation = 0;; ++failing_allocation) {
    int status = HONE_CONTEXT_BUSY;
    while (status == HONE_CONTEXT_BUSY) {
      allocations_until_failure = failing_allocation;
      status = hone_set_context_input_shapes(context, &shape);
    }
    allocations_until_failure = -1;
    if (status == HONE_OK) return;
    int64_t present[RANK] = {0};
    hone_get_context_output_shape(context, 0, present);
    assert_true(status == HONE_OUT_OF_MEMORY && memcmp(present, previous, sizeof present) == 0,
                "a failure changes nothing");
  }
}

static void check_shape(const int64_t* shape, bool is_at_end) {
  size_t input_bytes = 0;
  size_t output_bytes = 0;
  const char* expected = run_guarded(shape, false, is_at_end, &input_bytes, &output_bytes);
  const char* banded = run_guarded(shape, true, is_at_end, &input_bytes, &output_bytes);
  assert_true(memcmp(banded, expected, output_bytes) == 0, "bands give the same output as whole tensors");

  const void* const buffers[] = {make_input(input_bytes, is_at_end), map_guarded(output_bytes, 0, is_at_end)};
  set_shape_despite_failures(shape);
  int status = HONE_CONTEXT_BUSY;
  allocations_until_failure = 0;
  while (status == HONE_CONTEXT_BUSY) status = hone_run_context(context, buffers);
  assert_true(should_fail(), "run does not allocate");
  assert_true(status == HONE_OK && memcmp(buffers[1], expected, output_bytes) == 0,
              "the context gives the same output");
}

// Prints the total number of chains.
int main(int argument_count, char** arguments) {
  library.constants = constants + program.constants_padding;
  assert_true(hone_create_context(&library, THREAD_COUNT, &context) == HONE_OK, "create succeeds");
  atomic_bool is_done = false;
  pthread_t thread = {0};
  assert_true(pthread_create(&thread, NULL, use_context_concurrently, &is_done) == 0, "a thread starts");
  for (int first = 1; first + RANK <= argument_count; first += RANK) {
    int64_t shape[RANK];
    for (int axis = 0; axis < RANK; ++axis) shape[axis] = strtoll(arguments[first + axis], NULL, 10);
    check_shape(shape, false);
    check_shape(shape, true);
  }
  atomic_store(&is_done, true);
  pthread_join(thread, NULL);
  hone_destroy_context(context);
  hone_unload_library(&library);
  printf("%d\n", chain_count);
  return 0;
}
