// The CPU engine runs steps on the libraries' thread pool. Memory that a step must not write is write-protected.
#include <stdlib.h>

#include "harness/runner/banded_dump.h"
#include "harness/runner/engine.h"
#include "harness/runner/reference_loop.h"
#include "harness/runner/system.h"
#include "runtime/layout/layout.h"
#include "runtime/status.h"

static const struct workspace* workspace;
static hone_thread_pool* thread_pool;
static hone_step_memory* program_memory;  // The step memory, indexed by program.
static hone_layout** layouts;             // Each program's layout, or NULL if it runs on whole tensors.
static char* arena_dump;                  // The result of collect_arena_ranges, if program 0 has a layout.

enum { kEvictionTaskBytes = 32 << 10 };

struct eviction_range {
  char* data;
  size_t bytes;
};

#ifdef __aarch64__

static void flush_lines(const char* line, const char* end) {
  for (; line < end; line += kCacheLineBytes) __asm__ volatile("dc civac, %0" : : "r"(line) : "memory");
  __asm__ volatile("dsb sy" : : : "memory");
}

#else

#include <cpuid.h>
#include <immintrin.h>

static bool has_clflushopt;  // Unlike clflush, clflushopt lets flushes overlap.

// CPUID is queried once at startup, because it traps to the hypervisor in a virtual machine.
__attribute__((constructor)) static void detect_clflushopt(void) {
  unsigned features = 0;
  unsigned unused = 0;
  __get_cpuid_count(7, 0, &unused, &features, &unused, &unused);
  has_clflushopt = (features & bit_CLFLUSHOPT) != 0;
}

__attribute__((target("clflushopt"))) static void flush_lines(char* line, const char* end) {
  if (has_clflushopt) {
    for (; line < end; line += kCacheLineBytes) _mm_clflushopt(line);
  } else {
    for (; line < end; line += kCacheLineBytes) _mm_clflush(line);
  }
  _mm_mfence();
}

#endif

static int run_flush_tasks(void** arguments) {
  const struct eviction_range* eviction = arguments[3];
  const size_t begin = (size_t)*(const int32_t*)arguments[0] * kEvictionTaskBytes;
  const size_t end = min_size((size_t)*(const int32_t*)arguments[1] * kEvictionTaskBytes, eviction->bytes);
  flush_lines(eviction->data + begin, eviction->data + end);
  return 0;
}

// Flushes 64-byte aligned memory from every cache level. All pool threads participate, so that they are still active
// for the next step, as they are between the layers of a model.
static void evict_from_caches(void* data, size_t bytes) {
  if (bytes == 0) return;
  struct eviction_range eviction = {data, bytes};
  void* const region = &eviction;
  const hone_argument argument = {0, 0};
  const hone_step step = {run_flush_tasks, (int)(round_up(bytes, kEvictionTaskBytes) / kEvictionTaskBytes), 1,
                          &argument};
  hone_run_step(thread_pool, &step, &(hone_step_memory){.regions = &region});
}

void open_engine(const struct workspace* job_workspace) {
  workspace = job_workspace;
  thread_pool = create_thread_pool(workspace->job.thread_count);
}

void close_engine(void) {
  hone_destroy_thread_pool(thread_pool);
  for (int i = 0; layouts && i < runner_program_count; ++i) hone_destroy_layout(layouts[i]);
  free((void*)layouts);
  free(arena_dump);
  free(program_memory);
}

bool run_guarded_pack(const struct check_buffers* buffers, int program) {
  hone_step_memory memory = {.regions = buffers->regions};
  enter_program(workspace, program);
  map_guarded_scratch(&memory, runner_programs[program]->scratch_bytes, workspace->job.thread_count,
                      buffers->packed.poison);
  hone_pack_weights(thread_pool, runner_programs[program], &memory);
  unmap_guarded_scratch(&memory, workspace->job.thread_count);
  leave_program(workspace, program);
  return true;
}

bool run_guarded_step(const struct check_buffers* buffers, int program, const hone_step* step) {
  hone_step_memory memory = {.regions = buffers->regions};
  map_guarded_scratch(&memory, runner_programs[program]->scratch_bytes, workspace->job.thread_count,
                      buffers->output->poison);
  set_writable(&buffers->packed, false);

  enter_program(workspace, program);
  const double start = get_monotonic_seconds();
  hone_run_step(thread_pool, step, &memory);
  workspace->slots[program].check_seconds = get_monotonic_seconds() - start;
  leave_program(workspace, program);

  set_writable(&buffers->packed, true);
  unmap_guarded_scratch(&memory, workspace->job.thread_count);
  return true;
}

// Returns the size of the largest arena.
static size_t create_layouts(void) {
  layouts = (hone_layout**)allocate_zeroed((size_t)runner_program_count, sizeof *layouts);
  size_t arena_bytes = 0;
  for (int i = 0; i < runner_program_count; ++i) {
    const hone_program* program = runner_programs[i];
    if (workspace->slots[i].check_status != RUNNER_PASSED) continue;
    if (program->layout_spec &&
        hone_create_layout(program, NULL, workspace->job.thread_count, &layouts[i]) != HONE_OK) {
      fail_with_errno("allocate", "the layout of a program");
    }
    arena_bytes = max_size(arena_bytes, (layouts[i] ? &layouts[i]->program : program)->arena_bytes);
  }
  return arena_bytes;
}

void load_programs(void) {
  const hone_program requirements = compute_memory_requirements(workspace);
  const size_t all_scratch_bytes = requirements.scratch_bytes * (size_t)workspace->job.thread_count;
  char* scratch = map_resident_memory(all_scratch_bytes + create_layouts());
  char* packed = map_resident_memory(requirements.packed_bytes);

  program_memory = allocate_zeroed((size_t)runner_program_count, sizeof(hone_step_memory));
  for (int i = 0; i < runner_program_count; ++i) {
    if (workspace->slots[i].check_status != RUNNER_PASSED) continue;
    void** regions = copy_regions(workspace);
    regions[HONE_ARENA] = scratch + all_scratch_bytes;
    regions[HONE_PACKED] = packed;
    packed += round_up(runner_programs[i]->packed_bytes, kCacheLineBytes);
    program_memory[i] =
        (hone_step_memory){.regions = regions, .scratch = scratch, .scratch_stride = requirements.scratch_bytes};
    enter_program(workspace, i);
    hone_pack_weights(thread_pool, runner_programs[i], &program_memory[i]);
    leave_program(workspace, i);
  }
}

// The steps of a program with a layout are interleaved, so they all run with the first.
void run_step(int step) {
  enter_program(workspace, 0);
  if (!layouts[0]) {
    hone_run_step(thread_pool, &runner_programs[0]->run_steps[step], program_memory);
  } else if (step == 0) {
    arena_dump = collect_arena_ranges(thread_pool, runner_programs[0], layouts[0], program_memory);
  }
  leave_program(workspace, 0);
}

const char* read_dump_range(const struct runner_dump_range* range) {
  if (arena_dump && range->region == HONE_ARENA) return arena_dump + range->dump_offset;
  return (const char*)program_memory->regions[range->region] + range->offset;
}

struct step_timer {
  double* seconds;
  double last_time;
};

static void add_step_seconds(void* data, int step) {
  struct step_timer* timer = data;
  const double now = get_monotonic_seconds();
  timer->seconds[step] += now - timer->last_time;
  timer->last_time = now;
}

void time_steps(int program, double* seconds) {
  const hone_program* steps = runner_programs[program];
  const hone_step_memory* memory = &program_memory[program];
  if (workspace->job.timing.cold_weights) evict_from_caches(memory->regions[HONE_PACKED], steps->packed_bytes);
  for (int step = 0; step < steps->run_step_count; ++step) seconds[step] = 0;
  struct step_timer timer = {seconds, get_monotonic_seconds()};
  hone_run_program(thread_pool, steps, layouts[program], memory, &(hone_step_observer){add_step_seconds, &timer});
}

double measure_reference_seconds(double target_seconds, double timeout_seconds) {
  return time_reference_loop(thread_pool, workspace->job.thread_count, target_seconds, timeout_seconds);
}
