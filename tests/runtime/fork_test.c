// Usage: forks idle|creating|running
// Forks while a context is idle, or while another thread is inside hone_create_context or hone_run_context. The child
// then runs, destroys and creates contexts.
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/context.h"
#include "runtime/status.h"

enum { ELEMENT_COUNT = 24, THREAD_COUNT = 8, HANG_TIMEOUT_SECONDS = 120 };

static atomic_bool should_block;
static sem_t blocked;
static sem_t resumed;

// Computes result[i] = a[i] + b[i]. If `should_block` is set, one call waits for `resumed` first.
static int add_elements(void** arguments) {
  if (atomic_exchange(&should_block, false)) {
    sem_post(&blocked);
    sem_wait(&resumed);
  }
  for (int i = *(int*)arguments[0]; i < *(int*)arguments[1]; ++i) {
    ((int*)arguments[5])[i] = ((const int*)arguments[3])[i] + ((const int*)arguments[4])[i];
  }
  return 0;
}

static const hone_argument kPackArguments[] = {{HONE_CONSTANTS}, {HONE_CONSTANTS}, {HONE_PACKED}};
static const hone_argument kRunArguments[] = {{HONE_FIRST_IO}, {HONE_PACKED}, {HONE_FIRST_IO + 1}};
static const hone_pack_step kPackStep = {{add_elements, ELEMENT_COUNT, 3, kPackArguments}};
static const hone_step kRunStep = {add_elements, ELEMENT_COUNT, 3, kRunArguments};
static const hone_program kProgram = {.pack_steps = &kPackStep,
                                      .pack_step_count = 1,
                                      .run_steps = &kRunStep,
                                      .run_step_count = 1,
                                      .io_count = 2,
                                      .packed_bytes = sizeof(int[ELEMENT_COUNT])};
static const hone_variant kVariant = {&kProgram};

static int weights[ELEMENT_COUNT];
static hone_library library = {.variants = &kVariant, .variant_count = 1, .constants = (const char*)weights};
static hone_context* context;

static void assert_true(bool condition, const char* description) {
  if (condition) return;
  fprintf(stderr, "failed: %s\n", description);
  _Exit(EXIT_FAILURE);
}

static void* create_context(void*) {
  assert_true(hone_create_context(&library, THREAD_COUNT, &context) == HONE_OK, "create succeeds");
  return nullptr;
}

static void* check_run(void*) {
  int output[ELEMENT_COUNT] = {};
  assert_true(hone_run_context(context, (const void*[]){weights, output}) == HONE_OK, "run succeeds");
  for (int i = 0; i < ELEMENT_COUNT; ++i) assert_true(output[i] == 3 * weights[i], "the output is correct");
  return nullptr;
}

static void* block_thread(void*) {
  pause();  // pause never returns, because the child installs no signal handler.
  return nullptr;
}

// glibc reuses the stack, and therefore the pthread_t, of one of the parent's workers for the child's new thread.
[[noreturn]] static void run_child(bool starts_thread) {
  alarm(HANG_TIMEOUT_SECONDS);
  pthread_t thread;
  if (starts_thread) assert_true(pthread_create(&thread, nullptr, block_thread, nullptr) == 0, "a thread starts");
  if (context) check_run(nullptr);
  hone_destroy_context(context);
  create_context(nullptr);
  check_run(nullptr);
  hone_destroy_context(context);
  hone_unload_library(&library);
  _Exit(EXIT_SUCCESS);
}

static void check_children(void) {
  for (int starts_thread = 0; starts_thread <= 1; ++starts_thread) {
    const pid_t child = fork();
    if (child == 0) run_child(starts_thread);
    int status = -1;
    assert_true(child > 0 && waitpid(child, &status, 0) == child && status == 0, "the child exits with 0");
  }
}

static void check_children_during_action(void* (*action)(void*)) {
  should_block = true;
  pthread_t thread;
  assert_true(pthread_create(&thread, nullptr, action, nullptr) == 0, "a thread starts");
  sem_wait(&blocked);
  check_children();
  sem_post(&resumed);
  pthread_join(thread, nullptr);
}

int main(int argument_count, char** arguments) {
  assert_true(argument_count == 2, "there is one argument");
  sem_init(&blocked, 0, 0);
  sem_init(&resumed, 0, 0);
  for (int i = 0; i < ELEMENT_COUNT; ++i) weights[i] = 1 + i;
  if (strcmp(arguments[1], "creating") == 0) {
    check_children_during_action(create_context);
  } else if (strcmp(arguments[1], "running") == 0) {
    create_context(nullptr);
    check_children_during_action(check_run);
  } else {
    create_context(nullptr);
    check_children();
  }
  check_run(nullptr);
  hone_destroy_context(context);
  return 0;
}
