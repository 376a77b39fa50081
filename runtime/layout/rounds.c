// Plans a chain's rounds by simulating them. A round has two passes:
//
// Backward, each step computes its demand: the parts that its readers need for their own demand. A step without readers
// advances at a constant rate. The demand keeps a side branch from running ahead of its reader. It is capped at one
// band past the step's position, so that the first rounds, which fill the halos, are no larger than the others.
//
// Forward, each step runs as much of its demand as its inputs allow. A byte is complete once every earlier step that
// writes the buffer has passed it; a Concat's buffer has several.
//
// The first step with an unmet demand always has complete inputs, so the simulation terminates.
#include "runtime/layout/rounds.h"

#include <stdlib.h>

#include "runtime/layout/footprints.h"
#include "runtime/status.h"

enum { NO_READER = -1 };

typedef struct {
  int64_t demanded_bytes;
  int64_t complete_bytes;
  hone_byte_range range;  // The first byte that a later round accesses, and the end of the bytes accessed so far.
} buffer_state;

typedef struct {
  buffer_state* buffer;
  bool is_write;
  hone_footprint footprint;
  int64_t next_byte;  // The first byte that the step's next part accesses, or INT64_MAX after its last part.
  int64_t demanded_bytes;
} access_state;

typedef struct {
  hone_task_order order;
  access_state* accesses;
  access_state* accesses_end;
  int64_t band_line_count;
  int64_t next_part;
  int64_t next_line;
  int64_t demanded_part_count;
} step_state;

typedef struct {
  hone_chain* chain;
  int step_count;
  step_state* steps;
  access_state* accesses;
  access_state* accesses_end;
  buffer_state* buffers;
} simulation;

static void initialize_steps(simulation* state, const hone_layout* layout) {
  const hone_layout_spec* spec = layout->spec;
  const hone_chain* chain = state->chain;
  access_state* next = state->accesses;
  for (int i = 0; i < state->step_count; ++i) {
    const hone_step_spec* step_spec = &spec->steps[chain->steps.first + i];
    step_state* step = &state->steps[i];
    step->order = hone_make_task_order(step_spec, layout->values);
    step->band_line_count = hone_ceil_div(step->order.line_count * chain->band_numerator, chain->band_denominator);
    step->accesses = next;
    for (int j = step_spec->accesses.first; j < step_spec->accesses.end; ++j) {
      const hone_access_spec* access = &spec->accesses[j];
      if (access->kind != HONE_READ_BUFFER && access->kind != HONE_WRITE_BUFFER) continue;
      const int64_t bytes = layout->values[spec->buffers[access->buffer].bytes];
      const hone_footprint footprint = hone_make_footprint(access, &step->order, bytes, layout->values);
      *next++ = (access_state){&state->buffers[access->buffer], access->kind == HONE_WRITE_BUFFER, footprint,
                               hone_get_first_byte(&footprint, 0), 0};
    }
    step->accesses_end = next;
  }
  state->accesses_end = next;
}

static int64_t count_demanded_lines(const hone_chain* chain, const step_state* step) {
  int64_t line_count = NO_READER;
  for (const access_state* access = step->accesses; access < step->accesses_end; ++access) {
    if (access->is_write && access->buffer->demanded_bytes != NO_READER)
      line_count = hone_max(line_count, hone_count_required_lines(&access->footprint, access->buffer->demanded_bytes));
  }
  if (line_count != NO_READER) return line_count;
  const int64_t position = hone_min((chain->round_count + 1) * chain->band_numerator, chain->band_denominator);
  return hone_ceil_div(step->order.line_count * position, chain->band_denominator);
}

static void compute_demand(const hone_chain* chain, step_state* step) {
  if (step->next_part == step->order.part_count) return;
  const int64_t line_count = hone_min(count_demanded_lines(chain, step), step->next_line + step->band_line_count);
  step->demanded_part_count = hone_max(step->next_part, hone_count_parts_covering(&step->order, line_count));
  const bool is_idle = step->demanded_part_count == step->next_part;
  const int64_t end_item = hone_get_first_item(&step->order, step->demanded_part_count);
  const int64_t last_line = is_idle ? 0 : hone_divide(end_item - 1, step->order.items_per_line);
  for (access_state* access = step->accesses; access < step->accesses_end; ++access) {
    if (access->is_write) continue;
    access->demanded_bytes = is_idle ? 0 : hone_get_end_byte(&access->footprint, last_line);
    access->buffer->demanded_bytes = hone_max(access->buffer->demanded_bytes, access->demanded_bytes);
  }
}

static void advance_step(step_state* step) {
  int64_t end_part = step->demanded_part_count;
  for (const access_state* access = step->accesses; access < step->accesses_end; ++access) {
    if (access->is_write || access->buffer->complete_bytes >= access->demanded_bytes) continue;
    const int64_t line_count = hone_count_readable_lines(&access->footprint, access->buffer->complete_bytes);
    end_part = hone_min(end_part, hone_count_parts_within(&step->order, line_count));
  }
  if (end_part <= step->next_part) return;
  const int64_t end_item = hone_get_first_item(&step->order, end_part);
  const int64_t last_line = hone_divide(end_item - 1, step->order.items_per_line);
  step->next_part = end_part;
  step->next_line = last_line + (end_item == (last_line + 1) * step->order.items_per_line);
  for (access_state* access = step->accesses; access < step->accesses_end; ++access) {
    hone_byte_range* range = &access->buffer->range;
    range->end = hone_max(range->end, hone_get_end_byte(&access->footprint, last_line));
    access->next_byte =
        end_part == step->order.part_count ? INT64_MAX : hone_get_first_byte(&access->footprint, step->next_line);
  }
}

// Simulates one round, and appends it to the chain's tables. Returns whether any part remains.
static bool simulate_round(const simulation* state, int64_t alignment) {
  hone_chain* chain = state->chain;
  hone_byte_range* ranges = chain->ranges + (size_t)chain->round_count * (size_t)chain->window_count;
  int32_t* task_ends = chain->task_ends + (size_t)chain->round_count * (size_t)state->step_count;
  for (int i = 0; i < chain->window_count; ++i) {
    const hone_byte_range range = state->buffers[chain->windows[i].buffer].range;
    ranges[i].begin = hone_min(range.begin, range.end) & -alignment;
  }
  for (const access_state* access = state->accesses; access < state->accesses_end; ++access) {
    access->buffer->demanded_bytes = NO_READER;
    access->buffer->complete_bytes = access->buffer->range.begin = INT64_MAX;
  }
  for (int i = state->step_count - 1; i >= 0; --i) compute_demand(chain, &state->steps[i]);
  bool has_parts_left = false;
  for (int i = 0; i < state->step_count; ++i) {
    step_state* step = &state->steps[i];
    if (step->demanded_part_count > step->next_part) advance_step(step);
    for (const access_state* access = step->accesses; access < step->accesses_end; ++access) {
      buffer_state* buffer = access->buffer;
      buffer->range.begin = hone_min(buffer->range.begin, access->next_byte);
      if (access->is_write) buffer->complete_bytes = hone_min(buffer->complete_bytes, access->next_byte);
    }
    task_ends[i] = (int32_t)(step->next_part * step->order.tasks_per_part);
    has_parts_left |= step->next_part < step->order.part_count;
  }
  for (int i = 0; i < chain->window_count; ++i) ranges[i].end = state->buffers[chain->windows[i].buffer].range.end;
  ++chain->round_count;
  return has_parts_left;
}

static bool reserve_rounds(const simulation* state, size_t round_count) {
  hone_chain* chain = state->chain;
  int32_t* task_ends = realloc(chain->task_ends, round_count * (size_t)state->step_count * sizeof *task_ends);
  if (task_ends) chain->task_ends = task_ends;
  hone_byte_range* ranges = realloc(chain->ranges, (round_count * (size_t)chain->window_count + 1) * sizeof *ranges);
  if (ranges) chain->ranges = ranges;
  return task_ends && ranges;
}

static bool simulate_rounds(const simulation* state, int64_t alignment) {
  const hone_chain* chain = state->chain;
  int64_t capacity = 0;
  do {
    if (chain->round_count < capacity) continue;
    capacity = 2 * (capacity > 0 ? capacity : hone_ceil_div(chain->band_denominator, chain->band_numerator));
    if (!reserve_rounds(state, (size_t)capacity)) return false;
  } while (simulate_round(state, alignment));
  return true;
}

// Lists the windows. Any other buffer that the chain accesses is live during all of the chain.
static void find_windows(const hone_layout* layout, hone_chain* chain) {
  for (int i = 0; i < layout->spec->buffer_count; ++i) {
    hone_allocation* allocation = &layout->allocations[i];
    if (allocation->last_step < chain->steps.first || allocation->first_step >= chain->steps.end) continue;
    if (allocation->first_step >= chain->steps.first && allocation->last_step < chain->steps.end) {
      chain->windows[chain->window_count++] = (hone_window){.buffer = i};
      layout->is_window[i] = true;
    } else {
      allocation->first_step = (int)hone_min(allocation->first_step, chain->steps.first);
      allocation->last_step = (int)hone_max(allocation->last_step, chain->steps.end - 1);
    }
  }
}

static void allocate_window(const hone_layout* layout, const hone_chain* chain, int index) {
  int64_t bytes = 0;
  int64_t halo_bytes = 0;
  int64_t previous_end = 0;
  for (int round = 0; round < chain->round_count; ++round) {
    const hone_byte_range range = hone_get_window_range(chain, round, index);
    bytes = hone_max(bytes, range.end - range.begin);
    halo_bytes = hone_max(halo_bytes, previous_end - range.begin);
    previous_end = range.end;
  }
  hone_window* window = &chain->windows[index];
  hone_allocation* allocation = &layout->allocations[window->buffer];
  const hone_allocation persistent = {halo_bytes, chain->steps.first, chain->steps.end - 1, 0};
  window->is_sliding = 3 * halo_bytes > 2 * bytes;
  if (window->is_sliding) {
    // A halo of many bands gets spare capacity, so that it does not move in every round.
    const int64_t capacity = hone_min(hone_max(bytes, halo_bytes + halo_bytes / 4), allocation->bytes);
    *allocation = persistent;
    allocation->bytes = capacity;
  } else {
    allocation->bytes = bytes;
    layout->allocations[layout->spec->buffer_count + window->buffer] = persistent;
  }
}

int hone_plan_rounds(hone_layout* layout, hone_chain* chain) {
  const hone_layout_spec* spec = layout->spec;
  const int access_count =
      spec->steps[chain->steps.end - 1].accesses.end - spec->steps[chain->steps.first].accesses.first;
  simulation state = {.chain = chain, .step_count = chain->steps.end - chain->steps.first};
  state.steps = calloc((size_t)state.step_count, sizeof(step_state));
  state.accesses = calloc((size_t)access_count, sizeof(access_state));
  state.buffers = calloc((size_t)spec->buffer_count, sizeof(buffer_state));
  chain->windows = calloc((size_t)spec->buffer_count, sizeof(hone_window));
  bool is_success = state.steps && state.accesses && state.buffers && chain->windows;
  if (is_success) {
    find_windows(layout, chain);
    initialize_steps(&state, layout);
    is_success = simulate_rounds(&state, spec->alignment);
  }
  for (int i = 0; is_success && i < chain->window_count; ++i) allocate_window(layout, chain, i);
  free(state.steps);
  free(state.accesses);
  free(state.buffers);
  return is_success ? HONE_OK : HONE_OUT_OF_MEMORY;
}

void hone_free_rounds(hone_chain* chain) {
  free(chain->windows);
  free(chain->task_ends);
  free(chain->ranges);
}
