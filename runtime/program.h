#pragma once

#include "runtime/layout/spec.h"
#include "runtime/thread_pool.h"

// NOLINTBEGIN(modernize-use-using,performance-enum-size): C++ includes this C header.

// Each thread's scratch is on separate pages, so that one core's prefetcher does not fetch another core's cache lines.
enum { HONE_SCRATCH_ALIGNMENT = 4096 };

typedef struct {
  hone_step step;
  // The range of constants that, after this step, only a kernel's direct-convolution fallback reads.
  size_t releasable_offset;
  size_t releasable_bytes;
  int tasks_per_part;  // If this is not 0, the range is also released after each group of this many tasks.
} hone_pack_step;

// A compiled model, as tables of steps for whole tensors at the initial shapes. All regions except inputs and outputs
// must be 64-byte aligned.
typedef struct {
  const hone_pack_step* pack_steps;
  int pack_step_count;
  const hone_step* run_steps;  // One step per layer.
  int run_step_count;
  int io_count;
  size_t constants_padding;  // Number of bytes that must be readable before and after the constants.
  size_t packed_bytes;
  size_t arena_bytes;    // Arena size, including its padding.
  size_t scratch_bytes;  // Scratch size per CPU thread; a multiple of HONE_SCRATCH_ALIGNMENT.
  // Whether the arena has an int32 for each hone_error_flag, starting at `error_flags_offset`.
  bool has_error_flags;
  size_t error_flags_offset;
  const hone_layout_spec* layout_spec;  // The input of hone_create_layout, or NULL if the program needs no layout.
} hone_program;

// A callback for the end of each step. A step in a chain ends once in each round.
typedef struct {
  void (*on_step_end)(void* data, int step);
  void* data;
} hone_step_observer;

struct hone_layout;

// Runs the pack steps to fill the HONE_PACKED region, and releases each layer's unpacked weights after its step.
void hone_pack_weights(hone_thread_pool* pool, const hone_program* program, const hone_step_memory* memory);

// Runs one inference, with `layout` unless that is NULL. `observer` may be NULL too. Returns a hone_status.
int hone_run_program(hone_thread_pool* pool, const hone_program* program, struct hone_layout* layout,
                     const hone_step_memory* memory, const hone_step_observer* observer);

// NOLINTEND(modernize-use-using,performance-enum-size)
