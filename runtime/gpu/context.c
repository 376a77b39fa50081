#include "runtime/gpu/context.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cpu.h"
#include "runtime/gpu/device.h"
#include "runtime/layout/layout.h"

// The part of a context that depends on its input shapes.
typedef struct {
  hone_layout* layout;  // The layout, or NULL if the program has no layout_spec.
  const hone_program* program;
  hone_gpu_graph* graph;
  hone_gpu_address regions[];  // The arena, inputs, outputs and size words share one device buffer.
} shape_state;

struct hone_gpu_context {
  hone_gpu_library* library;
  hone_device_state* device;
  hone_gpu_queue* queue;
  // Replacing `state` takes both `is_busy` and `state_lock`, and reading it takes either.
  shape_state* state;
  atomic_int is_busy;
  hone_lock state_lock;
  int32_t error_flags[HONE_ERROR_FLAG_COUNT];  // Host copy of the device's error flags.
};

static int count_regions(const hone_program* program) { return HONE_FIRST_IO + program->io_count + 1; }

static size_t get_io_bytes(const hone_gpu_context* context, const shape_state* state, int index) {
  return state->layout ? hone_get_io_bytes(state->layout, index) : context->library->io_bytes[index];
}

// Zero-filling the workspace forces a driver with lazy allocation to commit it now.
static int allocate_workspace(const hone_gpu_context* context, shape_state* state) {
  const hone_program* program = state->program;
  const size_t padding = hone_gpu_align_size(program->constants_padding);
  const size_t size_bytes = state->layout ? state->layout->size_word_count * sizeof(int32_t) : 0;
  const int sizes_region = count_regions(program) - 1;
  hone_gpu_address* regions = state->regions;
  size_t bytes = hone_gpu_align_size(program->arena_bytes) + padding;
  for (int region = HONE_FIRST_IO; region <= sizes_region; ++region) {
    regions[region].offset = bytes;
    bytes +=
        hone_gpu_align_size(region == sizes_region ? size_bytes : get_io_bytes(context, state, region - HONE_FIRST_IO));
  }
  bytes += padding;

  int status = hone_gpu_allocate_buffer(context->device->gpu, bytes, &regions[HONE_ARENA]);
  for (int region = HONE_FIRST_IO; region <= sizes_region; ++region)
    regions[region].buffer = regions[HONE_ARENA].buffer;
  if (status == HONE_OK) status = hone_gpu_fill_buffer(context->queue, regions[HONE_ARENA], 0, bytes);
  if (status == HONE_OK && state->layout)
    status = hone_gpu_copy_to_device(context->queue, regions[sizes_region], state->layout->size_words, size_bytes);
  return status;
}

// The first context on a GPU compiles every module, under the library's lock. Later calls only read the cache.
static int build_graph(const hone_gpu_context* context, shape_state* state) {
  hone_device_state* device = context->device;
  state->regions[HONE_CONSTANTS] = device->parameters;
  state->regions[HONE_PACKED] = device->packed;
  int status = hone_gpu_create_graph(device->gpu, &state->graph);
  for (int i = 0; status == HONE_OK && i < state->program->run_step_count; ++i) {
    status = hone_gpu_add_step(state->graph, &device->modules, &state->program->run_steps[i], state->regions);
  }
  return status == HONE_OK ? hone_gpu_instantiate_graph(state->graph) : status;
}

// The device must have finished with `state`, which may be NULL.
static void free_state(hone_gpu* gpu, shape_state* state) {
  if (!state) return;
  hone_gpu_destroy_graph(state->graph);
  hone_gpu_free_buffer(gpu, state->regions[HONE_ARENA]);
  hone_destroy_layout(state->layout);
  free(state);
}

static int create_layout(shape_state* state, const int64_t* const* input_shapes) {
  // Sizes and taps are computed in float32, so they need the default rounding mode.
  const uint32_t previous_mode = hone_set_default_float_mode();
  const int status = hone_create_layout(state->program, input_shapes, 1, &state->layout);
  hone_restore_float_mode(previous_mode);
  if (status == HONE_OK) state->program = &state->layout->program;
  return status;
}

// Gives the context a state for `input_shapes`, or for the initial shapes if that is NULL. A failure changes nothing.
static int replace_state(hone_gpu_context* context, const int64_t* const* input_shapes) {
  const hone_program* program = context->device->program;
  shape_state* state = calloc(1, sizeof *state + (size_t)count_regions(program) * sizeof(hone_gpu_address));
  if (!state) return HONE_OUT_OF_MEMORY;
  state->program = program;
  int status = program->layout_spec ? create_layout(state, input_shapes) : HONE_OK;
  if (status == HONE_OK) {
    status = allocate_workspace(context, state);
    if (status == HONE_OK) status = build_graph(context, state);
    // This also waits for the runs that still use the previous state.
    status = get_first_error(status, hone_gpu_synchronize_queue(context->queue));
  }
  shape_state* unused_state = state;
  if (status == HONE_OK) {
    hone_acquire_lock(&context->state_lock);
    unused_state = context->state;
    context->state = state;
    hone_release_lock(&context->state_lock);
  }
  free_state(context->device->gpu, unused_state);
  return status;
}

// A warm-up run on zeros triggers the driver's lazy initialization, and verifies that the kernels launch.
static int initialize_context(hone_gpu_context* context) {
  hone_gpu* gpu = context->device->gpu;
  int status = hone_gpu_push_context(gpu);
  if (status != HONE_OK) return status;
  status = hone_gpu_create_queue(gpu, false, &context->queue);
  if (status == HONE_OK) status = hone_load_weights(context->library, context->device, context->queue);
  if (status == HONE_OK) status = replace_state(context, NULL);
  if (status == HONE_OK) status = hone_gpu_launch_graph(context->queue, context->state->graph);
  if (status == HONE_OK) status = hone_gpu_synchronize_queue(context->queue);
  hone_gpu_pop_context(gpu);
  return status;
}

// If the driver context cannot be pushed, the driver calls fail harmlessly and the host memory is still freed.
static void detach_context(const hone_gpu_context* context) {
  hone_gpu* gpu = context->device->gpu;
  const bool is_pushed = hone_gpu_push_context(gpu) == HONE_OK;
  hone_gpu_destroy_queue(context->queue);
  free_state(gpu, context->state);
  if (is_pushed) hone_gpu_pop_context(gpu);
  hone_release_device(context->library, context->device);
}

int hone_create_gpu_context(hone_gpu_library* library, int thread_count, hone_gpu_context** result) {
  if (!result) return HONE_NULL_ARGUMENT;
  *result = NULL;
  if (thread_count < 0 || thread_count > HONE_MAX_THREADS) return HONE_INVALID_THREAD_COUNT;
  hone_gpu_context* context = calloc(1, sizeof *context);
  if (!context) return HONE_OUT_OF_MEMORY;
  context->library = library;

  hone_acquire_lock(&library->lock);
  int status = hone_acquire_device(library, &context->device);
  if (status == HONE_OK) {
    status = initialize_context(context);
    if (status != HONE_OK) detach_context(context);
  }
  hone_release_lock(&library->lock);
  if (status == HONE_OK) {
    *result = context;
  } else {
    free(context);
  }
  return status;
}

// Kernels write an output while they still read the inputs, so an output that overlaps another tensor needs a copy.
static bool is_overlapping_output(const hone_gpu_context* context, const void* const* io_buffers, int index) {
  if (index < context->library->input_count) return false;
  const uintptr_t start = (uintptr_t)io_buffers[index];
  for (int i = 0; i < context->state->program->io_count; ++i) {
    const uintptr_t other = (uintptr_t)io_buffers[i];
    if (i != index && start < other + get_io_bytes(context, context->state, i) &&
        other < start + get_io_bytes(context, context->state, index)) {
      return true;
    }
  }
  return false;
}

// Points the graph at each of the caller's tensors that kernels can access, and at the context's copy of the others.
static int bind_tensors(const hone_gpu_context* context, const void* const* io_buffers, bool is_on_device,
                        bool* is_bound) {
  const shape_state* state = context->state;
  hone_gpu_address regions[count_regions(state->program)];
  memcpy(regions, state->regions, sizeof regions);
  for (int i = 0; i < state->program->io_count; ++i) {
    is_bound[i] = is_on_device && !is_overlapping_output(context, io_buffers, i) &&
                  hone_gpu_can_bind_pointer(context->device->gpu, io_buffers[i]);
    if (is_bound[i]) regions[HONE_FIRST_IO + i] = (hone_gpu_address){(void*)io_buffers[i], 0};
  }
  return hone_gpu_bind_regions(state->graph, regions);
}

static int enqueue_run(hone_gpu_context* context, const void* const* io_buffers, bool is_on_device,
                       bool should_check_flags) {
  const shape_state* state = context->state;
  const int input_count = context->library->input_count;
  const hone_gpu_address* io_regions = state->regions + HONE_FIRST_IO;
  const hone_gpu_address error_flags =
      hone_gpu_add_offset(state->regions[HONE_ARENA], state->program->error_flags_offset);
  bool is_bound[state->program->io_count];
  int status = bind_tensors(context, io_buffers, is_on_device, is_bound);
  if (status == HONE_OK && should_check_flags)
    status = hone_gpu_fill_buffer(context->queue, error_flags, 0, sizeof context->error_flags);
  for (int i = 0; status == HONE_OK && i < input_count; ++i) {
    if (!is_bound[i])
      status = hone_gpu_copy_to_device(context->queue, io_regions[i], io_buffers[i], get_io_bytes(context, state, i));
  }
  if (status == HONE_OK) status = hone_gpu_launch_graph(context->queue, state->graph);
  for (int i = input_count; status == HONE_OK && i < state->program->io_count; ++i) {
    if (!is_bound[i])
      status =
          hone_gpu_copy_to_host(context->queue, (void*)io_buffers[i], io_regions[i], get_io_bytes(context, state, i));
  }
  if (status == HONE_OK && should_check_flags) {
    status = hone_gpu_copy_to_host(context->queue, context->error_flags, error_flags, sizeof context->error_flags);
  }
  return status;
}

int hone_run_gpu_context_with_hooks(hone_gpu_context* context, hone_stream_hooks hooks, const void* const* io_buffers) {
  if (!context) return HONE_NULL_ARGUMENT;
  const hone_program* program = context->device->program;
  for (int i = 0; i < program->io_count; ++i) {
    if (!io_buffers[i]) return HONE_NULL_ARGUMENT;
  }
  if (atomic_exchange(&context->is_busy, 1)) return HONE_CONTEXT_BUSY;
  int status = hone_gpu_push_context(context->device->gpu);
  if (status == HONE_OK) {
    if (hooks.begin) status = hooks.begin(context->queue, hooks.stream);
    if (status == HONE_OK) {
      // Only a synchronous run can read the error flags.
      const bool is_synchronous = hooks.end == hone_gpu_synchronize_queue;
      const bool should_check_flags = program->has_error_flags && is_synchronous;
      status = enqueue_run(context, io_buffers, !is_synchronous, should_check_flags);
      status = get_first_error(status, hooks.end(context->queue));
      if (should_check_flags) status = get_first_error(status, hone_get_flag_status(context->error_flags));
    }
    hone_gpu_pop_context(context->device->gpu);
  }
  atomic_store(&context->is_busy, 0);
  return status;
}

int hone_run_gpu_context(hone_gpu_context* context, const void* const* io_buffers) {
  return hone_run_gpu_context_with_hooks(context, (hone_stream_hooks){.end = hone_gpu_synchronize_queue}, io_buffers);
}

int hone_set_gpu_context_input_shapes(hone_gpu_context* context, const int64_t* const* input_shapes) {
  if (!context || hone_check_shape_pointers(context->device->program->layout_spec, input_shapes) != HONE_OK)
    return HONE_NULL_ARGUMENT;
  if (atomic_exchange(&context->is_busy, 1)) return HONE_CONTEXT_BUSY;
  int status = HONE_OK;
  if (!hone_has_input_shapes(context->state->layout, input_shapes)) {
    status = hone_gpu_push_context(context->device->gpu);
    if (status == HONE_OK) {
      status = replace_state(context, input_shapes);
      hone_gpu_pop_context(context->device->gpu);
    }
  }
  atomic_store(&context->is_busy, 0);
  return status;
}

int hone_get_gpu_context_output_shape(const hone_gpu_context* context, int output_index, int64_t* shape) {
  if (!context) return HONE_NULL_ARGUMENT;
  hone_lock* lock = (hone_lock*)&context->state_lock;
  hone_acquire_lock(lock);
  const int status = hone_get_layout_output_shape(context->state->layout, output_index, shape);
  hone_release_lock(lock);
  return status;
}

void hone_destroy_gpu_context(hone_gpu_context* context) {
  if (!context) return;
  hone_acquire_lock(&context->library->lock);
  if (!hone_gpu_is_inherited()) detach_context(context);  // After fork, the parent owns the device memory.
  hone_release_lock(&context->library->lock);
  free(context);
}
