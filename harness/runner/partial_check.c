// Inputs and outputs start inaccessible, and a SIGSEGV handler fills each chunk on first access. The cost is therefore
// proportional to the tasks that run, not to the tensor size, and the filled output chunks contain every written byte.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "harness/runner/engine.h"
#include "harness/runner/system.h"

enum { kChunkBytes = 64 << 10 };  // The chunk size is a multiple of every supported page size.

// The state is global because the signal handler and the step function take no context argument.
static struct check_buffers buffers;
static bool** is_chunk_filled;  // The fill state, indexed by input or output and then by chunk.
static const struct runner_task_range* task_ranges;
static size_t task_range_count;

static size_t count_chunks(const struct guarded_buffer* buffer) {
  return round_up(buffer->capacity, kChunkBytes) / kChunkBytes;
}

// Returns the byte range of the buffer's data that falls within `chunk`.
static struct runner_written_range get_chunk_range(const struct guarded_buffer* buffer, size_t chunk) {
  const size_t margin = (size_t)(buffer->data - buffer->pages);
  const size_t begin = min_size(max_size(chunk * kChunkBytes, margin) - margin, buffer->bytes);
  const size_t end = min_size(max_size((chunk + 1) * kChunkBytes, margin) - margin, buffer->bytes);
  return (struct runner_written_range){begin, end - begin};
}

static void fill_chunk(int index, size_t chunk) {
  const struct guarded_buffer* buffer = &buffers.ios[index];
  const struct runner_io* io = &buffers.workspace->ios[index];
  const struct runner_written_range range = get_chunk_range(buffer, chunk);
  char* pages = buffer->pages + chunk * kChunkBytes;
  const size_t bytes = min_size(kChunkBytes, buffer->capacity - chunk * kChunkBytes);
  protect_pages(pages, bytes, PROT_READ | PROT_WRITE);
  if (io->is_input) {
    fill_random_values(buffer->data + range.offset, range.offset, range.bytes, io->type, io->range, (uint64_t)index);
    protect_pages(pages, bytes, PROT_READ);
  } else {
    memset(buffer->data + range.offset, buffer->poison, range.bytes);
  }
  is_chunk_filled[index][chunk] = true;
}

// Fills the chunk that faulted. Any other fault restores the default action, so the retried instruction is fatal.
static void handle_fault(int signal_number, siginfo_t* fault, void* context) {
  (void)context;
  for (int i = 0; i < buffers.workspace->io_count; ++i) {
    const size_t offset = (uintptr_t)fault->si_addr - (uintptr_t)buffers.ios[i].pages;
    if (offset >= buffers.ios[i].capacity || is_chunk_filled[i][offset / kChunkBytes]) continue;
    fill_chunk(i, offset / kChunkBytes);
    return;
  }
  signal(signal_number, SIG_DFL);
}

static int run_task_ranges(void** arguments) {
  for (size_t i = 0; i < task_range_count; ++i) {
    struct runner_task_range range = task_ranges[i];
    arguments[0] = &range.first;
    arguments[1] = &range.end;
    runner_programs[0]->run_steps->function(arguments);
  }
  return 0;
}

static void save_written_ranges(int run, const bool* is_accessed) {
  struct runner_written_range* ranges = allocate_zeroed(count_chunks(buffers.output), sizeof *ranges);
  size_t count = 0;
  const char* path = format_indexed_name("written-bytes", run);
  FILE* file = fopen(path, "wb");
  if (!file) fail_with_errno("write", path);
  for (size_t chunk = 0; chunk < count_chunks(buffers.output); ++chunk) {
    if (!is_accessed[chunk]) continue;
    const struct runner_written_range range = ranges[count++] = get_chunk_range(buffers.output, chunk);
    if (fwrite(buffers.output->data + range.offset, 1, range.bytes, file) != range.bytes)
      fail_with_errno("write", path);
  }
  if (fclose(file) != 0) fail_with_errno("write", path);
  write_bytes(format_indexed_name("written-ranges", run), ranges, count * sizeof(struct runner_written_range));
  free(ranges);
}

// Runs the task ranges once. Returns false if the program wrote to the output's margins.
static bool run_check_pass(int run) {
  const int io_count = buffers.workspace->io_count;
  position_io_buffers(&buffers, 0, run == 0);
  for (int i = 0; i < io_count; ++i) {
    is_chunk_filled[i] = allocate_zeroed(count_chunks(&buffers.ios[i]), sizeof(bool));
    protect_pages(buffers.ios[i].pages, buffers.ios[i].capacity, PROT_NONE);
  }
  hone_step step = *runner_programs[0]->run_steps;
  step.function = run_task_ranges;
  step.task_count = 1;
  run_guarded_step(&buffers, 0, &step);
  save_written_ranges(run, is_chunk_filled[io_count - 1]);
  for (int i = 0; i < io_count; ++i) {
    set_writable(&buffers.ios[i], true);
    free(is_chunk_filled[i]);
  }
  return has_intact_margins(buffers.output);
}

void run_partial_check(const struct workspace* workspace) {
  buffers = create_check_buffers(workspace);
  is_chunk_filled = (bool**)allocate_zeroed((size_t)workspace->io_count, sizeof(bool*));
  task_ranges = map_shared_file("task-ranges");
  task_range_count = get_file_size("task-ranges") / sizeof(struct runner_task_range);
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = handle_fault, .sa_flags = SA_SIGINFO}, NULL);
  const bool is_in_bounds = pack_weights(&buffers, 0) && run_check_pass(0) && run_check_pass(1);
  workspace->slots[0].check_status = is_in_bounds ? RUNNER_PASSED : RUNNER_OUT_OF_BOUNDS_WRITE;
  free((void*)is_chunk_filled);
  free_check_buffers(&buffers);
}
