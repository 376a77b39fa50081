#include "runtime/layout/layout.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/layout/arithmetic.h"
#include "runtime/layout/chains.h"
#include "runtime/layout/rounds.h"
#include "runtime/layout/sizes.h"
#include "runtime/status.h"

// Each step's size words start on a 16-byte boundary, which a GPU kernel requires of its buffers.
enum { SIZE_WORD_ALIGNMENT = 4 };

// calloc may return NULL for 0 elements, so each array has one more.
static void* allocate_array(size_t count, size_t element_bytes) { return calloc(count + 1, element_bytes); }

static bool allocate_tables(hone_layout* layout) {
  const hone_layout_spec* spec = layout->spec;
  size_t argument_count = 0;
  for (int i = 0; i < layout->program.run_step_count; ++i)
    argument_count += (size_t)layout->program.run_steps[i].argument_count;
  layout->values = allocate_array((size_t)spec->expression_count, sizeof(int64_t));
  layout->allocations = allocate_array(2 * (size_t)spec->buffer_count, sizeof(hone_allocation));
  layout->chains = allocate_array((size_t)spec->step_count, sizeof(hone_chain));
  layout->is_window = allocate_array((size_t)spec->buffer_count, sizeof(bool));
  layout->regions = (void**)allocate_array((size_t)hone_get_window_region(spec, spec->buffer_count), sizeof(void*));
  layout->steps = allocate_array((size_t)spec->step_count, sizeof(hone_step));
  layout->arguments = allocate_array(argument_count, sizeof(hone_argument));
  layout->block_counts = allocate_array((size_t)spec->size_list_count, sizeof(int));
  return layout->values && layout->allocations && layout->chains && layout->is_window && layout->regions &&
         layout->steps && layout->arguments && layout->block_counts;
}

static int64_t count_aligned_words(const hone_layout* layout, int step) {
  const int64_t count = hone_count_size_words(layout->spec, &layout->spec->steps[step], layout->values);
  return hone_round_up(count, SIZE_WORD_ALIGNMENT);
}

static size_t count_padding_words(const hone_layout* layout) { return (size_t)layout->spec->padding / sizeof(int32_t); }

static int write_size_words(hone_layout* layout) {
  const hone_layout_spec* spec = layout->spec;
  for (int i = 0; i < spec->step_count; ++i) layout->size_word_count += (size_t)count_aligned_words(layout, i);
  int32_t* words = allocate_array(layout->size_word_count + 2 * count_padding_words(layout), sizeof(int32_t));
  if (!words) return HONE_OUT_OF_MEMORY;
  layout->size_words = words += count_padding_words(layout);
  for (int i = 0; i < spec->step_count; words += count_aligned_words(layout, i++))
    hone_write_size_words(spec, &spec->steps[i], layout->values, words);
  return HONE_OK;
}

static void free_chains(hone_layout* layout) {
  for (int i = 0; i < layout->chain_count; ++i) hone_free_rounds(&layout->chains[i]);
  layout->chain_count = 0;
}

static void allocate_whole_buffers(hone_layout* layout) {
  const hone_layout_spec* spec = layout->spec;
  for (int i = 0; i < spec->buffer_count; ++i) {
    const hone_buffer_spec* buffer = &spec->buffers[i];
    const int64_t bytes = hone_round_up(layout->values[buffer->bytes], spec->alignment);
    layout->allocations[i] = (hone_allocation){bytes, buffer->first_step, buffer->last_step, 0};
    layout->allocations[spec->buffer_count + i] = (hone_allocation){0};
    layout->is_window[i] = false;
  }
}

// Returns the arena's size without its padding, or -1 if memory is exhausted.
static int64_t assign_offsets(const hone_layout* layout) {
  return hone_plan_arena(layout->allocations, 2 * layout->spec->buffer_count, layout->spec->alignment);
}

// Uses the selected chains unless they need more memory than whole buffers do.
static int plan_memory(hone_layout* layout, int thread_count) {
  allocate_whole_buffers(layout);
  int64_t bytes = assign_offsets(layout);
  if (bytes < 0 || hone_select_chains(layout, thread_count) != HONE_OK) return HONE_OUT_OF_MEMORY;
  for (int i = 0; i < layout->chain_count; ++i) {
    if (hone_plan_rounds(layout, &layout->chains[i]) != HONE_OK) return HONE_OUT_OF_MEMORY;
  }
  if (layout->chain_count > 0) {
    const int64_t whole_bytes = bytes;
    bytes = assign_offsets(layout);
    if (bytes > whole_bytes) {
      free_chains(layout);
      allocate_whole_buffers(layout);
      bytes = assign_offsets(layout);
    }
  }
  if (bytes < 0) return HONE_OUT_OF_MEMORY;
  hone_program* program = &layout->program;
  program->arena_bytes = (size_t)(bytes + 2 * layout->spec->padding);
  program->error_flags_offset = program->has_error_flags ? program->arena_bytes : 0;
  if (program->has_error_flags) program->arena_bytes += (size_t)layout->spec->alignment;
  return HONE_OK;
}

static void copy_steps(hone_layout* layout) {
  const hone_layout_spec* spec = layout->spec;
  hone_program* program = &layout->program;
  hone_argument* arguments = layout->arguments;
  for (int i = 0; i < program->run_step_count; ++i) {
    const hone_step_spec* sizes = &spec->steps[i];
    hone_step* step = &layout->steps[i];
    *step = program->run_steps[i];
    for (int j = 0; j < step->argument_count; ++j) arguments[j] = step->arguments[j];
    step->arguments = arguments;
    arguments += step->argument_count;
    step->task_count = (int)layout->values[sizes->task_count];
    step->block_counts = layout->block_counts + sizes->block_counts.first;
    for (int j = sizes->block_counts.first; j < sizes->block_counts.end; ++j)
      layout->block_counts[j] = (int)layout->values[spec->size_lists[j]];
    const size_t scratch_bytes = (size_t)hone_round_up(layout->values[sizes->scratch_bytes], HONE_SCRATCH_ALIGNMENT);
    if (scratch_bytes > program->scratch_bytes) program->scratch_bytes = scratch_bytes;
  }
  program->run_steps = layout->steps;
}

static hone_argument locate_argument(const hone_layout* layout, const hone_access_spec* access, size_t first_word) {
  const hone_layout_spec* spec = layout->spec;
  const size_t offset = (size_t)layout->values[access->offset];
  if (access->kind == HONE_READ_SIZES)
    return (hone_argument){hone_get_sizes_region(spec), first_word * sizeof(int32_t) + offset};
  if (access->kind == HONE_WRITE_ERROR_FLAGS)
    return (hone_argument){HONE_ARENA, layout->program.error_flags_offset + offset, (size_t)spec->alignment, true};
  if (layout->is_window[access->buffer]) return (hone_argument){hone_get_window_region(spec, access->buffer), offset};
  const hone_allocation* allocation = &layout->allocations[access->buffer];
  return (hone_argument){HONE_ARENA, (size_t)(spec->padding + allocation->offset) + offset,
                         (size_t)allocation->bytes - offset, access->kind == HONE_WRITE_BUFFER};
}

void hone_bind_arguments(hone_layout* layout) {
  const hone_layout_spec* spec = layout->spec;
  hone_argument* arguments = layout->arguments;
  size_t first_word = 0;
  for (int i = 0; i < layout->program.run_step_count; ++i) {
    for (int j = spec->steps[i].accesses.first; j < spec->steps[i].accesses.end; ++j)
      arguments[spec->accesses[j].argument] = locate_argument(layout, &spec->accesses[j], first_word);
    arguments += layout->steps[i].argument_count;
    first_word += (size_t)count_aligned_words(layout, i);
  }
}

int hone_create_layout(const hone_program* program, const int64_t* const* input_shapes, int thread_count,
                       hone_layout** result) {
  *result = NULL;
  const hone_layout_spec* spec = program->layout_spec;
  hone_layout* layout = calloc(1, sizeof *layout);
  if (!layout) return HONE_OUT_OF_MEMORY;
  layout->program = *program;
  layout->spec = spec;
  int status = allocate_tables(layout) ? HONE_OK : HONE_OUT_OF_MEMORY;
  if (status == HONE_OK)
    status = hone_evaluate_sizes(spec, input_shapes ? input_shapes : spec->initial_shapes, layout->values);
  if (status == HONE_OK) status = write_size_words(layout);
  if (status == HONE_OK) status = plan_memory(layout, thread_count);
  if (status != HONE_OK) {
    hone_destroy_layout(layout);
    return status;
  }
  copy_steps(layout);
  hone_bind_arguments(layout);
  *result = layout;
  return HONE_OK;
}

void hone_destroy_layout(hone_layout* layout) {
  if (!layout) return;
  free_chains(layout);
  if (layout->size_words) free(layout->size_words - count_padding_words(layout));
  free(layout->values);
  free(layout->allocations);
  free(layout->chains);
  free(layout->is_window);
  free((void*)layout->regions);
  free(layout->steps);
  free(layout->arguments);
  free(layout->block_counts);
  free(layout);
}

bool hone_has_input_shapes(const hone_layout* layout, const int64_t* const* input_shapes) {
  const hone_layout_spec* spec = layout->spec;
  for (int input = 0; input < spec->input_count; ++input) {
    const hone_index_range axes = spec->ios[input].shape;
    for (int i = axes.first; i < axes.end; ++i) {
      if (input_shapes[input][i - axes.first] != layout->values[spec->size_lists[i]]) return false;
    }
  }
  return true;
}

int hone_check_shape_pointers(const hone_layout_spec* spec, const int64_t* const* input_shapes) {
  for (int i = 0; i < spec->input_count; ++i) {
    if (!input_shapes[i] && spec->ios[i].shape.first < spec->ios[i].shape.end) return HONE_NULL_ARGUMENT;
  }
  return HONE_OK;
}

int hone_get_layout_output_shape(const hone_layout* layout, int output_index, int64_t* shape) {
  const hone_layout_spec* spec = layout->spec;
  if (!shape) return HONE_NULL_ARGUMENT;
  if (output_index < 0 || output_index >= spec->io_count - spec->input_count) return HONE_INVALID_OUTPUT_INDEX;
  const hone_index_range axes = spec->ios[spec->input_count + output_index].shape;
  for (int i = axes.first; i < axes.end; ++i) *shape++ = layout->values[spec->size_lists[i]];
  return HONE_OK;
}
