// Timings come from events inside a graph, which excludes the host's launch overhead. An event costs 1 to 2
// microseconds, so a short program is timed by a second graph that repeats it and has events only at both ends.
#include <math.h>
#include <stdlib.h>

#include "harness/runner/engine.h"
#include "harness/runner/gpu/gpu_context.h"
#include "harness/runner/system.h"

static const double kMinIntervalSeconds = 200e-6;  // Event overhead is negligible in an interval of this length.
enum { kMaxRepeats = 16 };
// With cold weights each repeat needs its own copy of the weights. kMaxCopiedBytes limits their total size.
static const size_t kMaxCopiedBytes = (size_t)64 << 20;
static const size_t kMaxEvictedBytes = (size_t)256 << 20;

struct loaded_program {
  hone_gpu_address packed[kMaxRepeats];
  hone_gpu_graph* per_step_graph;
  hone_gpu_graph* repeated_graph;  // The repeating graph, or NULL if event overhead is negligible.
  int repeat_count;
};

static const struct workspace* workspace;
static struct loaded_program* programs;
static hone_gpu_address* regions;  // All regions except the packed weights share one buffer.
static hone_gpu_address eviction_buffer;
static size_t eviction_bytes;
static char* dump_buffer;

void open_engine(const struct workspace* job_workspace) {
  workspace = job_workspace;
  open_gpu(workspace);
}

void close_engine(void) {
  for (int i = 0; i < runner_program_count; ++i) {
    hone_gpu_destroy_graph(programs[i].per_step_graph);
    hone_gpu_destroy_graph(programs[i].repeated_graph);
    for (int copy = 0; copy < kMaxRepeats; ++copy) hone_gpu_free_buffer(gpu, programs[i].packed[copy]);
  }
  hone_gpu_free_buffer(gpu, regions[HONE_ARENA]);
  hone_gpu_free_buffer(gpu, eviction_buffer);
  close_gpu();
  free(programs);
  free(regions);
  free(dump_buffer);
}

static size_t get_region_bytes(int region, const hone_program* requirements) {
  if (region == HONE_CONSTANTS) return get_file_size("constants");
  if (region == HONE_ARENA) return requirements->arena_bytes;
  return region == HONE_PACKED ? 0 : workspace->ios[region - HONE_FIRST_IO].bytes;
}

static void allocate_regions(void) {
  const hone_program requirements = compute_memory_requirements(workspace);
  const int count = HONE_FIRST_IO + workspace->io_count;
  regions = allocate_zeroed((size_t)count, sizeof(hone_gpu_address));
  size_t bytes = hone_gpu_align_size(workspace->overread_bytes);
  for (int i = 0; i < count; ++i) {
    regions[i].offset = bytes;
    bytes += hone_gpu_align_size(get_region_bytes(i, &requirements) + workspace->overread_bytes);
  }
  const hone_gpu_address memory = allocate_on_gpu(bytes);
  check_gpu_status(hone_gpu_fill_buffer(gpu_queue, memory, 0, bytes));
  for (int i = 0; i < count; ++i) {
    regions[i].buffer = memory.buffer;
    if (i == HONE_CONSTANTS || (i >= HONE_FIRST_IO && workspace->ios[i - HONE_FIRST_IO].is_input)) {
      check_gpu_status(
          hone_gpu_copy_to_device(gpu_queue, regions[i], workspace->regions[i], get_region_bytes(i, &requirements)));
    }
  }
  check_gpu_status(hone_gpu_synchronize_queue(gpu_queue));
}

// Packs the weights into a new buffer, which the steps added after this call read.
static void pack_weight_copy(int program, int copy) {
  const hone_program* steps = runner_programs[program];
  regions[HONE_PACKED] = programs[program].packed[copy] = allocate_on_gpu(steps->packed_bytes);
  for (int i = 0; i < steps->pack_step_count; ++i) run_step_once(&steps->pack_steps[i].step, regions);
}

static int count_repeats(const hone_program* steps, double seconds) {
  size_t limit = kMaxRepeats;
  if (workspace->job.timing.cold_weights) limit = min_size(limit, kMaxCopiedBytes / max_size(steps->packed_bytes, 1));
  return (int)fmax(fmin(ceil(kMinIntervalSeconds / seconds), (double)limit), 1);
}

// Builds the graph with an event after every step, and returns the duration of one run in seconds.
static double prepare_per_step_graph(int program) {
  const hone_program* steps = runner_programs[program];
  hone_gpu_graph* graph = programs[program].per_step_graph = create_timed_graph();
  for (int i = 0; i < steps->run_step_count; ++i) {
    add_graph_step(graph, &steps->run_steps[i], regions);
    check_gpu_status(hone_gpu_add_event(graph));
  }
  double* intervals = allocate_zeroed((size_t)steps->run_step_count, sizeof(double));
  run_new_graph(graph, intervals);
  // The first run of a short program is dominated by GPU wake-up latency, so it is repeated.
  if (sum_values(intervals, steps->run_step_count) < kLongRunSeconds)
    check_gpu_status(hone_gpu_time_graph(gpu_queue, graph, NULL, intervals));
  const double seconds = sum_values(intervals, steps->run_step_count);
  free(intervals);
  return seconds;
}

static void prepare_timing(int program) {
  const hone_program* steps = runner_programs[program];
  struct loaded_program* loaded = &programs[program];
  double seconds = prepare_per_step_graph(program);
  if (seconds >= kMinIntervalSeconds * steps->run_step_count) return;
  loaded->repeat_count = count_repeats(steps, seconds);
  loaded->repeated_graph = create_timed_graph();
  for (int repeat = 0; repeat < loaded->repeat_count; ++repeat) {
    if (repeat > 0 && workspace->job.timing.cold_weights) pack_weight_copy(program, repeat);
    for (int i = 0; i < steps->run_step_count; ++i)
      add_graph_step(loaded->repeated_graph, &steps->run_steps[i], regions);
  }
  check_gpu_status(hone_gpu_add_event(loaded->repeated_graph));
  run_new_graph(loaded->repeated_graph, &seconds);
}

void load_programs(void) {
  allocate_regions();
  if (workspace->job.timing.cold_weights) {
    eviction_bytes = min_size(2 * hone_gpu_get_properties(gpu)->cache_bytes, kMaxEvictedBytes);
    eviction_buffer = allocate_on_gpu(eviction_bytes);
  }
  programs = allocate_zeroed((size_t)runner_program_count, sizeof(struct loaded_program));
  for (int i = 0; i < runner_program_count; ++i) {
    if (workspace->slots[i].check_status != RUNNER_PASSED) continue;
    enter_program(workspace, i);
    pack_weight_copy(i, 0);
    if (workspace->job.operation == RUNNER_CHECK_AND_TIME) prepare_timing(i);
    leave_program(workspace, i);
  }
}

void run_step(int step) {
  regions[HONE_PACKED] = programs->packed[0];
  enter_program(workspace, 0);
  run_step_once(&runner_programs[0]->run_steps[step], regions);
  leave_program(workspace, 0);
}

const char* read_dump_range(const struct runner_dump_range* range) {
  free(dump_buffer);
  dump_buffer = allocate_zeroed(range->bytes, 1);
  download_from_gpu(dump_buffer, hone_gpu_add_offset(regions[range->region], range->offset), range->bytes);
  return dump_buffer;
}

// The eviction buffer is twice the cache size, so filling it evicts the weights.
static void time_graph(const hone_gpu_graph* graph, double* intervals) {
  check_gpu_status(hone_gpu_fill_buffer(gpu_queue, eviction_buffer, 0, eviction_bytes));
  check_gpu_status(hone_gpu_time_graph(gpu_queue, graph, NULL, intervals));
}

// The time of the repeated graph is divided among the steps in proportion to their times in the per-step graph.
void time_steps(int program, double* seconds) {
  static const double kMinSeconds = 1e-9;  // An interval below the GPU timer's resolution reads as 0.
  const struct loaded_program* loaded = &programs[program];
  const int count = runner_programs[program]->run_step_count;
  if (!loaded->repeated_graph || count > 1) time_graph(loaded->per_step_graph, seconds);
  for (int i = 0; i < count; ++i) seconds[i] = fmax(seconds[i], kMinSeconds);
  if (!loaded->repeated_graph) return;
  double total_seconds = 0;
  time_graph(loaded->repeated_graph, &total_seconds);
  const double scale = fmax(total_seconds / loaded->repeat_count, kMinSeconds) / sum_values(seconds, count);
  for (int i = 0; i < count; ++i) seconds[i] *= scale;
}

double measure_reference_seconds(double target_seconds, double timeout_seconds) {
  (void)target_seconds, (void)timeout_seconds;
  return 0;
}
