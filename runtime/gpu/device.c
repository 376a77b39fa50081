// Destroying the last context on a GPU frees the weights and the kernels, so nothing remains to be freed at process
// exit, when the driver may already be shut down.
#include "runtime/gpu/device.h"

#include <stdlib.h>

static hone_device_state** find_device_state(hone_gpu_library* library, intptr_t id) {
  hone_device_state** link = &library->devices;
  while (*link && (*link)->id != id) link = &(*link)->next;
  return link;
}

static bool can_run_program(const hone_gpu_properties* properties, const hone_program* program) {
  for (int i = 0; i < program->pack_step_count; ++i) {
    if (hone_gpu_check_function(properties, program->pack_steps[i].step.gpu_function) != HONE_OK) return false;
  }
  for (int i = 0; i < program->run_step_count; ++i) {
    if (hone_gpu_check_function(properties, program->run_steps[i].gpu_function) != HONE_OK) return false;
  }
  return true;
}

// If the GPU can run no variant, loading the last one reports the reason.
static const hone_program* select_program(const hone_gpu_library* library, const hone_gpu* gpu) {
  int index = 0;
  while (index + 1 < library->program_count && !can_run_program(hone_gpu_get_properties(gpu), library->programs[index]))
    ++index;
  return library->programs[index];
}

int hone_acquire_device(hone_gpu_library* library, hone_device_state** result) {
  intptr_t id = 0;
  int status = hone_gpu_select_device(&id);
  if (status != HONE_OK) return status;
  hone_device_state** link = find_device_state(library, id);
  if (!*link) {
    hone_device_state* device = calloc(1, sizeof *device);
    status = device ? hone_gpu_open_device(id, &device->gpu) : HONE_OUT_OF_MEMORY;
    if (status != HONE_OK) {
      free(device);
      return status;
    }
    device->id = id;
    device->program = select_program(library, device->gpu);
    device->modules.gpu = device->gpu;
    *link = device;
  }
  *result = *link;
  ++(*link)->context_count;
  return HONE_OK;
}

// If the driver context cannot be pushed, the driver calls fail harmlessly and the host memory is still freed.
void hone_release_device(hone_gpu_library* library, hone_device_state* device) {
  if (--device->context_count > 0) return;
  const bool is_pushed = hone_gpu_push_context(device->gpu) == HONE_OK;
  hone_gpu_unload_modules(&device->modules);
  hone_gpu_free_buffer(device->gpu, device->packed);
  if (is_pushed) hone_gpu_pop_context(device->gpu);
  *find_device_state(library, device->id) = device->next;
  hone_gpu_close_device(device->gpu);
  free(device);
}

// The constants are stored on the device between two paddings, each rounded up to HONE_GPU_ALIGNMENT.
static size_t get_aligned_padding(const hone_program* program) {
  return hone_gpu_align_size(program->constants_padding);
}

static int upload_constants(const hone_gpu_library* library, const hone_program* program, hone_gpu_queue* queue,
                            hone_gpu_address buffer, size_t bytes) {
  const size_t padding = program->constants_padding;
  return hone_gpu_copy_to_device(queue, hone_gpu_add_offset(buffer, get_aligned_padding(program) - padding),
                                 library->constants - padding, bytes + 2 * padding);
}

// The unpacked weights and the packing kernels occupy device memory only during this call.
static int pack_weights(const hone_gpu_library* library, const hone_device_state* device, hone_gpu_queue* queue) {
  const hone_program* program = device->program;
  const size_t padding = get_aligned_padding(program);
  hone_gpu_module_cache modules = {device->gpu};
  hone_gpu_graph* graph = NULL;
  hone_gpu_address buffer = {0};
  int status = hone_gpu_allocate_buffer(device->gpu, library->constants_bytes + 2 * padding, &buffer);
  const hone_gpu_address regions[HONE_FIRST_IO] = {[HONE_CONSTANTS] = hone_gpu_add_offset(buffer, padding),
                                                   [HONE_PACKED] = device->packed};
  if (status == HONE_OK) status = upload_constants(library, program, queue, buffer, library->constants_bytes);
  if (status == HONE_OK) status = hone_gpu_create_graph(device->gpu, &graph);
  for (int i = 0; status == HONE_OK && i < program->pack_step_count; ++i) {
    status = hone_gpu_add_step(graph, &modules, &program->pack_steps[i].step, regions);
  }
  if (status == HONE_OK) status = hone_gpu_instantiate_graph(graph);
  if (status == HONE_OK) status = hone_gpu_launch_graph(queue, graph);
  status = get_first_error(status, hone_gpu_synchronize_queue(queue));
  hone_gpu_destroy_graph(graph);
  hone_gpu_unload_modules(&modules);
  hone_gpu_free_buffer(device->gpu, buffer);
  return status;
}

// If the first context fails to load the weights, it releases the state, so no other context refers to them.
int hone_load_weights(const hone_gpu_library* library, hone_device_state* device, hone_gpu_queue* queue) {
  if (device->context_count > 1) return HONE_OK;
  const hone_program* program = device->program;
  const size_t packed_bytes = hone_gpu_align_size(program->packed_bytes);
  const size_t padding = get_aligned_padding(program);
  int status =
      hone_gpu_allocate_buffer(device->gpu, packed_bytes + library->parameter_bytes + 2 * padding, &device->packed);
  const hone_gpu_address buffer = hone_gpu_add_offset(device->packed, packed_bytes);
  device->parameters = hone_gpu_add_offset(buffer, padding);
  if (status == HONE_OK) status = upload_constants(library, program, queue, buffer, library->parameter_bytes);
  if (status == HONE_OK && program->pack_step_count > 0) status = pack_weights(library, device, queue);
  return status;
}
