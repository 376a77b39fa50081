#include "harness/runner/check_buffers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness/runner/engine.h"
#include "harness/runner/system.h"

// A guard region is large enough to catch an out-of-bounds access several rows away.
static const size_t kGuardBytes = (size_t)4 << 20;

static size_t round_up_to_pages(size_t bytes) { return round_up(bytes, (size_t)sysconf(_SC_PAGESIZE)); }

// An empty range is skipped, because qemu rejects it.
void protect_pages(char* pages, size_t bytes, int protection) {
  if (bytes > 0 && mprotect(pages, bytes, protection) != 0) fail_with_errno("allocate", "guarded buffers");
}

// Maps `count` regions of `bytes` bytes, each between two guard regions, and returns the first.
static char* map_guarded_regions(size_t bytes, int count) {
  const size_t stride = bytes + kGuardBytes;
  char* block = mmap(NULL, kGuardBytes + stride * (size_t)count, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) fail_with_errno("allocate", "guarded buffers");
  for (int i = 0; i < count; ++i) {
    char* region = block + kGuardBytes + stride * (size_t)i;
    protect_pages(region, bytes, PROT_READ | PROT_WRITE);
    madvise(region, bytes, MADV_HUGEPAGE);
  }
  return block + kGuardBytes;
}

static void unmap_guarded_regions(char* first, size_t bytes, int count) {
  munmap(first - kGuardBytes, kGuardBytes + (bytes + kGuardBytes) * (size_t)count);
}

static size_t get_front_margin(const struct guarded_buffer* buffer) { return (size_t)(buffer->data - buffer->pages); }
static size_t get_back_margin(const struct guarded_buffer* buffer) {
  return buffer->capacity - get_front_margin(buffer) - buffer->bytes;
}

// Returns a buffer of `bytes` bytes with unspecified contents and `overread_bytes` of readable margin on both sides.
// The buffer ends at the back guard for the first run, and starts at the front guard for the second.
static char* position_buffer(struct guarded_buffer* buffer, size_t bytes, size_t overread_bytes, bool is_first_run,
                             int poison) {
  const size_t capacity = round_up_to_pages(bytes + 2 * overread_bytes);
  if (!buffer->pages || buffer->capacity < capacity) {
    if (buffer->pages) unmap_guarded_regions(buffer->pages, buffer->capacity, 1);
    buffer->pages = map_guarded_regions(capacity, 1);
    buffer->capacity = capacity;
  }
  buffer->data = buffer->pages + (is_first_run ? buffer->capacity - overread_bytes - bytes : overread_bytes);
  buffer->bytes = bytes;
  buffer->poison = poison;
  memset(buffer->pages, poison, get_front_margin(buffer));
  memset(buffer->data + bytes, poison, get_back_margin(buffer));
  return buffer->data;
}

bool is_filled_with(const char* data, size_t bytes, int value) {
  return bytes == 0 || ((unsigned char)data[0] == value && memcmp(data, data + 1, bytes - 1) == 0);
}

bool has_intact_margins(const struct guarded_buffer* buffer) {
  return is_filled_with(buffer->pages, get_front_margin(buffer), buffer->poison) &&
         is_filled_with(buffer->data + buffer->bytes, get_back_margin(buffer), buffer->poison);
}

void set_writable(const struct guarded_buffer* buffer, bool is_writable) {
  protect_pages(buffer->pages, buffer->capacity, is_writable ? PROT_READ | PROT_WRITE : PROT_READ);
}

void map_guarded_scratch(hone_step_memory* memory, size_t bytes, int thread_count, int poison) {
  bytes = round_up_to_pages(bytes);
  memory->scratch = map_guarded_regions(bytes, thread_count);
  memory->scratch_stride = bytes + kGuardBytes;
  for (int i = 0; i < thread_count; ++i) memset(memory->scratch + memory->scratch_stride * (size_t)i, poison, bytes);
}

void unmap_guarded_scratch(const hone_step_memory* memory, int thread_count) {
  unmap_guarded_regions(memory->scratch, memory->scratch_stride - kGuardBytes, thread_count);
}

struct check_buffers create_check_buffers(const struct workspace* workspace) {
  struct guarded_buffer* ios = allocate_zeroed((size_t)workspace->io_count, sizeof(struct guarded_buffer));
  // All tensors of a single layer are inputs or outputs, so the arena holds only the error flags.
  size_t arena_bytes = 1;
  for (int i = 0; i < runner_program_count; ++i) arena_bytes = max_size(arena_bytes, runner_programs[i]->arena_bytes);
  void** regions = copy_regions(workspace);
  regions[HONE_ARENA] = allocate_zeroed(arena_bytes, 1);
  return (struct check_buffers){.workspace = workspace,
                                .ios = ios,
                                .output = &ios[workspace->io_count - 1],
                                .regions = regions,
                                .arena = regions[HONE_ARENA]};
}

void free_check_buffers(const struct check_buffers* buffers) {
  free(buffers->arena);
  free((void*)buffers->regions);
  free(buffers->ios);
}

bool pack_weights(struct check_buffers* buffers, int program) {
  const struct workspace* workspace = buffers->workspace;
  const int poison = get_poison_byte(workspace->ios[workspace->io_count - 1].type, true);
  const size_t bytes = round_up(runner_programs[program]->packed_bytes, kCacheLineBytes);
  buffers->regions[HONE_PACKED] = memset(position_buffer(&buffers->packed, bytes, 0, true, poison), poison, bytes);
  return run_guarded_pack(buffers, program) && has_intact_margins(&buffers->packed);
}

void position_io_buffers(const struct check_buffers* buffers, int program, bool is_first_run) {
  const struct workspace* workspace = buffers->workspace;
  const int poison = get_poison_byte(workspace->ios[workspace->io_count - 1].type, is_first_run);
  for (int i = 0; i < workspace->io_count; ++i) {
    const struct runner_io* io = &workspace->ios[i];
    const size_t overread_bytes =
        io->is_input ? round_up(workspace->slots[program].overread_bytes, get_element_bytes(io->type)) : 0;
    buffers->regions[HONE_FIRST_IO + i] =
        position_buffer(&buffers->ios[i], io->bytes, overread_bytes, is_first_run, poison);
  }
}
