#include "harness/runner/banded_dump.h"

#include <stdlib.h>
#include <string.h>

#include "harness/runner/protocol.h"
#include "harness/runner/system.h"
#include "runtime/layout/arithmetic.h"
#include "runtime/status.h"

struct collector {
  const hone_layout* layout;
  hone_layout* whole_layout;
  const char* arena;
  const struct runner_dump_range* ranges;
  size_t* first_ranges;  // For each step, and then for the end, the index of its first range.
  int* round_counts;     // For each step, the number of rounds that it has completed.
  char* dump;
};

static bool contains_range(const struct collector* collector, int buffer, const struct runner_dump_range* range) {
  const hone_allocation* allocation = &collector->whole_layout->allocations[buffer];
  const int64_t offset = (int64_t)range->offset - collector->layout->spec->padding - allocation->offset;
  return allocation->first_step <= range->step && range->step <= allocation->last_step && offset >= 0 &&
         offset < allocation->bytes;
}

// Returns the bytes of `buffer` to copy after `round` of `step`. A whole buffer is copied after the last round.
static hone_byte_range get_visible_bytes(const hone_layout* layout, int buffer, int step, int round) {
  for (const hone_chain* chain = layout->chains; chain < layout->chains + layout->chain_count; ++chain) {
    if (step < chain->steps.first || step >= chain->steps.end) continue;
    for (int i = 0; i < chain->window_count; ++i) {
      if (chain->windows[i].buffer == buffer) return hone_get_window_range(chain, round, i);
    }
    if (round + 1 < chain->round_count) return (hone_byte_range){0};
  }
  return (hone_byte_range){0, INT64_MAX};
}

// A byte that a window holds before it is written is copied again in a later round.
static void copy_visible_ranges(void* data, int step) {
  const struct collector* collector = data;
  const hone_layout* layout = collector->layout;
  const int64_t padding = layout->spec->padding;
  const int round = collector->round_counts[step]++;
  int buffer = -1;
  hone_byte_range visible = {0};
  for (size_t i = collector->first_ranges[step]; i < collector->first_ranges[step + 1]; ++i) {
    const struct runner_dump_range* range = &collector->ranges[i];
    if (range->region != HONE_ARENA) continue;
    if (buffer < 0 || !contains_range(collector, buffer, range)) {
      for (buffer = 0; !contains_range(collector, buffer, range);) ++buffer;
      visible = get_visible_bytes(layout, buffer, step, round);
    }
    const int64_t offset = (int64_t)range->offset - padding - collector->whole_layout->allocations[buffer].offset;
    const int64_t begin = hone_max(offset, visible.begin);
    const int64_t end = hone_min(offset + (int64_t)range->bytes, visible.end);
    if (begin >= end) continue;
    const char* base = layout->is_window[buffer] ? layout->regions[hone_get_window_region(layout->spec, buffer)]
                                                 : collector->arena + padding + layout->allocations[buffer].offset;
    memcpy(collector->dump + range->dump_offset + (begin - offset), base + begin, (size_t)(end - begin));
  }
}

char* collect_arena_ranges(hone_thread_pool* pool, const hone_program* program, hone_layout* layout,
                           const hone_step_memory* memory) {
  const size_t step_count = (size_t)program->run_step_count;
  struct collector collector = {.layout = layout,
                                .arena = memory->regions[HONE_ARENA],
                                .ranges = map_shared_file(kDumpRangesFile),
                                .first_ranges = allocate_zeroed(step_count + 1, sizeof(size_t)),
                                .round_counts = allocate_zeroed(step_count, sizeof(int))};
  size_t dump_bytes = 1;
  for (size_t i = 0, count = get_file_size(kDumpRangesFile) / sizeof *collector.ranges; i < count; ++i) {
    const struct runner_dump_range* range = &collector.ranges[i];
    if (range->region == HONE_ARENA) dump_bytes = max_size(dump_bytes, range->dump_offset + range->bytes);
    ++collector.first_ranges[range->step + 1];
  }
  for (size_t step = 0; step < step_count; ++step) collector.first_ranges[step + 1] += collector.first_ranges[step];
  collector.dump = calloc(dump_bytes, 1);

  hone_layout_spec whole_spec = *program->layout_spec;
  whole_spec.bands.band_bytes = 0;
  hone_program whole_program = *program;
  whole_program.layout_spec = &whole_spec;
  if (!collector.dump || hone_create_layout(&whole_program, NULL, 1, &collector.whole_layout) != HONE_OK)
    fail_with_errno("allocate", "memory for the dump");
  hone_run_program(pool, program, layout, memory, &(hone_step_observer){copy_visible_ranges, &collector});
  hone_destroy_layout(collector.whole_layout);
  free(collector.first_ranges);
  free(collector.round_counts);
  return collector.dump;
}
