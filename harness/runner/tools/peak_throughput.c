// Usage: peak_throughput THREAD_COUNT LANE_COUNT FLOAT_MNEMONIC FLOAT_K INTEGER_MNEMONIC INTEGER_K
// Prints the multiply-adds per second of two rows of targets/multiply_instruction.h.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/runner/reference_loop.h"
#include "harness/runner/system.h"

enum { kIterationsPerTask = 10000, kTasksPerThread = 32, kMaxAttempts = 12 };
static const double kMaxSeconds = 0.2;

struct instruction_loop {
  const char* mnemonic;
  int lane_count;
  int (*function)(void**);
};

// Defines a step function that repeats `instruction` on every accumulator, whose register number replaces \sum.
#define DEFINE_LOOP(name, instruction)                                                                  \
  static int name(void** arguments) {                                                                   \
    int64_t iteration_count =                                                                           \
        (int64_t)(*(const int32_t*)arguments[1] - *(const int32_t*)arguments[0]) * kIterationsPerTask;  \
    if (iteration_count > 0)                                                                            \
      __asm__ volatile(ACCUMULATOR_LOOP(instruction) : "+r"(iteration_count) : : "cc", LOOP_REGISTERS); \
    return 0;                                                                                           \
  }

#ifdef __aarch64__

// This many independent accumulators hide the latency of six multipliers.
enum { kAccumulatorCount = 24 };
#define ACCUMULATORS "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23"
#define ACCUMULATOR_LOOP(instruction)                     \
  ".arch armv8.2-a+dotprod+i8mm\n.irp each," ACCUMULATORS \
  ",24,25\nmovi v\\each\\().16b, 0\n.endr\n"              \
  ".p2align 6\n1:\n.irp sum," ACCUMULATORS "\n" instruction "\n.endr\nsubs %0, %0, 1\nb.ne 1b"
#define LOOP_REGISTERS                                                                                                \
  "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", \
      "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25"

DEFINE_LOOP(fmla, "fmla v\\sum\\().4s, v24.4s, v25.s[0]")
DEFINE_LOOP(smlal, "smlal v\\sum\\().4s, v24.4h, v25.4h")
DEFINE_LOOP(udot, "udot v\\sum\\().4s, v24.16b, v25.4b[0]")
DEFINE_LOOP(ummla, "ummla v\\sum\\().4s, v24.16b, v25.16b")

static const struct instruction_loop kLoops[] = {
    {"fmla", 4, fmla}, {"smlal", 4, smlal}, {"udot", 4, udot}, {"ummla", 4, ummla}};

#else

// This many independent accumulators hide the latency of two multipliers.
enum { kAccumulatorCount = 12 };
#define ACCUMULATOR_LOOP(instruction) \
  "vzeroall\n.p2align 6\n1:\n.irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction "\n.endr\ndec %0\njnz 1b\nvzeroupper"
#define LOOP_REGISTERS                                                                                                \
  "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", \
      "xmm14", "xmm15"

DEFINE_LOOP(fma_256, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\sum")
DEFINE_LOOP(fma_512, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\sum")
DEFINE_LOOP(pairs_256, "vpmaddwd %%ymm14, %%ymm15, %%ymm13\nvpaddd %%ymm13, %%ymm\\sum, %%ymm\\sum")
DEFINE_LOOP(pairs_512, "vpmaddwd %%zmm14, %%zmm15, %%zmm13\nvpaddd %%zmm13, %%zmm\\sum, %%zmm\\sum")
DEFINE_LOOP(dot_512, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\sum")

static const struct instruction_loop kLoops[] = {{"vfmadd231ps", 8, fma_256},
                                                 {"vfmadd231ps", 16, fma_512},
                                                 {"vpmaddwd", 8, pairs_256},
                                                 {"vpmaddwd", 16, pairs_512},
                                                 {"vpdpbusd", 16, dot_512}};

#endif

static double measure_instruction_rate(hone_thread_pool* pool, int thread_count, struct instruction_loop loop) {
  const hone_step step = {.function = loop.function, .task_count = thread_count * kTasksPerThread};
  double best = INFINITY;
  const double deadline = get_monotonic_seconds() + kMaxSeconds;
  for (int attempt = 0; attempt < kMaxAttempts && (attempt == 0 || get_monotonic_seconds() < deadline); ++attempt) {
    const double start = get_monotonic_seconds();
    hone_run_step(pool, &step, &(hone_step_memory){0});
    best = fmin(best, get_monotonic_seconds() - start);
  }
  return (double)step.task_count * kIterationsPerTask * kAccumulatorCount / best;
}

int main(int argument_count, char** arguments) {
  if (argument_count != 7) return EXIT_FAILURE;
  const int thread_count = (int)strtol(arguments[1], NULL, 10);
  const int lane_count = (int)strtol(arguments[2], NULL, 10);
  hone_thread_pool* pool = create_thread_pool(thread_count);
  for (int argument = 3; argument < argument_count; argument += 2) {
    for (const struct instruction_loop* loop = kLoops; loop < kLoops + sizeof kLoops / sizeof *kLoops; ++loop) {
      if (loop->lane_count != lane_count || strcmp(loop->mnemonic, arguments[argument]) != 0) continue;
      const double k = strtod(arguments[argument + 1], NULL);
      printf("%.0f ", measure_instruction_rate(pool, thread_count, *loop) * lane_count * k);
    }
  }
  hone_destroy_thread_pool(pool);
  return 0;
}
