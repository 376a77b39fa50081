#include "runtime/context.h"

#include <stdlib.h>

#include "runtime/cpu.h"
#include "runtime/layout/layout.h"
#include "runtime/pages.h"
#include "runtime/status.h"
#include "runtime/topology.h"

// The part of a context that depends on its input shapes.
typedef struct {
  hone_layout* layout;  // The layout, or NULL if the program has no layout_spec.
  char* workspace;      // The scratch buffer of each thread, followed by the arena.
  size_t mapped_bytes;
  size_t used_bytes;
  size_t prefaulted_bytes;
} shape_state;

struct hone_context {
  hone_library* library;
  const hone_program* program;
  hone_thread_pool* pool;
  int thread_count;
  // A change of shapes replaces `state` in one store, so a forked child always inherits a consistent one. Replacing
  // it takes both locks, and reading it takes either.
  _Atomic(shape_state*) state;
  hone_lock run_lock;
  hone_lock state_lock;
  void* regions[];
};

#define GET_STATUS(name, status, ...) [HONE_FEATURE_##name] = (status),

// If the CPU supports no variant, the status names a missing feature of the last, least capable one.
static int select_program(const hone_library* library, const hone_program** program) {
  static const int missing_feature_statuses[] = {HONE_NATIVE_FEATURES(GET_STATUS)};
  const int variant_count = library->variant_count;
  hone_feature_set required[variant_count];
  for (int i = 0; i < variant_count; ++i) required[i] = library->variants[i].features;
  const hone_feature_set available = hone_detect_features();
  const int index = hone_select_variant(required, variant_count, available);
  if (index < 0) return missing_feature_statuses[hone_find_missing_feature(required[variant_count - 1], available)];
  *program = library->variants[index].program;
  return HONE_OK;
}

// Frees `state`, except for a workspace that it shares with `other`. Either may be NULL.
static void free_state(shape_state* state, const shape_state* other) {
  if (!state) return;
  if (!other || other->workspace != state->workspace) hone_unmap_pages(state->workspace, state->mapped_bytes);
  hone_destroy_layout(state->layout);
  free(state);
}

static const hone_program* get_current_program(const hone_context* context, const shape_state* state) {
  return state->layout ? &state->layout->program : context->program;
}

// Shares the context's present workspace if that is large enough, and at most twice the required size.
static int map_workspace(const hone_context* context, shape_state* state) {
  const hone_program* program = get_current_program(context, state);
  const shape_state* present = context->state;
  state->used_bytes = (size_t)context->thread_count * program->scratch_bytes + program->arena_bytes;
  const size_t bytes = hone_get_mapped_size(state->used_bytes);
  const bool is_shared = present && bytes <= present->mapped_bytes && present->mapped_bytes / 2 <= bytes;
  state->mapped_bytes = is_shared ? present->mapped_bytes : bytes;
  state->prefaulted_bytes = is_shared ? present->prefaulted_bytes : 0;
  state->workspace = is_shared ? present->workspace : hone_map_pages(bytes);
  return state->workspace ? HONE_OK : HONE_OUT_OF_MEMORY;
}

// Gives the context a state for `input_shapes`, or for the initial shapes if that is NULL. A failure changes nothing.
static int replace_state(hone_context* context, const int64_t* const* input_shapes) {
  shape_state* state = calloc(1, sizeof *state);
  if (!state) return HONE_OUT_OF_MEMORY;
  int status = HONE_OK;
  if (context->program->layout_spec) {
    // Sizes and taps are computed in float32, so they need the default rounding mode.
    const uint32_t previous_mode = hone_set_default_float_mode();
    status = hone_create_layout(context->program, input_shapes, context->thread_count, &state->layout);
    hone_restore_float_mode(previous_mode);
  }
  if (status == HONE_OK) status = map_workspace(context, state);
  if (status == HONE_OK) {
    hone_acquire_lock(&context->state_lock);
    state = atomic_exchange(&context->state, state);
    hone_release_lock(&context->state_lock);
  }
  free_state(state, context->state);
  return status;
}

static hone_step_memory bind_workspace(hone_context* context) {
  const shape_state* state = context->state;
  const size_t scratch_bytes = get_current_program(context, state)->scratch_bytes;
  context->regions[HONE_ARENA] = state->workspace + (size_t)context->thread_count * scratch_bytes;
  return (hone_step_memory){context->regions, state->workspace, scratch_bytes};
}

static void prefault_workspace(shape_state* state) {
  if (state->used_bytes <= state->prefaulted_bytes) return;
  hone_prefault_pages(state->workspace + state->prefaulted_bytes, state->used_bytes - state->prefaulted_bytes);
  state->prefaulted_bytes = state->used_bytes;
}

// The first context packs the weights on its own thread pool. `library->packed_weights` is set only afterwards, so a
// child process that is forked during packing packs them again.
static int attach_context(hone_context* context) {
  hone_library* library = context->library;
  hone_acquire_lock(&library->lock);
  char* packed = library->packed_weights ? library->packed_weights : hone_map_pages(context->program->packed_bytes);
  if (packed) {
    context->regions[HONE_CONSTANTS] = (void*)library->constants;
    context->regions[HONE_PACKED] = packed;
    const hone_step_memory memory = bind_workspace(context);
    if (!library->packed_weights) hone_pack_weights(context->pool, context->program, &memory);
    library->packed_bytes = context->program->packed_bytes;
    library->packed_weights = packed;
    ++library->context_count;
  }
  hone_release_lock(&library->lock);
  return packed ? HONE_OK : HONE_OUT_OF_MEMORY;
}

static void free_context(hone_context* context) {
  hone_destroy_thread_pool(context->pool);
  free_state(context->state, NULL);
  free(context);
}

int hone_create_context(hone_library* library, int thread_count, hone_context** result) {
  if (!result) return HONE_NULL_ARGUMENT;
  *result = NULL;
  const hone_program* program = NULL;
  int status = select_program(library, &program);
  if (status != HONE_OK) return status;
  if (thread_count == 0) thread_count = hone_get_default_thread_count();

  const size_t region_count = (size_t)HONE_FIRST_IO + program->io_count;
  hone_context* context = calloc(1, sizeof(hone_context) + region_count * sizeof(void*));
  if (!context) return HONE_OUT_OF_MEMORY;
  context->library = library;
  context->program = program;
  context->thread_count = thread_count;
  status = hone_create_thread_pool(thread_count, &context->pool);
  if (status == HONE_OK) status = replace_state(context, NULL);
  if (status == HONE_OK) status = attach_context(context);
  if (status != HONE_OK) {
    free_context(context);
    return status;
  }
  // Prefault after packing, so that the unpacked weights and the arena are never resident at the same time.
  prefault_workspace(context->state);
  *result = context;
  return HONE_OK;
}

int hone_run_context(hone_context* context, const void* const* io_buffers) {
  if (!context) return HONE_NULL_ARGUMENT;
  const hone_program* program = context->program;
  for (int i = 0; i < program->io_count; ++i) {
    if (!io_buffers[i]) return HONE_NULL_ARGUMENT;
  }
  if (!hone_try_acquire_lock(&context->run_lock)) return HONE_CONTEXT_BUSY;
  for (int i = 0; i < program->io_count; ++i) context->regions[HONE_FIRST_IO + i] = (void*)io_buffers[i];
  const hone_step_memory memory = bind_workspace(context);
  const shape_state* state = context->state;
  const int status = hone_run_program(context->pool, program, state->layout, &memory, NULL);
  hone_release_lock(&context->run_lock);
  return status;
}

int hone_set_context_input_shapes(hone_context* context, const int64_t* const* input_shapes) {
  if (!context || hone_check_shape_pointers(context->program->layout_spec, input_shapes) != HONE_OK)
    return HONE_NULL_ARGUMENT;
  if (!hone_try_acquire_lock(&context->run_lock)) return HONE_CONTEXT_BUSY;
  const shape_state* present = context->state;
  int status = HONE_OK;
  if (!hone_has_input_shapes(present->layout, input_shapes)) {
    status = replace_state(context, input_shapes);
    if (status == HONE_OK) prefault_workspace(context->state);
  }
  hone_release_lock(&context->run_lock);
  return status;
}

int hone_get_context_output_shape(const hone_context* context, int output_index, int64_t* shape) {
  if (!context) return HONE_NULL_ARGUMENT;
  hone_lock* lock = (hone_lock*)&context->state_lock;
  hone_acquire_lock(lock);
  const shape_state* state = context->state;
  const int status = hone_get_layout_output_shape(state->layout, output_index, shape);
  hone_release_lock(lock);
  return status;
}

void hone_destroy_context(hone_context* context) {
  if (!context) return;
  hone_library* library = context->library;
  free_context(context);
  hone_acquire_lock(&library->lock);
  --library->context_count;
  hone_release_lock(&library->lock);
}

void hone_unload_library(hone_library* library) {
  // A held lock means that a context is being created or destroyed.
  if (!hone_try_acquire_lock(&library->lock)) return;
  if (library->context_count == 0) {
    hone_unmap_pages(library->packed_weights, library->packed_bytes);
    library->packed_weights = NULL;
  }
  hone_release_lock(&library->lock);
}
