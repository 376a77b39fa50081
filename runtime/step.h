#pragma once

// NOLINTBEGIN(modernize-deprecated-headers,modernize-use-using,performance-enum-size): C++ includes this C header.

#include <stdbool.h>
#include <stddef.h>

// The regions from HONE_FIRST_IO on are the model's inputs, then its outputs.
enum hone_region { HONE_CONSTANTS, HONE_PACKED, HONE_ARENA, HONE_FIRST_IO };

typedef struct {
  int region;
  size_t offset;
  // The next two fields determine which GPU launches may run concurrently. `bytes` is set only in the arena.
  size_t bytes;
  bool is_written;
} hone_argument;

typedef struct {
  const char* entry;
  int thread_count;
  int shared_bytes;
} hone_launch;

typedef struct {
  const char* source;
  const hone_launch* launches;
  int launch_count;
  bool needs_exact_division;
} hone_gpu_function;

// One call of a generated function. generators/ documents the calling convention with `Signature`.
typedef struct {
  int (*function)(void** arguments);
  int task_count;
  int argument_count;
  const hone_argument* arguments;
  const hone_gpu_function* gpu_function;  // The GPU code, which replaces `function` and `task_count`.
  const int* block_counts;                // The grid size of each launch of `gpu_function`.
} hone_step;

// The memory that a step's arguments point into. Thread i uses the scratch buffer at scratch + i * scratch_stride.
typedef struct {
  void* const* regions;  // Base addresses, indexed by hone_region.
  char* scratch;
  size_t scratch_stride;
} hone_step_memory;

// NOLINTEND(modernize-deprecated-headers,modernize-use-using,performance-enum-size)
