// This test is built with the runtime under ThreadSanitizer. Several threads concurrently create, run and destroy
// contexts of one library, contend for a shared context, and unload the library. With any argument, the threads also
// share an output buffer, which is a deliberate data race.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/context.h"
#include "runtime/status.h"

enum { ELEMENT_COUNT = 24, CALLER_COUNT = 4, CONTEXTS_PER_CALLER = 8, RUNS_PER_CONTEXT = 20 };
enum { INPUT = HONE_FIRST_IO, OUTPUT };

// Computes result[i] = a[i] * b[ELEMENT_COUNT - 1 - i] through the scratch buffer. The reversed index makes each task
// read what a different task of the previous step wrote.
static int multiply_elements(void** arguments) {
  int* scratch = arguments[2];
  const int* a = arguments[3];
  const int* b = arguments[4];
  int* result = arguments[5];
  for (int i = *(int*)arguments[0]; i < *(int*)arguments[1]; ++i) {
    *scratch = a[i] * b[ELEMENT_COUNT - 1 - i];
    result[i] = *scratch;
  }
  return 0;
}

static const hone_argument kPackArguments[] = {{HONE_CONSTANTS}, {HONE_CONSTANTS}, {HONE_PACKED}};
static const hone_argument kFirstArguments[] = {{INPUT}, {HONE_PACKED}, {HONE_ARENA}};
static const hone_argument kSecondArguments[] = {{HONE_PACKED}, {HONE_ARENA}, {OUTPUT}};
static const hone_pack_step kPackStep = {{multiply_elements, ELEMENT_COUNT, 3, kPackArguments}};
static const hone_step kRunSteps[] = {{multiply_elements, ELEMENT_COUNT, 3, kFirstArguments},
                                      {multiply_elements, ELEMENT_COUNT, 3, kSecondArguments}};
static const hone_program kProgram = {.pack_steps = &kPackStep,
                                      .pack_step_count = 1,
                                      .run_steps = kRunSteps,
                                      .run_step_count = 2,
                                      .io_count = 2,
                                      .packed_bytes = sizeof(int[ELEMENT_COUNT]),
                                      .arena_bytes = sizeof(int[ELEMENT_COUNT]),
                                      .scratch_bytes = 4096};
static const hone_variant kVariant = {&kProgram};

static int weights[ELEMENT_COUNT];
static hone_library library = {.variants = &kVariant, .variant_count = 1, .constants = (const char*)weights};
static hone_context* shared_context;

static void assert_true(int condition, const char* description) {
  if (condition) return;
  fprintf(stderr, "failed: %s\n", description);
  _Exit(EXIT_FAILURE);
}

static void run_context_repeatedly(hone_context* context, void* output_buffer) {
  const int* output = output_buffer;
  for (int run = 0; run < RUNS_PER_CONTEXT; ++run) {
    int input[ELEMENT_COUNT];
    for (int i = 0; i < ELEMENT_COUNT; ++i) input[i] = run + i;
    const int status = hone_run_context(context, (const void*[]){input, output_buffer});
    if (status == HONE_CONTEXT_BUSY && context == shared_context) continue;
    assert_true(status == HONE_OK, "run succeeds");
    for (int i = 0; i < ELEMENT_COUNT; ++i) {
      const int packed = weights[i] * weights[ELEMENT_COUNT - 1 - i];
      assert_true(output[i] == packed * packed * input[ELEMENT_COUNT - 1 - i], "the output is correct");
    }
  }
}

static void* use_own_contexts(void* output) {
  for (int i = 0; i < CONTEXTS_PER_CALLER; ++i) {
    hone_context* context = nullptr;
    assert_true(hone_create_context(&library, 1 + i % 4, &context) == HONE_OK, "create succeeds");
    run_context_repeatedly(context, output);
    hone_destroy_context(context);
    hone_unload_library(&library);
  }
  return nullptr;
}

static void* use_shared_context(void* output) {
  run_context_repeatedly(shared_context, output);
  return nullptr;
}

static void run_callers_concurrently(void* (*caller)(void*), int share_output) {
  static int outputs[CALLER_COUNT][ELEMENT_COUNT];
  pthread_t threads[CALLER_COUNT];
  for (int i = 0; i < CALLER_COUNT; ++i) {
    assert_true(pthread_create(&threads[i], nullptr, caller, outputs[share_output ? 0 : i]) == 0, "a thread starts");
  }
  for (int i = 0; i < CALLER_COUNT; ++i) pthread_join(threads[i], nullptr);
}

int main(int argument_count, char**) {
  for (int i = 0; i < ELEMENT_COUNT; ++i) weights[i] = 1 + i;
  run_callers_concurrently(use_own_contexts, argument_count > 1);
  assert_true(hone_create_context(&library, 3, &shared_context) == HONE_OK, "create succeeds");
  run_callers_concurrently(use_shared_context, 0);
  hone_destroy_context(shared_context);
  return 0;
}
