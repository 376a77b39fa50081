#include "runtime/program.h"

#include <stdint.h>
#include <string.h>

#include "runtime/layout/arithmetic.h"
#include "runtime/layout/layout.h"
#include "runtime/pages.h"
#include "runtime/status.h"

enum { COPY_TASK_BYTES = 64 << 10 };

typedef struct {
  char* destination;
  const char* source;
  int64_t bytes;
} copy_request;

typedef struct {
  hone_thread_pool* pool;
  const hone_program* program;
  hone_layout* layout;
  hone_step_memory memory;
  const hone_step_observer* observer;
} execution;

void hone_pack_weights(hone_thread_pool* pool, const hone_program* program, const hone_step_memory* memory) {
  for (int i = 0; i < program->pack_step_count; ++i) {
    const hone_pack_step* pack = &program->pack_steps[i];
    const int part_size = pack->tasks_per_part > 0 ? pack->tasks_per_part : pack->step.task_count;
    for (int task = 0; task < pack->step.task_count; task += part_size) {
      hone_run_tasks(pool, &pack->step, memory, task, task + part_size);
      hone_release_pages((char*)memory->regions[HONE_CONSTANTS] + pack->releasable_offset, pack->releasable_bytes);
    }
  }
}

static int run_copy_tasks(void** arguments) {
  const copy_request* copy = arguments[3];
  const int64_t begin = (int64_t)*(const int32_t*)arguments[0] * COPY_TASK_BYTES;
  const int64_t end = hone_min((int64_t)*(const int32_t*)arguments[1] * COPY_TASK_BYTES, copy->bytes);
  memcpy(copy->destination + begin, copy->source + begin, (size_t)(end - begin));
  return 0;
}

// The two ranges must not overlap.
static void copy_in_parallel(const execution* run, copy_request copy) {
  void* const region = &copy;
  const hone_argument argument = {0, 0};
  const hone_step step = {run_copy_tasks, (int)hone_ceil_div(copy.bytes, COPY_TASK_BYTES), 1, &argument};
  if (copy.bytes > 0) hone_run_step(run->pool, &step, &(hone_step_memory){&region, run->memory.scratch, 0});
}

// Moves `bytes` bytes from start + distance to `start`, in pieces that do not overlap.
static void move_down(const execution* run, char* start, int64_t distance, int64_t bytes) {
  if (distance < COPY_TASK_BYTES) {
    memmove(start, start + distance, (size_t)bytes);
    return;
  }
  for (int64_t offset = 0; offset < bytes; offset += distance)
    copy_in_parallel(run,
                     (copy_request){start + offset, start + offset + distance, hone_min(distance, bytes - offset)});
}

static char* get_allocation(const execution* run, int index) {
  const hone_layout* layout = run->layout;
  return (char*)run->memory.regions[HONE_ARENA] + layout->spec->padding + layout->allocations[index].offset;
}

// Makes the window hold its halo, with room for the bytes of `round`.
static void open_window(const execution* run, const hone_chain* chain, int round, int index) {
  const hone_layout* layout = run->layout;
  hone_window* window = &chain->windows[index];
  const hone_byte_range range = hone_get_window_range(chain, round, index);
  const int64_t halo_bytes = hone_get_window_range(chain, round - 1, index).end - range.begin;
  char* start = get_allocation(run, window->buffer);
  if (round == 0) {
    window->origin = range.begin;
  } else if (!window->is_sliding) {
    copy_in_parallel(
        run, (copy_request){start, get_allocation(run, layout->spec->buffer_count + window->buffer), halo_bytes});
    window->origin = range.begin;
  } else if (range.end - window->origin > layout->allocations[window->buffer].bytes) {
    move_down(run, start, range.begin - window->origin, halo_bytes);
    window->origin = range.begin;
  }
  // The address of byte 0 may be outside the arena, where pointer arithmetic is undefined.
  const uintptr_t base = (uintptr_t)start - (uintptr_t)window->origin;
  const int region = hone_get_window_region(layout->spec, window->buffer);
  layout->regions[region] = (void*)base;  // NOLINT(performance-no-int-to-ptr)
}

static void save_halo(const execution* run, const hone_chain* chain, int round, int index) {
  const hone_window* window = &chain->windows[index];
  if (window->is_sliding || round + 1 == chain->round_count) return;
  const int64_t begin = hone_get_window_range(chain, round + 1, index).begin;
  copy_in_parallel(run, (copy_request){get_allocation(run, run->layout->spec->buffer_count + window->buffer),
                                       get_allocation(run, window->buffer) + (begin - window->origin),
                                       hone_get_window_range(chain, round, index).end - begin});
}

static void notify_observer(const execution* run, int step) {
  if (run->observer) run->observer->on_step_end(run->observer->data, step);
}

// Buffers are numbered in the order of their first steps, so the windows open in order.
static void run_round(const execution* run, const hone_chain* chain, int round) {
  const hone_buffer_spec* buffers = run->layout->spec->buffers;
  const int step_count = chain->steps.end - chain->steps.first;
  int open_count = 0;
  for (int step = chain->steps.first; step < chain->steps.end; ++step) {
    while (open_count < chain->window_count && buffers[chain->windows[open_count].buffer].first_step == step)
      open_window(run, chain, round, open_count++);
    const int32_t* end_task =
        &chain->task_ends[(size_t)round * (size_t)step_count + (size_t)(step - chain->steps.first)];
    const int32_t first_task = round == 0 ? 0 : end_task[-step_count];
    if (first_task < *end_task)
      hone_run_tasks(run->pool, &run->program->run_steps[step], &run->memory, first_task, *end_task);
    for (int i = 0; i < open_count; ++i) {
      if (buffers[chain->windows[i].buffer].last_step == step) save_halo(run, chain, round, i);
    }
    notify_observer(run, step);
  }
}

static int run_steps(const execution* run) {
  const hone_program* program = run->program;
  int32_t* error_flags = (int32_t*)((char*)run->memory.regions[HONE_ARENA] + program->error_flags_offset);
  if (program->has_error_flags) memset(error_flags, 0, sizeof(int32_t[HONE_ERROR_FLAG_COUNT]));
  const int chain_count = run->layout ? run->layout->chain_count : 0;
  for (int step = 0, chain_index = 0; step < program->run_step_count;) {
    if (chain_index < chain_count && run->layout->chains[chain_index].steps.first == step) {
      const hone_chain* chain = &run->layout->chains[chain_index++];
      for (int round = 0; round < chain->round_count; ++round) run_round(run, chain, round);
      step = chain->steps.end;
    } else {
      hone_run_step(run->pool, &program->run_steps[step], &run->memory);
      notify_observer(run, step++);
    }
  }
  return program->has_error_flags ? hone_get_flag_status(error_flags) : HONE_OK;
}

int hone_run_program(hone_thread_pool* pool, const hone_program* program, hone_layout* layout,
                     const hone_step_memory* memory, const hone_step_observer* observer) {
  execution run = {pool, layout ? &layout->program : program, layout, *memory, observer};
  if (layout) {
    const int sizes_region = hone_get_sizes_region(layout->spec);
    for (int i = 0; i < sizes_region; ++i) layout->regions[i] = memory->regions[i];
    layout->regions[sizes_region] = layout->size_words;
    run.memory.regions = layout->regions;
  }
  return run_steps(&run);
}
