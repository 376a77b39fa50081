#include "harness/runner/workspace.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness/runner/system.h"
#include "runtime/pages.h"

char* map_resident_memory(size_t bytes) {
  char* block = hone_map_pages(bytes);
  if (!block) fail_with_errno("allocate", "memory for the tensors");
  hone_prefault_pages(block, bytes);
  return block;
}

// Maps the constants directly from the file, as a library does, with zero pages on both sides.
static char* map_constants(size_t overread_bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  const size_t margin = round_up(overread_bytes + 1, page);
  const size_t bytes = get_file_size("constants");
  char* block = mmap(NULL, round_up(bytes, page) + 2 * margin, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const int file = open("constants", O_RDONLY);
  if (block == MAP_FAILED || file < 0) fail_with_errno("open", "constants");
  if (bytes > 0 && mmap(block + margin, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) == MAP_FAILED) {
    fail_with_errno("map", "constants");
  }
  close(file);
  return block + margin;
}

static void map_ios(const struct workspace* workspace, size_t overread_bytes) {
  const size_t margin = round_up(overread_bytes, kCacheLineBytes);
  size_t bytes = 2 * margin;
  for (int i = 0; i < workspace->io_count; ++i) bytes += round_up(workspace->ios[i].bytes, kCacheLineBytes);
  char* next = map_resident_memory(bytes) + margin;
  for (int i = 0; i < workspace->io_count; ++i) {
    const struct runner_io* io = &workspace->ios[i];
    if (io->is_input && workspace->job.has_random_inputs) {
      fill_random_values(next, 0, io->bytes, io->type, io->range, (uint64_t)i);
    } else if (io->is_input) {
      read_bytes(format_indexed_name("input", i), next, io->bytes);
    }
    workspace->regions[HONE_FIRST_IO + i] = next;
    next += round_up(io->bytes, kCacheLineBytes);
  }
}

struct workspace open_workspace(void) {
  struct workspace workspace = {.ios = map_shared_file(kIosFile),
                                .io_count = (int)(get_file_size(kIosFile) / sizeof(struct runner_io)),
                                .slots = map_shared_file("slots")};
  read_bytes("job", &workspace.job, sizeof workspace.job);
  size_t overread_bytes = 0;
  for (int i = 0; i < runner_program_count; ++i) {
    const hone_program* program = runner_programs[i];
    overread_bytes = max_size(overread_bytes, max_size(workspace.slots[i].overread_bytes, program->constants_padding));
    if (workspace.job.check.pixel_bytes > 0)
      workspace.slots[i].memory_bytes = program->scratch_bytes + program->arena_bytes + program->packed_bytes;
  }
  workspace.regions = (void**)allocate_zeroed((size_t)HONE_FIRST_IO + (size_t)workspace.io_count, sizeof(void*));
  workspace.regions[HONE_CONSTANTS] = map_constants(overread_bytes);
  if (workspace.job.operation != RUNNER_PARTIAL_CHECK) map_ios(&workspace, overread_bytes);
  workspace.overread_bytes = overread_bytes;
  return workspace;
}

void** copy_regions(const struct workspace* workspace) {
  const size_t count = (size_t)HONE_FIRST_IO + (size_t)workspace->io_count;
  void** regions = (void**)allocate_zeroed(count, sizeof(void*));
  for (size_t i = 0; i < count; ++i) regions[i] = workspace->regions[i];
  return regions;
}

hone_program compute_memory_requirements(const struct workspace* workspace) {
  hone_program requirements = {0};
  for (int i = 0; i < runner_program_count; ++i) {
    if (workspace->slots[i].check_status != RUNNER_PASSED) continue;
    requirements.packed_bytes += round_up(runner_programs[i]->packed_bytes, kCacheLineBytes);
    requirements.arena_bytes = max_size(requirements.arena_bytes, runner_programs[i]->arena_bytes);
    requirements.scratch_bytes = max_size(requirements.scratch_bytes, runner_programs[i]->scratch_bytes);
  }
  return requirements;
}

void enter_program(const struct workspace* workspace, int program) {
  workspace->slots[program].is_running = true;
  set_alarm(workspace->job.timeout_seconds);
}

void leave_program(const struct workspace* workspace, int program) {
  set_alarm(0);
  workspace->slots[program].is_running = false;
}
