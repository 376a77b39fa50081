#include "runtime/layout/chains.h"

#include <stdlib.h>

#include "runtime/layout/arithmetic.h"
#include "runtime/status.h"

// The limit on rounds times steps, which bounds the time to plan the rounds. A deep model thus has tall bands, but its
// halos outweigh them anyway.
enum { MAX_STEP_ROUND_COUNT = 3072 };

// The number of threads for which a band of `band_bytes` has enough tasks.
enum { THREADS_PER_BAND = 4 };

typedef struct {
  hone_layout* layout;
  const hone_layout_spec* spec;
  const int64_t* values;
  int* last_writers;    // For each buffer, the last visited step that writes it, or -1.
  int64_t* live_bytes;  // For each step, the size of the largest live buffer.
  int thread_count;
} chain_selector;

static int64_t get_buffer_bytes(const chain_selector* selector, int buffer) {
  return selector->values[selector->spec->buffers[buffer].bytes];
}

static int64_t get_max_round_count(const hone_layout_spec* spec) {
  return hone_max(2, MAX_STEP_ROUND_COUNT / spec->step_count);
}

// Returns whether a line of items reads the whole buffer or, if `is_banding_rows`, the whole of a large image.
static bool is_whole_access(const chain_selector* selector, const hone_access_spec* access, bool is_banding_rows) {
  const int64_t* values = selector->values;
  if (values[access->row_bytes] == 0) return true;
  if (values[access->row_count] < values[access->rows_per_image]) return false;
  const int64_t image_bytes = values[access->rows_per_image] * values[access->row_bytes];
  return image_bytes >= get_buffer_bytes(selector, access->buffer) ||
         (is_banding_rows && image_bytes > selector->spec->bands.max_whole_bytes);
}

// Returns whether `step` needs the whole result of a step from `first_step` on. Call it for each step in order.
static bool visit_step(const chain_selector* selector, int step, int first_step, bool is_banding_rows) {
  const hone_index_range range = selector->spec->steps[step].accesses;
  const hone_access_spec* accesses = selector->spec->accesses;
  bool is_barrier = false;
  for (int i = range.first; i < range.end; ++i) {
    is_barrier |= accesses[i].kind == HONE_READ_BUFFER && selector->last_writers[accesses[i].buffer] >= first_step &&
                  is_whole_access(selector, &accesses[i], is_banding_rows);
  }
  for (int i = range.first; i < range.end; ++i) {
    if (accesses[i].kind == HONE_WRITE_BUFFER) selector->last_writers[accesses[i].buffer] = step;
  }
  return is_barrier;
}

// Returns the smallest range of steps that covers every buffer over `min_bytes` that is live only within `steps`.
static hone_index_range cover_large_buffers(const chain_selector* selector, hone_index_range steps, int64_t min_bytes) {
  hone_index_range cover = {steps.end, steps.first};
  const hone_layout_spec* spec = selector->spec;
  for (int i = spec->steps[steps.first].accesses.first; i < spec->steps[steps.end - 1].accesses.end; ++i) {
    if (spec->accesses[i].kind != HONE_WRITE_BUFFER) continue;
    const hone_buffer_spec* buffer = &spec->buffers[spec->accesses[i].buffer];
    if (buffer->first_step < steps.first || buffer->last_step >= steps.end) continue;
    if (selector->values[buffer->bytes] <= min_bytes) continue;
    cover.first = (int32_t)hone_min(cover.first, buffer->first_step);
    cover.end = (int32_t)hone_max(cover.end, buffer->last_step + 1);
  }
  return cover;
}

static void add_chain(const chain_selector* selector, hone_index_range steps, int64_t numerator, int64_t denominator) {
  if (numerator >= denominator || steps.end - steps.first < 2) return;
  hone_layout* layout = selector->layout;
  layout->chains[layout->chain_count++] = (hone_chain){steps, numerator, denominator};
}

// The bands are as short as the options allow. Saving and restoring the halos costs in proportion to their number.
static void add_row_chain(const chain_selector* selector, hone_index_range segment) {
  const hone_layout_spec* spec = selector->spec;
  const int64_t* values = selector->values;
  const hone_index_range steps = cover_large_buffers(selector, segment, spec->bands.max_whole_bytes);
  if (steps.first >= steps.end) return;
  int64_t max_bytes = 0;
  int64_t read_bytes = 0;
  int64_t halo_bytes = 0;
  for (int i = spec->steps[steps.first].accesses.first; i < spec->steps[steps.end - 1].accesses.end; ++i) {
    const hone_access_spec* access = &spec->accesses[i];
    if (access->kind != HONE_READ_BUFFER || is_whole_access(selector, access, true)) continue;
    max_bytes = hone_max(max_bytes, get_buffer_bytes(selector, access->buffer));
    const int64_t halo_rows = hone_min(values[access->row_count], values[access->rows_per_image]) - 1;
    if (halo_rows <= 0) continue;
    read_bytes += get_buffer_bytes(selector, access->buffer);
    halo_bytes += halo_rows * values[access->row_bytes];
  }
  const int64_t band_bytes = spec->bands.band_bytes * hone_ceil_div(selector->thread_count, THREADS_PER_BAND);
  int64_t band_count = hone_min(hone_ceil_div(max_bytes, band_bytes), get_max_round_count(spec));
  if (halo_bytes * spec->bands.halo_ratio > 0)
    band_count = hone_min(band_count, read_bytes / (halo_bytes * spec->bands.halo_ratio));
  add_chain(selector, steps, 1, band_count);
}

static void select_row_chains(const chain_selector* selector) {
  int first_step = 0;
  for (int step = 0; step < selector->spec->step_count; ++step) {
    if (!visit_step(selector, step, first_step, true)) continue;
    add_row_chain(selector, (hone_index_range){first_step, step});
    first_step = step;
  }
  add_row_chain(selector, (hone_index_range){first_step, selector->spec->step_count});
}

static void add_batch_chain(const chain_selector* selector, hone_index_range segment, int64_t image_count) {
  const int64_t batch = selector->values[selector->spec->batch];
  const int64_t band_count = hone_min(hone_ceil_div(batch, image_count), get_max_round_count(selector->spec));
  add_chain(selector, cover_large_buffers(selector, segment, 0), hone_ceil_div(batch, band_count), batch);
}

// Each micro-batch reads a step's weights again, so a step whose weights exceed the micro-batch's activations starts a
// chain with larger micro-batches.
static void select_batch_chains(const chain_selector* selector) {
  const hone_layout_spec* spec = selector->spec;
  const int64_t batch = selector->values[spec->batch];
  int first_step = 0;
  int64_t image_count = batch;
  int64_t required_count = 1;  // The fewest images that amortize the weights of every step in the chain.
  for (int step = 0; step < spec->step_count; ++step) {
    const int64_t image_bytes = hone_max(1, selector->live_bytes[step] / batch);
    const int64_t min_count = hone_max(1, selector->values[spec->steps[step].packed_bytes] / image_bytes);
    const int64_t max_count = hone_max(min_count, spec->bands.band_bytes * selector->thread_count / image_bytes);
    const bool is_barrier = visit_step(selector, step, first_step, false);
    if (step > first_step && (is_barrier || min_count > image_count || max_count < required_count)) {
      add_batch_chain(selector, (hone_index_range){first_step, step}, image_count);
      first_step = step;
      image_count = batch;
      required_count = 1;
    }
    image_count = hone_min(image_count, max_count);
    required_count = hone_max(required_count, min_count);
  }
  add_batch_chain(selector, (hone_index_range){first_step, spec->step_count}, image_count);
}

int hone_select_chains(hone_layout* layout, int thread_count) {
  const hone_layout_spec* spec = layout->spec;
  if (spec->bands.band_bytes == 0 || spec->buffer_count == 0) return HONE_OK;
  const chain_selector selector = {layout,
                                   spec,
                                   layout->values,
                                   calloc((size_t)spec->buffer_count, sizeof(int)),
                                   calloc((size_t)spec->step_count, sizeof(int64_t)),
                                   thread_count};
  const bool is_allocated = selector.last_writers && selector.live_bytes;
  int64_t max_bytes = 0;
  for (int i = 0; is_allocated && i < spec->buffer_count; ++i) {
    const int64_t bytes = get_buffer_bytes(&selector, i);
    selector.last_writers[i] = -1;
    max_bytes = hone_max(max_bytes, bytes);
    for (int step = spec->buffers[i].first_step; step <= spec->buffers[i].last_step; ++step)
      selector.live_bytes[step] = hone_max(selector.live_bytes[step], bytes);
  }
  const int64_t batch = layout->values[spec->batch];
  if (is_allocated && max_bytes / batch > spec->bands.max_whole_bytes) {
    select_row_chains(&selector);
  } else if (is_allocated && batch > 1) {
    select_batch_chains(&selector);
  }
  free(selector.last_writers);
  free(selector.live_bytes);
  return is_allocated ? HONE_OK : HONE_OUT_OF_MEMORY;
}
