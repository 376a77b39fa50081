// A GPU has no guard pages. Each check buffer is uploaded with its margins, between two poisoned guard regions, and
// the whole allocation is downloaded after the run and inspected.
#include <stdlib.h>
#include <string.h>

#include "harness/runner/engine.h"
#include "harness/runner/gpu/gpu_context.h"
#include "harness/runner/system.h"

// A guard region is large enough to catch an out-of-bounds write several rows away.
static const size_t kGuardBytes = (size_t)256 << 10;

// The GPU copy of a region, laid out as a guard, the host's bytes, and a second guard.
struct device_buffer {
  char* host;  // The host's bytes, or NULL for the arena, which is filled with poison.
  size_t bytes;
  size_t front_guard_bytes;
  bool is_read_only;
  hone_gpu_address memory;
};

struct device_buffer_set {
  int poison;
  int count;
  struct device_buffer* by_region;
  hone_gpu_address* regions;
};

static size_t get_allocation_bytes(const struct device_buffer* buffer) {
  return buffer->front_guard_bytes + buffer->bytes + kGuardBytes;
}

// Uploads `buffer` as `region`, which starts `margin` bytes into the buffer and is aligned as in a library.
static void upload_buffer(const struct device_buffer_set* set, int region, struct device_buffer buffer, size_t margin) {
  buffer.front_guard_bytes = kGuardBytes + hone_gpu_align_size(margin) - margin;
  buffer.memory = allocate_on_gpu(get_allocation_bytes(&buffer));
  const hone_gpu_address data = hone_gpu_add_offset(buffer.memory, buffer.front_guard_bytes);
  check_gpu_status(hone_gpu_fill_buffer(gpu_queue, buffer.memory, (uint8_t)set->poison, get_allocation_bytes(&buffer)));
  if (buffer.host) check_gpu_status(hone_gpu_copy_to_device(gpu_queue, data, buffer.host, buffer.bytes));
  set->by_region[region] = buffer;
  set->regions[region] = hone_gpu_add_offset(data, margin);
}

static void upload_guarded_buffer(const struct device_buffer_set* set, int region, const struct guarded_buffer* guarded,
                                  bool is_read_only) {
  upload_buffer(
      set, region,
      (struct device_buffer){.host = guarded->pages, .bytes = guarded->capacity, .is_read_only = is_read_only},
      (size_t)(guarded->data - guarded->pages));
}

static struct device_buffer_set upload_constants(const struct workspace* workspace, int poison) {
  const int count = HONE_FIRST_IO + workspace->io_count;
  const struct device_buffer_set set = {poison, count, allocate_zeroed((size_t)count, sizeof(struct device_buffer)),
                                        allocate_zeroed((size_t)count, sizeof(hone_gpu_address))};
  const struct device_buffer constants = {.host = (char*)workspace->regions[HONE_CONSTANTS] - workspace->overread_bytes,
                                          .bytes = get_file_size("constants") + 2 * workspace->overread_bytes,
                                          .is_read_only = true};
  upload_buffer(&set, HONE_CONSTANTS, constants, workspace->overread_bytes);
  return set;
}

static bool download_and_check_buffer(const struct device_buffer* buffer, int poison) {
  char* copy = allocate_zeroed(get_allocation_bytes(buffer), 1);
  download_from_gpu(copy, buffer->memory, get_allocation_bytes(buffer));
  hone_gpu_free_buffer(gpu, buffer->memory);
  const char* data = copy + buffer->front_guard_bytes;
  bool is_intact = is_filled_with(copy, buffer->front_guard_bytes, poison) &&
                   is_filled_with(data + buffer->bytes, kGuardBytes, poison);
  if (buffer->is_read_only) {
    is_intact = is_intact && memcmp(buffer->host, data, buffer->bytes) == 0;
  } else if (buffer->host) {
    memcpy(buffer->host, data, buffer->bytes);
  }
  free(copy);
  return is_intact;
}

// The program's own buffers are allocated after enter_program, so that a failed allocation is attributed to it.
static bool run_on_device_buffers(const struct check_buffers* buffers, int program, const struct device_buffer_set* set,
                                  const hone_step* step, double* seconds) {
  enter_program(buffers->workspace, program);
  set_alarm(kCompileTimeoutSeconds);
  upload_guarded_buffer(set, HONE_PACKED, &buffers->packed, step == runner_programs[program]->run_steps);
  upload_buffer(set, HONE_ARENA, (struct device_buffer){.bytes = runner_programs[program]->arena_bytes}, 0);
  *seconds = run_step_once(step, set->regions);
  leave_program(buffers->workspace, program);

  bool is_intact = true;
  for (int i = 0; i < set->count; ++i) {
    if (set->by_region[i].memory.buffer) is_intact &= download_and_check_buffer(&set->by_region[i], set->poison);
  }
  free(set->by_region);
  free(set->regions);
  return is_intact;
}

bool run_guarded_pack(const struct check_buffers* buffers, int program) {
  if (runner_programs[program]->pack_step_count == 0) return true;
  const struct device_buffer_set set = upload_constants(buffers->workspace, buffers->packed.poison);
  double seconds = 0;
  return run_on_device_buffers(buffers, program, &set, &runner_programs[program]->pack_steps->step, &seconds);
}

bool run_guarded_step(const struct check_buffers* buffers, int program, const hone_step* step) {
  const struct workspace* workspace = buffers->workspace;
  const struct device_buffer_set set = upload_constants(workspace, buffers->output->poison);
  for (int i = 0; i < workspace->io_count; ++i) upload_guarded_buffer(&set, HONE_FIRST_IO + i, &buffers->ios[i], false);
  return run_on_device_buffers(buffers, program, &set, step, &workspace->slots[program].check_seconds);
}
